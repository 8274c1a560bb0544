"""The names of the tasks, and the files that their specs name."""

from pathlib import Path

import pytest

from pipeline import tasks
from pipeline.config.choices import TASK_NAMES
from pipeline.scripts import BUILT_IN
from pipeline.tasks.registry import TASKS


def test_the_command_line_offers_exactly_the_registered_tasks_and_their_folders():
    folders = [file.parent.name for file in Path(tasks.__file__).parent.glob("*/spec.py")]
    assert sorted(TASK_NAMES) == sorted(TASKS) == sorted(folders)


@pytest.mark.parametrize("name", TASKS)
def test_a_spec_s_config_and_scripts_exist(name):
    spec = TASKS[name]
    assert (BUILT_IN / "configs" / spec.config).is_file()
    assert (BUILT_IN / "model" / spec.model_folder).is_dir()
    assert [script for script in spec.dataset_scripts if not (BUILT_IN / "dataset" / f"{script}.py").is_file()] == []
