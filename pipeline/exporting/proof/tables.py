"""verification.json as tables, for the terminal and the report."""

from collections.abc import Mapping

from pipeline.exporting.proof.record import Proof, ProofStage

Table = tuple[list[str], list[list[str | float]]]  # the headings, and the rows
FIGURES = ["relative error", "same answers", "latency, ms", "size, MB"]


def proof_table(proof: Proof) -> Table:
    """Return a table with a row for each stage of one proof."""
    return ["", _metric_name(proof), *FIGURES], [_row(stage["name"], stage) for stage in proof.get("stages", [])]


def targets_table(proofs: Mapping[str, Proof]) -> Table:
    """Return a table with a row for the model as it was trained, and one for each target's bundle."""
    fullest = max(proofs.values(), key=lambda proof: "metric" in proof)
    reference = fullest["stages"][0]
    rows = [[*_row(reference["name"], reference), ""]]
    for target, proof in proofs.items():
        if proof["passed"]:
            remark = "slower than fp32" if proof.get("slower_than_fp32") else ""
            rows.append([*_row(f"{target} {proof['precision']}", proof["stages"][-1]), remark])
        else:
            rows.append([*_row(target, {}), "refused"])
    return ["target", _metric_name(fullest), *FIGURES, ""], rows


def _metric_name(proof: Proof) -> str:
    return (proof.get("metric") or {}).get("name", "metric")


def _row(title: str, stage: ProofStage) -> list[str | float]:
    return [
        title,
        stage.get("metric", ""),
        "" if stage.get("error") is None else f"{stage['error']:.1e}",
        f"{stage['agreement']:.1%}" if "agreement" in stage else "",
        f"{stage['latency_ms']:.2f}" if "latency_ms" in stage else "",
        f"{stage['bytes'] / 1e6:.2f}" if "bytes" in stage else "",
    ]
