"""The members that subclasses of the original Pipeline class use, as thin views of a run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pipeline.run.run import Run
from pipeline.run.table import Table


class View:
    """A member that is read from the run, until a subclass assigns its own of that name."""

    def __init__(self, read: Callable[[Run], Any]) -> None:
        self.read = read

    def __get__(self, task: Any, kind: type) -> Any:
        return self if task is None else self.read(_run_of(task))


class TableView:
    """A Table that is assigned becomes the run's. Any other value is the subclass's own."""

    def __get__(self, task: Any, kind: type) -> Any:
        return self if task is None else vars(task).get("_eval_table", _run_of(task).logger.table)

    def __set__(self, task: Any, value: Any) -> None:
        if isinstance(value, Table):
            _run_of(task).logger.table = value
        else:
            vars(task)["_eval_table"] = value


def _run_of(task: Any) -> Run:
    return vars(task)["_Pipeline__run"]


def _loader(run: Run, train: bool) -> Any:
    """A plain loader of the same data, for its length and for looking through. Training doesn't use it."""
    from torch.utils.data import DataLoader

    dataset, size = (
        (run.splits.train, run.pipe.TRAIN.BATCH_SIZE) if train else (run.splits.test, run.pipe.TEST.BATCH_SIZE)
    )
    drop_last = train and run.pipe.TRAIN.DROP_LAST
    return DataLoader(
        dataset, size, shuffle=train, collate_fn=getattr(dataset, "collate_fn", None), drop_last=drop_last
    )


class OriginalMembers:
    logger = View(lambda run: run.logger)
    optimizer = View(lambda run: run.models.optimizer)
    lr = View(
        lambda run: (
            float(run.models.optimizer.param_groups[0]["lr"]) if run.models.optimizer else run.pipe.TRAIN.LEARNING_RATE
        )
    )
    train_data_loader = View(lambda run: _loader(run, train=True))
    test_data_loader = View(lambda run: _loader(run, train=False))
    _eval_table = TableView()
