"""What the names of files and folders say: the split, and photo or mask."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from pipeline.runtime.image import IMAGE_SUFFIXES

SPLIT_ALIASES = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val",
                 "test": "test", "testing": "test", "trainval": "trainval"}  # fmt: skip
CONTENT_WORD = r"(images?|imgs?|photos?|frames?|masks?|labels?|annotations?|gt|seg|set|data|dataset)"
SPLIT_AFFIX = re.compile(rf"^{CONTENT_WORD}[_ -]|_?\d{{4}}$|[_ -]?{CONTENT_WORD}$")
PHOTO_WORDS = r"(.*[_ -])?(images?|imgs?|photos?|frames?)([_ -]\w*)?|jpegimages"
MAY_HOLD_PHOTOS = re.compile(rf"(?i){PHOTO_WORDS}|[a-z]+(?-i:Images)")
# One frame with another word is a thing, such as picture_frame, and so a class.
FRAMED_THING = r"(?!train|val|test).+[_ -]frame|frame[_ -](?!train|val|test)[^\W\d]\w*"
PHOTO_FOLDER = re.compile(rf"(?i)(?!({FRAMED_THING})$)({PHOTO_WORDS})")
REVIEW_SUFFIX = ".reviewed.json"  # of the one file of labels that `edgepipe review` writes, after its task's name
CLASS_NAMES_FILE = re.compile(r"(?i)(^|/)(_?classes|labels|class_names|predefined_classes)\.txt$|\.(names|labels)$")
MASK_FOLDER = re.compile(
    r"(?i)(.*[_ -])?(masks?|labels?|annotations?|ann_dir|gt|ground_?truth)([_ -]\w*)?|.*annot|segmentation\w*"
    r"|[a-z]+(?-i:Masks)"
)
# What a mask's stem and its photo's may have beside the base that they share.
MASK_AFFIX = re.compile(r"(?i)[_.-](cp_masks|masks?|label|gt|seg|segmentation|l)$|^(mask|label|gt|seg)[_-]")
PHOTO_AFFIX = re.compile(r"(?i)[_.-](image|img|photo|rgb|sat|input|orig|original)$|^(image|img|photo|input)[_-]")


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


def find_masks(files: Sequence[str], get_split: Callable[[str], Sequence[str]]) -> dict[str, str]:
    """Return each image whose folder or name shows it to be a photo's mask, with that photo's stem."""
    mask_folders, photo_folders = set(), set()
    for folder in set(map(folder_of, files)):
        parts = folder.split("/")
        if any(map(MASK_FOLDER.fullmatch, parts[-2:])):
            mask_folders.add(folder)
        elif not folder or get_split(f"{folder}/") or any(map(MAY_HOLD_PHOTOS.fullmatch, parts)):
            photo_folders.add(folder)
    images = [(file, folder_of(file), stem(file)) for file in files if is_image(file)]
    bases = {file: MASK_AFFIX.sub("", name) for file, _, name in images if MASK_AFFIX.search(name)}
    if not bases and not any(folder in mask_folders for _, folder, _ in images):
        return {}

    photo_stems = {name for _, folder, name in images if folder in photo_folders}
    # Each photo's stem by its base: in its own folder and, under None, in any folder of photos.
    stems_by_base: dict[tuple[str | None, str], str] = {}
    for file, folder, name in images:
        if file not in bases and folder not in mask_folders:
            stems_by_base.setdefault((folder, PHOTO_AFFIX.sub("", name)), name)
            if folder in photo_folders:
                stems_by_base.setdefault((None, PHOTO_AFFIX.sub("", name)), name)

    masks = {}
    for file, folder, name in images:
        base = bases.get(file, name)
        if folder in mask_folders and name in photo_stems:
            masks[file] = name
        elif file in bases and base in photo_stems:
            masks[file] = base
        elif folder in mask_folders or len(name) > len(base) + 2:  # _L alone may mean left
            photo = stems_by_base.get((folder, base)) or stems_by_base.get((None, base))
            if photo:
                masks[file] = photo
    return masks
