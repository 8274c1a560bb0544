"""What to do next. Each rule speaks only where a test's findings give it evidence."""

import math
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MOST_STEPS = 3
LEAKING_SHARE = 0.02  # of the test photos
WIDE_MARGIN, GOOD_MARGIN = 0.1, 0.05
# Labels are blamed only by a model that finds most objects, and only where it contradicts them often.
FAIR_RECALL, FAULTY_SHARE, FEWEST_FAULTS = 0.7, 0.1, 3
LATE, LEAST_GAIN = 0.75, 0.02  # a gain after that share of the epochs shows that training was cut short
SMALL_SIDE, SMALL_SHARE = 20, 0.15  # in the input's pixels, and of all objects
TILING_SCALE = 0.35  # photos that are shrunk by more are better tiled
LEAST_GAP = 0.15  # in recall, between a kind of object and the others
RARE = 0.5  # times the training labels of the average other class


@dataclass
class Findings:
    """Whatever a test doesn't know stays empty."""

    metric: str = ""
    value: float = 0.0
    margin: float = 0.0
    samples: int = 0
    classes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # with `trained`, `tested` and `recall`
    leaks: Sequence[Mapping[str, str]] = ()  # test photos, each with its twin in training
    label_faults: Sequence[Mapping[str, Any]] = ()
    validation: Mapping[int, float] = field(default_factory=dict)  # the metric after each epoch that validated
    steps: int = 0  # TRAIN.MAX_STEPS, if that is what ended training
    sizes: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # of objects, as details.json has them
    input_size: Sequence[int] = ()
    photo_size: Sequence[int] = ()
    can_tile: bool = False
    program: Sequence[str] = ("edgepipe",)  # with the flags that name this run's config and data
    folder: str = "results"

    def command(self, mode: str, *flags: object, folder_suffix: str = "") -> str:
        output = self.folder + folder_suffix
        return shlex.join([*self.program, "--mode", mode, "--output", output, *map(str, flags)])


class Step(NamedTuple):
    title: str
    evidence: str
    command: str


def splits_leak(found: Findings) -> Step | None:
    leaked = {leak["file"] for leak in found.leaks}
    if not leaked or len(leaked) < LEAKING_SHARE * found.samples:
        return None
    first = found.leaks[0]
    evidence = (
        f"{len(leaked)} of the {found.samples} test photos have a near-duplicate in training, such as {first['file']} "
        f"and {first['twin']}, so the score is too good. Keep each pair in one split. The audit lists them all:"
    )
    return Step("The splits leak", evidence, found.command("audit"))


def too_few_tests(found: Findings) -> Step | None:
    if found.margin < WIDE_MARGIN:
        return None
    needed = math.ceil(found.samples * (found.margin / GOOD_MARGIN) ** 2 / 10) * 10
    evidence = (
        f"On {found.samples} photos, {found.metric} is known only to within {found.margin:.2f}. About {needed} would "
        f"bring that to {GOOD_MARGIN}. Label more test photos, or cross-validate on those that you have:"
    )
    command = found.command("train", "--opts", "PIPELINE.TRAIN.KFOLD", 5, folder_suffix="_folds")
    return Step("The test split is too small to tell", evidence, command)


def labels_are_wrong(found: Findings) -> Step | None:
    photos = {fault["file"] for fault in found.label_faults}
    hits, total = _hits(found.classes)
    if len(photos) < max(FAULTY_SHARE * found.samples, FEWEST_FAULTS) or hits < FAIR_RECALL * total:
        return None
    evidence = (
        f"In {len(photos)} of the {found.samples} test photos, the model is confident of something that the labels "
        f"lack or contradict, such as {found.label_faults[0]['said']} in {found.label_faults[0]['file']}. "
        "Wrong labels lower the score and mislead training. The audit checks every split:"
    )
    return Step("Fix the labels first", evidence, found.command("audit"))


def still_rising(found: Findings) -> Step | None:
    last = max(found.validation, default=0)
    earlier = {epoch: value for epoch, value in found.validation.items() if epoch <= LATE * last}
    if not earlier:
        return None
    then = max(earlier, key=earlier.__getitem__)
    if found.validation[last] - earlier[then] < max(LEAST_GAIN, found.margin / 2):
        return None
    evidence = (
        f"Validation was still rising when training ended: {found.metric} went from {earlier[then]:.3f} in epoch "
        f"{then} to {found.validation[last]:.3f} in epoch {last}. This goes on for twice as long:"
    )
    length = ("--opts", "PIPELINE.TRAIN.MAX_STEPS", 2 * found.steps) if found.steps > 0 else ("--epochs", 2 * last)
    return Step("Train longer", evidence, found.command("train", "--resume", *length))


def objects_are_small(found: Findings) -> Step | None:
    if not (found.sizes and found.input_size and all(found.photo_size) and found.photo_size):
        return None
    scale = min(side / photo for side, photo in zip(found.input_size, found.photo_size, strict=True))
    bins = sum(edge * max(found.photo_size) * scale <= SMALL_SIDE for edge in found.sizes["edges"])
    small, large = (
        (sum(found.sizes["found"][part]), sum(found.sizes["counts"][part])) for part in (slice(bins), slice(bins, None))
    )
    # With no large objects to compare with, the small ones are held against a fair recall.
    others = large[0] / large[1] if large[1] >= FEWEST_FAULTS else FAIR_RECALL
    if small[1] < SMALL_SHARE * (small[1] + large[1]) or not _is_clearly_under(*small, others):
        return None
    evidence = (
        f"{small[1]} of the {small[1] + large[1]} test objects are under {SMALL_SIDE} pixels at the input size "
        f"{list(found.input_size)}, and the model finds {small[0] / small[1]:.0%} of those"
        + (f", against {others:.0%} of the others." if large[1] >= FEWEST_FAULTS else ".")
    )
    is_tiled = found.can_tile and scale < TILING_SCALE
    key, factor = ("TILE", 0.4 / scale) if is_tiled else ("INPUT_SIZE", 1.5)
    height, width = (32 * round(side * factor / 32) for side in found.input_size)
    command = found.command("train", "--opts", f"PIPELINE.DATA.{key}", f"[{height},{width}]", folder_suffix="_closer")
    title = "Use tiles" if is_tiled else "Use a larger input"
    return Step(title, f"{evidence} Looking closer makes the model slower, too:", command)


def class_is_rare(found: Findings) -> Step | None:
    known = {name: own for name, own in found.classes.items() if {"trained", "recall"} <= own.keys()}
    for name in sorted(known, key=lambda name: known[name]["recall"]):
        own, others = known[name], {other: counts for other, counts in known.items() if other != name}
        hits, total = _hits(others)
        usual = sum(counts["trained"] for counts in others.values()) / max(len(others), 1)
        if total and own["trained"] < RARE * usual and _is_clearly_under(*_hits({name: own}), hits / total):
            evidence = (
                f"The model finds {own['recall']:.0%} of the {own['tested']} in the test, against {hits / total:.0%} "
                f"for the other classes. Training has {own['trained']} of them, where the others average {usual:.0f}. "
                "Take more photos of it; this drafts their labels:"
            )
            flags = "--source", "NEW_PHOTOS", "--opts", "PIPELINE.PREDICT.DRAFTS", "[labelme]"
            return Step(f"Label more of {name}", evidence, found.command("predict", *flags))
    return None


def _hits(classes: Mapping[str, Mapping[str, Any]]) -> tuple[float, int]:
    """How many of those classes' test objects were found, and how many there are."""
    known = [own for own in classes.values() if "recall" in own]
    return sum(own["recall"] * own["tested"] for own in known), sum(own["tested"] for own in known)


def _is_clearly_under(hits: float, total: int, recall: float) -> bool:
    """Whether so few hits are well under that recall, and unlikely to be so by chance."""
    from scipy.stats import binom

    return total > 0 and hits / total <= recall - LEAST_GAP and binom.cdf(round(hits), total, recall) < 0.025


# What makes the figure itself untrue comes first, and what costs the user the most work comes last.
RULES: Sequence[Callable[[Findings], Step | None]] = (
    splits_leak,
    too_few_tests,
    labels_are_wrong,
    still_rising,
    objects_are_small,
    class_is_rare,
)


def next_steps(found: Findings) -> list[Step]:
    return [step for rule in RULES if (step := rule(found))][:MOST_STEPS]
