"""The scripts in dataset/ and model/ are examples, which a user copies one at a time."""

import ast
import shutil
import sys

import pytest
from helpers import REPOSITORY

from pipeline.scripts import load_script

SCRIPTS = sorted(
    path.relative_to(REPOSITORY) for top in ("dataset", "model") for path in (REPOSITORY / top).rglob("*.py")
)


@pytest.mark.parametrize("script", SCRIPTS, ids=str)
def test_a_script_imports_no_other_script(script):
    for node in ast.walk(ast.parse((REPOSITORY / script).read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "a relative import"
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                assert name.removeprefix("pipeline.").partition(".")[0] not in ("dataset", "model")


@pytest.mark.parametrize("script", SCRIPTS, ids=str)
def test_a_script_loads_when_it_is_copied_alone(script, tmp_path, monkeypatch):
    (tmp_path / script).parent.mkdir(parents=True)
    shutil.copyfile(REPOSITORY / script, tmp_path / script)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    try:
        assert load_script(script.as_posix(), "").__file__ == str(tmp_path / script)
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == script.parts[0]]:
            del sys.modules[name]
