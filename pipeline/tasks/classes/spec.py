"""The task `classes`: one class for each image."""

from collections.abc import Sequence

from pipeline.data.drafts import ShapeConverter
from pipeline.data.formats.shapes import (
    TAG,
    Shape,
)
from pipeline.runtime.kinds.classes import CLASSES
from pipeline.tasks.auditing import Auditor
from pipeline.tasks.classes.audit import combined, corrected, faults, lessons
from pipeline.tasks.classes.decoder import Classes
from pipeline.tasks.classes.evaluator import ClassEvaluator, ScoreWriter
from pipeline.tasks.spec import ManifestSettings, TaskSpec
from pipeline.types import Answer, PostProcess


def _class_shape(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    return [Shape(TAG, label) for label in answer["labels"][:1]]


def _settings(post: PostProcess) -> ManifestSettings:
    if post["task"] != "binary":
        return ManifestSettings()
    negative, positive = post["classes"]
    is_negative_named, is_positive_named = positive == f"not {negative}", negative == f"not {positive}"
    side = {"MODEL.NEGATIVE_CLASS": negative} if is_negative_named else {"MODEL.POSITIVE_CLASS": positive}
    return ManifestSettings(
        {"MODEL.BINARY": True, **side},
        {"best_threshold": post["threshold"]},
        names_all_classes=not (is_negative_named or is_positive_named),  # else one side is all the data's others
    )


SPEC = TaskSpec(
    name="classes",
    model_folder="classification",
    config="imagefolder.yml",
    dataset_scripts=("image_folder", "mnist"),
    shapes={TAG},
    labels_noun="tags",
    kinds=(CLASSES,),
    decoder=Classes,
    evaluator=ClassEvaluator,
    prediction_writer=ScoreWriter,
    manifest_settings=_settings,
    to_shapes=ShapeConverter(TAG, _class_shape),
    fuse_views=combined,
    auditor=Auditor(faults, corrected),
    select_pseudo_labels=lessons,
)
