"""A bundle's one infer.py, joined from the modules of _runtime/."""

import ast
import runpy
import shutil
from collections import Counter

import numpy as np
import pytest
from helpers import REPOSITORY, write

from pipeline import decoders
from pipeline.exporting.proof import infer_file as joining
from pipeline.runtime.backends import BACKENDS
from pipeline.runtime.backends.ncnn import NcnnBackend
from pipeline.runtime.kinds import KINDS
from pipeline.runtime.kinds.kind import Kind

DEPTH = '''"""A new kind."""
from .kind import Kind
DEPTH = Kind("depth", ("depth_map",), lambda outputs, frame, post: {"far": float(outputs[0].max())}, cpp="raw")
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


def test_a_new_kind_is_joined_only_where_it_is_needed(tmp_path, monkeypatch):
    runtime = shutil.copytree(joining.RUNTIME, tmp_path / "_runtime")
    write(runtime / "kinds/depth.py", DEPTH)
    monkeypatch.setattr(joining, "RUNTIME", runtime)
    monkeypatch.setattr(joining, "KINDS", [*KINDS, Kind("depth", (), None, "raw")])
    assert "depth_map" not in joining.joined_runtime("boxes", NcnnBackend)
    infer = runpy.run_path(write(tmp_path / "infer.py", joining.joined_runtime("depth", NcnnBackend)))
    assert infer["decode"]([np.arange(3.0)], (5, 5), {}, {"task": "depth_map"}) == {"far": 2}


def test_one_bundle_s_infer_py_opens_another_s_model(bundle_of):
    model = runpy.run_path(bundle_of("classifier") / "infer.py")["Model"](bundle_of("detector"))
    assert "boxes" in model(np.zeros((20, 30, 3), np.uint8))


def test_each_kind_has_its_name_in_every_language():
    for kind in KINDS:
        assert (joining.RUNTIME / f"kinds/{kind.name}.py").is_file()
        assert f"struct {kind.cpp.title()}Kind" in (REPOSITORY / f"deploy/cpp/edgepipe_{kind.cpp}.h").read_text()
    declared = {getattr(getattr(decoders, name), "kind", "") for name in decoders.__all__}
    assert declared - {""} == {kind.name for kind in KINDS} - {"raw", "custom"}
