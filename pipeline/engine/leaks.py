"""Near-duplicates across splits, which make a score look better than the model is."""

from collections.abc import Mapping
from itertools import combinations

from pipeline.data.protocol import LabelledDataset, iter_sources
from pipeline.imaging.near_duplicates import find_near_duplicates, make_thumbnails
from pipeline.run.run import Run


def distinct_splits(run: Run) -> dict[str, LabelledDataset]:
    """Return the training, validation and test splits, unaugmented. One that serves twice is listed once."""
    splits = {"train": run.splits.plain_train, "val": run.splits.validation, "test": run.splits.test}
    if image_files(splits["test"]) == image_files(splits["val"]):
        del splits["val" if run.splits.validates_on_test else "test"]
    return splits


def image_files(dataset: LabelledDataset) -> list[str]:
    return [dataset.truth(index).file for index in range(len(dataset))]


def find_leaked_duplicates(splits: Mapping[str, LabelledDataset]) -> list[dict[str, str]]:
    """Return each photo that has a near-duplicate in an earlier split."""
    thumbs = {name: make_thumbnails(iter_sources(dataset)) for name, dataset in splits.items()}
    files = {name: image_files(dataset) for name, dataset in splits.items()}
    return [
        {"file": file, "split": later, "twin": files[earlier][twin], "twin_split": earlier}
        for earlier, later in combinations(splits, 2)
        for file, twin in zip(files[later], find_near_duplicates(thumbs[later], thumbs[earlier]).tolist(), strict=True)
        if twin >= 0
    ]
