"""Where a dataset's images lie: in a folder, a zip archive, arrays or TFRecord shards."""

import os
import zipfile
import zlib
from pathlib import Path

import numpy as np

from pipeline.errors import DataError, Problem, UsageError
from pipeline.imaging.images import read_image, read_image_size
from pipeline.types import ImageSource, Size

MAX_MEMBERS = 2_000_000
MAX_MEMBER_BYTES = 200_000_000


class ImageStore:
    """Gives a dataset's images by name. This base class has them as files under a folder."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._prefix = os.path.join(root, "")

    def source(self, name: str) -> ImageSource:
        """Return the image as a path, a file's bytes or RGB pixels. Raise ValueError if it can't be had."""
        return self._prefix + name

    def stamp(self, name: str) -> int:
        """Return a number that changes when the image does, for the cache."""
        return _stamp(self._prefix + name)

    def signature(self, name: str) -> int:
        """Return a checksum of the file's length and last bytes, which copying leaves the same; 0 with no file."""
        try:
            with open(self._prefix + name, "rb", buffering=0) as file:
                start = file.seek(max(file.seek(0, os.SEEK_END) - 32, 0))
                return start ^ zlib.crc32(file.read(32))
        except (OSError, ValueError):
            return 0

    def size(self, name: str, max_megapixels: float, decode: bool) -> Size:
        """Return the image's height and width. Raise ValueError if it is unreadable or too large."""
        source = self.source(name)
        return source.shape[:2] if isinstance(source, np.ndarray) else read_image_size(source, max_megapixels, decode)

    def read(self, name: str) -> np.ndarray:
        try:
            source = self.source(name)
        except ValueError as error:
            raise DataError([Problem(os.path.join(self.root, name), None, str(error))]) from None
        return source if isinstance(source, np.ndarray) else read_image(source, os.path.join(self.root, name))


def _stamp(path: str | Path) -> int:
    try:
        status = os.stat(path)
    except OSError:
        return 0
    return hash((status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)) | 1


class ZipStore(ImageStore):
    """Images in a zip archive, which is never unpacked. Each process opens the archive for itself."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._opened: tuple[tuple[int, int], zipfile.ZipFile] | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_opened": None}

    @property
    def archive(self) -> zipfile.ZipFile:
        key = os.getpid(), _stamp(self.root)  # a forked worker would share the file's position with its parent
        if self._opened is None or self._opened[0] != key:
            try:
                self._opened = key, zipfile.ZipFile(self.root)
            except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
                raise UsageError(f"{self.root} is not a whole zip archive: {error}") from None
            if len(self._opened[1].filelist) > MAX_MEMBERS:
                raise UsageError(f"{self.root} has more than {MAX_MEMBERS:,} members")
        return self._opened[1]

    def source(self, name: str) -> bytes:
        try:
            member = self.archive.getinfo(name)
            if member.file_size > MAX_MEMBER_BYTES:
                raise ValueError(f"the member is over the limit of {MAX_MEMBER_BYTES // 10**6} MB")
            with self.archive.open(member) as stream:
                return stream.read(member.file_size + 1)
        except (KeyError, zipfile.BadZipFile, zlib.error, RuntimeError, OSError, EOFError) as error:
            raise ValueError(f"a corrupt or encrypted member ({error})") from None

    def stamp(self, name: str) -> int:
        return _stamp(self.root)


class ArrayStore(ImageStore):
    """Grey or RGB images in memory, named <part>/<number>."""

    def __init__(self, root: Path, parts: dict[str, np.ndarray]) -> None:
        super().__init__(root)
        self.parts = parts

    def _pixels(self, name: str) -> np.ndarray:
        part, _, number = name.rpartition("/")
        return self.parts[part][int(number)]

    def source(self, name: str) -> np.ndarray:
        pixels = self._pixels(name)
        return pixels if pixels.ndim == 3 else np.repeat(pixels[..., None], 3, 2)

    def stamp(self, name: str) -> int:
        return 1

    def size(self, name: str, max_megapixels: float, decode: bool) -> Size:
        return self._pixels(name).shape[:2]


class TFRecordStore(ImageStore):
    """Images inside TFRecord shards, named <shard>/<number>; `spans` has each one's offset and length."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.spans: dict[str, np.ndarray] = {}

    def source(self, name: str) -> bytes:
        shard, _, number = name.rpartition("/")
        offset, length = self.spans[shard][int(number)]
        with open(self.root / shard, "rb") as file:
            file.seek(offset)
            return file.read(length)

    def stamp(self, name: str) -> int:
        return _stamp(self.root / name.rpartition("/")[0])
