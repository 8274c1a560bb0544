"""ONNX Runtime as a target."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import onnx

from pipeline.exporting.onnx.metadata import write_description
from pipeline.exporting.proof.process import BundleProcess
from pipeline.exporting.proof.target import ConvertedModel, Quantiser, Target, refuse_on_error
from pipeline.exporting.targets.onnxruntime.int8_calibration import OnnxRuntimeQuantiser
from pipeline.runtime.backends.backend import Backend
from pipeline.runtime.backends.onnxruntime import OnnxRuntimeBackend
from pipeline.types import Arrays

FP16_RANGE = {"min_positive_val": 6e-8, "max_finite_val": 65504.0}  # the converter would clip weights well inside it


class OnnxRuntimeTarget(Target):
    backend: ClassVar[type[Backend]] = OnnxRuntimeBackend
    converter = "onnxruntime"
    suffixes = ("onnx",)

    def convert(self, source: Path, sample: Arrays) -> ConvertedModel:
        return self._serialise(onnx.load(source), "fp32")

    def to_fp16(self, model: ConvertedModel) -> ConvertedModel:
        from onnxruntime.transformers.float16 import convert_float_to_float16
        from onnxruntime.transformers.onnx_model import OnnxModel

        with refuse_on_error("onnxruntime's fp16 converter"):
            fp32 = onnx.load_model_from_string(model.files["onnx"])
            fp16 = convert_float_to_float16(fp32, keep_io_types=True, **FP16_RANGE)
            OnnxModel.graph_topological_sort(fp16.graph)  # it puts its casts last
        return self._serialise(fp16, "fp16")

    def calibrate(self, model: ConvertedModel, process: BundleProcess, samples: Sequence[Arrays]) -> Quantiser:
        is_symmetric = self.backend is OnnxRuntimeBackend  # a browser has no TensorRT, and is quicker with uint8
        with refuse_on_error("onnxruntime's calibration"):
            fp32 = onnx.load_model_from_string(model.files["onnx"])
            return OnnxRuntimeQuantiser(fp32, samples, self._serialise, is_symmetric)

    def _serialise(self, model: onnx.ModelProto, precision: str) -> ConvertedModel:
        write_description(model, self.job)
        return ConvertedModel(precision, {"onnx": model.SerializeToString()})
