"""verification.json as a table, for the terminal and the report."""

from typing import Any


def proof_table(proof: dict[str, Any]) -> tuple[list[str], list[list[Any]]]:
    metric = proof.get("metric") or {}
    header = ["", metric.get("name", "metric"), "relative error", "same answers", "latency, ms", "size, MB"]
    rows = [
        [
            stage["name"],
            stage.get("metric", ""),
            "" if stage.get("error") is None else f"{stage['error']:.1e}",
            f"{stage['agreement']:.1%}" if "agreement" in stage else "",
            f"{stage['latency_ms']:.2f}" if "latency_ms" in stage else "",
            f"{stage['bytes'] / 1e6:.2f}" if "bytes" in stage else "",
        ]
        for stage in proof.get("stages", [])
    ]
    return header, rows
