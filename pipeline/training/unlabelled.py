"""DATA.UNLABELLED: the moving average labels photos for the model to learn from, anew in each of several rounds."""

from __future__ import annotations

import json
from collections.abc import Generator, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.data.protocol import Unlabelled, offers, sources_of
from pipeline.engine.loading import fill_cache
from pipeline.engine.plan import BatchPlan
from pipeline.engine.seeding import keeping_random_state
from pipeline.engine.tta import Viewer
from pipeline.errors import UsageError
from pipeline.imaging.near_duplicates import pixels_of, thumbnails, twins_among
from pipeline.log import log
from pipeline.results.files import as_json
from pipeline.run.run import Run
from pipeline.tasks.auditing import FuseViews, SelectPseudoLabels
from pipeline.tasks.decoder import Decoder
from pipeline.tasks.registry import spec_for_decoder
from pipeline.tasks.user_decoder import decoder_of
from pipeline.training.ema import Ema
from pipeline.training.feed import Feed
from pipeline.training.on_device import training_source

if TYPE_CHECKING:
    from pipeline.base import Pipeline

HEAD_START = 0.25  # the share of training with only the labelled photos, so that the teacher knows something
MOST_ROUNDS, SHORTEST_ROUND = 4, 8  # in epochs. Labelling a photo costs as much as training on it twice
# Of the expected labels, in the first round and the last. A model never unlearns a wrong label that it gave itself, so
# the harder photos wait for a better teacher.
FIRST_SHARE, LAST_SHARE = 0.7, 1.0
LEAST_SCORE = 0.05  # of an answer in one view
TAUGHT_SHARE, BLENDED_SHARE = 0.5, 0.85  # of the samples
LONGEST_EPOCH = 4  # times the labelled samples
# Many steps on few labels wear away what pretraining taught, above all of rare classes. So an average that is long
# already is made longer after the head start, whose weights then stay half of it: HEAD_START ** ANCHORED_RAMP.
LONG_RAMP, ANCHORED_RAMP = 2, 0.5


def feed_for(run: Run, task: Pipeline) -> Feed:
    return TaughtFeed(run, task) if run.pipe.DATA.UNLABELLED else Feed(run, task)


class Mixed:
    """An epoch's samples: labelled ones, each about equally often, and then random ones of those that were taught."""

    def __init__(self, photos: Unlabelled, labelled: Any, taught: Any, size: int) -> None:
        self.photos, self.labelled, self.taught, self.size = photos, labelled, taught, size
        self.collate_fn = labelled.collate_fn
        self.labelled_places = max(size - round(TAUGHT_SHARE * size), len(labelled)) if taught else size

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> Any:
        sample = self._sample(index)
        if self.taught and np.random.random() < BLENDED_SHARE:
            return self.photos.blended(sample, lambda: self._sample(np.random.randint(self.size)))
        return sample

    def _sample(self, index: int) -> Any:
        count = len(self.labelled)
        if index >= self.labelled_places:
            return self.taught[np.random.randint(len(self.taught))]
        is_in_a_whole_pass = index < self.labelled_places // count * count
        return self.labelled[index % count if is_in_a_whole_pass else np.random.randint(count)]

    def set_progress(self, progress: float) -> None:
        for dataset in filter(None, (self.labelled, self.taught)):
            dataset.set_progress(progress)


class TaughtFeed(Feed):
    """The labelled training split, mixed with what the teacher makes of the unlabelled photos."""

    def __init__(self, run: Run, task: Pipeline) -> None:
        super().__init__(run, task)
        self.decoder, self.fuse, self.select = _teaching(run, task)
        self.photos: Unlabelled = run.splits.train.unlabelled(Path(run.pipe.DATA.UNLABELLED).expanduser())
        self.files = run.world.on_main(self._new_files)
        labelled = self.size
        self.size = min(labelled + len(self.files), LONGEST_EPOCH * labelled)
        taught_epochs = (1 - HEAD_START) * self._epochs()
        self.rounds = int(np.clip(taught_epochs // SHORTEST_ROUND, 1, MOST_ROUNDS))
        # A round labels no more photos than it can learn from, so a large folder costs no more than a small one.
        self.most_files = round(self.size * max(taught_epochs / self.rounds / SHORTEST_ROUND, 1))
        self.round, self.lessons = 0, "{}"  # the lessons are JSON, as snapshots hold them
        log.info(
            f"Also learning from {len(self.files)} unlabelled photos, which the model labels as it trains. They are "
            f"never validated or tested on. An epoch has {self.size} samples, where the labels alone give {labelled}."
        )

    def _epochs(self) -> float:
        train = self.run.pipe.TRAIN
        step = train.BATCH_SIZE * train.ACCUMULATE * self.run.world.size
        return train.MAX_STEPS * step / self.size if train.MAX_STEPS > 0 else train.END_EPOCH

    def _new_files(self) -> list[str]:
        """A copy of a held-out photo would leak, and a copy of a training photo would contradict its labels."""
        splits, files = self.run.splits, self.photos.files
        labelled = {id(dataset): dataset for dataset in (splits.plain_train, splits.validation, splits.test)}
        known = thumbnails(source for dataset in labelled.values() for source in sources_of(dataset))
        twins = twins_among(thumbnails(map(self.photos.source, files)), known)
        new = [file for file, twin in zip(files, twins, strict=True) if twin < 0]
        if not new:
            raise UsageError(f"every photo in {self.run.pipe.DATA.UNLABELLED} is among the labelled ones already")
        if len(new) < len(files):
            log.info(f"{len(files) - len(new)} of the unlabelled photos are copies of labelled ones, and are left out.")
        return new

    def fill_cache(self, own: Iterable[int]) -> None:
        super().fill_cache(range(len(self.run.splits.train)))  # any of them may be drawn

    def batches(self, plans: Iterable[BatchPlan], ema: Ema | None) -> Generator[Any, None, None]:
        """A round is taught only when its first batch is asked for, which is after the step before it."""
        plain, finish = training_source(self.run, self.task, may_hold_images=False)
        harder = self.photos.harder(plain)
        for number, own in groupby(plans, self._round_of):
            labelled = harder if number else plain
            if number and ema and 0 < ema.ramp <= LONG_RAMP:
                ema.ramp = ANCHORED_RAMP
            if number and number != self.round:
                self.round, self.lessons = number, self.run.world.on_main(partial(self._teach, number, ema))
            mixed = Mixed(self.photos, labelled, self._taught(number, labelled), self.size)
            yield from self.loaded(mixed, finish, own)

    def _round_of(self, plan: BatchPlan) -> int:
        """Counted from 1; the head start is 0."""
        taught_share = (plan.progress - HEAD_START) / (1 - HEAD_START)
        return 1 + int(taught_share * self.rounds) if taught_share >= 0 else 0

    def _teach(self, number: int, ema: Ema | None) -> str:
        files, labelled = self._files_for(number), self.run.splits.plain_train
        viewer = Viewer(self.run, self.task, self.decoder, self.fuse, LEAST_SCORE)
        with keeping_random_state(), ema.applied() if ema else nullcontext():
            answers = list(viewer.answers(pixels_of(self.photos.source(file)) for file in files))
        share = FIRST_SHARE + (LAST_SHARE - FIRST_SHARE) * (number - 0.5) / self.rounds
        found = self.select(answers, [labelled.truth(index) for index in range(len(labelled))], share)
        lessons = {file: lesson for file, lesson in zip(files, found, strict=True) if lesson}
        labels = sum(len(lesson["sure"]["labels"]) for lesson in lessons.values())
        log.info(f"{len(lessons)} of {len(files)} unlabelled photos are now model-labelled, with {labels} labels.")
        return as_json(lessons)

    def _files_for(self, number: int) -> Sequence[str]:
        order = np.random.default_rng([self.run.pipe.SEED, number]).permutation(len(self.files))
        return [self.files[place] for place in sorted(order[: self.most_files])]

    def _taught(self, number: int, like: Any) -> Any:
        if not number or not (lessons := json.loads(self.lessons)):
            return None
        taught = self.photos.taught({file: lessons[file] for file in self.files if file in lessons}, like)
        fill_cache(taught, range(len(taught)), self.run.pipe.DATA)
        return taught

    def state_dict(self) -> dict[str, Any]:
        return {"round": self.round, "lessons": self.lessons}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            self.round, self.lessons = state["round"], state["lessons"]


def _teaching(run: Run, task: Pipeline) -> tuple[Decoder, FuseViews, SelectPseudoLabels]:
    decoder = decoder_of(task)
    spec = spec_for_decoder(decoder)
    if not (decoder and spec and spec.fuse_views and spec.select_pseudo_labels):
        raise UsageError("DATA.UNLABELLED is for boxes, rotated boxes, instances, keypoints and classes")
    if not offers(run.splits.train, "unlabelled"):
        raise UsageError(f"DATA.UNLABELLED needs a built-in dataset, which {run.pipe.DATA.LOADER} is not")
    if others := [name for name in getattr(decoder, "classes", ()) if name not in run.pipe.DATA.CLASSES]:
        raise UsageError(f"DATA.UNLABELLED can't teach {others[0]!r}, which is no class of the data")
    return decoder, spec.fuse_views, spec.select_pseudo_labels
