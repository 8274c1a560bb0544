"""The members that subclasses of the original Pipeline class use, as thin views of a run."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pipeline.run.run import Run
from pipeline.run.table import Table

if TYPE_CHECKING:
    from torch.utils.data import DataLoader


class View:
    """A member that is read from the run, until a subclass assigns its own of that name."""

    def __init__(self, read: Callable[[Run], object]) -> None:
        self.read = read

    def __get__(self, task: object, owner: type) -> Any:
        return self if task is None else self.read(_run_of(task))


class TableView:
    """A Table that is assigned becomes the run's. Any other value is the subclass's own."""

    def __get__(self, task: object, owner: type) -> Any:
        return self if task is None else vars(task).get("_eval_table", _run_of(task).logger.table)

    def __set__(self, task: object, value: object) -> None:
        if isinstance(value, Table):
            _run_of(task).logger.table = value
        else:
            vars(task)["_eval_table"] = value


def _run_of(task: object) -> Run:
    return vars(task)["_Pipeline__run"]


def _loader(run: Run, train: bool) -> DataLoader[Any]:
    """Return a plain loader of the same data, for its length and for looking through. Training doesn't use it."""
    from torch.utils.data import DataLoader

    dataset: Any = run.splits.train if train else run.splits.test
    size = run.pipe.TRAIN.BATCH_SIZE if train else run.pipe.TEST.BATCH_SIZE
    drop_last = train and run.pipe.TRAIN.DROP_LAST
    collate = getattr(dataset, "collate_fn", None)
    return DataLoader(dataset, size, shuffle=train, collate_fn=collate, drop_last=drop_last)


def _learning_rate(run: Run) -> float:
    optimizer = run.models.optimizer
    return float(optimizer.param_groups[0]["lr"]) if optimizer else run.pipe.TRAIN.LEARNING_RATE


class OriginalMembers:
    logger = View(lambda run: run.logger)
    optimizer = View(lambda run: run.models.optimizer)
    lr = View(_learning_rate)
    train_data_loader = View(lambda run: _loader(run, train=True))
    test_data_loader = View(lambda run: _loader(run, train=False))
    _eval_table = TableView()
