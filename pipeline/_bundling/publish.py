"""Having deploy/ build a bundle, and putting it in its place only if it has passed."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._contracts.scripts import BundlesScript
from .._errors import UsageError
from .._io.files import as_json
from .._log import log, log_table
from .._results.folder import Results
from .._results.names import PROOF
from .._scripts import load_builtin
from ..decoders import Decoder
from ..proof import Job, Refusal
from .scratch import require_room, scratch_folder
from .table import proof_table

TARGET = "ncnn"


def bundles() -> BundlesScript:
    return load_builtin("deploy._bundles", BundlesScript)


@dataclass
class Destination:
    """The bundle goes into `folder` and the ONNX file to the top of `results`; a refusal's record goes to `refused`."""

    results: Results
    folder: str
    refused: Results
    refused_name: str

    def name(self, file: str) -> str:
        return f"{self.folder}/{file}" if self.folder else file

    def claim(self, model: str, precision: str, decoder: Decoder | None, converter: str = "") -> None:
        """Refuses, before any work, if the user's files have the bundle's names or the converter is missing."""
        if f"{model}.json" == PROOF:
            raise UsageError(f"the manifest can't be named {PROOF}; choose another name")
        files = bundles().file_names(TARGET, converter, model, precision, bool(decoder and decoder.file()))
        self.results.claim(f"{model}.onnx", *map(self.name, [PROOF, *files]))


def build_bundle(job: Job, to: Destination) -> dict[str, Any]:
    """Returns what verification.json holds. A refused model leaves the bundle's folder as it was."""
    folder = to.results.root / to.folder
    with scratch_folder() as scratch:
        build = bundles().start_build(TARGET, job, scratch)
        try:
            staged = build.run()
        except Refusal as refusal:
            require_room(scratch)
            to.refused.write_json(to.refused_name, build.proof | {"reason": str(refusal)})
            if build.onnx:  # onnxruntime has proven it, so it serves other runtimes still
                name = to.refused.write(f"{job.name}.onnx", build.onnx.read_bytes())
                log.info(f"The ONNX file is right: {to.refused.root / name}")
            record = to.refused.root / to.refused.place(to.refused_name)
            raise Refusal(f"the model was refused, and {folder} is as it was (see {record}).\n{refusal}") from None
        changes = _changes(to, staged, job.name, build.proof)
        _replace(to, staged, {f"{job.name}.onnx": build.onnx} if build.onnx else {}, build.proof)
    to.refused.remove([to.refused_name])
    if to.refused is not to.results:
        to.refused.remove([f"{job.name}.onnx"])
    log_table(*proof_table(build.proof))
    for note in build.proof["notes"]:
        log.info(note)
    if changes:
        log.warning(changes)
    log.info(f"The bundle passed its proof ({job.precision}, by the {build.proof['route']} route): {folder}")
    return build.proof


def model_in(to: Destination) -> str:
    """The name of the model that was last published there, or ''."""
    files: Sequence[str] = to.results.read_json(to.name(PROOF)).get("files", [])
    return next((name.removesuffix(".json") for name in files if name.endswith(".json")), "")


def _replace(to: Destination, staged: Path, beside: dict[str, Path], proof: dict[str, Any]) -> None:
    earlier = [f"{model_in(to)}.onnx", *to.results.under(to.folder)]
    proof["files"] = sorted(path.name for path in staged.iterdir() if path.is_file())
    proof["sources"] = sorted(path.relative_to(staged).as_posix() for path in staged.glob("*/*"))
    (staged / PROOF).write_text(as_json(proof, indent=1) + "\n")
    files = {
        to.name(path.relative_to(staged).as_posix()): path for path in staged.rglob("*") if path.is_file()
    } | beside
    if not to.folder:  # the folder may be a run's too, so only what the earlier bundle listed is stale
        earlier[1:] = to.results.read_json(PROOF).get("files", [])
    to.results.write_all(files)
    to.results.remove(name for name in earlier if name not in files)


def _changes(to: Destination, staged: Path, name: str, proof: dict[str, Any]) -> str:
    """How the bundle that is about to be replaced differs, and how to make it again."""
    old_proof, old = to.results.read_json(to.name(PROOF)), to.results.read_json(to.name(f"{model_in(to)}.json"))
    if not (old_proof and old):
        return ""
    then, now = _summary(old, old_proof), _summary(json.loads((staged / f"{name}.json").read_bytes()), proof)
    changed = [f"{key}: {then[key]} -> {value}" for key, value in now.items() if then.get(key, value) != value]
    if not changed:
        return ""
    settings = old_proof.get("settings", {})
    others = {key: value for key, value in settings.items() if proof.get("settings", {}).get(key) != value}
    opts = [word for key, value in others.items() for word in (key, value if type(value) is str else as_json(value))]
    again = [f"To have the earlier settings again, add --opts {shlex.join(opts)}"] if opts else []
    return "\n  ".join(["this replaced a bundle that differs:", *(line[:300] for line in changed), *again])


def _summary(manifest: Sequence[dict[str, Any]], proof: dict[str, Any]) -> dict[str, Any]:
    network, post = manifest
    decoding = {key: value for key, value in post.items() if key not in ("outputs", "strides")}
    return {"precision": network["precision"], "weights": proof.get("weights", ""), **network["inputs"][0], **decoding}
