"""OpenVINO as a target."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.exporting.proof.process import BundleProcess
from pipeline.exporting.proof.target import ConvertedModel, Quantiser, Target, refuse_on_error
from pipeline.exporting.targets.openvino.int8_calibration import NncfQuantiser
from pipeline.exporting.targets.openvino.model_files import read_ir, serialise_ir
from pipeline.runtime.backends.openvino import OpenVinoBackend, import_openvino
from pipeline.types import Arrays


class OpenVinoTarget(Target):
    backend = OpenVinoBackend
    converter = "openvino"
    suffixes = ("xml", "bin")
    required_modules = ("openvino", "nncf")

    def convert(self, source: Path, sample: Arrays) -> ConvertedModel:
        with refuse_on_error("OpenVINO's converter"):
            return serialise_ir(import_openvino().convert_model(source), "fp32")

    def to_fp16(self, model: ConvertedModel) -> ConvertedModel:
        with refuse_on_error("OpenVINO's converter"):
            return serialise_ir(read_ir(model), "fp16")

    def calibrate(self, model: ConvertedModel, process: BundleProcess, samples: Sequence[Arrays]) -> Quantiser:
        with refuse_on_error("NNCF"):
            return NncfQuantiser(model, samples)
