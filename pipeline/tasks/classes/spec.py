"""What shared code may ask of the task `classes`."""

from pipeline.data.drafts import ShapeConverter
from pipeline.data.formats.shapes import TAG
from pipeline.runtime.kinds.classes import CLASSES
from pipeline.tasks.classes.audit import correct_labels, find_faults, fuse_views, select_pseudo_labels
from pipeline.tasks.classes.decoder import Classes
from pipeline.tasks.classes.drawing import class_shapes
from pipeline.tasks.classes.evaluator import ClassEvaluator, ScoreWriter
from pipeline.tasks.spec import Auditor, ManifestSettings, TaskSpec
from pipeline.types import PostProcess


def _manifest_settings(post: PostProcess) -> ManifestSettings:
    if post["task"] != "binary":
        return ManifestSettings()
    negative, positive = post["classes"]
    is_positive_the_rest, is_negative_the_rest = positive == f"not {negative}", negative == f"not {positive}"
    side = {"MODEL.NEGATIVE_CLASS": negative} if is_positive_the_rest else {"MODEL.POSITIVE_CLASS": positive}
    return ManifestSettings(
        keys={"MODEL.BINARY": True, **side},
        thresholds={"best_threshold": post["threshold"]},
        names_all_classes=not (is_positive_the_rest or is_negative_the_rest),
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
    manifest_settings=_manifest_settings,
    to_shapes=ShapeConverter(TAG, class_shapes),
    fuse_views=fuse_views,
    auditor=Auditor(find_faults, correct_labels),
    select_pseudo_labels=select_pseudo_labels,
)
