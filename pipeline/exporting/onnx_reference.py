"""An ONNX model from elsewhere, as a module for testing and predicting, and as the proof's reference."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.exporting.onnx.outside import OutsideModel
from pipeline.exporting.proof.job import Refusal
from pipeline.exporting.torch_reference import Call, TorchReference
from pipeline.types import Arrays


class OnnxModule(nn.Module):
    """Runs an ONNX file, a sample at a time."""

    def __init__(self, outside: OutsideModel) -> None:
        super().__init__()
        self.outside = outside

    def forward(self, *inputs: Tensor) -> Any:
        samples = zip(*(tensor.cpu().numpy() for tensor in inputs), strict=True)
        columns = zip(*(self.outside.run(list(map(np.ascontiguousarray, sample))) for sample in samples), strict=True)
        outputs = [
            torch.from_numpy(np.concatenate([np.atleast_1d(a) for a in c])).to(inputs[0].device) for c in columns
        ]
        return outputs if len(outputs) > 1 else outputs[0]


class OnnxReference(TorchReference):
    name = "the ONNX model"
    routes: Sequence[str] = ("onnx", "onnx-opset17")

    def __init__(self, model: OnnxModule, example: Call, output_names: Sequence[str] = ()) -> None:
        self.outside = model.outside
        super().__init__(model, example, output_names or self.outside.output_names)

    def used_inputs(self, inputs: tuple[Tensor, ...]) -> list[int]:
        return list(range(len(inputs)))

    def examine(self, samples: Sequence[Arrays]) -> None:
        """It is a fixed graph already."""

    def write(self, route: str, folder: Path) -> Path:
        try:
            self.outside.write(folder / "model.onnx", plain_opset=route != "onnx")
        except Exception as error:  # the version converter's come from C++, as all kinds
            raise Refusal(f"changing the opset: {str(error).strip()[-200:]}") from None
        return folder / "model.onnx"


def reference_of(model: nn.Module, example: Call, output_names: Sequence[str] = ()) -> TorchReference:
    if isinstance(model, OnnxModule):
        return OnnxReference(model, example, output_names)
    return TorchReference(model, example, output_names)
