"""What a file's or a folder's name says."""

import re
from functools import lru_cache

from pipeline.imaging.images import IMAGE_SUFFIXES

SPLIT_NAMES = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val",
               "test": "test", "testing": "test", "trainval": "trainval"}  # fmt: skip
CONTENTS = r"(images?|imgs?|photos?|frames?|masks?|labels?|annotations?|gt|seg|set|data|dataset)"
AROUND_A_SPLIT = re.compile(rf"^{CONTENTS}[_ -]|_?\d{{4}}$|[_ -]?{CONTENTS}$")
MASK_FOLDER = re.compile(
    r"(?i)(.*[_ -])?(masks?|labels?|annotations?|ann_dir|gt|ground_?truth)([_ -]\w*)?|.*annot|segmentation\w*"
)
# What a mask's name and its photo's may have beside the part that they share.
MASK_MARK = re.compile(r"(?i)[_.-](mask|label|gt|seg|segmentation|l)$|^(mask|label|gt|seg)[_-]")
PHOTO_MARK = re.compile(r"(?i)[_.-](image|img|photo|rgb|sat|input|orig|original)$|^(image|img|photo|input)[_-]")
PHOTO_FOLDER = re.compile(r"(?i)(.*[_ -])?(images?|imgs?|photos?|frames?)([_ -]\w*)?|jpegimages")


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
def split_name(name: str) -> str:
    """`valid`, `val2017` and `val_images` are all `val`; a name that isn't a usual one stays as it is."""
    return SPLIT_NAMES.get(AROUND_A_SPLIT.sub("", name.lower()), name)
