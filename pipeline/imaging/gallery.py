"""A set of photos that are read once, at a small size, to be compared with each other."""

import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from pipeline.errors import UsageError
from pipeline.imaging import alignment, descriptors
from pipeline.imaging.images import read_image
from pipeline.progress import progress_bar
from pipeline.types import ImageSource

DETAIL_SIDE, DETAIL_SIGMA = 32, 4  # of the grey thumbnails that are kept, and of the blur that is taken off them
BATCH = 32
MIN_ALIGNED_SIDE = 40  # smaller photos have too little detail for local features
REDUCTIONS = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}


class Gallery:
    """Photos by number. One that can't be read is like no other; whoever needs its pixels will report it.

    Args:
        source: Gives the photo of a number.
        sizes: Each photo's height and width.
    """

    def __init__(self, source: Callable[[int], ImageSource], sizes: Sequence[Sequence[int]] | np.ndarray) -> None:
        self._source, self._short_sides = source, np.min(sizes, 1)
        self._features: dict[int, alignment.Features] = {}
        self._alignments: dict[tuple[int, int], alignment.Alignment | None] = {}
        count = len(sizes)
        self.is_readable = np.zeros(count, bool)
        self._details = np.zeros((count, DETAIL_SIDE * DETAIL_SIDE), np.int8)
        self.times = np.full(count, np.nan)  # of capture, in seconds
        described = []
        with progress_bar("compare", count) as advance:
            for batch in np.array_split(np.arange(count), count // BATCH + 1):
                described.append(descriptors.describe(np.stack([self._take_in(photo) for photo in batch.tolist()])))
                advance(len(batch))
        self.embeddings = descriptors.embed(np.concatenate(described))
        self._contrasts = np.sqrt(np.einsum("ij,ij->i", self._details, self._details, dtype=np.float32))

    def neighbours(self, photos: np.ndarray, count: int) -> np.ndarray:
        """Return that many others among those photos for each of them, the most alike first."""
        return photos[descriptors.nearest_neighbours(self.embeddings[photos], count)]

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return how unlike each pair of photos looks as a whole."""
        return np.linalg.norm(self.embeddings[first] - self.embeddings[second], axis=-1)

    def pixel_distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return how far each pair's detail differs, place by place."""
        parts = zip(*(np.array_split(side, len(first) // 128 + 1) for side in (first, second)), strict=True)
        differences = (np.subtract(self._details[a], self._details[b], dtype=np.float32) for a, b in parts)
        return np.concatenate([np.sqrt(np.einsum("ij,ij->i", part, part)) for part in differences])

    def correlations(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return how far each pair's detail agrees, up to 1."""
        one, other = self._contrasts[first], self._contrasts[second]
        return (one**2 + other**2 - self.pixel_distances(first, second) ** 2) / (2 * one * other).clip(1)

    def is_copy(self, one: int, other: int, cropped: bool = False) -> bool:
        """Return whether two photos are the same picture or, with `cropped`, the same where they overlap."""
        if not cropped:
            return alignment.is_copy(self._read(one), self._read(other))
        found = self.align(one, other)
        return found is not None and alignment.is_copy(self._read(one), self._read(other), found.matrix)

    def align(self, one: int, other: int) -> alignment.Alignment | None:
        """Return how two photos overlap, if they show some of the same scene."""
        if min(self._short_sides[one], self._short_sides[other]) < MIN_ALIGNED_SIDE:
            return None
        if (one, other) not in self._alignments:
            for photo in {one, other} - self._features.keys():
                self._features[photo] = alignment.find_features(self._read(photo))
            self._alignments[one, other] = alignment.align(self._features[one], self._features[other])
        return self._alignments[one, other]

    def _take_in(self, photo: int) -> np.ndarray:
        """Note a photo's detail and its time, and return its thumbnail."""
        try:
            content = self._content(photo)
            thumbnail = _shrink(self._decode(photo, content, descriptors.SIDE), descriptors.SIDE)
        except (OSError, ValueError, UsageError):
            return np.zeros((descriptors.SIDE, descriptors.SIDE, 3), np.uint8)
        self.is_readable[photo], self.times[photo] = True, _capture_time(content)
        self._details[photo] = _detail(thumbnail).ravel()
        return thumbnail

    def _read(self, photo: int) -> np.ndarray:
        return alignment.to_working_size(self._decode(photo, self._content(photo), alignment.SIDE))

    def _content(self, photo: int) -> bytes | np.ndarray:
        source = self._source(photo)
        return Path(source).read_bytes() if isinstance(source, str | Path) else source

    def _decode(self, photo: int, content: bytes | np.ndarray, min_side: int) -> np.ndarray:
        """Return RGB pixels. A JPEG is decoded at a fraction of its size, which is several times quicker."""
        if isinstance(content, np.ndarray):
            return content
        flags = [flag for factor, flag in REDUCTIONS.items() if self._short_sides[photo] >= factor * min_side]
        if flags and content.startswith(b"\xff\xd8"):
            image = cv2.imdecode(np.frombuffer(content, np.uint8), flags[0])
            if image is not None:
                return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
        return read_image(content)


def _shrink(image: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)


def _detail(thumbnail: np.ndarray) -> np.ndarray:
    """Return a grey thumbnail without its lighting, which unrelated photos share."""
    grey = _shrink(cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY).astype(np.float32), DETAIL_SIDE)
    return (grey - cv2.GaussianBlur(grey, (0, 0), DETAIL_SIGMA)).round().clip(-127, 127)


def _capture_time(content: bytes | np.ndarray) -> float:
    """Return when a photo was taken, by its EXIF data, or NaN."""
    if isinstance(content, bytes) and b"exif" in content[:256].lower():
        with suppress(OSError, ValueError, LookupError, SyntaxError, Image.DecompressionBombError):
            exif = Image.open(io.BytesIO(content)).getexif().get_ifd(ExifTags.IFD.Exif)
            taken = datetime.strptime(str(exif[ExifTags.Base.DateTimeOriginal])[:19], "%Y:%m:%d %H:%M:%S")
            return (taken - datetime.min).total_seconds()
    return np.nan
