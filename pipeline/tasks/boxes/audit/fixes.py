"""Putting right the faults in an image's labelled objects, as an answer that a draft can be written from."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

from pipeline.tasks.boxes.audit.faults import find_faults
from pipeline.tasks.boxes.audit.planting import BAD_BOX, MISSING, WRONG_CLASS
from pipeline.tasks.spec import Auditor
from pipeline.types import Answer, Fault, Row, Truth

# Takes a truth and an object's index, and returns that object's item of each further field of the task's answers.
GtFields = Callable[[Truth, int], Mapping[str, object]]


def make_auditor(gt_fields: GtFields = lambda truth, index: {}) -> Auditor:
    """Return the auditor of a task with boxes."""
    return Auditor(find_faults, partial(_correct_labels, gt_fields))


def _correct_labels(gt_fields: GtFields, row: Row, faults: Sequence[Fault], classes: Sequence[str]) -> Answer:
    """Return the labels with the faults put right. Crowds and regions to ignore are left out: no draft marks them."""
    truth = row["truth"]
    predicted: dict[str, Any] = dict(row["prediction"].to_json())
    del predicted["file"], predicted["scores"]

    def suggested_object(fault: Fault) -> dict[str, object]:
        return {name: column[fault["prediction_index"]] for name, column in predicted.items()}

    objects = {
        index: {"labels": label, "boxes": truth.boxes[index].tolist(), **gt_fields(truth, index)}
        for index, label in enumerate(truth.labels)
        if label in classes and not truth.detail("crowd")[index]
    }
    added = []
    for fault in faults:
        if fault["kind"] == MISSING:
            added.append(suggested_object(fault))
        elif fault["kind"] == BAD_BOX:
            objects[fault["gt_index"]] = suggested_object(fault)
        elif fault["kind"] == WRONG_CLASS:
            objects[fault["gt_index"]]["labels"] = fault["suggestion"]
        else:
            del objects[fault["gt_index"]]
    return cast(Answer, {name: [fields[name] for fields in [*objects.values(), *added]] for name in predicted})
