"""What `edgepipe review DIR` is to show: a teacher's drafts, an audit, a service's kept frames, or DIR's own labels."""

import json
import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from pipeline.data.folder.names import REVIEW_SUFFIX
from pipeline.errors import UsageError
from pipeline.results.names import AUDIT, AUDITED_DATA, DRAFTS, FAULTS, LABEL, PREDICT
from pipeline.runtime.draft_rules import KEPT_DIGESTS, KEPT_FOLDER

DRAFT_FORMATS = ("coco", "labelme", "yolo")  # the one that holds most comes first


@dataclass(frozen=True)
class LabelledFolder:
    """A folder of labels, and the way to read it. An audit stores this, so that its review reads the same."""

    root: str
    task: str = ""  # '' for the one that its labels suggest
    label_format: str = ""  # as DATA.FORMAT
    columns: Mapping[str, str | None] = field(default_factory=dict)
    class_map: Mapping[str, str | None] = field(default_factory=dict)  # under which an audit names its doubts
    split_names: Sequence[str] = ()


@dataclass(frozen=True)
class AuditedData:
    """The content of an audit's AUDITED_DATA."""

    labels: LabelledFolder
    confirmed: float  # the share of the labels that the audit's models would have given too
    version: int = 1

    def to_json(self) -> dict[str, object]:
        return asdict(self)


@dataclass(frozen=True)
class Source:
    name: str  # of its folder, from DIR
    labels: LabelledFolder
    audit: Path | None = None
    confirmed: float | None = None


def find_source(folder: Path, task: str, begun: str | None) -> Source:
    """Return what the folder holds for review. `begun` is the name of the source that its reviewed/ was made from."""
    if not folder.is_dir():
        raise UsageError(f"there is no folder {folder}; give the one that `label`, `audit` or a service wrote")
    if any(folder.glob(f"*{REVIEW_SUFFIX}")):
        raise UsageError(f"{folder} is what a review wrote; to go on with it, give the folder that holds it")
    found = {os.path.relpath(place, folder): place for place in _find_places(folder)} or {".": folder}
    if len(found) > 1 and begun not in found:
        ways = " or ".join(f"`edgepipe review {shlex.quote(str(place))}`" for place in found.values())
        raise UsageError(f"{folder} holds {len(found)} things to review, so choose one: {ways}")
    name = begun if begun in found else next(iter(found))
    place = found[name]
    if (place / FAULTS).is_file():
        audited = _read_audited_data(place)
        return Source(name, audited.labels, place, audited.confirmed)
    return Source(name, LabelledFolder(str(_find_drafts(place) or place), task))


def _find_places(folder: Path) -> Iterable[Path]:
    for place in (folder / name for name in (LABEL, DRAFTS, f"{PREDICT}/{DRAFTS}", AUDIT, KEPT_FOLDER)):
        if _find_drafts(place) or (place / FAULTS).is_file() or (place / KEPT_DIGESTS).is_file():
            yield place


def _find_drafts(folder: Path) -> Path | None:
    """Return the best of the formats in a folder that `label` or `predict` wrote."""
    drafts = (folder / name for name in DRAFT_FORMATS)
    return next((draft for draft in drafts if any(draft.rglob("model-labelled-*.sha256"))), None)


def _read_audited_data(audit: Path) -> AuditedData:
    try:
        stored = AuditedData(**json.loads((audit / AUDITED_DATA).read_bytes()))
        if stored.version > AuditedData.version:
            raise UsageError(f"{audit} is from a later edgepipe; upgrade to review it")
        audited = replace(stored, labels=LabelledFolder(**stored.labels))  # type: ignore[arg-type]
    except (OSError, ValueError, TypeError):
        raise UsageError(f"{audit} doesn't say which data it is about; run `edgepipe audit` again") from None
    if not os.path.exists(audited.labels.root):
        raise UsageError(f"{audit} is about {audited.labels.root}, which is gone; put it back, or audit the data again")
    return audited
