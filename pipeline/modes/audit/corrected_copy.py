"""A copy of the audited data, as a draft, with the likely faults put right."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeline.data.drafts import Drafts
from pipeline.engine.leaks import files_of
from pipeline.engine.predictor import AnswerFormat
from pipeline.imaging.drawing import as_png
from pipeline.imaging.near_duplicates import pixels_of
from pipeline.log import log
from pipeline.results.names import AUDIT, DRAFTS
from pipeline.run.run import Run
from pipeline.tasks.auditing import Auditor, Fault
from pipeline.tasks.decoder import Decoder
from pipeline.types import Row


def write_corrected(
    run: Run, decoder: Decoder, judge: Auditor, rows: Sequence[Row], faults: Sequence[Fault], splits: Mapping[str, Any]
) -> None:
    """Only the training split is changed: a model's corrections in the others would flatter that model's score."""

    def save(name: str, content: str | bytes) -> None:
        run.results.write(f"{AUDIT}/{DRAFTS}/{name}", content)

    spec, classes, points = AnswerFormat.of(decoder)
    assert spec and spec.to_shapes
    drafts = Drafts(run.pipe.PREDICT.DRAFTS, spec.to_shapes, classes, points, save)
    by_file, faults_of, changes = {row["truth"].file: row for row in rows}, defaultdict(list), 0
    for fault in faults:
        faults_of[rows[fault["index"]]["truth"].file].append(fault)
    for split, dataset in splits.items():
        for index, file in enumerate(files_of(dataset)):
            own = faults_of[file] if split == "train" else []
            changes += len(own)
            answer = judge.correct(by_file[file], own, classes)
            drafts.add(Path(file).stem, *_photo(dataset.source(index)), by_file[file]["truth"].size, answer, split)
    if written := drafts.finish():
        folders = " and ".join(str(run.results.root / AUDIT / DRAFTS / name) for name in written)
        log.info(f"A copy with {changes} of the training labels put right by the model is in {folders}")


def _photo(source: Any) -> tuple[str, bytes]:
    """A suffix and the file's bytes. A photo that is no file of its own becomes a PNG."""
    if isinstance(source, str | Path):
        return Path(source).suffix, Path(source).read_bytes()
    return ".png", as_png(pixels_of(source))
