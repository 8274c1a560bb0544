"""A bundle as a Model. It runs the code of the bundle's infer.py, and so needs no torch."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import numpy as np

from pipeline.config.schema import DATA
from pipeline.engine.answer import AnswerFormat
from pipeline.engine.model import Model
from pipeline.errors import UsageError
from pipeline.imaging.drawing import annotate
from pipeline.results.names import PROOF
from pipeline.runtime import model as runtime
from pipeline.runtime.manifest import BundleError, Manifest
from pipeline.tasks.registry import spec_for_manifest
from pipeline.types import Answer, Metrics


class BundleModel(Model):
    """A proven bundle. `advice` says how to get the model that it was made from, which can be tested and deployed."""

    def __init__(self, bundle: runtime.Model, advice: str) -> None:
        post = bundle.post
        classes = post.get("classes", getattr(bundle.decoder, "classes", []))
        super().__init__(AnswerFormat(spec_for_manifest(post), classes, post.get("points", ())), bundle.thresholds)
        self._bundle, self._advice = bundle, advice
        self._name, self._max_megapixels = str(bundle.folder), DATA["MAX_MEGAPIXELS"].default
        self._object_fields = getattr(bundle.decoder, "object_fields", ())
        self.metrics = _proven_metric(bundle.manifest)
        self._main_metric = next(iter(self.metrics), "")

    def _predict(self, image: np.ndarray, threshold: float | None) -> Answer:
        try:
            return (self._bundle if threshold is None else self._bundle.at_threshold(threshold))(image)
        except BundleError as error:
            raise UsageError(f"{self._name}: {error}") from None

    def _draw(self, image: np.ndarray, answer: Answer) -> np.ndarray | None:
        decoder = self._bundle.decoder
        if decoder is not None and hasattr(decoder, "draw"):
            return decoder.draw(image.copy(), answer)
        return annotate(self._spec.decoder.paint, image, answer, self.classes) if self._spec else None

    def _test(self, data: str | Path | None, output: str | Path | None) -> NoReturn:
        raise UsageError(f"{self._name} is a bundle, which can't be tested again; {self._advice}")

    def _deploy(self, data: str | Path | None, output: str | Path | None, flags: Mapping[str, object]) -> NoReturn:
        raise UsageError(f"{self._name} is a bundle, which can't be deployed again; {self._advice}")


def _proven_metric(manifest: Manifest) -> Metrics:
    """Return the figure that the bundle's proof gave it, if that lies beside it and is about these files."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        proof = json.loads((manifest.folder / PROOF).read_bytes())
        if proof["passed"] and {entry["name"] for entry in manifest.files.values()} <= set(proof["files"]):
            return {proof["metric"]["name"]: float(proof["metric"][manifest.runtime])}
    return {}
