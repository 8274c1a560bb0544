"""What surrounds a proof: a full disk, and reading its record without the converters."""

import errno
import os

import onnx
import pytest
import torch
from helpers import python
from stand_ins import write_onnx

from pipeline import RunError, export


@pytest.mark.parametrize("source", ["module", "onnx"])
def test_a_full_disk_is_named_and_the_model_is_not_blamed(tmp_path, monkeypatch, source):
    model = torch.nn.Conv2d(3, 2, 3)
    if source == "onnx":
        model = write_onnx(tmp_path / "m.onnx", model, (1, 3, 8, 12))

    def fail(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(onnx, "save", fail)
    monkeypatch.setattr(torch.onnx, "export", fail)
    with pytest.raises(RunError, match=r"No space left on device\. Make room there, or set TMPDIR"):
        export(model, torch.rand(2, 3, 8, 12), tmp_path / "out")
    assert not (tmp_path / "out_failed").exists()


@pytest.mark.parametrize("module", ["pipeline.exporting.destinations", "pipeline.exporting.proof.record"])
def test_destinations_and_tables_import_no_converter(module):
    code = f"import sys, {module}; print(*sys.modules)"
    modules = set(python("-c", code, check=0, fresh=True).stdout.split())
    assert module in modules
    assert not modules & {"torch", "onnx", "onnxscript", "onnxruntime", "ncnn", "pipeline.exporting.targets"}
