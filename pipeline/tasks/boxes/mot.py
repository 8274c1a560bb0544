"""Tracks in MOTChallenge's form, scored by TrackEval."""

import contextlib
import io
import tempfile
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.errors import DataError, Problem, UsageError

TRUTH = "gt/gt.txt"
CLASS = "pedestrian"  # what TrackEval calls the objects that it scores
FIGURES = {"HOTA": "HOTA", "DetA": "HOTA", "AssA": "HOTA", "IDF1": "Identity", "MOTA": "CLEAR", "IDSW": "CLEAR"}
WITH_CLASSES = 9  # columns of the truth from MOT16 on, where reflections and the like are no mistakes


def sequences(root: Path) -> dict[str, Path]:
    """The file of true tracks for each sequence. `root` holds one sequence, or a folder for each."""
    files = [root / TRUTH] if (root / TRUTH).is_file() else sorted(root.glob(f"*/{TRUTH}"))
    return {file.resolve().parents[1].name: file for file in files}


def track_metrics(truths: Mapping[str, Path], source: Path) -> dict[str, float]:
    """Over all sequences, and for each. `source` holds <sequence>.txt for each, or is the one sequence's file."""
    if not find_spec("trackeval"):
        raise UsageError("scoring tracks needs TrackEval: pip install 'edgepipe[tracking]'")
    import trackeval

    quiet = {"PRINT_CONFIG": False}
    metrics = [trackeval.metrics.HOTA(), trackeval.metrics.Identity(dict(quiet)), trackeval.metrics.CLEAR(dict(quiet))]
    data = {name: _prepared(file, _results_of(name, source, len(truths))) for name, file in truths.items()}
    each = {metric.get_name(): {name: metric.eval_sequence(data[name]) for name in data} for metric in metrics}
    whole = {metric.get_name(): metric.combine_sequences(each[metric.get_name()]) for metric in metrics}
    figures = {figure: float(np.mean(whole[family][figure])) for figure, family in FIGURES.items()}
    for name in truths if len(truths) > 1 else ():
        figures |= {f"{name}/{figure}": float(np.mean(each[kind][name][figure])) for figure, kind in FIGURES.items()}
    return figures


def _results_of(name: str, source: Path, count: int) -> Path:
    if source.is_file() and count > 1:
        raise UsageError(f"the data has {count} sequences, so --source must be a folder with a file for each")
    options = [source, source / f"{name}.txt", source / name / "tracks.txt"]
    for file in filter(Path.is_file, [*options, source / "tracks.txt"] if count == 1 else options):
        return file
    raise UsageError(f"{source} has no {name}.txt; a sequence with no tracks needs an empty one")


def _rows(file: Path) -> np.ndarray:
    """Frame, id, left, top, width, height, and whatever follows."""
    rows: list[list[float]] = []
    seen: set[tuple[float, float]] = set()
    for number, line in enumerate(file.read_text("utf-8-sig", errors="replace").splitlines(), 1):
        if not (words := line.replace(",", " ").split()):
            continue
        try:
            row = list(map(float, words))
        except ValueError:
            row = []
        if fault := _fault(row, len(rows[0]) if rows else len(row), seen):
            raise DataError([Problem(str(file), number, fault)])
        seen.add((row[0], row[1]))
        rows.append(row)
    return np.array(rows) if rows else np.zeros((0, 6))


def _fault(row: list[float], length: int, seen: set[tuple[float, float]]) -> str:
    if len(row) < 6 or len(row) != length or not np.isfinite(row).all():
        return "expected the numbers frame, id, left, top, width and height, and as many more as in the first line"
    if row[0] < 1 or row[0] % 1:
        return f"frames are counted from 1, not {row[0]:g}"
    if row[1] < 0 or row[1] % 1:
        return f"the id is {row[1]:g}; these may be detections, which have yet to be tracked"
    return f"frame {row[0]:g} has the id {row[1]:g} twice" if (row[0], row[1]) in seen else ""


def _prepared(truth_file: Path, results_file: Path) -> dict[str, Any]:
    """TrackEval's own reading, of clean copies: it leaves out what the truth marks as not to be scored."""
    import trackeval

    truth, found = _rows(truth_file), _rows(results_file)
    frames = np.unique(np.concatenate([truth[:, 0], found[:, 0]]))  # one that holds nothing changes no figure
    settings: dict[str, Any] = {
        "BENCHMARK": "MOT17" if truth.shape[1] == WITH_CLASSES else "MOT15",
        "SEQ_INFO": {"a": len(frames) or 1},
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        for rows, path in ((truth, Path(folder, "a", TRUTH)), (found[:, :6], Path(folder, "ours/data/a.txt"))):
            path.parent.mkdir(parents=True)
            ids = np.unique(rows[:, 1], return_inverse=True)[1] + 1  # it makes a table as long as the highest
            columns = [np.searchsorted(frames, rows[:, 0]) + 1, ids, rows[:, 2:8], np.ones((len(rows), 2))]
            np.savetxt(path, np.column_stack(columns)[:, :8], "%.10g", ",")
        settings |= {
            "GT_FOLDER": folder,
            "TRACKERS_FOLDER": folder,
            "TRACKERS_TO_EVAL": ["ours"],
            "SKIP_SPLIT_FOL": True,
        }
        try:
            dataset = trackeval.datasets.MotChallenge2DBox(settings)
            return dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data("ours", "a"), CLASS)
        except trackeval.utils.TrackEvalException as error:
            raise UsageError(f"{truth_file}: {error}") from None
