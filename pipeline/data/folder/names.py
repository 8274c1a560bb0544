"""What a file's or a folder's name says."""

import re
from functools import lru_cache

from pipeline.imaging.images import IMAGE_SUFFIXES

SPLIT_ALIASES = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val",
                 "test": "test", "testing": "test", "trainval": "trainval"}  # fmt: skip
CONTENT_WORD = r"(images?|imgs?|photos?|frames?|masks?|labels?|annotations?|gt|seg|set|data|dataset)"
SPLIT_AFFIX = re.compile(rf"^{CONTENT_WORD}[_ -]|_?\d{{4}}$|[_ -]?{CONTENT_WORD}$")
PHOTO_FOLDER = re.compile(r"(?i)(.*[_ -])?(images?|imgs?|photos?|frames?)([_ -]\w*)?|jpegimages")
CLASS_NAMES_FILE = re.compile(r"(?i)(^|/)(_?classes|labels|class_names|predefined_classes)\.txt$|\.(names|labels)$")


def is_junk(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir")


def is_image(file: str) -> bool:
    return file[file.rfind(".") :].lower() in IMAGE_SUFFIXES


def stem(file: str) -> str:
    name = file.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def folder_of(file: str) -> str:
    return file.rpartition("/")[0]


@lru_cache(maxsize=4096)
def canonical_split(name: str) -> str:
    """Return a split's usual name: `val` for `valid`, `val2017` or `val_images`. Any other name stays as it is."""
    return SPLIT_ALIASES.get(SPLIT_AFFIX.sub("", name.lower()), name)
