"""The shortest commands that go on from a run, for its next steps."""

import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

from pipeline.config.schema import TRAIN
from pipeline.results.checkpoint import find_run_folder
from pipeline.results.folder import ResultsDir
from pipeline.results.names import CONFIG
from pipeline.run.run import Run

DEFAULT_FOLDER = TRAIN["RESULTS_ROOT"].default


@dataclass(frozen=True)
class Commands:
    """Writes commands for one run."""

    program: Sequence[str] = ("edgepipe",)
    folder: str = DEFAULT_FOLDER
    settings: Sequence[str] = ("--cfg", f"{DEFAULT_FOLDER}/{CONFIG}")  # the flags that name its config and data
    is_remembered: bool = True  # whether its folder alone says as much
    cuda: bool = False

    @classmethod
    def of(cls, run: Run) -> "Commands":
        options, other_run = run.options, find_run_folder(run.options.weights)
        trained_in = ResultsDir(other_run) if other_run else run.results
        saved_config = trained_in.read(CONFIG)
        is_script = type(run.task).__module__ == "__main__" or Path(sys.argv[0]).name == "run.py"
        configs = options.cfg if isinstance(options.cfg, list | tuple) else [options.cfg]
        settings = []
        if saved_config:
            settings += ["--cfg", str(trained_in.root / CONFIG)]
        elif all(isinstance(config, str | Path) for config in configs):
            settings += ["--cfg", *map(str, configs)]
        has_own_data = bool(saved_config) and (not options.data or _data_root(saved_config) == run.pipe.DATA.ROOT)
        if not has_own_data:
            settings += ["--data", str(options.data or run.splits.root)]
        is_remembered = has_own_data and not (options.weights or run.pipe.HOOKS)
        program = ["python", sys.argv[0]] if is_script else ["edgepipe"]
        return cls(program, str(run.results.root), settings, is_remembered, options.cuda)

    def on_this_run(self, command: str, *words: object) -> str:
        """Return a command that works in the run's own folder."""
        settings = () if self.is_remembered else self.settings
        output = () if self.folder == DEFAULT_FOLDER else ("--output", self.folder)
        return self._join(command, *words, *settings, *output)

    def new_run(self, suffix: str, *words: object) -> str:
        """Return the command that trains anew with those changes, in a folder beside the run's."""
        return self._join("train", *self.settings, *words, "--output", self.folder + suffix)

    def _join(self, command: str, *words: object) -> str:
        cuda = ["--cuda"] if self.cuda and command != "check" else []
        return shlex.join([*self.program, command, *map(str, words), *cuda])


def _data_root(config: bytes) -> str:
    """Return a stored config's DATA.ROOT, or '' if the user's edits have left none."""
    with suppress(yaml.YAMLError, LookupError, TypeError):
        return yaml.safe_load(config)["PIPELINE"]["DATA"]["ROOT"]
    return ""
