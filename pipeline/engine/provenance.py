"""Which photos trained a model, chose it and set its thresholds, so that a test can tell whether they are its own."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.data.protocol import LabelledDataset, get_examples, get_survey, is_built_in
from pipeline.errors import UsageError
from pipeline.privacy import name_weights
from pipeline.results.checkpoint import is_onnx
from pipeline.results.records import WeightsId
from pipeline.run.run import Run
from pipeline.run.splits import is_tiny
from pipeline.run.task_hooks import overrides
from pipeline.tensors import flatten_tensors
from pipeline.types import Provenance

SAMPLE_SIZE = 1024
MIN_SHARED = 0.25


def _photo_ids(dataset: LabelledDataset) -> np.ndarray:
    """Return the ids. A user's own dataset has none, and is known by its length alone."""
    return dataset.photo_ids() if is_built_in(dataset) else np.array([-len(dataset)])


def sample_photo_ids(dataset: LabelledDataset) -> list[int]:
    """Return the lowest ids. Those are a random sample, since an id is a hash."""
    return np.unique(_photo_ids(dataset))[:SAMPLE_SIZE].tolist()


def holds_photos(dataset: LabelledDataset, sample: Sequence[int]) -> bool:
    """Return whether a good share of the sampled photos is in the dataset, or of the dataset among those photos."""
    ids = np.unique(_photo_ids(dataset))
    comparable = ids[ids <= sample[-1]] if len(sample) == SAMPLE_SIZE else ids
    shared = np.isin(comparable, sample).sum()
    return bool(shared and shared >= MIN_SHARED * min(len(sample), len(comparable)))


def record_provenance(run: Run, validates: bool = False, chooses: bool = False) -> Provenance:
    """Return the provenance of the model that the run trains."""
    splits, provenance = run.splits, Provenance()
    if is_built_in(train := splits.train):
        provenance["label_counts"], provenance["trained_on"] = train.label_counts(), sample_photo_ids(train)
        if examples := get_examples(train):
            provenance["trained_on"] = sorted({*provenance["trained_on"], *sample_photo_ids(examples)})[:SAMPLE_SIZE]
    if not (validates and overrides(run.task, "eval_step")):
        return provenance
    # Two splits of a user's own dataset can be equally long, so it is named only where it has just one.
    if is_built_in(splits.validation) or splits.validation_is_test:
        provenance["fitted_on"] = sample_photo_ids(splits.validation)
        if chooses:
            provenance["chosen_on"] = provenance["fitted_on"]
    return provenance


def read_provenance(state: Mapping[str, Any]) -> Provenance:
    """Return a checkpoint's provenance. One from before 0.3 has only its data's fingerprint."""
    return state.get("provenance") or Provenance(fingerprint=state.get("data", ""))


def resolve_provenance(run: Run) -> Provenance:
    """Return the loaded model's provenance. If it has only a fingerprint, the data at hand may be that data."""
    provenance = run.models.provenance
    if not provenance.get("fingerprint") or provenance["fingerprint"] != get_survey(run.test_set).fingerprint:
        return provenance
    try:
        validated = bool(run.models.validation)
        return record_provenance(run, validated, validated and not is_tiny(run.splits.validation)) | provenance
    except UsageError:
        return provenance


def identify_weights(run: Run, description: str) -> WeightsId:
    """Return what tells the loaded weights from any others, and nothing of where they lie."""
    digest, model = hashlib.sha256(), run.task.model
    if is_onnx(run.options.weights):
        digest.update(Path(run.options.weights or "").expanduser().read_bytes())
    for tensor in flatten_tensors(dict(model.state_dict())):
        digest.update(tensor.detach().to_dense().float().cpu().numpy().tobytes())
    return WeightsId(weights=name_weights(description), weights_digest=digest.hexdigest()[:16])
