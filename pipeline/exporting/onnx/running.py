"""Running and describing an ONNX file."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx

from pipeline.exporting.proof.job import Refusal
from pipeline.runtime.backends.onnxruntime import import_onnxruntime
from pipeline.types import Arrays

onnxruntime = import_onnxruntime()


def summarise(path: Path) -> dict[str, Any]:
    model = onnx.load(path)
    operators = Counter(node.op_type for node in model.graph.node)
    return {
        "opset": model.opset_import[0].version,
        "nodes": operators.total(),
        "operators": dict(operators.most_common()),
    }


def onnx_runner(model: Path | bytes) -> Callable[[Arrays], Arrays]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    with _refusing():
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    # An exporter leaves out an input that is not used, so ours go by their names.
    names = [entry.name for entry in session.get_inputs()]
    places = {name: int(name[2:]) if re.fullmatch(r"in\d+", name) else n for n, name in enumerate(names)}

    def run(sample: Arrays) -> Arrays:
        with _refusing():
            return session.run(None, {name: sample[place][None] for name, place in places.items()})

    return run


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no base class
        raise Refusal(f"onnxruntime: {str(error)[:300]}") from None
