"""A digest of a test's labels, by which `edgepipe compare` tells that two runs saw the same data."""

import hashlib
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from pipeline.data.protocol import LabelledDataset, get_survey, has_method
from pipeline.run.run import Run
from pipeline.tasks.decoder import prediction_rows
from pipeline.types import Truth


def digest_test_labels(run: Run, dataset: LabelledDataset) -> str:
    """Return a digest of the test set's labels, which shows two runs to be comparable, or '' if no row holds any."""
    truths: Iterable[Truth] = [row["truth"] for row in prediction_rows(run.logger.table)]
    if not truths:
        return ""
    if has_method(dataset, "truth"):  # a row's truth has no mask
        truths = map(dataset.truth, range(len(dataset)))
    classes, points = run.pipe.DATA.CLASSES, get_survey(dataset).points
    text = "".join(sorted(_describe_labels(truth, classes, points) for truth in truths))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _describe_labels(truth: Truth, classes: Sequence[str], points: Sequence[str]) -> str:
    """Return an image's labels as text that is the same for any order of the classes and of the keypoints."""
    fields: list[object] = [Path(truth.file).name, truth.size, truth.labels, np.round(truth.boxes, 1).tolist()]
    if truth.mask is not None:
        ranks = np.full(256, 255, np.uint8)
        ranks[: len(classes)] = np.argsort(np.argsort(classes))
        fields.append(zlib.crc32(ranks[truth.mask].tobytes()))
    if (keypoints := truth.details.get("keypoints")) is not None:
        fields.append(np.round(keypoints[:, np.argsort(points)] if points else keypoints, 1).tolist())
    return repr(fields)
