"""What to do next. Each rule speaks only where a test's diagnostics give it evidence."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from textwrap import shorten

from pipeline.report.commands import Commands
from pipeline.results.checkpoint import YOLOX_FILE
from pipeline.results.records import ClassStats, NextStep
from pipeline.types import LabelFault, RecallBySize

MAX_SUGGESTIONS = 3
MIN_LEAKED_SHARE = 0.02  # of the test photos
WIDE_MARGIN, GOOD_MARGIN = 0.1, 0.05
# Labels are blamed only by a model that finds most objects, and only where it contradicts them often.
FAIR_RECALL, MIN_FAULTY_SHARE, MIN_EXAMPLES = 0.7, 0.1, 3
LATE_SHARE, MIN_GAIN = 0.75, 0.02  # a gain after that share of the epochs shows that training was cut short
SMALL_SIDE, MIN_SMALL_SHARE = 20, 0.15  # in the input's pixels, and of all objects
TILING_SCALE = 0.35  # photos that are shrunk by more are better tiled
MIN_RECALL_GAP = 0.15  # between some objects and the others
MIN_LEARNT = 0.05  # a class's recall
RARE_SHARE = 0.5  # of the training labels of the average other class


@dataclass
class Diagnostics:
    """What a test has shown of a model and its data. Whatever it doesn't know stays empty."""

    metric: str = ""
    value: float = 0.0
    margin: float = 0.0
    samples: int = 0
    classes: Mapping[str, ClassStats] = field(default_factory=dict)
    leaks: Sequence[Mapping[str, str]] = ()  # test photos, each with its twin in training
    label_faults: Sequence[LabelFault] = ()
    validation: Mapping[int, float] = field(default_factory=dict)  # the metric after each epoch that validated
    max_steps: int = 0  # TRAIN.MAX_STEPS, if that is what ended training
    sizes: RecallBySize | None = None
    input_size: Sequence[int] = ()
    photo_size: Sequence[int] = ()
    groups: int = 0  # of related photos
    has_made_split: bool = False
    can_audit: bool = True
    can_cross_validate: bool = True  # not if the training split lacks a class that the metric needs
    epochs: int = 0
    can_tile: bool = False
    has_packaged_start: bool = False  # whether it is our own detector, fine-tuned from the packaged weights
    commands: Commands = field(default_factory=Commands)


def suggest_next_steps(test: Diagnostics) -> list[NextStep]:
    """Return the most urgent steps: first what makes the metric itself untrue, and last what costs the most work."""
    rules = [_check_leaks, _check_margin, _check_labels, _check_convergence]
    rules += [_check_small_objects, _check_rare_classes, _check_unlearnt_classes]
    steps = [step for rule in rules if (step := rule(test))]
    offers = [_offer_stronger_start(test)] if test.has_packaged_start else []
    return steps[: MAX_SUGGESTIONS - len(offers)] + offers


def _check_leaks(test: Diagnostics) -> NextStep | None:
    leaked = {leak["file"] for leak in test.leaks}
    if not leaked or len(leaked) < MIN_LEAKED_SHARE * test.samples:
        return None
    title = "The splits leak"
    if test.has_made_split:
        remedy = "This run kept a stored split. A new folder gets a new one:"
        command = test.commands.new_run("_anew")
    elif test.can_audit:
        remedy = "Keep related photos in one split. The audit lists them all:"
        command = test.commands.on_this_run("audit")
    else:
        remedy = "Move all the photos into one split's folder, and have them split:"
        title, command = f"{title}; put all photos in one, and check", test.commands.on_this_run("check")
    evidence = (
        f"{len(leaked)} of the {test.samples} test photos have a copy or a frame of their scene in training, such as "
        f"{test.leaks[0]['file']} and {test.leaks[0]['twin']}, so the score may be too good. {remedy}"
    )
    return NextStep(title=title, evidence=evidence, command=command)


def _check_margin(test: Diagnostics) -> NextStep | None:
    if test.margin < WIDE_MARGIN:
        return None
    count, noun = (
        (test.groups, "groups of related photos") if 0 < test.groups < test.samples else (test.samples, "photos")
    )
    needed = math.ceil(count * (test.margin / GOOD_MARGIN) ** 2 / 10) * 10
    evidence = (
        f"On {count} {noun}, {test.metric} is known only to within {test.margin:.2f}. About {needed} would bring that "
        f"to {GOOD_MARGIN}. Label more test photos, of other scenes, "
    )
    if test.can_cross_validate:
        evidence += "or cross-validate on those that you have:"
        command = test.commands.new_run("_folds", "--opts", "TRAIN.KFOLD=5")
    else:
        evidence += "and test on those:"
        command = test.commands.on_this_run("test", "NEW_PHOTOS")
    return NextStep(title="The test split is too small to tell", evidence=evidence, command=command)


def _check_labels(test: Diagnostics) -> NextStep | None:
    photos = {fault["file"] for fault in test.label_faults}
    hits, total = _count_hits(test.classes.values())
    if len(photos) < max(MIN_FAULTY_SHARE * test.samples, MIN_EXAMPLES) or hits < FAIR_RECALL * total:
        return None
    evidence = (
        f"In {len(photos)} of the {test.samples} test photos, the model is confident of something that the labels "
        f"lack or contradict, such as {test.label_faults[0]['said']} in {test.label_faults[0]['file']}. "
        "Wrong labels lower the score and mislead training. The audit checks every split:"
    )
    return NextStep(title="Fix the labels first", evidence=evidence, command=test.commands.on_this_run("audit"))


def _check_convergence(test: Diagnostics) -> NextStep | None:
    history = test.validation
    last = max(history, default=0)
    best_early = max((epoch for epoch in history if epoch <= LATE_SHARE * last), key=history.__getitem__, default=None)
    if best_early is None or history[last] - history[best_early] < max(MIN_GAIN, test.margin / 2):
        return None
    evidence = (
        f"Validation was still rising when training ended: {test.metric} went from {history[best_early]:.3f} in epoch "
        f"{best_early} to {history[last]:.3f} in epoch {last}. This goes on for twice as long:"
    )
    flags = ["--opts", f"TRAIN.MAX_STEPS={2 * test.max_steps}"] if test.max_steps > 0 else ["--epochs", 2 * last]
    command = test.commands.on_this_run("train", "--resume", *flags)
    return NextStep(title="Train longer", evidence=evidence, command=command)


def _check_small_objects(test: Diagnostics) -> NextStep | None:
    if not (test.sizes and test.input_size and test.photo_size and all(test.photo_size)):
        return None
    scale = min(side / photo_side for side, photo_side in zip(test.input_size, test.photo_size, strict=True))
    small_bins = sum(edge * max(test.photo_size) * scale <= SMALL_SIDE for edge in test.sizes["edges"])
    counts, hits = test.sizes["counts"], test.sizes["found"]
    small, large, small_hits = sum(counts[:small_bins]), sum(counts[small_bins:]), sum(hits[:small_bins])
    # With no large objects to compare with, the small ones are held against a fair recall.
    large_recall = sum(hits[small_bins:]) / large if large >= MIN_EXAMPLES else FAIR_RECALL
    if small < MIN_SMALL_SHARE * (small + large) or not _is_significantly_below(small_hits, small, large_recall):
        return None
    comparison = f", against {large_recall:.0%} of the others" if large >= MIN_EXAMPLES else ""
    evidence = (
        f"{small} of the {small + large} test objects are under {SMALL_SIDE} pixels at the input size "
        f"{list(test.input_size)}, and the model finds {small_hits / small:.0%} of those{comparison}. "
        "Looking closer makes the model slower, too:"
    )
    use_tiles = test.can_tile and scale < TILING_SCALE
    tile_flags = "--opts", "DATA.TILE=[{},{}]".format(*_enlarge(test.input_size, 0.4 / scale))
    command = test.commands.new_run("_closer", *(tile_flags if use_tiles else _larger_input_flags(test)))
    return NextStep(title="Use tiles" if use_tiles else "Use a larger input", evidence=evidence, command=command)


def _check_rare_classes(test: Diagnostics) -> NextStep | None:
    classes = {name: stats for name, stats in test.classes.items() if "trained" in stats and "recall" in stats}
    for name, stats in sorted(classes.items(), key=lambda item: item[1]["recall"]):
        others = [classes[other] for other in classes if other != name]
        hits, total = _count_hits(others)
        usual = sum(other["trained"] for other in others) / max(len(others), 1)
        is_rare = stats["trained"] < RARE_SHARE * usual
        if total and is_rare and _is_significantly_below(*_count_hits([stats]), hits / total):
            evidence = (
                f"The model finds {stats['recall']:.0%} of the {stats['tested']} in the test, against "
                f"{hits / total:.0%} for the other classes. Training has {stats['trained']} of them, where the others "
                f"average {usual:.0f}. Take more photos of it; this drafts their labels:"
            )
            command = test.commands.on_this_run("predict", "NEW_PHOTOS", "--drafts", "labelme")
            return NextStep(title=f"Label more of {name}", evidence=evidence, command=command)
    return None


def _check_unlearnt_classes(test: Diagnostics) -> NextStep | None:
    judged = {name: stats for name, stats in test.classes.items() if "recall" in stats and stats.get("trained")}
    names = [name for name, stats in judged.items() if stats["recall"] < MIN_LEARNT and stats["tested"] >= MIN_EXAMPLES]
    if not (names and test.epochs and test.input_size):
        return None
    evidence = (
        f"The model finds next to none of {shorten(', '.join(names), 200)}, though training has examples. Small, thin "
        "and rare things are learnt last. Look at their worst photos, and try a larger input for twice as long:"
    )
    command = test.commands.new_run("_larger", "--epochs", 2 * test.epochs, *_larger_input_flags(test))
    title = f"{len(names)} of the classes {'is' if len(names) == 1 else 'are'} not learnt"
    return NextStep(title=title, evidence=evidence, command=command)


def _offer_stronger_start(test: Diagnostics) -> NextStep:
    evidence = (
        "This model started from the packaged weights, which are quick and need no download. YOLOX-Nano has learnt "
        "from far more photos, and is usually more accurate, above all with few labels. It takes two to three times "
        "as long on a device. Megvii publishes the file, under Apache-2.0. If you lack it, this says where:"
    )
    command = test.commands.new_run("_yolox", "--weights", YOLOX_FILE)
    return NextStep(title="Start from a stronger detector", evidence=evidence, command=command)


def _enlarge(size: Sequence[int], factor: float) -> list[int]:
    return [32 * round(side * factor / 32) for side in size]


def _larger_input_flags(test: Diagnostics) -> tuple[str, str]:
    height, width = _enlarge(test.input_size, 1.5)
    return "--input-size", str(height) if height == width else f"{height}x{width}"


def _count_hits(classes: Iterable[ClassStats]) -> tuple[float, int]:
    """Return how many of those classes' test objects were found, and how many there are."""
    known = [stats for stats in classes if "recall" in stats]
    return sum(stats["recall"] * stats["tested"] for stats in known), sum(stats["tested"] for stats in known)


def _is_significantly_below(hits: float, total: int, recall: float) -> bool:
    """Return whether so few hits are well under that recall, and unlikely to be so by chance."""
    from scipy.stats import binom

    return total > 0 and hits / total <= recall - MIN_RECALL_GAP and binom.cdf(round(hits), total, recall) < 0.025
