"""Warnings for the keys that only a dataset can act on, where it doesn't."""

import inspect

from pipeline.config.schema import AUGMENT
from pipeline.data.protocol import has_method
from pipeline.log import log
from pipeline.run.run import Run


def warn_of_unused_keys(run: Run) -> None:
    dataset, data = run.splits.train, run.pipe.DATA
    if data.CACHE != "off" and not has_method(dataset, "cache"):
        log.warning(f"DATA.CACHE has no effect, since {data.LOADER} has no cache(indices)")
    read = getattr(dataset, "augment_keys", ())
    unread = ", ".join(f"AUGMENT.{key}" for key in _changed_augment_keys(run) if key not in read)
    if not unread:
        return
    if hasattr(dataset, "augment_keys") or "cfg" not in inspect.signature(run.splits.loader).parameters:
        log.warning(f"no effect, since {data.LOADER} never reads them: {unread}")
    else:
        log.warning(f"{data.LOADER} has no `augment_keys` that says which it reads, so it may pass over: {unread}")


def _changed_augment_keys(run: Run) -> list[str]:
    """Return the AUGMENT keys that differ from their defaults, or that a flag sets."""
    return [
        key
        for key, value in run.pipe.AUGMENT.items()
        if key in AUGMENT and (value != AUGMENT[key].default or f"PIPELINE.AUGMENT.{key}" in run.written.flagged)
    ]
