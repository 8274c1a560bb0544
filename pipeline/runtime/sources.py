"""The files that the command line's folders and patterns stand for."""

import glob
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from .image import IMAGE_SUFFIXES
from .manifest import BundleError
from .video.addresses import is_video
from .video.reader import print_warning

OUTPUT_MARK = ".edgepipe*"  # a file of such a name marks a folder of results, whose pictures are no photos


def expand_sources(sources: Sequence[str], masks: str | None = None) -> list[str]:
    """Return the sources, with each folder and pattern replaced by its images. `masks` is a folder to leave out."""
    return [file for source in sources for file in _expand(source, masks)]


def _expand(source: str, masks: str | None) -> list[str]:
    if os.path.isdir(source):
        files = list(_files_under(source, masks))
    elif os.path.lexists(source) or is_video(source) or glob.escape(source) == source:
        return [source]
    else:
        files = list(dict.fromkeys(_files_matching(source, masks)))
    images = [file for file in files if Path(file).suffix.lower() in IMAGE_SUFFIXES]
    videos = [file for file in files if is_video(file)]
    if images and videos:
        print_warning(f"{len(videos)} videos in {source} were left out; give each by itself")
    if not (images or videos):
        raise BundleError(f"there are no images in {source}")
    return images or videos


def _files_matching(pattern: str, masks: str | None) -> Iterator[str]:
    """Expand a pattern, which the shells of Windows leave to the program. There, brackets are just part of a name."""
    pattern = os.path.expanduser(pattern)
    matches = glob.glob(pattern.replace("[", "[[]"), recursive=True) or glob.glob(pattern, recursive=True)
    for match in sorted(matches):
        if not os.path.isdir(match):
            yield match
        elif not _is_output(match, masks):
            yield from _files_under(match, masks)


def _files_under(top: str, masks: str | None) -> Iterator[str]:
    return walk_files(top, lambda folder, names: names if folder != top and _is_output(folder, masks) else ())


def walk_files(top: str, left_out: Callable[[str, list[str]], Collection[str]]) -> Iterator[str]:
    """Yield a folder's files and then its sub-folders', by name, through links too, without the hidden ones.

    `left_out` takes each folder and the names in it, and returns those that are to be passed over.
    """

    def refuse(error: OSError) -> None:
        raise BundleError(f"{error.filename} can't be listed: {error.strerror}")

    for folder, subfolders, files in os.walk(top, onerror=refuse, followlinks=True):
        names = subfolders + files
        unwanted = {*left_out(folder, names), *(name for name in names if name.startswith("."))}
        ancestors = {path.resolve() for path in (Path(folder), *Path(folder).parents)}  # a link to one would never end
        subfolders[:] = sorted(sub for sub in {*subfolders} - unwanted if Path(folder, sub).resolve() not in ancestors)
        yield from (os.path.join(folder, name) for name in sorted(set(files) - unwanted))


def _is_output(folder: str, masks: str | None) -> bool:
    return any(Path(folder).glob(OUTPUT_MARK)) or bool(masks and os.path.realpath(masks) == os.path.realpath(folder))
