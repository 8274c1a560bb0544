"""What verification.json holds. A refused model's has only what the proof had come to."""

from typing import TypedDict


class ProofStage(TypedDict, total=False):
    """One form of the model, such as "ncnn int8", against the reference."""

    name: str
    error: float  # the worst output's relative L2 error
    outputs: dict[str, float]  # and each one's
    agreement: float  # the share of answers that are the same
    metric: float
    latency_ms: float
    bytes: int


class MetricRecord(TypedDict, total=False):
    """The task's metric. The bundle's own figure is under its runtime's name."""

    name: str
    samples: int
    allowed_loss: float
    pytorch: float  # the reference's figure
    proves: bool


class RouteRecord(TypedDict, total=False):
    route: str
    passed: bool
    reason: str


class OnnxSummary(TypedDict):
    opset: int
    nodes: int
    operators: dict[str, int]


class Proof(TypedDict, total=False):
    passed: bool
    reason: str  # why not
    runtime: str
    precision: str
    weights: str
    settings: dict[str, object]  # the keys that make one bundle of those weights differ from another
    samples: int
    own_inputs: int  # how many synthetic inputs were compared too
    routes: list[RouteRecord]  # the exporters that were tried
    route: str  # the one that worked
    converter: str
    onnx: OnnxSummary
    stages: list[ProofStage]
    metric: MetricRecord
    links: dict[str, int]  # on how much preprocessing and decoding were compared
    float_layers: list[str]  # those that int8 left out
    slower_than_fp32: bool
    languages: list[str]  # in which the test vectors passed
    notes: list[str]
    warnings: list[str]
    files: list[str]
    sources: list[str]
    targets: dict[str, "Proof"]  # never in the file: only in what deploying to several targets returns
