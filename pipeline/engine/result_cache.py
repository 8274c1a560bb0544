"""The rows of a test run, kept under a fingerprint of all that made them."""

from __future__ import annotations

import hashlib
import io
import os
import pickle
import sys
from pathlib import Path
from types import CodeType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from pipeline.config.load import plain
from pipeline.engine.evaluate import rank_batches
from pipeline.log import log
from pipeline.results.checkpoint import is_onnx
from pipeline.run.run import Run
from pipeline.run.table import Table
from pipeline.types import Prediction, Truth
from pipeline.version import __version__

if TYPE_CHECKING:
    from pipeline.base import Pipeline

FORMAT_VERSION = 1
AFTER_THE_ROWS = ("EVAL_SCRIPT", "EVAL_FUNCTION", "METRICS", "FORMATS", "WRITE_CACHE", "EVAL_USE_CACHE", "VIS")
NUMPY_TYPES = [np.ndarray, np.dtype, np.zeros(1).__reduce__()[0], np.float64(0).__reduce__()[0]]
SAFE_TYPES: list[Any] = [Truth, Prediction, *NUMPY_TYPES, *{type(np.dtype(code)) for code in "?bBhHiIlLqQefdU"}]


class Fingerprint(pickle.Pickler):
    """Of the weights, the settings, the code, and the batches themselves: only those show what a dataset reads."""

    def __init__(self, run: Run, task: Pipeline) -> None:
        self.hash, self.world = hashlib.sha256(), run.world
        super().__init__(self)
        self.fast = True  # no memo, which would keep every batch alive
        models = run.models.all()
        classes = {*type(task).__mro__, *(type(module) for model in models for module in model.modules())}
        files = sorted({getattr(sys.modules.get(kind.__module__), "__file__", None) or "" for kind in classes})
        test = {key: value for key, value in run.pipe.TEST.items() if key not in AFTER_THE_ROWS}
        self.add([FORMAT_VERSION, __version__, plain([run.cfg.MODEL, test, run.pipe.DATA.CLASSES])])
        self.add([Path(file).read_bytes() for file in files if Path(file).is_file()])
        self.add(_instructions(type(task).eval_step.__code__))  # a notebook's task has no file
        self.add([task.state_dict(), run.models.validation, plain(run.pipe.DATA.TILE)])
        self.add(Path(run.options.weights or "").expanduser().read_bytes() if is_onnx(run.options.weights) else b"")
        self.add([list(model.state_dict().items()) for model in models])

    def add(self, value: Any) -> None:
        try:
            self.dump(value)
        except (pickle.PicklingError, TypeError, AttributeError, ValueError):
            self.write(os.urandom(16))  # what can't be compared never counts as the same

    def key(self) -> str:
        return "".join(self.world.gather(self.hash.hexdigest()))

    def write(self, data: Any) -> None:
        self.hash.update(data)

    def persistent_id(self, value: Any) -> str | None:
        """Tensors go by their contents, which pickle alone doesn't keep steady."""
        if not isinstance(value, torch.Tensor):
            return None
        if value.ndim == 4 and value.is_contiguous(memory_format=torch.channels_last):
            value = value.permute(0, 2, 3, 1)
        self.write(value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy())
        return f"{value.dtype}{value.shape}"


def _instructions(code: CodeType) -> list[Any]:
    constants = [
        _instructions(c) if isinstance(c, CodeType) else repr(sorted(map(repr, c)) if isinstance(c, frozenset) else c)
        for c in code.co_consts
    ]
    return [code.co_code, code.co_names, constants]


def restore(run: Run, task: Pipeline, dataset: Any, name: str) -> bool:
    """Fill the run's table from the cache, if that was made from the very same things."""
    fingerprint = Fingerprint(run, task)
    for _, batch in rank_batches(run, task, dataset):
        fingerprint.add(batch)
    key = fingerprint.key()
    return run.world.on_main(lambda: _read(run.results.root / run.results.place(name), key, run.logger.table))


def write(run: Run, name: str, key: str) -> None:
    buffer = io.BytesIO()
    try:
        torch.save({"key": key, "rows": list(run.logger.table)}, buffer)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        log.warning(f"the test results can't be cached: {error}")
        return
    run.results.write(name, buffer.getvalue())


def _read(path: Path, key: str, table: Table) -> bool:
    try:
        with torch.serialization.safe_globals(SAFE_TYPES):
            cache = torch.load(path, map_location="cpu", weights_only=True)
        fresh = cache["key"] == key
    except Exception:  # missing, damaged, or holding objects that are not safe to load: all mean the same here
        fresh = False
    if not fresh:
        log.info("There are no cached results for these weights, data and settings; running the model.")
        return False
    table.clear()
    for row in cache["rows"]:
        table.add(row)
    log.info(f"Using the cached results in {path}")
    return True
