"""What shared code may ask of the task `tags`."""

from pipeline.data.drafts import ShapeConverter
from pipeline.data.formats.shapes import AREA_KINDS, TAG
from pipeline.runtime.kinds.tags import TAGS
from pipeline.tasks.spec import Auditor, ManifestSettings, TaskSpec
from pipeline.tasks.tags.audit import correct_labels, find_faults, fuse_views
from pipeline.tasks.tags.decoder import TagScores
from pipeline.tasks.tags.drawing import tag_shapes
from pipeline.tasks.tags.evaluator import TagEvaluator
from pipeline.types import PostProcess


def _manifest_settings(post: PostProcess) -> ManifestSettings:
    pairs = zip(post["classes"], post["thresholds"], strict=True)
    thresholds = {f"{name}/score_threshold": threshold for name, threshold in pairs}
    return ManifestSettings({"PIPELINE.PREDICT.FIT_THRESHOLD": ""}, thresholds)  # they were fitted already


SPEC = TaskSpec(
    name="tags",
    model_folder="tags",
    config="tags.yml",
    dataset_scripts=("tags",),
    shapes={TAG, *AREA_KINDS},
    labels_noun="labels",
    kinds=(TAGS,),
    decoder=TagScores,
    evaluator=TagEvaluator,
    manifest_settings=_manifest_settings,
    to_shapes=ShapeConverter(TAG, tag_shapes),
    fuse_views=fuse_views,
    auditor=Auditor(find_faults, correct_labels),
)
