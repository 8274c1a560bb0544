"""Running an ONNX model in onnxruntime."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.exporting.proof.job import Forward, ProofError
from pipeline.runtime.backends.onnxruntime import import_onnxruntime
from pipeline.types import Arrays

onnxruntime = import_onnxruntime()


def open_session(model: Path | bytes, folded_file: Path | None = None) -> Any:
    """Return a silent session on one CPU thread. With `folded_file`, it saves the model there with constants folded."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    if folded_file:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(folded_file)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def onnx_runner(model: Path | bytes) -> Forward:
    """Return a function that runs the model on one sample. Its outputs keep their batch axis."""
    with _refuse_on_error():
        session = open_session(model)
    # An exporter leaves out an input that is not used, so ours go by their names.
    names = [entry.name for entry in session.get_inputs()]
    indices = {name: int(name[2:]) if re.fullmatch(r"in\d+", name) else n for n, name in enumerate(names)}

    def run(sample: Arrays) -> Arrays:
        with _refuse_on_error():
            return session.run(None, {name: sample[index][None] for name, index in indices.items()})

    return run


@contextmanager
def _refuse_on_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no base class
        raise ProofError(f"onnxruntime: {str(error)[:300]}") from None
