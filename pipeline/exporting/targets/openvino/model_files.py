"""Reading and writing OpenVINO's two files."""

import tempfile
from pathlib import Path
from typing import Any

from pipeline.exporting.proof.target import ConvertedModel
from pipeline.runtime.backends.openvino import import_openvino

# Neither a narrower arithmetic nor int8 inputs to linear layers, which it would choose by itself on some processors.
OPTIONS = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}


def read_ir(model: ConvertedModel) -> Any:
    return import_openvino().Core().read_model(model.files["xml"], model.files["bin"])


def serialise_ir(ir: object, precision: str) -> ConvertedModel:
    with tempfile.TemporaryDirectory() as folder:
        xml = Path(folder, "model.xml")
        import_openvino().save_model(ir, xml, compress_to_fp16=precision == "fp16")
        files = {"xml": xml.read_bytes(), "bin": xml.with_suffix(".bin").read_bytes()}
    return ConvertedModel(precision, files, OPTIONS)
