"""TFRecord shards of encoded images, read through the `tfrecord` package."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.stores import MAX_MEMBER_BYTES, TFRecordStore
from pipeline.data.formats.shapes import ImageEntry
from pipeline.errors import UsageError

SHARD_NAME = re.compile(r"\.tfrec|-\d{5}-of-\d{5}$")
IMAGE_KEYS = ("image/encoded", "image", "image_raw")
LABEL_KEYS = ("image/class/text", "label_text", "class_name", "image/class/label", "label")
HEADER_BYTES, FOOTER_BYTES = 12, 4  # around each record


def read_shards(tree: FileTree, shards: list[str], store: TFRecordStore) -> Iterator[ImageEntry]:
    """Yield an entry for each record, and tell the store where its image lies."""
    try:
        from google.protobuf.message import DecodeError
        from tfrecord import example_pb2
    except ImportError:
        raise UsageError("TFRecord shards need the `tfrecord` package: pip install tfrecord") from None
    names_files = [file for file in tree.files if re.search(r"(^|[/.])(labels|classes)\.txt$", file)]
    class_names = dict(enumerate(tree.read_names(names_files[0]))) if names_files else {}
    for shard in shards:
        splits = tree.first_split(re.split(r"[/._-]", shard))
        spans, labels = [], []
        try:
            for offset, record in _read_records(tree.path(shard)):
                features = example_pb2.Example.FromString(record).features.feature
                image, label = _get_feature(features, IMAGE_KEYS), _get_feature(features, LABEL_KEYS)
                spans.append((offset + record.index(image), len(image)))
                labels.append(label.decode() if isinstance(label, bytes) else class_names.get(label, str(label)))
        except (ValueError, TypeError, DecodeError) as error:
            tree.report(shard, f"record {len(labels)}: {error}")
        store.spans[shard] = np.array(spans)
        yield from (ImageEntry(f"{shard}/{number}", shard, splits, [label]) for number, label in enumerate(labels))


def _read_records(path: str) -> Iterator[tuple[int, bytes]]:
    """Yield each record with its offset. The library's own iterator allocates whatever length a damaged file claims."""
    with open(path, "rb") as file:
        while header := file.read(HEADER_BYTES):
            length = int.from_bytes(header[:8], "little")
            offset = file.tell()
            record = file.read(length + FOOTER_BYTES) if length <= MAX_MEMBER_BYTES else b""
            if len(record) < length + FOOTER_BYTES:
                raise ValueError("the shard is cut short, compressed or not a TFRecord file")
            yield offset, record[:length]


def _get_feature(features: Any, keys: tuple[str, ...]) -> Any:
    for key in keys:
        values = key in features and (features[key].bytes_list.value or features[key].int64_list.value)
        if values:
            return values[0]
    raise ValueError(f"it has none of the features {', '.join(keys)}")
