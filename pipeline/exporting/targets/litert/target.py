"""LiteRT as a target."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.exporting.proof.child import Child
from pipeline.exporting.proof.target import Network, Quantiser, Target, refusing
from pipeline.runtime.backends.litert import LiteRtBackend
from pipeline.types import Arrays


class LiteRtTarget(Target):
    backend = LiteRtBackend
    converter = "litert-torch"
    suffixes = ("tflite",)
    routes = ("torch-export",)
    modules = ("litert_torch", "ai_edge_litert", "ai_edge_quantizer")

    def convert(self, source: Path, sample: Arrays) -> Network:
        with refusing("litert-torch"):
            import litert_torch
            import torch

            module = torch.export.load(source).module()
            model = litert_torch.convert(module, tuple(torch.from_numpy(array[None]) for array in sample))
            model.export(str(source.with_suffix(".tflite")))
        return Network("fp32", {"tflite": source.with_suffix(".tflite").read_bytes()}, {})

    def to_fp16(self, network: Network) -> Network:
        with refusing("ai-edge-quantizer"):
            from pipeline.exporting.targets.litert.quantising import with_fp16_weights

            return Network("fp16", {"tflite": with_fp16_weights(network.files["tflite"])}, {})

    def calibrate(self, network: Network, child: Child, samples: Sequence[Arrays]) -> Quantiser:
        outputs = [child.forward(sample) for sample in samples]
        with refusing("ai-edge-quantizer"):
            from pipeline.exporting.targets.litert.quantising import LiteRtQuantiser

            return LiteRtQuantiser(network.files["tflite"], samples, outputs)
