"""An ONNX model from elsewhere, as a module for testing and predicting, and as the proof's reference."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.exporting.onnx.external import ExternalOnnxModel
from pipeline.exporting.proof.job import ProofError, is_disk_full
from pipeline.exporting.torch_reference import ModelArguments, TorchReference
from pipeline.types import Arrays

FALLBACK_OPSET = 17  # the one that converters are known to get right


class OnnxModule(nn.Module):
    """Runs an ONNX file, a sample at a time."""

    def __init__(self, onnx_model: ExternalOnnxModel) -> None:
        super().__init__()
        self.onnx_model = onnx_model

    def forward(self, *inputs: Tensor) -> Tensor | list[Tensor]:
        samples = zip(*(tensor.cpu().numpy() for tensor in inputs), strict=True)
        per_sample = [self.onnx_model.run(list(map(np.ascontiguousarray, sample))) for sample in samples]
        arrays = [np.concatenate(list(map(np.atleast_1d, parts))) for parts in zip(*per_sample, strict=True)]
        outputs = [torch.from_numpy(array).to(inputs[0].device) for array in arrays]
        return outputs if len(outputs) > 1 else outputs[0]


class OnnxReference(TorchReference):
    name = "the ONNX model"
    routes: Sequence[str] = ("onnx", "onnx-opset17")

    def __init__(self, model: OnnxModule, example: ModelArguments, output_names: Sequence[str] = ()) -> None:
        self.onnx_model = model.onnx_model
        super().__init__(model, example, output_names or self.onnx_model.output_names)

    def find_used_inputs(self, inputs: tuple[Tensor, ...]) -> list[int]:
        return list(range(len(inputs)))

    def require_static_graph(self, samples: Sequence[Arrays]) -> None:
        """Check nothing: an ONNX model is a static graph already."""

    def write(self, route: str, folder: Path) -> Path:
        try:
            self.onnx_model.save(folder / "model.onnx", opset=None if route == "onnx" else FALLBACK_OPSET)
        except Exception as error:  # the version converter's come from C++, as all kinds
            if is_disk_full(error):
                raise
            raise ProofError(f"changing the opset: {str(error).strip()[-200:]}") from None
        return folder / "model.onnx"


def make_reference(model: nn.Module, example: ModelArguments, output_names: Sequence[str] = ()) -> TorchReference:
    if isinstance(model, OnnxModule):
        return OnnxReference(model, example, output_names)
    return TorchReference(model, example, output_names)
