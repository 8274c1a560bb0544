"""The browser as a target: ONNX Runtime's model, with JavaScript to run it and a page to try it."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from pipeline.exporting.proof.process import BundleProcess
from pipeline.exporting.proof.target import ConvertedModel
from pipeline.exporting.targets.onnxruntime.target import OnnxRuntimeTarget
from pipeline.exporting.targets.web.joining import PAGE, SCRIPT, SOURCES, joined_page, joined_script
from pipeline.exporting.targets.web.process import WebBundleProcess
from pipeline.exporting.targets.web.runtime import CHECKSUMS, require_node, runtime_folder
from pipeline.runtime.backends.web import WebBackend
from pipeline.runtime.manifest import Manifest
from pipeline.runtime.types import ManifestStages
from pipeline.types import Arrays

PYTHON_DECODER = (
    "your decoder is Python, so this bundle gives raw outputs; pass a port of it, as in Model.load(folder, { decode })"
)


class WebTarget(OnnxRuntimeTarget):
    backend = WebBackend
    runner_files = (SCRIPT, *CHECKSUMS)
    port_files = (PAGE,)
    latency_script = SOURCES / "latency.mjs"

    @classmethod
    def require_installed(cls, converter: str) -> None:
        require_node()
        runtime_folder()

    def add_runner(self, kind: str, folder: Path) -> None:
        (folder / SCRIPT).write_text(joined_script(f"{self.job.name}.json"), "utf-8")
        runtime = runtime_folder()
        for name in CHECKSUMS:
            shutil.copyfile(runtime / name, folder / name)

    def start(self, folder: Path) -> BundleProcess:
        return WebBundleProcess(Manifest(folder / f"{self.job.name}.json"))

    def add_ports(self, manifest: ManifestStages, folder: Path) -> None:
        (folder / PAGE).write_text(joined_page(), "utf-8")

    def hardware_warnings(self, model: ConvertedModel, process: BundleProcess, samples: Sequence[Arrays]) -> list[str]:
        warnings = super().hardware_warnings(model, process, samples)
        return [*warnings, PYTHON_DECODER] if self.job.decoder_file else warnings

    def replay_ports(self, folder: Path) -> dict[str, str]:
        return {"javascript": ""}  # WebBundleProcess.replay has done so
