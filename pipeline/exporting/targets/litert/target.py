"""LiteRT as a target. Its libraries are an extra, so each method imports what it needs."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.exporting.proof.process import BundleProcess
from pipeline.exporting.proof.target import ConvertedModel, Quantiser, Target, refuse_on_error
from pipeline.runtime.backends.litert import LiteRtBackend
from pipeline.types import Arrays


class LiteRtTarget(Target):
    backend = LiteRtBackend
    converter = "litert-torch"
    suffixes = ("tflite",)
    routes = ("torch-export",)
    required_modules = ("litert_torch", "ai_edge_litert", "ai_edge_quantizer")

    def convert(self, source: Path, sample: Arrays) -> ConvertedModel:
        file = source.with_suffix(".tflite")
        with refuse_on_error("litert-torch"):
            import litert_torch
            import torch

            module = torch.export.load(source).module()
            litert_torch.convert(module, tuple(torch.from_numpy(array[None]) for array in sample)).export(str(file))
        return ConvertedModel("fp32", {"tflite": file.read_bytes()})

    def to_fp16(self, model: ConvertedModel) -> ConvertedModel:
        with refuse_on_error("ai-edge-quantizer"):
            from ai_edge_quantizer import Quantizer, qtyping
            from ai_edge_quantizer.algorithm_manager import AlgorithmName

            config = qtyping.OpQuantizationConfig(
                weight_tensor_config=qtyping.TensorQuantizationConfig(num_bits=16, dtype=qtyping.TensorDataType.FLOAT),
                compute_precision=qtyping.ComputePrecision.FLOAT,
                explicit_dequantize=True,
            )
            quantiser = Quantizer(bytearray(model.files["tflite"]))
            all_ops = qtyping.TFLOperationName.ALL_SUPPORTED
            quantiser.update_quantization_recipe(".*", all_ops, config, AlgorithmName.FLOAT_CASTING)
            result = quantiser.quantize(enable_progress_report=False)
        return ConvertedModel("fp16", {"tflite": bytes(result.quantized_model)})

    def calibrate(self, model: ConvertedModel, process: BundleProcess, samples: Sequence[Arrays]) -> Quantiser:
        outputs = [process.forward(sample) for sample in samples]
        with refuse_on_error("ai-edge-quantizer"):
            from pipeline.exporting.targets.litert.int8_calibration import LiteRtQuantiser

            return LiteRtQuantiser(model.files["tflite"], samples, outputs)
