"""A copy of the audited data, as a draft, with the likely faults put right."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from pipeline.data.drafts import DraftExporter
from pipeline.data.protocol import LabelledDataset
from pipeline.engine.leaks import image_files
from pipeline.engine.predictor import AnswerFormat
from pipeline.imaging.drawing import encode_png
from pipeline.imaging.images import load_pixels
from pipeline.log import log
from pipeline.results.names import AUDIT, DRAFTS
from pipeline.run.run import Run
from pipeline.tasks.decoder import Decoder
from pipeline.tasks.spec import Auditor
from pipeline.types import Fault, ImageSource, Row


def write_corrected_copy(
    run: Run,
    decoder: Decoder,
    auditor: Auditor,
    rows: Sequence[Row],
    faults: Sequence[Fault],
    splits: Mapping[str, LabelledDataset],
) -> None:
    """Write audit/drafts/. Only training labels change: corrections in the other splits would flatter the model."""

    def save(name: str, content: str | bytes) -> None:
        run.results.write(f"{AUDIT}/{DRAFTS}/{name}", content)

    spec, classes, points = AnswerFormat.of(decoder)
    assert spec and spec.to_shapes
    drafts = DraftExporter(run.pipe.PREDICT.DRAFTS, spec.to_shapes, classes, points, save)
    rows_by_file = {row["truth"].file: row for row in rows}
    faults_by_file = defaultdict(list)
    for fault in faults:
        faults_by_file[rows[fault["index"]]["truth"].file].append(fault)
    changes = 0
    for split, dataset in splits.items():
        for index, file in enumerate(image_files(dataset)):
            row = rows_by_file[file]
            to_fix = faults_by_file[file] if split == "train" else []
            changes += len(to_fix)
            suffix, content = _as_file(dataset.source(index))
            answer = auditor.correct(row, to_fix, classes)
            drafts.add(Path(file).stem, suffix, content, row["truth"].size, answer, split)
    if formats := drafts.finish():
        folders = " and ".join(str(run.results.root / AUDIT / DRAFTS / name) for name in formats)
        log.info(f"A copy with {changes} of the training labels put right by the model is in {folders}")


def _as_file(source: ImageSource) -> tuple[str, bytes]:
    """Return a photo's suffix and bytes. One that has no file of its own becomes a PNG."""
    if isinstance(source, str | Path):
        return Path(source).suffix, Path(source).read_bytes()
    return ".png", encode_png(load_pixels(source))
