"""Telling what a file is, where it was given for a photo or a dataset and is neither."""

import os
import re
from enum import Enum
from pathlib import Path

from pipeline.runtime.video.addresses import VIDEO_SUFFIXES

HEAD_BYTES = 16


class FileKind(Enum):
    """Each in the words that messages use."""

    VIDEO = "a video"
    SOUND = "a sound file"
    ARCHIVE = "an archive"
    PDF = "a PDF document"
    TEXT = "a text file"


# A name can lie, and bytes have none, so these come first. AVIF and HEIC photos share MP4's `ftyp`, with other brands.
SIGNATURES = {
    FileKind.SOUND: rb"RIFF....WAVE|....ftypM4[AB] |fLaC|ID3[\x02-\x04]",
    FileKind.VIDEO: rb"RIFF....AVI |....ftyp(iso|mp4|avc1|qt  |M4V|3g|dash|MSNV|XAVC)|\x1aE\xdf\xa3|FLV\x01",
    FileKind.ARCHIVE: rb"PK\x03\x04|\x1f\x8b|7z\xbc\xaf|Rar!|\xfd7zXZ",
    FileKind.PDF: rb"%PDF-",
}
SUFFIXES = {
    FileKind.SOUND: (".wav", ".mp3", ".m4a", ".aac", ".flac", ".ogg", ".opus", ".wma", ".aiff"),
    FileKind.VIDEO: VIDEO_SUFFIXES,
    FileKind.ARCHIVE: (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".7z", ".rar"),
    FileKind.TEXT: (".txt", ".csv", ".json", ".xml", ".yaml", ".yml", ".md", ".html", ".py"),
}


def kind_by_name(name: str) -> FileKind | None:
    """Return what a file's suffix says that it is, or None for a photo's suffix and an unknown one."""
    return next((kind for kind, suffixes in SUFFIXES.items() if name.lower().endswith(suffixes)), None)


def find_kind(source: str | Path | bytes) -> FileKind | None:
    """Return what a file, or its content, is by its first bytes or else by its name. None is none of the kinds."""
    if isinstance(source, bytes):
        head, name = source[:HEAD_BYTES], ""
    else:
        try:
            with open(source, "rb") as file:
                head, name = file.read(HEAD_BYTES), os.fspath(source)
        except OSError:
            return None
    signed = (kind for kind, signature in SIGNATURES.items() if re.match(signature, head, re.DOTALL))
    return next(signed, None) or kind_by_name(name)
