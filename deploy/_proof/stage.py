"""A bundle in the making, in a temporary folder: the model's files, the manifest and the runtimes."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.proof import Arrays, Job, Refusal

from .. import infer
from .._targets.ncnn.cpp import SOURCES, write_cpp
from .child import Child

SELF_TEST, DECODER = "self_test.f32", "decoder.py"
# The most relative error that a device may show against the reference outputs, without and with fp16 arithmetic.
SELF_TEST_LIMITS = {
    "fp32": {"fp32": 1e-3, "fp16": 3e-2},
    "fp16": {"fp32": 3e-3, "fp16": 3e-2},
    "int8": {"fp32": 5e-2, "fp16": 1e-1},
}


def file_names(model: str, precision: str, own_decoder: bool) -> list[str]:
    """All that a bundle will hold."""
    suffixes = ["param", "bin", "json", *["table"] * (precision == "int8")]
    names = ["infer.py", SELF_TEST, *[DECODER] * own_decoder, *(f"cpp/{path.name}" for path in SOURCES.iterdir())]
    return [*(f"{model}.{suffix}" for suffix in suffixes), *names]


class Stage:
    def __init__(self, job: Job, sample: Arrays, folder: Path) -> None:
        self.job, self.sample, self.folder = job, sample, folder
        self.output_shapes = [list(output.shape) for output in job.reference.run(sample)]
        self.files = {"param": f"{job.name}.param", "bin": f"{job.name}.bin"}
        self.precision = "fp32"
        folder.mkdir()
        shutil.copyfile(infer.__file__, folder / "infer.py")
        if job.decoder_file:
            self.files["decoder"] = DECODER
            shutil.copyfile(job.decoder_file, folder / DECODER)

    def load(self, param: str, weights: bytes, precision: str = "fp32") -> Child:
        """Make these the bundle's model, and start running it."""
        self.write_model(param, weights, precision)
        return Child(self.folder, Refusal)

    def write_model(self, param: str, weights: bytes, precision: str) -> None:
        (self.folder / self.files["param"]).write_text(param, "utf-8", newline="\n")
        (self.folder / self.files["bin"]).write_bytes(weights)
        self.precision = precision
        self.write_manifest()

    def finish(self, outputs: Arrays) -> None:
        """Add the self-test, with the proven model's outputs for the first sample, and the C++ runtime."""
        self.files["self_test"] = SELF_TEST
        arrays = [*self.sample, *outputs]
        np.concatenate([array.ravel() for array in arrays]).astype("<f4").tofile(self.folder / self.files["self_test"])
        write_cpp(self.write_manifest(), self.folder)

    def size(self) -> int:
        return sum((self.folder / self.files[kind]).stat().st_size for kind in ("param", "bin"))

    def write_manifest(self) -> list[dict[str, Any]]:
        manifest = self.manifest()
        (self.folder / f"{self.job.name}.json").write_text(json.dumps(manifest, indent=1) + "\n")
        return manifest

    def manifest(self) -> list[dict[str, Any]]:
        job, inputs = self.job, []
        for number, array in enumerate(self.sample):
            shape = [*array.shape[1:], array.shape[0]] if array.ndim >= 3 else [*(1, *array.shape)[-2:], 1]
            inputs.append({"name": f"in{number}", **job.image, "shape": shape, "dims": list(array.shape)})
        names = job.reference.output_names
        outputs = [{"name": names[n], "blob": f"out{n}", "dims": shape} for n, shape in enumerate(self.output_shapes)]
        files = {kind: self._describe(self.folder / name) for kind, name in self.files.items()}
        # int8's full-range weights overflow in ncnn's int8 Winograd kernels.
        options = dict.fromkeys(infer.FP16_OPTIONS, self.precision == "fp16")
        options |= {"use_bf16_storage": False, "use_winograd_convolution": self.precision != "int8"}
        network = {"type": "operator", "name": "BackBone", "inputs": inputs, "outputs": [o["blob"] for o in outputs]}
        network |= {"format_version": infer.FORMAT_VERSION, "precision": self.precision, "options": options}  # type: ignore[dict-item]
        network |= {"files": files, "self_test_limits": SELF_TEST_LIMITS[self.precision]}  # type: ignore[dict-item]
        return [network, {"type": "plugin", "name": "PostProcess", **job.post, "outputs": outputs}]

    @staticmethod
    def _describe(path: Path) -> dict[str, Any]:
        data = path.read_bytes()
        return {"name": path.name, "bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
