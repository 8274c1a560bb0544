"""verification.json as tables, for the terminal and the report."""

from collections.abc import Mapping
from typing import Any

FIGURES = ["relative error", "same answers", "latency, ms", "size, MB"]


def proof_table(proof: dict[str, Any]) -> tuple[list[str], list[list[Any]]]:
    """A row for each stage of one proof."""
    rows = [[stage["name"], *_figures(stage)] for stage in proof.get("stages", [])]
    return ["", _metric_name(proof), *FIGURES], rows


def targets_table(proofs: Mapping[str, dict[str, Any]]) -> tuple[list[str], list[list[Any]]]:
    """A row for the model as it was trained, and one for each target's bundle."""
    fullest = max(proofs.values(), key=lambda proof: "metric" in proof)
    reference = fullest["stages"][0]
    rows = [[reference["name"], *_figures(reference), ""]]
    for target, proof in proofs.items():
        if proof["passed"]:
            verdict = "slower than fp32" if proof.get("slower_than_fp32") else ""
            rows.append([f"{target} {proof['precision']}", *_figures(proof["stages"][-1]), verdict])
        else:
            rows.append([target, *_figures({}), "refused"])
    return ["target", _metric_name(fullest), *FIGURES, ""], rows


def _metric_name(proof: dict[str, Any]) -> str:
    return (proof.get("metric") or {}).get("name", "metric")


def _figures(stage: dict[str, Any]) -> list[Any]:
    return [
        stage.get("metric", ""),
        "" if stage.get("error") is None else f"{stage['error']:.1e}",
        f"{stage['agreement']:.1%}" if "agreement" in stage else "",
        f"{stage['latency_ms']:.2f}" if "latency_ms" in stage else "",
        f"{stage['bytes'] / 1e6:.2f}" if "bytes" in stage else "",
    ]
