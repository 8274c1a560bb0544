"""Having deploy/ build a bundle for each target, and putting each in its place only if it has passed."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.config.choices import NCNN, TARGETS, target_names
from pipeline.errors import UsageError
from pipeline.exporting import bundles
from pipeline.exporting.proof.build import Build
from pipeline.exporting.proof.job import Job, Refusal
from pipeline.exporting.scratch import require_room, scratch_folder
from pipeline.exporting.table import proof_table, targets_table
from pipeline.log import log, log_table
from pipeline.results.files import as_json
from pipeline.results.folder import Results
from pipeline.results.names import DEPLOY, PROOF, REFUSED, for_target
from pipeline.tasks.decoder import Decoder


def checked_targets(given: object, converter: str = "") -> list[str]:
    """Each target once. Refuses one that is unknown, or whose converter or runtime is missing."""
    targets = target_names(given)
    if not targets or set(targets) - set(TARGETS):
        raise UsageError(f"the targets must be one or more of {', '.join(TARGETS)}, not {targets}")
    for target in targets:
        bundles.require(target, converter)
    return targets


@dataclass
class Destination:
    """A target's bundle goes into `folder` of `results`, and a refusal's record to `refused`."""

    target: str
    results: Results
    folder: str
    refused: Results
    refused_name: str

    def name(self, file: str) -> str:
        return f"{self.folder}/{file}" if self.folder else file

    def beside(self, model: str) -> list[str]:
        """The ONNX file that ncnn's model was made from, which goes to the top of `results`."""
        return [f"{model}.onnx"] if self.target == NCNN else []

    def claim(self, model: str, precision: str, decoder: Decoder | None) -> None:
        """Refuses, before any work, if the user's files have the bundle's names."""
        if f"{model}.json" == PROOF:
            raise UsageError(f"the manifest can't be named {PROOF}; choose another name")
        files = bundles.file_names(self.target, model, precision, bool(decoder and decoder.file()))
        self.results.claim(*self.beside(model), *map(self.name, [PROOF, *files]))


def destinations_in(results: Results, targets: Sequence[str]) -> list[Destination]:
    """Where a run's bundles go."""
    return [
        Destination(target, results, for_target(DEPLOY, target), results, f"{REFUSED}/{for_target(PROOF, target)}")
        for target in targets
    ]


def build_bundles(job: Job, destinations: Sequence[Destination]) -> dict[str, Any]:
    """Tries every target, and then raises Refusal if any was refused.

    Returns what the first one's verification.json holds; for several, with each one's under "targets".
    """
    proofs, refusals = {}, []
    asked = {to.target for to in destinations}
    untried = [name for name in bundles.targets_reading(job.reference.routes) if name not in asked]
    for to in destinations:
        with scratch_folder() as scratch:
            build = bundles.start_build(to.target, job, scratch)
            proofs[to.target] = build.proof
            try:
                staged = build.run()
            except Refusal as refusal:
                require_room(scratch)
                refusals.append(_record_refusal(job, to, build, refusal, untried))
            else:
                _publish(job, to, build, staged)
    if len(proofs) > 1:
        log_table(*targets_table(proofs))
    if refusals:
        raise Refusal("\n".join(refusals))
    first = proofs[destinations[0].target]
    return first | {"targets": proofs} if len(proofs) > 1 else first


def _record_refusal(job: Job, to: Destination, build: Build, refusal: Refusal, untried: list[str]) -> str:
    """Returns the message. The bundle's folder stays as it was."""
    to.refused.write_json(to.refused_name, build.proof | {"reason": str(refusal)})
    for name in to.beside(job.name):
        if build.onnx:  # onnxruntime has proven it, so it serves other runtimes still
            written = to.refused.write(name, build.onnx.read_bytes())
            log.info(f"The ONNX file is right: {to.refused.root / written}")
    record = to.refused.root / to.refused.place(to.refused_name)
    folder = to.results.root / to.folder
    message = f"the model was refused, and {folder} is as it was (see {record}).\n{refusal}"
    is_fixed_graph = "own_inputs" in build.proof  # if not, no runtime can take it
    if is_fixed_graph and untried:
        message += f"\nAnother target may take it: {', '.join(untried)}. Name one with --target, or in `targets`."
    return message


def _publish(job: Job, to: Destination, build: Build, staged: Path) -> None:
    changes = _changes(to, staged, job.name, build.proof)
    beside = dict.fromkeys(to.beside(job.name), build.onnx) if build.onnx else {}
    _replace(to, staged, beside, build.proof)
    to.refused.remove([to.refused_name])
    if to.refused is not to.results:
        to.refused.remove(to.beside(job.name))
    log_table(*proof_table(build.proof))
    for note in build.proof["notes"]:
        log.info(note)
    if changes:
        log.warning(changes)
    folder = to.results.root / to.folder
    log.info(f"The bundle passed its proof ({job.precision}, by the {build.proof['route']} route): {folder}")


def model_in(to: Destination) -> str:
    """The name of the model that was last published there, or ''."""
    files: Sequence[str] = to.results.read_json(to.name(PROOF)).get("files", [])
    return next((name.removesuffix(".json") for name in files if name.endswith(".json")), "")


def _replace(to: Destination, staged: Path, beside: dict[str, Path], proof: dict[str, Any]) -> None:
    # With no folder of its own, it may lie among a run's files, so only what the earlier bundle listed is stale.
    earlier = to.results.under(to.folder) if to.folder else to.results.read_json(PROOF).get("files", [])
    earlier += to.beside(model_in(to))
    proof["files"] = sorted(path.name for path in staged.iterdir() if path.is_file())
    proof["sources"] = sorted(path.relative_to(staged).as_posix() for path in staged.glob("*/*"))
    (staged / PROOF).write_text(as_json(proof, indent=1) + "\n")
    files = {
        to.name(path.relative_to(staged).as_posix()): path for path in staged.rglob("*") if path.is_file()
    } | beside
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
