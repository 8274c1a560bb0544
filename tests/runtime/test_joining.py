"""A bundle's one infer.py, joined from the modules of runtime/."""

import ast
import re
import runpy
import shutil
from collections import Counter

import numpy as np
import pytest
from helpers import REPOSITORY, python, write

from pipeline.exporting.proof import infer_file as joining
from pipeline.runtime.backends import BACKENDS
from pipeline.runtime.backends.ncnn import NcnnBackend
from pipeline.runtime.kinds import KINDS
from pipeline.tasks.registry import TASKS

DEPTH = '''"""A new kind."""
from .kind import Kind
DEPTH = Kind("depth", ("depth_map",), lambda outputs, frame, post: {"far": float(outputs[0].max())})
'''


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", [kind.name for kind in KINDS])
def test_it_is_python_3_9_and_defines_no_name_twice(kind, backend):
    module = ast.parse(joining.joined_runtime(kind, backend), feature_version=(3, 9))
    names = [node.name for node in module.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    names += [alias.name for node in module.body for alias in getattr(node, "names", ())]
    targets = [target for node in module.body for target in getattr(node, "targets", ())]
    names += [node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]
    assert "Model" in names and max(Counter(names).values()) == 1
    assert not [node for node in ast.walk(module) if isinstance(node, ast.ImportFrom) and node.level]


def test_serve_py_is_python_3_9_too_and_holds_nothing_of_infer_py():
    module = ast.parse(joining.joined_service(), feature_version=(3, 9))
    names = [node.name for node in module.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    names += [alias.asname or alias.name for node in module.body[2].body for alias in node.names]
    names += [node.id for own in module.body for target in getattr(own, "targets", ()) for node in ast.walk(target)
              if isinstance(node, ast.Name)]  # fmt: skip
    assert {"Tracker", "Watcher"} <= set(names) and max(Counter(names).values()) == 1


def test_a_new_kind_is_joined_only_where_it_is_needed(tmp_path, monkeypatch):
    runtime = shutil.copytree(joining.RUNTIME, tmp_path / "runtime")
    write(runtime / "kinds/depth.py", DEPTH)
    monkeypatch.setattr(joining, "RUNTIME", runtime)
    assert "depth_map" not in joining.joined_runtime("boxes", NcnnBackend)
    infer = runpy.run_path(write(tmp_path / "infer.py", joining.joined_runtime("depth", NcnnBackend)))
    assert infer["decode"]([np.arange(3.0)], (5, 5), {}, {"task": "depth_map"}) == {"far": 2}


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_it_runs_alone_and_lists_only_its_own_kind_and_backend(kind, tmp_path):
    text = joining.joined_runtime(kind.name, NcnnBackend)
    infer = runpy.run_path(write(tmp_path / "infer.py", text))
    assert [listed.tasks for listed in infer["KINDS"]] == [kind.tasks]
    assert [backend.name for backend in infer["BACKENDS"]] == ["ncnn"]
    assert set(infer["__all__"]) <= infer.keys() and not re.search(r"(from|import) pipeline", text)


def test_a_classifier_s_infer_py_holds_no_nms_and_refuses_a_detector_s_bundle(bundle_of):
    script = bundle_of("classifier") / "infer.py"
    assert "def nms(" not in script.read_text()
    error = python(script, "--bundle", bundle_of("detector"), "--self-test", check=2).stderr
    assert "'detection': this code decodes only classification, binary; use the infer.py that came with it" in error


def test_each_kind_has_its_name_in_every_language():
    declared = {kind.name for spec in TASKS.values() for kind in spec.kinds}
    assert declared == {kind.name for kind in KINDS} - {"raw", "custom"}
    for name in declared:
        assert (joining.RUNTIME / f"kinds/{name}.py").is_file()
        assert f"struct {name.title()}Kind" in (REPOSITORY / f"deploy/cpp/edgepipe_{name}.h").read_text()
        assert f"export const {name.upper()} " in (REPOSITORY / f"deploy/web/kinds/{name}.mjs").read_text()
