"""TEST.EVAL_USE_CACHE: the rows of a test, kept under the fingerprint of all that made them.

Rows are stored as lists, text, numbers and tensors, so that loading never builds an object that the file names.
"""

import io
from collections import Counter, OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.data.protocol import LabelledDataset
from pipeline.engine.evaluate import rank_batches
from pipeline.engine.fingerprint import Fingerprint
from pipeline.log import log
from pipeline.run.run import Run
from pipeline.types import Prediction, Truth

COLLECTIONS = {cls.__name__: cls for cls in (list, tuple, set, frozenset, torch.Size)}
MAPPINGS = {cls.__name__: cls for cls in (dict, OrderedDict, Counter)}
RECORDS = {cls.__name__: cls for cls in (Truth, Prediction)}


def load_rows(run: Run, dataset: LabelledDataset, name: str) -> bool:
    """Fill the run's table from the cache, if that was made from the very same things. Return whether it was."""
    fingerprint = Fingerprint(run)
    for _, batch in rank_batches(run, dataset):
        fingerprint.add(batch)
    key = fingerprint.key()
    return bool(key) and run.world.on_main(lambda: _read(run, name, key))


def save_rows(run: Run, name: str, key: str) -> None:
    """Store the table's rows, or log why they can't be."""
    buffer = io.BytesIO()
    try:
        torch.save({"key": key, "rows": _encode(list(run.logger.table))}, buffer)
    except (TypeError, RecursionError) as error:
        log.warning(f"the test results can't be cached: {error}. TEST.WRITE_CACHE false stops trying")
    else:
        run.results.write(name, buffer.getvalue())


def _read(run: Run, name: str, key: str) -> bool:
    path = run.results.root / run.results.actual_name(name)
    try:
        cache = torch.load(path, map_location="cpu", weights_only=True) if path.exists() else {}
        rows = _decode(cache["rows"]) if cache.get("key") == key else None
    except Exception as error:  # a damaged file can fail anywhere in the unpickler
        holds_objects = "GLOBAL" in str(error)
        reason = "holds Python objects, which are never loaded" if holds_objects else f"is unreadable ({error!r:.100})"
        log.warning(f"the cache {path} {reason}; running the model")
        return False
    if rows is None:
        log.info("There are no cached results for these weights, data and settings; running the model.")
        return False
    run.logger.table.clear()
    for row in rows:
        run.logger.table.add(row)
    log.info(f"Using the cached results in {path}")
    return True


def _encode(value: Any) -> object:
    """Return a value in a form that torch loads with weights_only: as it is, or as a tuple of a tag and its parts."""
    cls = type(value)
    if value is None or cls in (bool, int, float, str, torch.Tensor):
        return value
    if cls in COLLECTIONS.values():
        return cls.__name__, list(map(_encode, value))
    if cls in MAPPINGS.values():
        return cls.__name__, [(_encode(key), _encode(item)) for key, item in value.items()]
    if cls in RECORDS.values():
        return cls.__name__, _encode(vars(value))
    if cls is bytes:
        return "bytes", value.decode("latin-1")  # pickle stores empty bytes as a call, which is then refused
    if isinstance(value, Path):
        return "Path", str(value)
    if (cls is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        buffer = io.BytesIO()
        np.save(buffer, value)
        return "array" if cls is np.ndarray else "scalar", _encode(buffer.getvalue())
    raise TypeError(f"a row holds a {cls.__name__}, which could not be loaded safely")


def _decode(value: object) -> Any:
    if not isinstance(value, tuple):
        return value
    tag, parts = value
    if tag in COLLECTIONS:
        return COLLECTIONS[tag](map(_decode, parts))
    if tag in MAPPINGS:
        return MAPPINGS[tag]({_decode(key): _decode(item) for key, item in parts})
    if tag in RECORDS:
        return RECORDS[tag](**_decode(parts))
    if tag == "bytes":
        return parts.encode("latin-1")
    if tag == "Path":
        return Path(parts)
    array = np.load(io.BytesIO(_decode(parts)), allow_pickle=False)
    return array if tag == "array" else array[()]
