"""Finding a dataset's groups from all the evidence, and keeping them in the user's cache."""

import hashlib
import os
import time
import zipfile
from contextlib import suppress

import numpy as np

from pipeline.data.folder.index import DatasetIndex
from pipeline.data.groups import by_name, by_picture
from pipeline.data.groups.grouping import Evidence, Grouping
from pipeline.errors import RunError
from pipeline.imaging.gallery import Gallery
from pipeline.results.files import as_npz, atomic_write, cache_folder

CACHE_VERSION = 1  # of the method and of the file
MIN_CACHED_SECONDS = 1


def find_groups(index: DatasetIndex, pattern: str, stratified: bool) -> Grouping:
    """Group all the images of an index: by DATA.GROUP's `pattern` or, with none, by what the files show."""
    files = list(index.files)
    if pattern:
        links = by_name.link_by_pattern(files, pattern)
        return Grouping.from_links(links, np.full(len(links), Evidence.PATTERN), np.zeros(len(files), int))
    strata = index.labels[index.label_starts[:-1]] if stratified else np.zeros(len(files), int)
    stamps = np.array([index.store.stamp(file) for file in files])
    digest = hashlib.sha256(index.files.data + index.sizes.tobytes() + stamps.tobytes() + strata.tobytes())
    digest.update(os.fsencode(index.store.root.resolve()))  # images in memory have no stamps
    cached = cache_folder() / "groups" / f"v{CACHE_VERSION}-{digest.hexdigest()[:32]}.npz"
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(cached) as arrays:
        return Grouping(arrays["groups"], arrays["links"], arrays["evidence"])
    start = time.monotonic()
    gallery = Gallery(lambda photo: index.store.source(files[photo]), index.sizes)
    grouping = Grouping.from_links(*_find_links(files, strata, gallery), strata)
    if time.monotonic() - start > MIN_CACHED_SECONDS:
        with suppress(RunError, OSError), atomic_write(cached) as file:  # a run needs no cache that it can write to
            file.write(as_npz(**vars(grouping)))
    return grouping


def _find_links(files: list[str], strata: np.ndarray, gallery: Gallery) -> tuple[np.ndarray, np.ndarray]:
    """Return the links, ordered by their evidence and then by likeness, and each one's evidence."""
    found = {
        Evidence.COPIES: by_name.link_copies(files),
        Evidence.NAMES: by_name.link_sequences(files, strata, gallery),
        Evidence.TIMES: by_name.link_bursts(gallery.times),
    }
    by_files, twins = np.vstack(list(found.values())), by_picture.link_twins(gallery, strata)
    overlaps = by_picture.link_overlaps(gallery, np.vstack([by_files, twins]), by_picture.QUICK)
    overlaps = by_picture.drop_common_subjects(gallery, strata, twins, overlaps)
    # In what is clearly footage, with names that don't say so, weaker evidence counts too.
    if by_picture.is_moving_footage(gallery, by_files, twins, overlaps):
        known = np.vstack([by_files, twins, overlaps])
        faint = by_picture.link_overlaps(gallery, known, by_picture.THOROUGH)
        found[Evidence.LOOKS] = np.vstack([faint, by_picture.link_lookalikes(gallery, np.vstack([known, faint]))])
    elif len(moving := by_picture.drop_fixed_views(gallery, strata, twins, overlaps)) < len(overlaps):
        overlaps = moving
        if len(np.setdiff1d(twins, by_files)) >= by_picture.STILL_FOOTAGE_SHARE * len(files):
            found[Evidence.LOOKS] = by_picture.link_twins(gallery, strata, by_picture.LOOSE)
    if Evidence.LOOKS in found:
        found[Evidence.NEARNESS] = by_picture.link_neighbours(gallery)
    found[Evidence.PICTURES] = np.vstack([twins, overlaps])
    links, evidence = np.vstack(list(found.values())), np.repeat(list(found), list(map(len, found.values())))
    # Nearness stays in the order of rank, so that a few plain frames, which are all close, take up no gap.
    order = np.lexsort((gallery.distances(*links.T) * (evidence != Evidence.NEARNESS), evidence))
    return links[order], evidence[order]
