"""What a test stores in eval/, for the report and for `edgepipe compare`."""

from typing import TypedDict

from pipeline.privacy import name_weights


class WeightsId(TypedDict, total=False):
    """The weights that were tested, or that a bundle holds."""

    weights: str  # in words
    weights_digest: str  # absent before version 0.3


def are_same_weights(one: WeightsId, other: WeightsId) -> bool:
    if "weights_digest" in one and "weights_digest" in other:
        return one["weights_digest"] == other["weights_digest"]
    return name_weights(one.get("weights", "")) == name_weights(other.get("weights", ""))


class EvalRun(WeightsId, total=False):
    """eval/run.json: what was tested, and on what."""

    samples: int
    ms_per_sample: dict[str, float]
    labels_digest: str  # of the test set; empty if the task keeps no truths, and absent before version 0.3


class ClassStats(TypedDict, total=False):
    trained: int  # labels in the training split
    tested: int
    precision: float
    recall: float


class NextStep(TypedDict):
    title: str
    evidence: str
    command: str


class EvalSummary(TypedDict, total=False):
    """eval/verdict.json: the main metric, its margin, each class's counts, and what to do next."""

    metric: str
    value: float
    margin: float | None  # half the width of the 95% interval
    left_out: list[float]  # the jackknife's values: the metric without each part of the test in turn
    groups: int  # of related photos, which were dealt into those parts
    used_share: float  # of the groups
    parts_digest: int
    notes: list[str]  # what a reader of the figure must know
    leaked: int  # test photos with a relative in training
    unleaked_value: float  # the metric without those
    classes: dict[str, ClassStats]
    steps: list[NextStep]
