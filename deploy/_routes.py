"""The ways from PyTorch to ncnn. A converter's exit status means little: each result is judged by running it."""

import contextlib
import io
import logging
import shutil
import subprocess
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten_with_path, tree_leaves

from pipeline import UsageError
from pipeline._export import Inputs, Refusal

ROUTES = ("onnx", "onnx-dynamo", "torchscript")
CONVERTER_SECONDS = 900


class Graph(nn.Module):
    """A model as converters want it: float32 tensors in, a tuple of tensors out, and no input that goes unused."""

    def __init__(self, model: nn.Module, sample: Inputs) -> None:
        super().__init__()
        self.model, self.sample, self.used = model, sample, list(range(len(sample)))
        self.eval()
        with torch.no_grad():
            outputs = [
                (path, leaf) for path, leaf in tree_flatten_with_path(model(*sample))[0] if isinstance(leaf, Tensor)
            ]
        if not outputs:
            raise UsageError("the model must return a tensor, or tuples, lists or dicts of tensors")
        keys = ([str(getattr(step, "key", "")) for step in path] for path, _ in outputs)  # a dict names its tensors
        self.output_names = [".".join(key) if key and all(key) else f"out{number}" for number, key in enumerate(keys)]
        if len(sample) > 1:
            with quiet(), contextlib.suppress(Exception):  # a model that can't be traced fails later, with its cause
                inputs = list(torch.jit.trace(self, self.arguments(sample), check_trace=False).graph.inputs())[1:]
                self.used = [number for number, value in enumerate(inputs) if value.uses()]

    def arguments(self, sample: Inputs) -> tuple[Tensor, ...]:
        return tuple(sample[n].float().reshape(1, -1) if sample[n].ndim < 2 else sample[n].float() for n in self.used)

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        inputs = list(self.sample)
        for number, tensor in zip(self.used, tensors, strict=True):
            like = self.sample[number]
            tensor = tensor.reshape(1) if like.ndim < 2 else tensor
            inputs[number] = tensor if like.dtype == torch.float32 else tensor.to(like.dtype)
        return tuple(leaf for leaf in tree_leaves(self.model(*inputs)) if isinstance(leaf, Tensor))

    def arrays(self, sample: Inputs) -> list[np.ndarray]:
        """A sample as ncnn takes it, with no batch axis."""
        return [tensor[0].numpy() for tensor in self.arguments(sample)]

    @torch.no_grad()
    def run(self, sample: Inputs) -> list[np.ndarray]:
        outputs = (output.float().numpy() for output in self(*self.arguments(sample)))
        return [np.atleast_1d(output[0] if output.shape[:1] == (1,) else output) for output in outputs]


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """The exporters print pages of warnings, about which a user can do nothing."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        sink = io.StringIO()
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(sink),
            contextlib.redirect_stderr(sink),
        ):
            yield
    finally:
        logging.disable(before)


def write_source(route: str, graph: Graph, folder: Path) -> Path:
    """Export the model in the route's form, under a fixed name, since pnnx rewrites others."""
    arguments, path = graph.arguments(graph.sample), folder / ("model.pt" if route == "torchscript" else "model.onnx")
    names: dict[str, Any] = {
        "input_names": [f"in{number}" for number in range(len(arguments))],
        "output_names": [f"out{number}" for number in range(len(graph.output_names))],
    }
    fast_attention = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # its fused operation has no counterpart in any converter
    try:
        with quiet(), torch.no_grad():
            if route == "torchscript":
                torch.jit.trace(graph, arguments, check_trace=False).save(str(path))
                return path
            options: Any = {"dynamo": False, "opset_version": 17} if route == "onnx" else {"dynamo": True}
            torch.onnx.export(graph, arguments, str(path), external_data=False, **options, **names)
            onnx.checker.check_model(path)
    except Exception as error:  # exporters raise all kinds, and the next route may still work
        raise Refusal(f"export: {type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}") from None
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_attention)
    return path


def summarise(path: Path) -> dict[str, Any]:
    model = onnx.load(path)
    operators = Counter(node.op_type for node in model.graph.node)
    return {
        "opset": model.opset_import[0].version,
        "nodes": operators.total(),
        "operators": dict(operators.most_common()),
    }


def run_onnx(model: Path | bytes, samples: Sequence[list[np.ndarray]]) -> list[list[Any]]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        names = [entry.name for entry in session.get_inputs()]
        return [session.run(None, {name: sample[int(name[2:])][None] for name in names}) for sample in samples]
    except Exception as error:  # onnxruntime's errors share no base class
        raise Refusal(f"onnxruntime: {str(error)[:300]}") from None


def find_onnx2ncnn(setting: str) -> str:
    found = shutil.which(Path(setting).expanduser()) if setting else ""
    if found is None:
        raise UsageError(f"PIPELINE.DEPLOY.ONNX2NCNN: {setting} is not a program; leave it empty to use pnnx")
    return found and str(Path(found).absolute())


def convert(source: Path, graph: Graph, onnx2ncnn: str) -> tuple[Path, Path]:
    param, weights = source.with_name("model.ncnn.param"), source.with_name("model.ncnn.bin")
    if onnx2ncnn:
        command = [onnx2ncnn, source.name, param.name, weights.name]
    else:
        package = find_spec("pnnx")  # importing it would load torch's C++ frontends a second time
        assert package and package.origin
        shapes = ",".join(str(list(tensor.shape)).replace(" ", "") for tensor in graph.arguments(graph.sample))
        command = [str(Path(package.origin).with_name("pnnx")), source.name, f"inputshape={shapes}", "fp16=0"]
    name = Path(command[0]).name
    try:
        done = subprocess.run(command, cwd=source.parent, capture_output=True, timeout=CONVERTER_SECONDS, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Refusal(f"conversion: {name} did not finish: {error}") from None
    if done.returncode or not (param.exists() and weights.exists()):
        said = " ".join(done.stderr.decode(errors="replace").splitlines()[-2:])[-300:]
        raise Refusal(f"conversion: {name} {'crashed' if done.returncode < 0 else 'failed'}: {said}")
    return param, weights
