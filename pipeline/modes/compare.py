"""`edgepipe compare`: runs side by side."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from pipeline.config.check import leaves
from pipeline.config.choices import NCNN
from pipeline.config.nodes import MAX_BYTES
from pipeline.errors import UsageError
from pipeline.log import log, log_table, logging_to
from pipeline.report.margin import margin_of
from pipeline.results.folder import Results
from pipeline.results.names import BUNDLES, CONFIG, DEPLOY, EVAL, METRICS, PROOF, TESTED, VERDICT

OF_ONE_RUN = tuple(f"PIPELINE.TRAIN.{key}" for key in ("RESULTS_ROOT", "RESUME", "START_EPOCH"))
LONGEST = 40  # characters of a setting


def compare(folders: Sequence[Path]) -> None:
    runs = [_read(folder.expanduser()) for folder in folders]
    with logging_to(None):
        for part in ("metrics", "bundle", "settings that differ"):
            names = dict.fromkeys(name for run in runs for name in run[part])
            rows = [[name, *(run[part].get(name, "-") for run in runs)] for name in names]
            if part.startswith("settings"):
                rows = [[name, *map(_short, values)] for name, *values in rows if len({*map(str, values)} - {"-"}) > 1]
            if rows:
                log_table([part, *map(str, folders)], rows)
        if _test_data_differ([run for run in runs if run["tested"]]):
            log.warning("the test data differ between these runs, so their metrics can't be compared")
            return
        for folder, run in zip(folders[1:], runs[1:], strict=True):
            if sentence := _difference(runs[0], run):
                log.info(f"{folder} against {folders[0]}: {sentence}")


def _difference(first: dict[str, Any], other: dict[str, Any]) -> str:
    """Both were tested on the same photos, so the margin is that of their difference, group by group."""
    one, two = first["verdict"], other["verdict"]
    if not (one.get("left_out") and two.get("left_out")) or one["metric"] != two["metric"]:
        return ""
    difference = two["value"] - one["value"]
    margin = margin_of(np.subtract(two["left_out"], one["left_out"]), first["tested"]["samples"])
    verdict = "within the noise" if abs(difference) <= margin else "more than the test split's size explains"
    return f"{one['metric']} differs by {difference:+.3f} +/- {margin:.3f}, which is {verdict}."


def _read(folder: Path) -> dict[str, Any]:
    results = Results(folder)
    try:
        metrics, tested, verdict = (results.read_json(f"{EVAL}/{name}") for name in (METRICS, TESTED, VERDICT))
        names = [f"{DEPLOY}/{PROOF}", PROOF, *(f"{bundle}/{PROOF}" for bundle in BUNDLES[1:])]
        proofs = [proof for proof in map(results.read_json, names) if proof]
        config = yaml.load(results.read(CONFIG)[:MAX_BYTES], yaml.BaseLoader) or {}
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UsageError(f"the results in {folder} can't be read: {error}") from None
    if not (metrics or proofs or config):
        raise UsageError(f"{folder} is not a results folder: it has no {CONFIG}, {EVAL}/{METRICS} or bundle")
    return {
        "metrics": {name: value for name, value in metrics.items() if "/" not in name} or metrics,
        "bundle": {name: value for proof in proofs for name, value in _bundle_rows(proof).items()},
        "settings that differ": {key: value for key, value in leaves(config) if not key.startswith(OF_ONE_RUN)},
        "tested": tested,
        "verdict": verdict,
    }


def _bundle_rows(proof: dict[str, Any]) -> dict[str, Any]:
    target, last = proof.get("runtime", NCNN), proof["stages"][-1]
    prefix = "" if target == NCNN else f"{target}: "
    rows = {f"{prefix}precision": proof["precision"]}
    if "metric" in last and "metric" in proof:
        rows[f"{proof['metric']['name']} in {target}"] = last["metric"]
    rows[f"{prefix}latency, ms"] = f"{last['latency_ms']:.2f}"
    rows[f"{prefix}size, MB"] = f"{last['bytes'] / 1e6:.2f}"
    return rows


def _test_data_differ(runs: list[dict[str, Any]]) -> bool:
    """By the test set's own digest or, where a run has none, by its size and its folder."""
    if len({run["tested"].get("shapes") or None for run in runs} - {None}) > 1:
        return True
    if all(run["tested"].get("data") for run in runs):
        return len({run["tested"]["data"] for run in runs}) > 1
    return (
        len({(run["tested"].get("samples"), run["settings that differ"].get("PIPELINE.DATA.ROOT")) for run in runs}) > 1
    )


def _short(value: Any) -> str:
    text = f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value) or "''"
    return text if len(text) <= LONGEST else f"...{text[-LONGEST:]}"
