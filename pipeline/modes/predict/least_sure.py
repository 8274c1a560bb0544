"""least_sure.csv: the photos of --mode predict, in the order in which to label them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pipeline.data.protocol import offers, spread
from pipeline.engine.features import Features
from pipeline.engine.loading import forward
from pipeline.errors import UsageError
from pipeline.imaging.near_duplicates import pixels_of, thumbnail
from pipeline.log import log, logging_to
from pipeline.modes.predict.files import Files
from pipeline.modes.predict.next_labels import Look, priorities
from pipeline.results.files import as_csv
from pipeline.results.names import LEAST_SURE
from pipeline.run.run import Run
from pipeline.run.task_hooks import Task

MOST_RANKED, MOST_LIVE = 4000, 1000  # photos; a live source has no end, so its other frames are forgotten
FEWEST_COMPARED, MOST_LABELLED = 8, 300  # for fewer photos, it isn't worth opening the training data


class LeastSure:
    def __init__(self, run: Run, task: Task, features: Features, is_live: bool) -> None:
        self.run, self.task, self.features, self.is_live = run, task, features, is_live
        self.looks: dict[str, Look] = {}
        self.unranked: list[str] = []

    def add(self, name: str, image: np.ndarray, features: np.ndarray, answer: Mapping[str, Any], doubt: float) -> None:
        self.looks[name] = _look(image, features, not len(answer.get("labels", [""])), doubt)
        if len(self.looks) > (MOST_LIVE if self.is_live else MOST_RANKED):
            self._thin_out()

    def _thin_out(self) -> None:
        """Keeps the half that is most doubtful and least like the photo before it."""
        names, looks = list(self.looks), list(self.looks.values())
        steps = np.linalg.norm(np.diff([look.features for look in looks], axis=0), axis=1)
        worth = np.append(steps.max(), steps) * [0.1 + look.doubt for look in looks]
        for place in np.argsort(worth)[: len(names) // 2]:
            del self.looks[names[place]]
            self.unranked += [] if self.is_live else [names[place]]

    def save(self, files: Files) -> None:
        if len(self.looks) < 2:
            return
        looks = list(self.looks.values())
        found = priorities(looks, self._labelled() if len(looks) >= FEWEST_COMPARED else [])
        ranked = sorted(zip(self.looks, found.tolist(), strict=True), key=lambda pair: -pair[1])
        ranked += [(name, 0.0) for name in self.unranked]
        listing = files.save(LEAST_SURE, as_csv([{"file": name, "doubt": round(doubt, 4)} for name, doubt in ranked]))
        first = ", ".join(name for name, _ in ranked[:3])
        log.info(f"The photos to label next are {first}; {listing} has all in that order.")

    def _labelled(self) -> list[Look]:
        """Some of the training photos, if they are still where the config says."""
        if not self.run.pipe.DATA.ROOT:
            return []
        try:
            with logging_to(None, speak=False):
                dataset = spread(self.run.splits.plain_train, MOST_LABELLED)
                is_readable = offers(dataset, "source") and offers(dataset, "truth")
                return [self._labelled_look(dataset, index) for index in range(len(dataset) * is_readable)]
        except (UsageError, OSError):
            log.info("The training photos can't be read, so the ranking doesn't know which photos are unlike them.")
            return []

    def _labelled_look(self, dataset: Any, index: int) -> Look:
        image = pixels_of(dataset.source(index))
        forward(self.task.model, (self.run.preprocess()(image)[None], None), self.task.device)
        return _look(image, self.features.latest, not dataset.truth(index).labels)


def _look(image: np.ndarray, features: np.ndarray, is_empty: bool, doubt: float = 0.0) -> Look:
    """For a model that shows no features, some of the thumbnail's values stand in."""
    small = thumbnail(image)
    return Look(features if len(features) else small[::7].astype(np.float32), small, is_empty, doubt)
