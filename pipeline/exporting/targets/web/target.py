"""The browser as a target: ONNX Runtime's model, with JavaScript to run it and a page to try it."""

import json
import re
import shutil
from pathlib import Path

from pipeline.exporting.proof.infer_file import import_order
from pipeline.exporting.proof.process import BundleProcess
from pipeline.exporting.targets.onnxruntime.target import OnnxRuntimeTarget
from pipeline.exporting.targets.web.process import WebBundleProcess
from pipeline.exporting.targets.web.runtime import CHECKSUMS, require_node, runtime_folder
from pipeline.runtime.backends.web import WebBackend
from pipeline.runtime.manifest import Manifest
from pipeline.runtime.types import ManifestStages
from pipeline.scripts import BUILT_IN

PAGE = "index.html"
SOURCES = BUILT_IN / "deploy/web"
SCRIPT = "infer.mjs"
IMPORT = re.compile(r'^import \{.*\} from "(\..*)";\n', re.MULTILINE)
DECLARED_EXPORT = re.compile(r"^export (?=\w)", re.MULTILINE)  # only the list in infer.mjs itself stays public


class WebTarget(OnnxRuntimeTarget):
    backend = WebBackend
    runner_files = (SCRIPT, *CHECKSUMS)
    latency_script = SOURCES / "latency.mjs"

    @classmethod
    def require_installed(cls, converter: str) -> None:
        require_node()
        runtime_folder()

    @classmethod
    def file_names(cls, model: str, precision: str) -> list[str]:
        return [*super().file_names(model, precision), PAGE]

    def add_runner(self, kind: str, folder: Path) -> None:
        (folder / SCRIPT).write_text(joined_script(f"{self.job.name}.json"), "utf-8")
        runtime = runtime_folder()
        for name in CHECKSUMS:
            shutil.copyfile(runtime / name, folder / name)

    def start(self, folder: Path) -> BundleProcess:
        return WebBundleProcess(Manifest(folder / f"{self.job.name}.json"))

    def add_ports(self, manifest: ManifestStages, folder: Path) -> None:
        shutil.copyfile(SOURCES / PAGE, folder / PAGE)

    def replay_ports(self, folder: Path) -> dict[str, str]:
        return {"javascript": ""}  # WebBundleProcess.replay has done so


def joined_script(manifest: str) -> str:
    """Join the modules of deploy/web/ into the infer.mjs of the bundle whose manifest has that file name.

    They import each other on single lines, and no two define the same name. So, without those lines and in the right
    order, they are one valid module.
    """

    def imports_of(path: Path) -> list[Path]:
        return [(path.parent / name).resolve() for name in IMPORT.findall(path.read_text("utf-8"))]

    texts = (path.read_text("utf-8") for path in import_order(SOURCES / SCRIPT, imports_of))
    *modules, entry = (DECLARED_EXPORT.sub("", IMPORT.sub("", text)) for text in texts)
    head, _, tail = entry.partition("\n\n")
    joined = "\n".join([f"{head}\n", *(f"// {'-' * 77}\n{module}" for module in modules), tail])
    return joined.replace('"@manifest@"', json.dumps(manifest))
