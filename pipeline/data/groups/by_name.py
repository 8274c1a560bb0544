"""Relating photos by their files: names, folders and capture times. Each function returns pairs of photos."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from pipeline.data.folder.names import SPLIT_ALIASES, canonical_split, folder_of, stem
from pipeline.errors import UsageError
from pipeline.imaging.gallery import Gallery

ROBOFLOW_SUFFIX = re.compile(r"(_(jpe?g|png|bmp|webp|tiff?))?\.rf\.[0-9a-z]+$", re.IGNORECASE)
SEPARATOR = re.compile(r"[-_. (]+")
LAST_NUMBER = re.compile(r"(.*?)(\d{1,18})\D*", re.DOTALL)
VIDEO_WORD = re.compile(r"(?<![a-z])(frame|clip|video|burst|mp4|mov|avi|mkv|webm)(?![a-z])", re.IGNORECASE)
MIN_SERIES, MAX_SHOTS = 5, 12  # many short series, such as part7_1 to part7_5, are taken at their word
LAG = 15  # in a clip, the next frame is more alike than the one this far on
MIN_SMOOTH_SHARE = 0.8  # of the frames for which that holds. For unrelated photos it is a half
MIN_STEPS = 10  # from one frame to the next, to judge by
CUT_RATIO = 2  # of a step to the steps before and after it
JUMP_RATIO = 50  # of a step in the numbering to the usual one
BURST_SECONDS = 2
MAX_PER_SECOND = 60  # more photos with one time mean that the camera's clock was not running


def chain(series: Iterable[Sequence[int]]) -> np.ndarray:
    """Return each photo paired with the next of its series."""
    return np.array([pair for photos in series for pair in pairwise(photos)], int).reshape(-1, 2)


def link_by_pattern(files: Sequence[str], pattern: str) -> np.ndarray:
    """Link the files in which the pattern's first group finds the same text, for DATA.GROUP."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise UsageError(f"DATA.GROUP: {pattern} is not a regular expression: {error}") from None
    if not expression.groups:
        raise UsageError(f"DATA.GROUP: put brackets around the part of {pattern} that names a photo's group")
    groups = defaultdict(list)
    for photo, file in enumerate(files):
        match = expression.search(file) or expression.search(file.rpartition("/")[2])
        if match and match[1] is not None:
            groups[match[1]].append(photo)
    if not groups:
        raise UsageError(f"DATA.GROUP: {pattern} matches no photo's path, such as {files[0]}")
    return chain(groups.values())


def link_copies(files: Sequence[str]) -> np.ndarray:
    """Link the copies of an original: Roboflow's x_jpg.rf.<hash>.jpg, and x_flip.jpg or aug_x.jpg beside x.jpg."""
    unsplit = {folder: _without_splits(folder) for folder in set(map(folder_of, files))}
    names = {(unsplit[folder_of(file)], stem(file)) for file in files}
    by_original = defaultdict(list)
    for photo, file in enumerate(files):
        folder, name = folder_of(file), stem(file)
        if ROBOFLOW_SUFFIX.search(name):  # Roboflow splits first, so the same name in another split is another photo
            by_original[folder, ROBOFLOW_SUFFIX.sub("", name)].append(photo)
            continue
        parts = (part for gap in SEPARATOR.finditer(name) for part in (name[: gap.start()], name[gap.end() :]))
        original = next((part for part in parts if (unsplit[folder], part) in names), name)
        by_original[unsplit[folder], original].append(photo)

    def are_copies(photos: list[int]) -> bool:  # more only share a common name, such as image.jpg
        return 1 < len(photos) <= MAX_SHOTS and len({stem(files[photo]) for photo in photos}) == len(photos)

    return chain([members for members in by_original.values() if are_copies(members)])


def link_bursts(times: np.ndarray) -> np.ndarray:
    """Link the photos that were taken right after each other."""
    _, moment, counts = np.unique(times, return_inverse=True, return_counts=True)
    timed = np.flatnonzero(np.isfinite(times) & (counts[moment] <= MAX_PER_SECOND))
    pairs = chain([timed[np.argsort(times[timed], kind="stable")].tolist()])
    return pairs[times[pairs[:, 1]] - times[pairs[:, 0]] <= BURST_SECONDS]


def link_sequences(files: Sequence[str], strata: np.ndarray, gallery: Gallery) -> np.ndarray:
    """Link the numbered files that are frames or shots.

    Nearly all files are numbered, so that alone proves nothing: either the name says more, or the pictures agree.
    """
    links, short_series = [chain(())], defaultdict(list)
    has_classes = strata.any()
    for (folder, prefix), numbered in _find_series(files).items():
        photos = [photo for _, photo in numbered]
        # A class's own name, such as paper_clip or sku7, says nothing of its photos.
        words = prefix.replace(folder.rpartition("/")[2], "") if has_classes else prefix
        if VIDEO_WORD.search(words):
            links.append(chain([photos]))
        elif len(photos) >= 2 * LAG:
            steps, controls = chain([photos]), np.roll(photos, -LAG)[:-1]
            if _changes_smoothly(gallery, steps, controls):
                links.append(steps[~_is_cut(gallery, steps, controls)])
        else:  # too short to judge alone, so those that are named alike are judged together
            short_series[re.sub(r"\d+", "#", folder), re.sub(r"\d+", "#", words)].append(numbered)
    for (_, words), series in short_series.items():
        steps = chain([photo for _, photo in numbered] for numbered in series)
        is_named = "#" in words and _are_numbered_as_shots(series)
        if is_named or (len(steps) >= MIN_STEPS and _changes_smoothly(gallery, steps, _strangers(steps[:, 0], strata))):
            links.append(steps)
    return np.vstack(links)


def find_jumps(files: Sequence[str], steps: np.ndarray) -> np.ndarray:
    """Return whether each step of `link_sequences` skips so many numbers that it may lead to another recording."""
    matches = (LAST_NUMBER.fullmatch(ROBOFLOW_SUFFIX.sub("", stem(files[photo]))) for photo in steps.ravel())
    gaps = np.ptp(np.reshape([int(match[2]) if match else 0 for match in matches], (-1, 2)), axis=1)
    return gaps > JUMP_RATIO * np.median(gaps) if len(gaps) else gaps > 0


def _is_cut(gallery: Gallery, steps: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Return whether each step of a series is a jump to another scene, as from one burst to the next."""
    is_cut = np.zeros(len(steps), bool)
    for measure in (gallery.distances, gallery.pixel_distances):
        sizes = np.pad(measure(*steps.T), 1)
        stands_out = sizes[1:-1] > CUT_RATIO * np.maximum(sizes[:-2], sizes[2:])
        is_cut |= stands_out & (sizes[1:-1] > np.median(measure(steps[:, 0], controls)) / 2)
    return is_cut


def _find_series(files: Sequence[str]) -> dict[tuple[str, str], list[tuple[int, int]]]:
    """Return each number and its photo, in order, by the folder and what the name has before its last number."""
    by_name: dict[tuple[str, str], dict[str, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
    unsplit = {folder: _without_splits(folder) for folder in set(map(folder_of, files))}
    originals = {(folder_of(file), ROBOFLOW_SUFFIX.sub("", stem(file))): photo for photo, file in enumerate(files)}
    for (folder, name), photo in originals.items():  # one copy of each
        if match := LAST_NUMBER.fullmatch(name):
            by_name[unsplit[folder], match[1]][folder].append((int(match[2]), photo))
    series = {}
    for (shared, prefix), folders in by_name.items():
        numbers = [{number for number, _ in numbered} for numbered in folders.values()]
        if len(set().union(*numbers)) == sum(map(len, numbers)):  # one series, dealt out to the splits
            series[shared, prefix] = sorted(item for numbered in folders.values() for item in numbered)
        else:
            series.update({(folder, prefix): sorted(numbered) for folder, numbered in folders.items()})
    return series


def _without_splits(folder: str) -> str:
    return "/".join(part for part in folder.split("/") if canonical_split(part) not in SPLIT_ALIASES)


def _are_numbered_as_shots(series: Sequence[Sequence[tuple[int, int]]]) -> bool:
    counted_anew = sum(numbered[0][0] <= 1 and 1 < len(numbered) <= MAX_SHOTS for numbered in series)
    return counted_anew >= max(MIN_SERIES, len(series) / 2)


def _strangers(photos: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return a random photo of the same class for each photo."""
    order = np.argsort(strata, kind="stable")
    starts, ends = (np.searchsorted(strata[order], strata[photos], side) for side in ("left", "right"))
    return order[np.random.default_rng(0).integers(starts, ends)]


def _changes_smoothly(gallery: Gallery, pairs: np.ndarray, controls: np.ndarray) -> bool:
    """Return whether each pair's first photo is nearer to its second than to its control, too often for chance."""
    from scipy.stats import binom

    photos, following = pairs.T
    nearer = int((gallery.distances(photos, following) < gallery.distances(photos, controls)).sum())
    return nearer >= MIN_SMOOTH_SHARE * len(pairs) and binom.sf(nearer - 1, len(pairs), 0.5) < 0.001
