"""What auditing labels and learning from unlabelled photos ask of a task."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pipeline.types import Answer, Fault, PseudoLabel, Row, Truth


class View(NamedTuple):
    """The answer for one way of looking at a photo. The first view is always the plain one."""

    answer: Answer
    is_mirrored: bool


class Auditor(NamedTuple):
    """How --mode audit judges a task's labels."""

    # Takes rows, the classes and a seed, and gives the labels to doubt, likeliest first. No row's answer is from a
    # model that trained on its photo.
    find_faults: Callable[[Sequence[Row], Sequence[str], int], list[Fault]]
    # Takes a photo's row, its faults and the classes, and gives its labels as an answer, with the faults put right.
    correct: Callable[[Row, Sequence[Fault], Sequence[str]], Answer]


# Takes a photo's views and its size, and gives one answer, which is more often right than that of any one view.
FuseViews = Callable[[Sequence[View], Sequence[int]], Answer]
# Takes the unlabelled photos' answers, the labelled photos' truths and a share. The best answers are kept, up to that
# share of the labels that the labelled photos lead one to expect. None leaves a photo out.
SelectPseudoLabels = Callable[[Sequence[Answer], Sequence[Truth], float], list[PseudoLabel | None]]
