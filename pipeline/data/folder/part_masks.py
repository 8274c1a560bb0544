"""Telling masks of defects from photos of parts, by where they lie and what they show, and finding each one's photo."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.looks import MAX_MASK_TEXTURE, WHITE, Look, look_at, open_picture, to_channels
from pipeline.data.folder.names import MASK_FOLDER, PHOTO_AFFIX, canonical_split, folder_of, is_image, stem
from pipeline.data.folder.part_names import CONTAINER, parse_name, split_words

MASK_WORD = re.compile(r"(?i)(^|[_. -])(masks?|labels?|gt|ground[_ -]?truth|seg|segmentation)(?![a-z])")
LAST_WORD = re.compile(r"[_. -]?[^\W\d_]+$")
SAMPLED_IMAGES = 3  # of each series
SAMPLED_MASKS = 15  # of a dataset, for their background
MIN_CONTRAST = 4  # times a mask's texture, which its photo must have if no name says that it is a mask
MAX_DRAWING_TEXTURE = MAX_MASK_TEXTURE / MIN_CONTRAST
Colour = tuple[float, ...]
BLACK: Colour = (0, 0, 0)


class Series(NamedTuple):
    """Images that are named alike, and so are all photos or all masks."""

    folder: str
    affix: str  # a word that their stems have beyond those of other images
    suffix: str


def read_mask(path: str, background: Colour) -> np.ndarray:
    """Return where a mask marks a defect, or raise ValueError."""
    with open_picture(path) as image:
        channels = zip(to_channels(image), background, strict=False)
    levels = np.maximum.reduce([np.abs(channel.astype(np.float32) - level) for channel, level in channels])
    is_soft = levels.max() > WHITE // 2  # low levels are the numbers of defects, and never an edge
    return np.asarray(levels > (levels.max() // 2 if is_soft else 0))


def find_background(paths: Sequence[str]) -> Colour:
    """Return the colour that most masks have along their borders. One mask can't tell, as a defect may fill it."""
    votes = Counter[Colour]()
    for path in paths[:: len(paths) // SAMPLED_MASKS + 1]:
        if (look := look_at(path)) and not look.is_blank:
            with open_picture(path) as image:
                channels = to_channels(image)
            borders = (np.concatenate([*channel[[0, -1]], *channel.T[[0, -1]]]) for channel in channels)
            colour = tuple(float(np.quantile(border, 0.5, method="lower")) for border in borders)
            votes[colour * (len(BLACK) // len(colour))] += 1
    return max([BLACK, *votes], key=lambda colour: votes[colour])


def find_drawing(tree: FileTree, photos: Iterable[str]) -> str | None:
    """Return a picture that looks like a mask, if there is one among textured photos."""
    look = cache(lambda file: look_at(tree.path(file)))
    groups = defaultdict(list)
    for photo in photos:
        with suppress(OSError):  # which is reported when the file is indexed
            groups[folder_of(photo), photo.rpartition(".")[2]].append((os.path.getsize(tree.path(photo)), photo))
    # Flat pictures compress best. Uncompressed ones are of one size, so they come first or last by their names.
    orders = [[photo for _, photo in sorted(group, reverse=rev)] for group in groups.values() for rev in (True, False)]
    if not any((seen := look(files[0])) and seen.texture > MAX_MASK_TEXTURE for files in orders):
        return None
    for files in orders:
        for file in files:
            if not (seen := look(file)) or seen.texture > MAX_DRAWING_TEXTURE:
                break
            if not seen.is_blank:
                return file
    return None


def find_part_masks(tree: FileTree) -> dict[str, list[str]]:
    """Return each image that is a mask, with the photos that it fits best. A mask may have none."""
    images = list(filter(is_image, tree.files))
    stems = set(map(stem, images))
    members: dict[Series, list[str]] = defaultdict(list)
    for file in images:
        members[Series(folder_of(file), _find_affix(stem(file), stems), file.rpartition(".")[2])].append(file)
    look = cache(lambda file: look_at(tree.path(file)))
    samples = {series: files[:: -(-len(files) // SAMPLED_IMAGES)] for series, files in members.items()}
    top = posixpath.commonpath(list(map(folder_of, images)) or [""])  # the parts themselves may be masks, or labels

    named, unnamed = list[Series](), list[Series]()
    for series, files in samples.items():
        has_name = _is_named_as_mask(series.folder.removeprefix(top), series.affix)
        textures = [seen.texture for seen in map(look, files) if seen]
        is_flat = np.median(textures) <= MAX_MASK_TEXTURE if textures else has_name  # unreadable: the name must tell
        if is_flat:
            (named if has_name else unnamed).append(series)
    flat = {file for series in named + unnamed for file in members[series]}
    textured = _PhotoFinder(file for file in images if file not in flat)
    found = named + [series for series in unnamed if _belongs_to_photos(series, samples[series], textured, look)]
    affixes = {file: series.affix for series in found for file in members[series]}
    finder = _PhotoFinder(file for file in images if file not in affixes)
    return {file: finder.find(file, affixes[file]) for file in images if file in affixes}


def is_filed_with(mask: str, photo: str) -> bool:
    """Return whether a mask's path holds the name of its photo's folder, as `ground_truth/crack` holds `crack`."""
    return set(_folder_names(folder_of(photo))[-1:]) <= set(_folder_names(folder_of(mask)))


class _PhotoFinder:
    """Finds a mask's photo by the mask's stem or, as MVTec LOCO has it, by the name of the mask's folder."""

    def __init__(self, photos: Iterable[str]) -> None:
        self.by_stem: dict[str, list[str]] = defaultdict(list)
        folders = set()
        for photo in photos:
            folders.add(folder_of(photo))
            for name in {stem(photo), PHOTO_AFFIX.sub("", stem(photo))}:
                self.by_stem[name].append(photo)
        self.folder_names = {name for folder in folders for name in _folder_names(folder)}

    def find(self, mask: str, affix: str) -> list[str]:
        folder, name = folder_of(mask), stem(mask)
        # A mask under `crack` or `test` is of a photo under the same, since other folders repeat the stems.
        required = self.folder_names.intersection(_folder_names(folder))
        head, _, tail = name.rpartition(affix) if affix else (name, "", "")
        own_stems = [(head + tail).lstrip("_.- "), head, name]
        folder_name = folder.rpartition("/")[2]
        is_photo_s_folder = not required.isdisjoint(_folder_names(folder_name))
        for photo_stem in own_stems if is_photo_s_folder else [folder_name, *own_stems]:
            namesakes = self.by_stem.get(photo_stem, ())
            photos = [photo for photo in namesakes if required.issubset(_folder_names(folder_of(photo)))]
            if photos:
                return [photo for photo in photos if folder_of(photo) == folder] or photos
        return []


@lru_cache(maxsize=4096)
def _folder_names(folder: str) -> tuple[str, ...]:
    """Return the names in a path, in a form in which `crack_masks` and `Crack_images` are one."""
    words = (split_words(MASK_WORD.sub("", name)) for name in folder.split("/"))
    names = ("_".join(word for word in name if not CONTAINER.fullmatch(word)) for name in words)
    return tuple(canonical_split(name) for name in names if name)


def _find_affix(name: str, stems: set[str]) -> str:
    if match := MASK_WORD.search(name):
        return match[0]
    match = LAST_WORD.search(name)
    return match[0] if match and name[: match.start()] in stems else ""


def _is_named_as_mask(folder: str, affix: str) -> bool:
    return any(MASK_FOLDER.fullmatch(name) or MASK_WORD.search(name) for name in [*folder.split("/"), affix])


def _belongs_to_photos(
    series: Series, files: Sequence[str], finder: _PhotoFinder, look: Callable[[str], Look | None]
) -> bool:
    """Return whether flat pictures are masks, although no name says so. Backlit parts and dead frames are flat too."""
    pairs = [(file, photos[0]) for file in files if (photos := finder.find(file, series.affix))]
    looks = [(flat, photo) for pair in pairs if (flat := look(pair[0])) and (photo := look(pair[1]))]
    if not looks or any(photo.texture <= MIN_CONTRAST * flat.texture for flat, photo in looks):
        return False
    if all(is_filed_with(*pair) for pair in pairs):
        return True
    has_verdict = parse_name(series.folder.rpartition("/")[2]).verdicts
    return not has_verdict and any(flat.shows_region for flat, _ in looks)
