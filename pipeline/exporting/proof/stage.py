"""A bundle in the making, in a temporary folder: the model's files, the manifest and the code that runs them."""

import hashlib
import json
from pathlib import Path
from typing import Any

from pipeline.exporting.proof.child import Child
from pipeline.exporting.proof.job import Job
from pipeline.exporting.proof.target import Network, Target
from pipeline.exporting.proof.vectors import as_floats, make_cases, serialise_vectors
from pipeline.runtime.manifest import FORMAT_VERSION
from pipeline.runtime.model import kind_of
from pipeline.types import Arrays

SELF_TEST, VECTORS, DECODER = "self_test.f32", "self_test.vectors", "decoder.py"
# The most relative error that a device may show against the reference outputs, without and with fp16 arithmetic.
SELF_TEST_LIMITS = {
    "fp32": {"fp32": 1e-3, "fp16": 3e-2},
    "fp16": {"fp32": 3e-3, "fp16": 3e-2},
    "int8": {"fp32": 5e-2, "fp16": 1e-1},
}


class Stage:
    def __init__(self, job: Job, target: Target, sample: Arrays, folder: Path) -> None:
        self.job, self.target, self.sample, self.folder = job, target, sample, folder
        self.kind = kind_of(job.post["task"])
        outputs = zip(job.reference.output_names, job.reference.run(sample), strict=True)
        entries = [{"name": name, "blob": f"out{n}", "dims": list(out.shape)} for n, (name, out) in enumerate(outputs)]
        self.post = {"type": "plugin", "name": "PostProcess", **job.post, "outputs": entries}
        self.files: dict[str, dict[str, Any]] = {}  # the manifest's entry for each
        folder.mkdir()
        target.add_runner(self.kind.name, folder)
        if job.decoder_file:
            self.add_file("decoder", DECODER, job.decoder_file.read_bytes())

    def add_file(self, kind: str, name: str, data: bytes) -> None:
        (self.folder / name).write_bytes(data)
        self.files[kind] = {"name": name, "bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}

    def load(self, network: Network) -> Child:
        """Makes that the bundle's model, and starts running it."""
        for suffix, data in network.files.items():
            self.add_file(suffix, f"{self.job.name}.{suffix}", data)
        self._write_manifest(network)
        return self.target.start(self.folder)

    def finish(self, network: Network, child: Child) -> bool:
        """Adds the self-test's files and the other languages' code. Returns whether there are vectors to replay."""
        self.add_file("self_test", SELF_TEST, as_floats(*self.sample, *child.forward(self.sample)))
        cases = make_cases(child, self.kind, self.job.image, self.post, self.sample)
        self.add_file("vectors", VECTORS, serialise_vectors(self.post, cases))
        for suffix, data in network.extras.items():
            (self.folder / f"{self.job.name}.{suffix}").write_bytes(data)
        self.target.add_ports(self._write_manifest(network), self.folder)
        return bool(cases)

    def _write_manifest(self, network: Network) -> list[dict[str, Any]]:
        manifest = self.manifest(network)
        (self.folder / f"{self.job.name}.json").write_text(json.dumps(manifest, indent=1) + "\n")
        return manifest

    def manifest(self, network: Network) -> list[dict[str, Any]]:
        first = {
            "type": "operator",
            "name": "BackBone",
            "inputs": [self._input(number, list(array.shape)) for number, array in enumerate(self.sample)],
            "outputs": [output["blob"] for output in self.post["outputs"]],
            "format_version": FORMAT_VERSION,
            "runtime": self.target.backend.name,
            "precision": network.precision,
            "options": network.options,
            "files": self.files,
            "self_test_limits": SELF_TEST_LIMITS[network.precision],
        }
        return [first, self.post]

    def _input(self, number: int, dims: list[int]) -> dict[str, Any]:
        channels_last = [*dims[1:], dims[0]] if len(dims) >= 3 else [*[1, *dims][-2:], 1]
        return {"name": f"in{number}", **self.job.image, "shape": channels_last, "dims": dims}
