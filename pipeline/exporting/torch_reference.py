"""A PyTorch model as the proof's reference: running it, checking that it can be a static graph, and exporting it."""

import linecache
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pipeline.errors import UsageError
from pipeline.exporting.proof.job import ProofError, is_disk_full
from pipeline.log import suppress_output
from pipeline.tensors import flatten_tensors, map_tensors, tensor_names, unflatten_tensors
from pipeline.types import Arrays

ModelArguments = tuple[Sequence[Any], Mapping[str, Any]]  # a model's arguments and keywords, for a batch
ROUTE_FILES = {"torchscript": "model.pt", "torch-export": "model.pt2"}  # fixed names, since pnnx rewrites others
# What turns a tensor into a Python value, which an exporter then takes for a constant.
VALUE_READS = {"__bool__", "__int__", "__float__", "__index__", "__complex__", "__contains__", "__array__", "item",
               "tolist", "numpy", "equal", "allclose", "is_nonzero"}  # fmt: skip


class ExportWrapper(nn.Module):
    """A model as converters want it: float32 tensors in, a tuple of tensors out, and no input that goes unused."""

    def __init__(self, model: nn.Module, example: ModelArguments) -> None:
        super().__init__()
        self.model = model
        self.example = example
        self.example_tensors = flatten_tensors(example)
        self.used_inputs = list(range(len(self.example_tensors)))

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(flatten_tensors(self.call_model(*tensors)))

    def call_model(self, *tensors: Tensor) -> Any:
        """Return the model's output in its own form, with those tensors in place of the example's."""
        inputs = list(self.example_tensors)
        for index, tensor in zip(self.used_inputs, tensors, strict=True):
            like = self.example_tensors[index]
            tensor = tensor.reshape(-1) if like.ndim < 2 else tensor
            inputs[index] = tensor if like.dtype == torch.float32 else tensor.to(like.dtype)
        arguments, keywords = unflatten_tensors(self.example, inputs)
        return self.model(*arguments, **keywords)


class TorchReference:
    """The reference for a module on the CPU. proof/job.py says what the proof asks of one."""

    name = "PyTorch"
    routes: Sequence[str] = ("onnx", "onnx-dynamo", "torchscript", "torch-export")

    def __init__(self, model: nn.Module, example: ModelArguments, output_names: Sequence[str] = ()) -> None:
        self.graph = ExportWrapper(model, map_tensors(lambda tensor: tensor[:1].clone(), example)).eval()
        with torch.no_grad():
            self.example_output = self.graph.call_model(*_stack(self.split_batch(example)[:1]))
        names = tensor_names(self.example_output)
        if not names:
            raise UsageError("the model must return a tensor, or tuples, lists or dicts of tensors")
        self.output_names: Sequence[str] = list(output_names or names)
        if not len(self.output_names) == len(set(self.output_names)) == len(names):
            raise UsageError(f"the model has {len(names)} outputs, which need as many different names")
        if len(self.graph.example_tensors) > 1:
            self.graph.used_inputs = self.find_used_inputs(_stack(self.split_batch(example)[:1]))
        self.sample = self.split_batch(example)[0]

    def find_used_inputs(self, inputs: tuple[Tensor, ...]) -> list[int]:
        with suppress_output(), suppress(Exception):  # a model that can't be traced fails later, with its cause
            trace = torch.jit.trace(self.graph, inputs, check_trace=False)
            return [index for index, value in enumerate(list(trace.graph.inputs())[1:]) if value.uses()]
        with suppress_output(), suppress(Exception):  # where torch has no tracer
            program = torch.export.export(self.graph, inputs, strict=False)
            nodes = {node.name: node for node in program.graph.nodes}
            return [index for index, name in enumerate(program.graph_signature.user_inputs) if nodes[name].users]
        return list(range(len(inputs)))

    def split_batch(self, batch: ModelArguments) -> list[Arrays]:
        """Split a batch of the model's arguments into single samples."""
        tensors = flatten_tensors(batch)
        arrays = [tensors[index].detach().cpu().float().numpy() for index in self.graph.used_inputs]
        return [[np.array(array[row], order="C", ndmin=1) for array in arrays] for row in range(len(tensors[0]))]

    def join_batch(self, outputs: Sequence[Arrays]) -> Any:
        """Join single samples' outputs into a batch, in the form that the model gives."""
        batched = []
        for arrays, like in zip(zip(*outputs, strict=True), flatten_tensors(self.example_output), strict=False):
            tensors = [torch.tensor(array).reshape(like.shape).to(like.dtype) for array in arrays]
            batched.append(torch.cat(tensors) if like.shape[:1] == (1,) else torch.stack(tensors))
        return unflatten_tensors(self.example_output, batched)

    @torch.no_grad()
    def run(self, sample: Arrays) -> Arrays:
        outputs = (output.detach().float().numpy() for output in self.graph(*_stack([sample])))
        return [np.array(output[0] if output.shape[:1] == (1,) else output, ndmin=1) for output in outputs]

    @torch.no_grad()
    def require_static_graph(self, samples: Sequence[Arrays]) -> None:
        inputs = _stack(samples[:1])
        with DataDependenceWatch(inputs) as watch:
            self.graph(*inputs)
        if watch.first_read:
            raise ProofError(
                f"PyTorch: {watch.first_read}\ntakes a value out of a tensor that depends on the input. An export "
                "keeps what that was for one example, so it is wrong for others. Use tensor arithmetic, or do this "
                "step after the network."
            )
        self._require_batch_independence(samples)

    def _require_batch_independence(self, samples: Sequence[Arrays]) -> None:
        """Check that a sample's outputs are the same beside any other, since the bundle runs it alone."""
        try:
            batches = [self.graph(*_stack([samples[0], other])) for other in (samples[0], *samples[-2:])]
        except Exception:  # a model that takes only one sample at a time can't mix them
            return
        examples = flatten_tensors(self.example_output)
        for name, like, first, *others in zip(self.output_names, examples, *batches, strict=True):
            if like.shape[:1] != (1,) or first.shape != (2, *like.shape[1:]):  # it has no batch axis
                continue
            expected = first[0].double()
            if any((other[0].double() - expected).norm() > 1e-4 * expected.norm() for other in others):
                raise ProofError(
                    f"PyTorch: output {name} depends on the other samples in the batch, or on chance. "
                    "Look for a mean or a softmax over axis 0, and for BatchNorm or dropout that ignores eval mode."
                )

    def write(self, route: str, folder: Path) -> Path:
        inputs = _stack([self.sample])
        path = folder / ROUTE_FILES.get(route, "model.onnx")
        options: dict[str, Any] = {"dynamo": False, "opset_version": 17} if route == "onnx" else {"dynamo": True}
        options["input_names"] = [f"in{index}" for index in range(len(inputs))]
        options["output_names"] = [f"out{index}" for index in range(len(self.output_names))]
        fast_attention = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)  # its fused operation has no counterpart in any converter
        try:
            with suppress_output(), torch.no_grad():
                if route == "torchscript":
                    torch.jit.trace(self.graph, inputs, check_trace=False).save(str(path))
                elif route == "torch-export":
                    torch.export.save(torch.export.export(self.graph, inputs, strict=False), path)
                else:
                    torch.onnx.export(self.graph, inputs, str(path), external_data=False, **options)
        except Exception as error:  # exporters raise all kinds, and the next route may still work
            if is_disk_full(error):
                raise
            cause = str(error).strip().partition("\n")[0][:300]
            raise ProofError(f"export: {type(error).__name__}: {cause}") from None
        finally:
            torch.backends.mha.set_fastpath_enabled(fast_attention)
        return path


def _stack(samples: Sequence[Arrays]) -> tuple[Tensor, ...]:
    """Return the samples as a batch. It is always a copy, since a model may change its input in place."""
    return tuple(torch.from_numpy(np.stack(arrays)) for arrays in zip(*samples, strict=True))


class DataDependenceWatch(TorchFunctionMode):
    """Follows the inputs through a forward pass, and notes the first line that reads a value derived from them.

    The tracer's own warnings won't serve: they also fire on shapes, which are rightly constant.
    """

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.first_read = ""
        # By storage, so that views count too. Holding the tensors keeps that memory from being used again.
        self.derived = {_storage_id(tensor): tensor for tensor in inputs}

    def __torch_function__(self, func: Callable[..., Any], _types: object, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        result = func(*args, **(kwargs or {}))
        if name.startswith("new_") or name.endswith("_like"):  # these take only a shape
            return result
        sources = args[:1] if name in ("to", "type_as", "expand_as", "view_as", "reshape_as") else [args, kwargs]
        if any(_storage_id(tensor) in self.derived for tensor in flatten_tensors(sources)):
            written = flatten_tensors(args[0] if name == "__setitem__" else result)
            self.derived |= {_storage_id(tensor): tensor for tensor in written if tensor.numel()}
            if name in VALUE_READS and not self.first_read:
                self.first_read = _calling_line()
        return result


def _storage_id(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)


def _calling_line() -> str:
    """Return the innermost line outside torch; or '' if it only asserts or prints, which leaves the outputs alone."""
    libraries = __file__, str(Path(torch.__file__).parent), str(Path(np.__file__).parent)
    for frame in reversed(traceback.extract_stack()):
        if not frame.filename.startswith(libraries):
            line = frame.line or ""
            next_line = linecache.getline(frame.filename, (frame.lineno or 0) + 1).strip()
            is_guard = line.startswith("if ") and next_line.startswith("raise ")
            if is_guard or line.startswith(("assert ", "print(")):
                return ""
            return f"{frame.filename}:{frame.lineno}: {line}"
    return ""
