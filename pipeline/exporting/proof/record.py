"""What verification.json holds, and its tables. A refused model's has only what the proof had come to."""

from collections.abc import Mapping
from typing import TypedDict

from pipeline.results.records import WeightsId

Table = tuple[list[str], list[list[str | float]]]  # the headings, and the rows
HEADINGS = ["relative error", "same answers", "latency, ms", "size, MB"]
VECTORS_PASSED = "The test vectors passed in"  # starts the one note that is no caveat


class ProofStage(TypedDict, total=False):
    """One form of the model, such as "ncnn int8", against the reference."""

    name: str
    error: float  # the worst output's relative L2 error
    outputs: dict[str, float]  # and each one's
    agreement: float  # the share of answers that are the same
    metric: float
    latency_ms: float
    bytes: int


class Proof(WeightsId, total=False):
    passed: bool
    reason: str  # why not
    runtime: str
    precision: str
    settings: dict[str, object]  # the keys that make one bundle of those weights differ from another
    samples: int
    own_inputs: int  # how many synthetic inputs were compared too
    routes: list[dict[str, object]]  # each exporter that was tried: `route`, `passed`, and if not, the `reason`
    route: str  # the one that worked
    converter: str
    onnx: dict[str, object]  # the graph's `opset`, and its counts of `nodes` and `operators`
    stages: list[ProofStage]
    metric: dict[str, object]  # the reference's score is under "pytorch", and the bundle's under its runtime's name
    links: dict[str, int]  # on how much preprocessing and decoding were compared
    float_layers: list[str]  # those that int8 left out
    slower_than_fp32: bool
    languages: list[str]  # in which the test vectors passed
    notes: list[str]
    warnings: list[str]
    files: list[str]
    sources: list[str]
    targets: dict[str, "Proof"]  # never in the file: only in what deploying to several targets returns


def holds_a_sample(proof: Proof) -> bool:
    """Return whether a run's bundle is from before version 0.3, when the self-test ran one of the user's samples."""
    return bool(proof.get("passed")) and "weights_digest" not in proof


def proof_table(proof: Proof) -> Table:
    """Return a table with a row for each stage of one proof."""
    return ["", _metric_name(proof), *HEADINGS], [_row(stage["name"], stage) for stage in proof.get("stages", [])]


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
    return ["target", _metric_name(fullest), *HEADINGS, ""], rows


def _metric_name(proof: Proof) -> str:
    """Return the column's heading. The proof may have other samples than the test, and so another figure."""
    metric = proof.get("metric") or {}
    name = str(metric.get("name", "metric"))
    return f"{name} on {metric['samples']} samples" if "samples" in metric else name


def _row(title: str, stage: ProofStage) -> list[str | float]:
    return [
        title,
        stage.get("metric", ""),
        "" if stage.get("error") is None else f"{stage['error']:.1e}",
        f"{stage['agreement']:.1%}" if "agreement" in stage else "",
        f"{stage['latency_ms']:.2f}" if "latency_ms" in stage else "",
        f"{stage['bytes'] / 1e6:.2f}" if "bytes" in stage else "",
    ]
