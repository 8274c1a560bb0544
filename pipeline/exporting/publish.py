"""Building a bundle for each target, and putting each in its place only if it has passed its proof."""

import json
import logging
import re
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from pipeline.config.choices import listed_names
from pipeline.config.resolve import FIT_THRESHOLD_KEY, THRESHOLD
from pipeline.errors import RunError, UsageError
from pipeline.exporting.destinations import Destination
from pipeline.exporting.proof.builder import BundleBuilder
from pipeline.exporting.proof.job import ExportJob, ProofError, is_disk_full
from pipeline.exporting.proof.record import VECTORS_PASSED, Proof, proof_table, targets_table
from pipeline.exporting.targets import TARGETS
from pipeline.log import STANDALONE, log, log_table
from pipeline.privacy import name_weights
from pipeline.results.files import as_json
from pipeline.results.names import PROOF
from pipeline.results.records import are_same_weights
from pipeline.runtime.types import ManifestStages

NEEDLESS_PREFIX = r"^PIPELINE\.(?!MODEL\.)"


def check_targets(setting: object, converter: str = "") -> list[str]:
    """Return each named target once. Refuses one that is unknown, or whose converter or runtime is missing."""
    targets = listed_names(setting)
    if not targets or set(targets) - set(TARGETS):
        raise UsageError(f"the targets must be one or more of {', '.join(TARGETS)}, not {targets}")
    for target in targets:
        TARGETS[target].require_installed(converter)
    return targets


def build_bundles(job: ExportJob, destinations: Sequence[Destination]) -> Proof:
    """Build and publish every target's bundle, and only then raise if any was refused.

    Returns the first one's proof; for several, with each one's under "targets".
    """
    proofs: dict[str, Proof] = {}
    failures = []
    asked = {destination.target for destination in destinations}
    routes = set(job.reference.routes)
    untried = [name for name, target in TARGETS.items() if name not in asked and routes.intersection(target.routes)]
    for destination in destinations:
        with _scratch_folder() as scratch:
            builder = BundleBuilder(job, TARGETS[destination.target](job), scratch)
            proofs[destination.target] = builder.proof
            try:
                builder.build()
            except ProofError as error:
                failures.append(_record_failure(destination, builder, str(error), untried))
            else:
                _publish(destination, builder)
    if len(proofs) > 1:
        log_table(*targets_table(proofs))
    if failures:
        raise ProofError("\n".join(failures))
    first = proofs[destinations[0].target]
    return {**first, "targets": proofs} if len(proofs) > 1 else first


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise RunError(
            f"could not write the bundle's temporary files in {tempfile.gettempdir()}: {error.strerror}. "
            "Make room there, or set TMPDIR to another folder"
        ) from None


def _record_failure(destination: Destination, builder: BundleBuilder, reason: str, untried: list[str]) -> str:
    """Save the failed proof, leaving the bundle's folder as it was, and return the message for the user."""
    refused = destination.refused
    refused.write_json(destination.refused_name, {**builder.proof, "reason": reason})
    if builder.onnx_file:  # onnxruntime has proven it, so it serves other runtimes still
        for name in destination.onnx_names(builder.job.name):
            written = refused.write(name, builder.onnx_file.read_bytes())
            log.info(f"The ONNX file is right: {refused.root / written}")
    record = refused.root / refused.actual_name(destination.refused_name)
    folder = destination.results.root / destination.folder
    earlier = destination.results.read_json(destination.name(PROOF))
    holding = ", with other weights" if earlier and not are_same_weights(earlier, builder.proof) else ""
    message = f"the model was refused, and {folder} is as it was{holding} (see {record}).\n{reason}"
    is_static_graph = "own_inputs" in builder.proof  # if not, no runtime can take it
    if is_static_graph and untried:
        message += f"\nAnother target may take it: {', '.join(untried)}. Name one with --target, or in `targets`."
    return message


def _publish(destination: Destination, builder: BundleBuilder) -> None:
    job, proof = builder.job, builder.proof
    changes = _describe_changes(destination, builder.bundle.folder / f"{job.name}.json", proof)
    _replace_files(destination, builder)
    destination.refused.remove([destination.refused_name])
    if destination.refused is not destination.results:
        destination.refused.remove(destination.onnx_names(job.name))
    _log_proof(proof)
    if changes:
        log.warning(changes)
    log.info(f"Bundle: {destination.results.root / destination.folder}")


def _log_proof(proof: Proof) -> None:
    """Say that the bundle passed, with its size and time. A lower precision costs something, which the table shows."""
    log_table(*proof_table(proof), level=STANDALONE if proof["precision"] == "fp32" else logging.INFO)
    log.debug(f"The model was converted by the {proof['route']} route.")
    for note in proof["notes"]:
        log.log(STANDALONE if note.startswith(VECTORS_PASSED) else logging.INFO, note)
    final = proof["stages"][-1]
    figures = f"{final['bytes'] / 1e6:.2f} MB, {final['latency_ms']:.2f} ms on this machine"
    log.info(f"The bundle passed its proof: {final['name']}, {figures}.")


def _replace_files(destination: Destination, builder: BundleBuilder) -> None:
    """Write the staged bundle to its destination, and remove what is left of an earlier one."""
    results, staged, proof = destination.results, builder.bundle.folder, builder.proof
    # With no folder of its own, it may lie among a run's files, so only what the earlier bundle listed is stale.
    earlier = (
        results.files_under(destination.folder) if destination.folder else results.read_json(PROOF).get("files", [])
    )
    earlier += destination.onnx_names(destination.published_model())
    proof["files"] = sorted(path.name for path in staged.iterdir() if path.is_file())
    proof["sources"] = sorted(path.relative_to(staged).as_posix() for path in staged.glob("*/*"))
    (staged / PROOF).write_text(as_json(proof, indent=1) + "\n")
    paths = filter(Path.is_file, staged.rglob("*"))
    files = {destination.name(path.relative_to(staged).as_posix()): path for path in paths}
    if builder.onnx_file:
        files |= dict.fromkeys(destination.onnx_names(builder.job.name), builder.onnx_file)
    results.write_all(files)
    results.remove(name for name in earlier if name not in files)


def _describe_changes(destination: Destination, manifest_file: Path, proof: Proof) -> str:
    """Return how the bundle that is about to be replaced differs, and how to make it again; or ''."""
    old_proof = destination.results.read_json(destination.name(PROOF))
    old_manifest = destination.results.read_json(destination.name(f"{destination.published_model()}.json"))
    if not (old_proof and old_manifest):
        return ""
    old, new = _summarise(old_manifest, old_proof), _summarise(json.loads(manifest_file.read_bytes()), proof)
    new.setdefault("thresholds", "none")
    lines = [f"{key}: {old[key]} -> {value}"[:300] for key, value in new.items() if old.get(key, value) != value]
    if not lines:
        return ""
    settings = proof.get("settings", {})
    if earlier := {key: value for key, value in settings_to_remake(old_proof).items() if settings.get(key) != value}:
        lines.append(f"To have the earlier settings again, add --opts {shlex.join(opts_words(earlier))}")
    return "\n  ".join(["this replaced a bundle that differs:", *lines])


def opts_value(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def opts_words(settings: Mapping[str, object]) -> list[str]:
    """Return the words for --opts. Only PIPELINE.MODEL keeps its prefix, since MODEL is another section."""
    return [f"{re.sub(NEEDLESS_PREFIX, '', key)}={opts_value(value)}" for key, value in settings.items()]


def settings_to_remake(proof: Proof) -> dict[str, object]:
    """Return the keys to set, for a bundle like the one that has that proof."""
    settings = dict(proof.get("settings", {}))
    if settings.get(FIT_THRESHOLD_KEY):  # setting a threshold would switch the fitting off
        settings.pop(THRESHOLD, None)
    return settings


def _summarise(manifest: ManifestStages, proof: Proof) -> dict[str, object]:
    network, post = manifest
    decoding = {key: value for key, value in post.items() if key not in ("outputs", "strides")}
    weights = name_weights(proof.get("weights", ""))
    return {"precision": network["precision"], "weights": weights, **network["inputs"][0], **decoding}
