"""`edgepipe compare`: runs side by side."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from pipeline.config.check import flatten_keys
from pipeline.config.choices import NCNN
from pipeline.config.nodes import MAX_BYTES
from pipeline.config.retired import migrate_loader
from pipeline.errors import UsageError
from pipeline.log import log, log_table, logging_to
from pipeline.report.margin import jackknife_margin
from pipeline.results.folder import ResultsDir
from pipeline.results.names import BUNDLE_DIRS, CONFIG, DEPLOY, EVAL, EVAL_RUN, METRICS, PROOF, VERDICT
from pipeline.results.records import EvalRun, EvalSummary

IGNORED_KEYS = ("MODEL.GRAPH", *(f"PIPELINE.TRAIN.{key}" for key in ("RESULTS_ROOT", "RESUME", "START_EPOCH")))
MAX_SETTING_LENGTH = 40


class StoredRun(NamedTuple):
    metrics: Mapping[str, object]
    bundles: Mapping[str, object]
    settings: Mapping[str, object]
    test: EvalRun
    summary: EvalSummary


def compare(folders: Sequence[Path]) -> None:
    """Show the runs' metrics, bundles and differing settings, and whether each differs from the first beyond noise."""
    runs = [_read_run(folder.expanduser()) for folder in folders]
    tables = {
        "metrics": _side_by_side([run.metrics for run in runs]),
        "bundle": _side_by_side([run.bundles for run in runs]),
        "settings that differ": [
            [key, *map(_format_setting, values)]
            for key, *values in _side_by_side([run.settings for run in runs])
            if len(set(map(str, values)) - {"-"}) > 1
        ],
    }
    with logging_to(None):
        for title, rows in tables.items():
            if rows:
                log_table([title, *map(str, folders)], rows)
        if warning := _check_test_data([run for run in runs if run.test]):
            log.warning(warning)
            return
        for folder, run in zip(folders[1:], runs[1:], strict=True):
            if sentence := _describe_difference(runs[0], run):
                log.info(f"{folder} against {folders[0]}: {sentence}")


def _read_run(folder: Path) -> StoredRun:
    results = ResultsDir(folder)
    try:
        metrics, test, summary = (results.read_json(f"{EVAL}/{name}") for name in (METRICS, EVAL_RUN, VERDICT))
        names = [f"{DEPLOY}/{PROOF}", PROOF, *(f"{bundle}/{PROOF}" for bundle in BUNDLE_DIRS[1:])]
        proofs = [proof for proof in map(results.read_json, names) if proof]
        config = yaml.load(results.read(CONFIG)[:MAX_BYTES], yaml.BaseLoader) or {}
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UsageError(f"the results in {folder} can't be read: {error}") from None
    if not (metrics or proofs or config):
        raise UsageError(f"{folder} is not a results folder: it has no {CONFIG}, {EVAL}/{METRICS} or bundle")
    overall = {name: value for name, value in metrics.items() if "/" not in name}
    bundles = {name: value for proof in proofs for name, value in _bundle_stats(proof).items()}
    migrate_loader(config.get("PIPELINE", {}).get("DATA", {}))
    settings = {key: value for key, value in flatten_keys(config) if not key.startswith(IGNORED_KEYS)}
    return StoredRun(overall or metrics, bundles, settings, test, summary)


def _bundle_stats(proof: dict[str, Any]) -> dict[str, object]:
    target, last_stage = proof.get("runtime", NCNN), proof["stages"][-1]
    prefix = "" if target == NCNN else f"{target}: "
    stats = {f"{prefix}precision": proof["precision"]}
    if "metric" in last_stage and "metric" in proof:
        stats[f"{proof['metric']['name']} in {target}"] = last_stage["metric"]
    stats[f"{prefix}latency, ms"] = f"{last_stage['latency_ms']:.2f}"
    stats[f"{prefix}size, MB"] = f"{last_stage['bytes'] / 1e6:.2f}"
    return stats


def _side_by_side(columns: Sequence[Mapping[str, object]]) -> list[list[object]]:
    names = dict.fromkeys(name for column in columns for name in column)
    return [[name, *(column.get(name, "-") for column in columns)] for name in names]


def _format_setting(value: object) -> str:
    text = f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value) or "''"
    return text if len(text) <= MAX_SETTING_LENGTH else f"...{text[-MAX_SETTING_LENGTH:]}"


def _check_test_data(runs: Sequence[StoredRun]) -> str:
    """Return a warning if the test sets differ in digest or size or, where a run has no digest, in their folder."""
    digests = {run.test.get("labels_digest", "") for run in runs}
    if len(digests - {""}) > 1 or len({run.test.get("samples") for run in runs}) > 1:
        return "the test data differ between these runs, so their metrics can't be compared"
    if "" in digests and len({run.settings.get("PIPELINE.DATA.ROOT") for run in runs}) > 1:
        return "these runs read different data folders, so their metrics may not be comparable"
    return ""


def _describe_difference(first: StoredRun, other: StoredRun) -> str:
    """Say how the main metric differs. Both saw the same photos, so the margin can pair their errors."""
    before, after = first.summary, other.summary
    if not (before.get("left_out") and after.get("left_out")) or before["metric"] != after["metric"]:
        return ""
    if not (first.test.get("labels_digest") and other.test.get("labels_digest")):
        return "an earlier release's test data can't be checked; run `test` again to tell a difference from noise."
    difference = after["value"] - before["value"]
    if "parts_digest" in before and before["parts_digest"] == after.get("parts_digest"):
        paired = np.subtract(after["left_out"], before["left_out"])
        margin = jackknife_margin(paired, before["groups"], before["used_share"])
    else:  # their parts differ, so the runs can't be paired
        margin = float(np.hypot(before["margin"] or 0, after["margin"] or 0))
    conclusion = "within the noise" if abs(difference) <= margin else "more than the test split's size explains"
    return f"{before['metric']} differs by {difference:+.3f} +/- {margin:.3f}, which is {conclusion}."
