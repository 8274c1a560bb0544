"""The task `tags`: any number of labels for each image."""

from collections.abc import Sequence

from pipeline.data.drafts import ShapeConverter
from pipeline.data.formats.shapes import (
    AREAS,
    TAG,
    Shape,
)
from pipeline.runtime.kinds.tags import TAGS
from pipeline.tasks.auditing import Auditor
from pipeline.tasks.spec import ManifestSettings, TaskSpec
from pipeline.tasks.tags.audit import combined, corrected, faults
from pipeline.tasks.tags.decoder import TagScores
from pipeline.tasks.tags.evaluator import TagEvaluator
from pipeline.types import Answer, PostProcess


def _tag_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    return [Shape(TAG, label) for label in answer["labels"]]


def _settings(post: PostProcess) -> ManifestSettings:
    pairs = zip(post["classes"], post["thresholds"], strict=True)
    thresholds = {f"{name}/score_threshold": threshold for name, threshold in pairs}
    return ManifestSettings({"PIPELINE.PREDICT.FIT_THRESHOLD": ""}, thresholds)  # they were fitted already


SPEC = TaskSpec(
    name="tags",
    model_folder="tags",
    config="tags.yml",
    dataset_scripts=("tags",),
    shapes={TAG, *AREAS},
    labels_noun="labels",
    kinds=(TAGS,),
    decoder=TagScores,
    evaluator=TagEvaluator,
    manifest_settings=_settings,
    to_shapes=ShapeConverter(TAG, _tag_shapes),
    fuse_views=combined,
    auditor=Auditor(faults, corrected),
)
