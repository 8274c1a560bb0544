"""DATA.UNLABELLED: a teacher pseudo-labels the photos once, or else the moving average does, in several rounds."""

import json
from collections.abc import Generator, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import compress, groupby
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.data.protocol import LabelledDataset, UnlabelledPool, has_method
from pipeline.engine.loading import fill_cache
from pipeline.engine.sampler import BatchPlan
from pipeline.engine.seeding import keeping_random_state
from pipeline.engine.tta import TtaPredictor
from pipeline.errors import UsageError
from pipeline.imaging.copies import find_copies
from pipeline.imaging.images import load_pixels
from pipeline.log import log
from pipeline.results.files import as_json
from pipeline.run.run import Run
from pipeline.tasks.registry import spec_for_decoder
from pipeline.training.batch_source import BatchSource
from pipeline.training.ema import Ema
from pipeline.training.on_device import training_dataset
from pipeline.training.teacher import Teacher
from pipeline.types import PseudoLabel

BURN_IN = 0.25  # the share of training with only the labelled photos, so that the teacher knows something
MAX_ROUNDS = 4
MIN_ROUND_EPOCHS = 8  # labelling a photo costs as much as training on it twice
# Of the expected labels, in the first round and the last. A model never unlearns a wrong label that it gave itself, so
# the harder photos wait for a better teacher.
FIRST_SHARE, LAST_SHARE = 0.7, 1.0
MIN_SCORE = 0.05  # of an answer in one view
PSEUDO_LABELLED_SHARE, MIXUP_SHARE = 0.5, 0.85  # of the samples
MAX_EPOCH_GROWTH = 4  # times the labelled samples


class PseudoLabeler:
    """Labels the photos with DATA.TEACHER or with the model that is being trained, under test-time augmentation."""

    def __init__(self, run: Run) -> None:
        decoder = run.decoder()
        spec = spec_for_decoder(decoder)
        if not (decoder and spec and spec.fuse_views and spec.select_pseudo_labels):
            raise UsageError("DATA.UNLABELLED is for boxes, rotated boxes, instances, keypoints and classes")
        if not has_method(run.splits.train, "unlabelled"):
            raise UsageError(f"DATA.UNLABELLED needs a built-in dataset, which {run.pipe.DATA.LOADER} is not")
        if unknown := [name for name in getattr(decoder, "classes", ()) if name not in run.pipe.DATA.CLASSES]:
            raise UsageError(f"DATA.UNLABELLED can't teach {unknown[0]!r}, which is no class of the data")
        self.run = run
        self.photos: UnlabelledPool = run.splits.train.unlabelled(Path(run.pipe.DATA.UNLABELLED).expanduser())
        predictor = partial(Teacher, run) if run.pipe.DATA.TEACHER else partial(TtaPredictor, run, decoder)
        self._make_predictor = partial(predictor, spec.fuse_views, MIN_SCORE)
        self._select = spec.select_pseudo_labels

    def find_new_files(self) -> list[str]:
        """Return the files that are no copy of a labelled photo, which would leak it or contradict its labels."""
        files = self.photos.files
        labelled = self.run.splits.open("all")  # with the frames in the gap beside those that are held out
        sources = [partial(labelled.source, index) for index in range(len(labelled))]
        sources += [partial(self.photos.source, file) for file in files]
        sizes = [*labelled.photo_sizes().tolist(), *(self.photos.sizes[file] for file in files)]
        new = list(compress(files, ~find_copies(lambda photo: sources[photo](), sizes, len(labelled))))
        if not new:
            raise UsageError(f"every photo in {self.run.pipe.DATA.UNLABELLED} is among the labelled ones already")
        if len(new) < len(files):
            log.info(f"{len(files) - len(new)} of the unlabelled photos are copies of labelled ones, and are left out.")
        return new

    def select(self, files: Sequence[str], share: float, ema: Ema | None) -> dict[str, PseudoLabel]:
        """Return the files' surest pseudo-labels, up to that share of what the labelled photos lead one to expect."""
        labelled = self.run.splits.plain_train
        with keeping_random_state(), ema.applied() if ema else nullcontext():
            answers = list(self._make_predictor().answers(load_pixels(self.photos.source(file)) for file in files))
        selected = self._select(answers, [labelled.truth(index) for index in range(len(labelled))], share)
        by_file = {file: labels for file, labels in zip(files, selected, strict=True) if labels}
        count = sum(len(labels["sure"]["labels"]) for labels in by_file.values())
        say = log.info if self.run.pipe.DATA.TEACHER else log.debug  # a teacher labels only once
        say(f"{len(by_file)} of {len(files)} unlabelled photos are now model-labelled, with {count} labels.")
        return by_file


class MixedDataset:
    """An epoch's samples: labelled ones, each about equally often, and then random pseudo-labelled ones."""

    def __init__(
        self, photos: UnlabelledPool, labelled: LabelledDataset, pseudo_labelled: LabelledDataset | None, size: int
    ) -> None:
        self.photos, self.labelled, self.pseudo_labelled, self.size = photos, labelled, pseudo_labelled, size
        self.collate_fn = labelled.collate_fn
        pseudo_labelled_slots = round(PSEUDO_LABELLED_SHARE * size) if pseudo_labelled else 0
        self.labelled_slots = max(size - pseudo_labelled_slots, len(labelled))

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> object:
        sample = self._sample(index)
        if self.pseudo_labelled and np.random.random() < MIXUP_SHARE:
            return self.photos.mixup(sample, lambda: self._sample(np.random.randint(self.size)))
        return sample

    def _sample(self, index: int) -> Any:
        if self.pseudo_labelled and index >= self.labelled_slots:
            return self.pseudo_labelled[np.random.randint(len(self.pseudo_labelled))]
        count = len(self.labelled)
        is_in_a_whole_pass = index < self.labelled_slots // count * count
        return self.labelled[index % count if is_in_a_whole_pass else np.random.randint(count)]

    def set_progress(self, progress: float) -> None:
        self.labelled.set_progress(progress)
        if self.pseudo_labelled:
            self.pseudo_labelled.set_progress(progress)


class SelfTrainingSource(BatchSource):
    """The batches of the labelled training split, mixed with pseudo-labelled photos."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.labeler = PseudoLabeler(run)
        self.photos = self.labeler.photos
        self.files = run.world.on_main(self.labeler.find_new_files)
        labelled, train = len(run.splits.train), run.pipe.TRAIN
        self.size = min(labelled + len(self.files), MAX_EPOCH_GROWTH * labelled)
        step_size = train.BATCH_SIZE * train.ACCUMULATE * run.world.size
        epochs = train.MAX_STEPS * step_size / self.size if train.MAX_STEPS > 0 else train.END_EPOCH
        self.has_teacher = bool(run.pipe.DATA.TEACHER)
        self.burn_in = 0.0 if self.has_teacher else BURN_IN
        mixed_epochs = (1 - self.burn_in) * epochs
        self.rounds = 1 if self.has_teacher else int(np.clip(mixed_epochs // MIN_ROUND_EPOCHS, 1, MAX_ROUNDS))
        # A round labels no more photos than it can learn from, so a large folder costs no more than a small one.
        self.max_files = round(self.size * max(mixed_epochs / self.rounds / MIN_ROUND_EPOCHS, 1))
        self.round = 0
        self.labels_json = "{}"  # the round's pseudo-labels, as snapshots hold them
        labeller = "the teacher labels first" if self.has_teacher else "the model labels as it trains"
        log.info(f"Also learning from {len(self.files)} unlabelled photos, which {labeller}.")
        log.debug(
            f"They are never validated or tested on. An epoch has {self.size} samples, where the labels alone give "
            f"{labelled}."
        )

    def fill_cache(self, rank_indices: Iterable[int]) -> None:
        super().fill_cache(range(len(self.run.splits.train)))  # any of them may be drawn

    def batches(self, plans: Iterable[BatchPlan], ema: Ema | None) -> Generator[Any]:
        """Yield a batch for each plan. A round is labelled at its first batch, and so after the step before it."""
        labelled, finish_batch = training_dataset(self.run, may_hold_images=False)
        strongly_augmented = self.photos.with_strong_augmentation(labelled)
        for number, round_plans in groupby(plans, self._round_of):
            if number == 0:
                dataset = MixedDataset(self.photos, labelled, None, self.size)
            else:
                self._start_round(number, ema)
                pseudo_labelled = self._open_pseudo_labelled(strongly_augmented)
                dataset = MixedDataset(self.photos, strongly_augmented, pseudo_labelled, self.size)
            yield from self._load(dataset, finish_batch, round_plans)

    def _round_of(self, plan: BatchPlan) -> int:
        """Return the batch's round, counted from 1. The burn-in is 0."""
        progress = (plan.progress - self.burn_in) / (1 - self.burn_in)
        return 1 + int(progress * self.rounds) if progress >= 0 else 0

    def _start_round(self, number: int, ema: Ema | None) -> None:
        # Many steps on few labels wear away what pretraining taught, above all of rare classes.
        if ema and not self.has_teacher:
            ema.anchor()
        if number == self.round:  # resumed, with its pseudo-labels
            return
        order = np.random.default_rng([self.run.pipe.SEED, number]).permutation(len(self.files))
        files = [self.files[index] for index in sorted(order[: self.max_files])]
        trust = 1 if self.has_teacher else (number - 0.5) / self.rounds
        share = FIRST_SHARE + (LAST_SHARE - FIRST_SHARE) * trust
        self.labels_json = self.run.world.on_main(lambda: as_json(self.labeler.select(files, share, ema)))
        self.round = number

    def _open_pseudo_labelled(self, like: LabelledDataset) -> LabelledDataset | None:
        labels = json.loads(self.labels_json)
        if not labels:
            return None
        dataset = self.photos.make_dataset({file: labels[file] for file in self.files if file in labels}, like)
        fill_cache(dataset, range(len(dataset)), self.run.pipe.DATA)
        return dataset

    def state_dict(self) -> dict[str, Any]:
        return {"round": self.round, "lessons": self.labels_json}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            self.round, self.labels_json = state["round"], state["lessons"]
