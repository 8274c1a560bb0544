"""A bundle in the making, in a temporary folder: the model's files, the manifest and the code that runs them."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from pipeline.exporting.proof.job import ExportJob
from pipeline.exporting.proof.process import BundleProcess
from pipeline.exporting.proof.self_test_input import make_self_test_input
from pipeline.exporting.proof.target import ConvertedModel, Target
from pipeline.exporting.proof.vectors import float_bytes, make_cases, serialise_vectors
from pipeline.runtime.manifest import FORMAT_VERSION
from pipeline.runtime.model import find_kind
from pipeline.runtime.types import FileEntry, ManifestStages, NetworkStage, OutputSpec
from pipeline.types import Arrays, ImageSpec, PostProcess

SELF_TEST, VECTORS, DECODER = "self_test.f32", "self_test.vectors", "decoder.py"
# The largest relative error that a device may show against the stored outputs, without and with fp16 arithmetic.
SELF_TEST_LIMITS = {
    "fp32": {"fp32": 1e-3, "fp16": 3e-2},
    "fp16": {"fp32": 3e-3, "fp16": 3e-2},
    "int8": {"fp32": 5e-2, "fp16": 1e-1},
}


def bundle_file_names(target: type[Target], model: str, precision: str, decoder_file: Path | None) -> list[str]:
    """Return the names of all that a finished bundle will hold."""
    names = [f"{model}.json", SELF_TEST, VECTORS, *target.file_names(model, precision)]
    return [*names, DECODER] if decoder_file else names


class StagedBundle:
    def __init__(self, job: ExportJob, target: Target, sample: Arrays, folder: Path) -> None:
        self.job, self.target, self.folder = job, target, folder
        self.input_dims = [list(array.shape) for array in sample]
        self.kind = find_kind(job.post["task"])
        outputs = enumerate(zip(job.reference.output_names, job.reference.run(sample), strict=True))
        specs = [OutputSpec(name=name, blob=f"out{n}", dims=list(output.shape)) for n, (name, output) in outputs]
        self.post: PostProcess = {"type": "plugin", "name": "PostProcess", **job.post, "outputs": specs}
        self.files: dict[str, FileEntry] = {}  # by role
        folder.mkdir()
        target.add_runner(self.kind.name, folder)
        if job.decoder_file:
            self.add_file("decoder", DECODER, job.decoder_file.read_bytes())

    def add_file(self, role: str, name: str, data: bytes) -> None:
        (self.folder / name).write_bytes(data)
        self.files[role] = {"name": name, "bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}

    def start(self, model: ConvertedModel) -> BundleProcess:
        """Make that the bundle's model, and start running it."""
        for suffix, data in model.files.items():
            self.add_file(suffix, f"{self.job.name}.{suffix}", data)
        self._write_manifest(model)
        return self.target.start(self.folder)

    def finish(self, model: ConvertedModel, process: BundleProcess, samples: Sequence[Arrays]) -> bool:
        """Add the self-test's files and the other languages' code. Returns whether there are vectors to replay.

        Of the real `samples`, only the range of their values and of their outputs goes into the bundle.
        """
        made_up = make_self_test_input(samples, self.job.reference)
        self.add_file("self_test", SELF_TEST, float_bytes(*made_up, *process.forward(made_up)))
        cases = make_cases(process, self.kind, self.job.image, self.post, made_up, samples)
        self.add_file("vectors", VECTORS, serialise_vectors(self.post, cases))
        for suffix, data in model.extras.items():
            (self.folder / f"{self.job.name}.{suffix}").write_bytes(data)
        self._write_manifest(model)
        self.target.add_ports(self.manifest(model), self.folder)
        return bool(cases)

    def manifest(self, model: ConvertedModel) -> ManifestStages:
        network: NetworkStage = {
            "type": "operator",
            "name": "BackBone",
            "inputs": [self._input_spec(index, dims) for index, dims in enumerate(self.input_dims)],
            "outputs": [output["blob"] for output in self.post["outputs"]],
            "format_version": FORMAT_VERSION,
            "runtime": self.target.backend.name,
            "precision": model.precision,
            "options": dict(model.options),
            "files": self.files,
            "self_test_limits": SELF_TEST_LIMITS[model.precision],
        }
        if self.job.started_from:
            network["started_from"] = dict(zip(("name", "sha256", "licence"), self.job.started_from, strict=True))
        return network, self.post

    def _write_manifest(self, model: ConvertedModel) -> None:
        (self.folder / f"{self.job.name}.json").write_text(json.dumps(self.manifest(model), indent=1) + "\n")

    def _input_spec(self, index: int, dims: list[int]) -> ImageSpec:
        channels_last = [*dims[1:], dims[0]] if len(dims) >= 3 else [1, *dims, 1][-3:]
        return {"name": f"in{index}", **self.job.image, "shape": channels_last, "dims": dims}
