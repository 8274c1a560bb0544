"""Where each target's bundle goes. The report reads this too, so importing it loads no converter."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.config.choices import NCNN
from pipeline.errors import UsageError
from pipeline.results.folder import ResultsDir
from pipeline.results.names import DEPLOY, PROOF, REFUSED, for_target
from pipeline.tasks.decoder import Decoder


@dataclass
class Destination:
    """A target's bundle goes into `folder` of `results`, and a failed proof to `refused_name` in `refused`."""

    target: str
    results: ResultsDir
    folder: str
    refused: ResultsDir
    refused_name: str

    def name(self, file: str) -> str:
        """Return the name in `results` of one of the bundle's files."""
        return f"{self.folder}/{file}" if self.folder else file

    def onnx_names(self, model: str) -> list[str]:
        """Return the name of the ONNX file that ncnn's model is made from, which goes to the top of `results`."""
        return [f"{model}.onnx"] if self.target == NCNN else []

    def published_model(self) -> str:
        """Return the name of the model that was last published here, or ''."""
        files: Sequence[str] = self.results.read_json(self.name(PROOF)).get("files", [])
        return next((name.removesuffix(".json") for name in files if name.endswith(".json")), "")

    def require_free(self, model: str, precision: str, decoder: Decoder | None) -> None:
        """Refuse, before any work, if the user's files have the bundle's names."""
        from pipeline.exporting.proof.staging import bundle_file_names
        from pipeline.exporting.targets import TARGETS

        if f"{model}.json" == PROOF:
            raise UsageError(f"the manifest can't be named {PROOF}; choose another name")
        files = bundle_file_names(TARGETS[self.target], model, precision, decoder.source_file() if decoder else None)
        self.results.require_free(*self.onnx_names(model), *map(self.name, [PROOF, *files]))


def run_destinations(results: ResultsDir, targets: Sequence[str]) -> list[Destination]:
    """Return where the bundles go in a run's results folder."""
    return [
        Destination(target, results, for_target(DEPLOY, target), results, f"{REFUSED}/{for_target(PROOF, target)}")
        for target in targets
    ]
