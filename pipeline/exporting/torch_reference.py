"""A PyTorch model as the proof's reference: running it, seeing whether it can be a fixed graph, and exporting it."""

import contextlib
import linecache
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pipeline.errors import UsageError
from pipeline.exporting.proof.job import Refusal
from pipeline.exporting.scratch import NO_ROOM
from pipeline.log import quiet
from pipeline.tensors import map_tensors, tensor_names, tensors_in, with_tensors
from pipeline.types import Arrays

Call = tuple[Sequence[Any], Mapping[str, Any]]  # a model's arguments and keywords, for a batch
ROUTE_FILES = {"torchscript": "model.pt", "torch-export": "model.pt2"}
# What turns a tensor into a Python value, which an exporter then takes for a constant.
READS = {"__bool__", "__int__", "__float__", "__index__", "__complex__", "__contains__", "__array__", "item", "tolist",
         "numpy", "equal", "allclose", "is_nonzero"}  # fmt: skip


class Graph(nn.Module):
    """A model as converters want it: float32 tensors in, a tuple of tensors out, and no input that goes unused."""

    def __init__(self, model: nn.Module, example: Call) -> None:
        super().__init__()
        self.model, self.example, self.given = model, example, tensors_in(example)
        self.used = list(range(len(self.given)))

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(tensors_in(self.call(*tensors)))

    def call(self, *tensors: Tensor) -> Any:
        inputs = list(self.given)
        for number, tensor in zip(self.used, tensors, strict=True):
            like = self.given[number]
            tensor = tensor.reshape(-1) if like.ndim < 2 else tensor
            inputs[number] = tensor if like.dtype == torch.float32 else tensor.to(like.dtype)
        arguments, keywords = with_tensors(self.example, inputs)
        return self.model(*arguments, **keywords)


class TorchReference:
    name = "PyTorch"
    routes: Sequence[str] = ("onnx", "onnx-dynamo", "torchscript", "torch-export")

    def __init__(self, model: nn.Module, example: Call, output_names: Sequence[str] = ()) -> None:
        """`model` is on the CPU."""
        self.graph = Graph(model, map_tensors(lambda tensor: tensor[:1].clone(), example)).eval()
        with torch.no_grad():
            self.output = self.graph.call(*_batch(self.cut(example)[:1]))  # kept for its form
        if not (names := tensor_names(self.output)):
            raise UsageError("the model must return a tensor, or tuples, lists or dicts of tensors")
        self.output_names: Sequence[str] = list(output_names or names)
        if not len(self.output_names) == len(set(self.output_names)) == len(names):
            raise UsageError(f"the model has {len(names)} outputs, which need as many different names")
        if len(self.graph.given) > 1:
            self.graph.used = self.used_inputs(_batch(self.cut(example)[:1]))
        self.sample = self.cut(example)[0]

    def used_inputs(self, inputs: tuple[Tensor, ...]) -> list[int]:
        with quiet(), contextlib.suppress(Exception):  # a model that can't be traced fails later, with its cause
            trace = torch.jit.trace(self.graph, inputs, check_trace=False)
            return [number for number, value in enumerate(list(trace.graph.inputs())[1:]) if value.uses()]
        with quiet(), contextlib.suppress(Exception):  # where torch has no tracer
            program = torch.export.export(self.graph, inputs, strict=False)
            nodes = {node.name: node for node in program.graph.nodes}
            return [number for number, name in enumerate(program.graph_signature.user_inputs) if nodes[name].users]
        return list(range(len(inputs)))

    def cut(self, call: Call) -> list[Arrays]:
        """A batch as single samples."""
        tensors = tensors_in(call)
        arrays = [tensors[number].detach().cpu().float().numpy() for number in self.graph.used]
        return [[np.array(array[n], order="C", ndmin=1) for array in arrays] for n in range(len(tensors[0]))]

    def join(self, outputs: Sequence[Arrays]) -> Any:
        """Single samples' outputs as a batch, in the form that the model gives."""

        def joined(column: Sequence[np.ndarray], like: Tensor) -> Tensor:
            tensors = [torch.tensor(array).reshape(like.shape).to(like.dtype) for array in column]
            return torch.cat(tensors) if like.shape[:1] == (1,) else torch.stack(tensors)

        return with_tensors(self.output, map(joined, zip(*outputs, strict=True), tensors_in(self.output)))

    @torch.no_grad()
    def run(self, sample: Arrays) -> Arrays:
        outputs = (output.detach().float().numpy() for output in self.graph(*_batch([sample])))
        return [np.array(output[0] if output.shape[:1] == (1,) else output, ndmin=1) for output in outputs]

    @torch.no_grad()
    def examine(self, samples: Sequence[Arrays]) -> None:
        inputs = _batch(samples[:1])
        with ValueWatch(inputs) as watch:
            self.graph(*inputs)
        if watch.place:
            raise Refusal(
                f"PyTorch: {watch.place}\ntakes a value out of a tensor that depends on the input. An export keeps "
                "what that was for one example, so it is wrong for others. Use tensor arithmetic, or do this step "
                "after the network."
            )
        self._check_batches(samples)

    def _check_batches(self, samples: Sequence[Arrays]) -> None:
        """A sample's outputs must be the same beside any other, since the bundle runs it alone."""
        try:
            batches = [self.graph(*_batch([samples[0], other])) for other in (samples[0], *samples[-2:])]
        except Exception:  # a model that takes only one sample at a time can't mix them
            return
        for name, like, (first, *others) in zip(
            self.output_names, tensors_in(self.output), zip(*batches, strict=True), strict=True
        ):
            has_batch_axis = like.shape[:1] == (1,) and first.shape == (2, *like.shape[1:])
            for other in others if has_batch_axis else ():
                if (other[0].double() - first[0].double()).norm() > 1e-4 * first[0].double().norm():
                    raise Refusal(
                        f"PyTorch: output {name} depends on the other samples in the batch, or on chance. "
                        "Look for a mean or a softmax over axis 0, and for BatchNorm or dropout that ignores eval mode."
                    )

    def write(self, route: str, folder: Path) -> Path:
        """Under a fixed name, since pnnx rewrites others."""
        arguments, path = _batch([self.sample]), folder / ROUTE_FILES.get(route, "model.onnx")
        options: dict[str, Any] = {"dynamo": False, "opset_version": 17} if route == "onnx" else {"dynamo": True}
        options["input_names"] = [f"in{number}" for number in range(len(arguments))]
        options["output_names"] = [f"out{number}" for number in range(len(self.output_names))]
        fast_attention = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)  # its fused operation has no counterpart in any converter
        try:
            with quiet(), torch.no_grad():
                if route == "torchscript":
                    torch.jit.trace(self.graph, arguments, check_trace=False).save(str(path))
                elif route == "torch-export":
                    torch.export.save(torch.export.export(self.graph, arguments, strict=False), path)
                else:
                    torch.onnx.export(self.graph, arguments, str(path), external_data=False, **options)
        except Exception as error:  # exporters raise all kinds, and the next route may still work
            if isinstance(error, OSError) and error.errno in NO_ROOM:
                raise
            cause = str(error).strip().partition("\n")[0][:300]
            raise Refusal(f"export: {type(error).__name__}: {cause}") from None
        finally:
            torch.backends.mha.set_fastpath_enabled(fast_attention)
        return path


def _batch(samples: Sequence[Arrays]) -> tuple[Tensor, ...]:
    """Always a copy, since a model may change its input in place."""
    return tuple(torch.from_numpy(np.stack(column)) for column in zip(*samples, strict=True))


class ValueWatch(TorchFunctionMode):
    """Follows the inputs through a forward pass, and notes the first line that reads what came of them.

    The tracer's own warnings won't serve: they also fire on shapes, which are rightly constant.
    """

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.place = ""
        # By memory, so that views count too. Holding the tensors keeps that memory from being used again.
        self.derived = {_memory(tensor): tensor for tensor in inputs}

    def __torch_function__(self, call: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, result = getattr(call, "__name__", ""), call(*args, **(kwargs or {}))
        takes_only_the_shape = name.startswith("new_") or name.endswith("_like")
        sources = args[:1] if name in ("to", "type_as", "expand_as", "view_as", "reshape_as") else [args, kwargs]
        if not takes_only_the_shape and any(_memory(tensor) in self.derived for tensor in tensors_in(sources)):
            self.derived |= {
                _memory(t): t for t in tensors_in(args[0] if name == "__setitem__" else result) if t.numel()
            }
            if name in READS and not self.place:
                self.place = _users_line()
        return result


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)


def _users_line() -> str:
    """The innermost line outside torch; nothing if that only asserts or prints, which leaves the outputs alone."""
    ours = __file__, str(Path(torch.__file__).parent), str(Path(np.__file__).parent)
    for frame in reversed(traceback.extract_stack()):
        if not frame.filename.startswith(ours):
            following = linecache.getline(frame.filename, (frame.lineno or 0) + 1).strip()
            line = frame.line or ""
            is_check = line.startswith(("assert ", "print(")) or (
                line.startswith("if ") and following.startswith("raise ")
            )
            return "" if is_check else f"{frame.filename}:{frame.lineno}: {line}"
    return ""
