"""What a dataset needs to know of results folders, which may lie inside its data."""

import json
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pipeline.errors import UsageError
from pipeline.results.names import (
    ANSWERED,
    AUDIT,
    BUNDLES,
    CHECK,
    CONFIG,
    DRAFTS,
    EVAL,
    EVENTS,
    FOLD,
    FOLDS,
    LABEL,
    LADDERS,
    LEDGER,
    LOG,
    PREDICT,
    PREDICTIONS,
    REFUSED,
    SHEET,
    SNAPSHOTS,
    SPLIT,
    SUMMARY,
    THROUGHPUT,
)

MARKS = {LEDGER, CONFIG, CHECK, EVAL, PREDICT}  # beside a log, any of these shows that a folder is a run's
AT_THE_TOP = {EVAL, PREDICT, *BUNDLES, REFUSED, SNAPSHOTS, EVENTS, *LADDERS, SUMMARY, LOG, CONFIG, CHECK, SHEET,
              SPLIT, FOLDS, THROUGHPUT, AUDIT}  # fmt: skip


def run_output(folder: str, names: Collection[str], is_root: bool) -> set[str]:
    """Those of a folder's files and subfolders that a run wrote, and that are therefore never data.

    That is all of a run's folder, unless it is the data's root too.
    """
    present = set(names)
    if LOG in present and MARKS & present:
        if not is_root:
            return present
        if {LEDGER, CONFIG} & present:
            has_drafts = os.path.isdir(os.path.join(folder, LABEL, ANSWERED))  # a user's own labels may have that name
            ours = {*AT_THE_TOP, LABEL} if has_drafts else AT_THE_TOP
            return {name for name in present if name in ours or re.fullmatch(FOLD.format(r"\d+"), name)}
    elif PREDICTIONS in present and (os.path.basename(folder) == PREDICT or "least_sure.csv" in present):
        return present - {DRAFTS}  # the other pictures have the answers drawn into them
    return set()


def saved_split(cfg: Any) -> dict[str, str]:
    """Each file's side in the split that an earlier run in this results folder made. Empty if none did."""
    path = Path(cfg.PIPELINE.TRAIN.RESULTS_ROOT).expanduser() / SPLIT
    if not path.is_file():
        return {}
    try:
        return {file: side for side, files in json.loads(path.read_bytes()).items() for file in files}
    except (ValueError, AttributeError, TypeError, RecursionError):
        raise UsageError(f"{path} is damaged; delete it to split the data anew") from None
