"""What shared code may ask of the task `anomaly`."""

from pipeline.runtime.kinds.anomaly import ANOMALY
from pipeline.tasks.anomaly.decoder import Heat
from pipeline.tasks.anomaly.evaluator import AnomalyEvaluator
from pipeline.tasks.spec import ManifestSettings, TaskSpec

SPEC = TaskSpec(
    name="anomaly",
    model_folder="anomaly",
    config="anomaly.yml",
    dataset_scripts=("anomaly",),
    shapes=(),
    labels_noun="good parts",
    kinds=(ANOMALY,),
    decoder=Heat,
    evaluator=AnomalyEvaluator,
    manifest_settings=lambda post: ManifestSettings({"MODEL.THRESHOLD": post["score_threshold"]}),
)
