"""The tracking metrics HOTA, IDF1 and MOTA, of files in MOTChallenge's format, by TrackEval."""

import contextlib
import io
import re
import tempfile
from collections.abc import Mapping
from importlib.util import find_spec
from itertools import dropwhile
from pathlib import Path

import numpy as np

from pipeline.data.folder.file_tree import FileTree, LabelError
from pipeline.data.formats.parsing import is_number, parse_floats, read_csv_rows, report_faults
from pipeline.errors import DataError, UsageError
from pipeline.log import log
from pipeline.types import Metrics

GT_FILE = "gt/gt.txt"
TRACKEVAL_CLASS = "pedestrian"  # what TrackEval calls the objects that it scores
FAMILIES = {"HOTA": "HOTA", "DetA": "HOTA", "AssA": "HOTA", "IDF1": "Identity", "MOTA": "CLEAR", "IDSW": "CLEAR"}
MIN_COLUMNS = 6
COLUMNS = "frame, id, left, top, width, height, and then 0 for a true object that doesn't count"
HEADER = re.compile(r"(?i)[^,]*frame[^,]*,[^,]*,[^,]*,[^,]*,[^,]*w[^,]*,[^,]*h[^,]*($|,(?![^,]*(class|label|categ)))")
CLASSED_COLUMNS = 9  # of MOT16's truth and of CVAT's, whose seventh says if an object counts, and eighth its class
PEDESTRIAN_BENCHMARK = re.compile(r"(?m)^(?:name\s*=\s*)?(MOT1[67]|MOT20)-\d\d")
PEDESTRIAN, DISTRACTOR = 1, 8  # TrackEval scores the first class, and excuses a track on the second


def find_sequences(root: Path) -> dict[str, Path]:
    """Return the file of true tracks for each sequence. `root` holds one sequence, or a folder for each."""
    files = [root / GT_FILE] if (root / GT_FILE).is_file() else sorted(root.glob(f"*/{GT_FILE}"))
    return {file.resolve().parents[1].name: file for file in files}


def track_metrics(gt_files: Mapping[str, Path], source: Path) -> Metrics:
    """Return the metrics of all sequences and of each. `source` holds a <sequence>.txt for each, or is the one file."""
    if not find_spec("trackeval"):
        raise UsageError("scoring tracks needs TrackEval: pip install 'edgepipe[tracking]'")
    from trackeval.metrics import CLEAR, HOTA, Identity

    data = {name: _load_sequence(file, _find_tracks(name, source, len(gt_files))) for name, file in gt_files.items()}
    if not any(sequence["num_gt_dets"] for sequence in data.values()):
        raise UsageError(f"{next(iter(gt_files.values()))} has no true track that counts, so there is nothing to score")
    per_sequence, combined = {}, {}
    for scorer in (HOTA(), Identity({"PRINT_CONFIG": False}), CLEAR({"PRINT_CONFIG": False})):
        family = scorer.get_name()
        per_sequence[family] = {name: scorer.eval_sequence(sequence) for name, sequence in data.items()}
        combined[family] = scorer.combine_sequences(per_sequence[family])
    metrics = {metric: float(np.mean(combined[family][metric])) for metric, family in FAMILIES.items()}
    if len(gt_files) > 1:
        for name in gt_files:
            for metric, family in FAMILIES.items():
                metrics[f"{name}/{metric}"] = float(np.mean(per_sequence[family][name][metric]))
    return metrics


def _find_tracks(name: str, source: Path, sequence_count: int) -> Path:
    if source.is_file() and sequence_count > 1:
        raise UsageError(f"the data has {sequence_count} sequences, so --source must be a folder with a file for each")
    candidates = [source, source / f"{name}.txt", source / name / "tracks.txt"]
    if sequence_count == 1:
        candidates.append(source / "tracks.txt")
    for file in candidates:
        if file.is_file():
            return file
    raise UsageError(f"{source} has no {name}.txt; a sequence with no tracks needs an empty one")


def _read_tracks(file: Path) -> np.ndarray:
    """Return rows of frame, id, left, top, width, height, and whatever follows."""
    tree = FileTree(file.parent)
    lines = [(line, _split_cells(cells)) for line, cells in read_csv_rows(tree, file.name)]
    body = list(dropwhile(lambda line: _is_title(line[1]), lines)) or lines
    for line, words in lines[: len(lines) - len(body)]:
        if len(words) >= MIN_COLUMNS and "id" in ",".join(words).lower() and not HEADER.match(",".join(words)):
            tree.report(file.name, f"these columns are not MOTChallenge's, which are {COLUMNS}", line)
    rows: list[list[float]] = []
    seen: set[tuple[float, float]] = set()
    for line, words in body:
        with report_faults(tree, file.name, "not a track", line=line):
            row = parse_floats(words)
            if problem := _check_row(row, len(rows[0] if rows else row), seen):
                raise LabelError(problem)
            seen.add((row[0], row[1]))
            rows.append(row)
    if tree.faults:
        raise DataError(tree.faults)
    return np.array(rows) if rows else np.zeros((0, 6))


def _split_cells(cells: list[str]) -> list[str]:
    """Return a row's cells but for empty ones at its end. A row of one cell is parted by spaces."""
    while not cells[-1]:
        cells = cells[:-1]
    return cells[0].split() if len(cells) == 1 else cells


def _is_title(words: list[str]) -> bool:
    """Return whether a row is a title or a header."""
    return not is_number(words[0]) and sum(map(is_number, words)) < 4


def _check_row(row: list[float], length: int, seen: set[tuple[float, float]]) -> str:
    """Return what is wrong with the row, or ''."""
    if len(row) < MIN_COLUMNS or len(row) != length:
        return "expected the numbers frame, id, left, top, width and height, and as many more as in the first line"
    frame, track_id = row[:2]
    if frame < 1 or frame % 1:
        return f"frames are counted from 1, not {frame:g}"
    if track_id < 0 or track_id % 1:
        return f"the id is {track_id:g}; these may be detections, which have yet to be tracked"
    return f"frame {frame:g} has the id {track_id:g} twice" if (frame, track_id) in seen else ""


def _choose_rules(gt_file: Path, gt: np.ndarray) -> str:
    """Return the benchmark whose rules TrackEval is to follow, and rewrite the truth's classes to suit them."""
    sequence, has_classes = gt_file.resolve().parents[1], gt.shape[1] == CLASSED_COLUMNS
    settings = sequence / "seqinfo.ini"
    names = f"{sequence.name}\n{settings.read_text('utf-8-sig', errors='replace') if settings.is_file() else ''}"
    is_cvat_export = gt_file.with_name("labels.txt").is_file()
    if has_classes and not is_cvat_export and (match := PEDESTRIAN_BENCHMARK.search(names)):
        log.info(f"{sequence.name} is from {match[1]}, whose rules score pedestrians alone.")
        return match[1]
    if has_classes:
        if len(classes := np.unique(gt[gt[:, 6] != 0, 7])) > 1:
            log.info(f"{sequence.name}: the tracks of all {len(classes)} classes are scored together.")
        gt[:, 7] = np.where(gt[:, 6] != 0, PEDESTRIAN, DISTRACTOR)
    return "MOT17" if has_classes else "MOT15"


def _load_sequence(gt_file: Path, tracks_file: Path) -> dict[str, object]:
    """Have TrackEval read clean copies of both files, since it knows what the truth marks as not to be scored."""
    import trackeval

    gt, tracks = _read_tracks(gt_file), _read_tracks(tracks_file)
    if gt.shape[1] > MIN_COLUMNS:
        gt[:, 6] = gt[:, 6] != 0  # TrackEval would cut a score of 0.9 to 0
        if num_left_out := int((gt[:, 6] == 0).sum()):
            log.info(f"{gt_file}: {num_left_out} of {len(gt)} boxes don't count, since their seventh column is 0.")
    benchmark = _choose_rules(gt_file, gt)
    frames = np.unique(np.concatenate([gt[:, 0], tracks[:, 0]]))  # an empty frame changes no metric
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        for rows, path in ((gt, Path(folder, "a", GT_FILE)), (tracks[:, :6], Path(folder, "ours/data/a.txt"))):
            path.parent.mkdir(parents=True)
            ids = np.unique(rows[:, 1], return_inverse=True)[1] + 1  # TrackEval makes a table as long as the highest
            columns = [np.searchsorted(frames, rows[:, 0]) + 1, ids, rows[:, 2:8], np.ones((len(rows), 2))]
            np.savetxt(path, np.column_stack(columns)[:, :8], "%.10g", ",")
        settings = {
            "BENCHMARK": benchmark,
            "SEQ_INFO": {"a": len(frames) or 1},
            "GT_FOLDER": folder,
            "TRACKERS_FOLDER": folder,
            "TRACKERS_TO_EVAL": ["ours"],
            "SKIP_SPLIT_FOL": True,
        }
        try:
            dataset = trackeval.datasets.MotChallenge2DBox(settings)
            return dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data("ours", "a"), TRACKEVAL_CLASS)
        except trackeval.utils.TrackEvalException as error:
            raise UsageError(f"{gt_file}: {error}") from None
