"""What reading data needs to know of earlier runs, whose results may lie among the photos."""

import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path

from easydict import EasyDict

from pipeline.errors import UsageError
from pipeline.results import names
from pipeline.results.without_ledger import has_our_header

RUN_MARKERS = {names.LEDGER, names.CONFIG, names.CHECK, names.EVAL, names.PREDICT}  # one, beside a log, shows a run
TOP_LEVEL_NAMES = {
    *(names.EVAL, names.PREDICT, names.AUDIT, names.REFUSED, names.SNAPSHOTS, names.TENSORBOARD_DIR),
    *(names.SUMMARY, names.LOG, names.CONFIG, names.CHECK, names.CHECK_SHEET, names.SPLIT, names.KFOLD_SUMMARY),
    *(names.THROUGHPUT, names.LABEL_SHEET, names.EARLIER_EVENTS, *names.BUNDLE_DIRS, *names.LATENCY_DIRS),
}
MAX_PREDICTIONS_CHECKED = 10


def find_run_outputs(folder: str, entries: Collection[str], is_root: bool) -> set[str]:
    """Return those of a folder's files and subfolders that a run wrote, and that are therefore never data.

    That is all of a run's folder, unless it is the data's root too.
    """
    present = set(entries)
    if names.LOG in present and RUN_MARKERS & present:
        if not is_root:
            return present
        if {names.LEDGER, names.CONFIG} & present:
            outputs = {name for name in present if re.fullmatch(names.FOLD.format(r"\d+"), name)}
            if os.path.isdir(os.path.join(folder, names.LABEL, names.ANSWER_CACHE)):  # else label/ is the user's
                outputs.add(names.LABEL)
            return present & (TOP_LEVEL_NAMES | outputs)
    elif names.PREDICTIONS in present and _is_predict_output(Path(folder)):
        return present - {names.DRAFTS}  # the other pictures have the answers drawn into them
    return set()


def _is_predict_output(folder: Path) -> bool:
    """Return whether a folder is predict/, or a copy: one whose predictions lie beside their own pictures or masks."""
    if folder.name == names.PREDICT:
        return True
    listing = folder / names.PREDICTIONS
    if not has_our_header(listing):
        return False
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError), listing.open() as lines:
        for line in islice(lines, 1, 1 + MAX_PREDICTIONS_CHECKED):
            prediction = json.loads(line.rstrip(",\n"))
            written = [names.annotated_image_name(prediction.pop("file")), *prediction.values()]
            if any(isinstance(name, str) and os.path.isfile(folder / name) for name in written):
                return True
    return False


def load_saved_split(cfg: EasyDict) -> dict[str, str]:
    """Return each file's side in the split that an earlier run in this results folder made, if one did."""
    path = Path(cfg.PIPELINE.TRAIN.RESULTS_ROOT).expanduser() / names.SPLIT
    if not path.is_file():
        return {}
    try:
        return {file: side for side, files in json.loads(path.read_bytes()).items() for file in files}
    except (ValueError, AttributeError, TypeError, RecursionError):
        raise UsageError(f"{path} is damaged; delete it to split the data anew") from None
