"""TFRecord shards of encoded images, read through the `tfrecord` package."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline.data.folder.names import split_name
from pipeline.data.folder.stores import MAX_MEMBER_BYTES, RecordStore
from pipeline.data.folder.tree import Tree
from pipeline.data.formats.entry import Entry
from pipeline.errors import UsageError

SHARDS = re.compile(r"\.tfrec|-\d{5}-of-\d{5}$")
IMAGE_KEYS = ("image/encoded", "image", "image_raw")
LABEL_KEYS = ("image/class/text", "label_text", "class_name", "image/class/label", "label")
FRAMING = 12, 4  # bytes before and after each record


def read_shards(tree: Tree, shards: list[str], store: RecordStore) -> Iterator[Entry]:
    try:
        from google.protobuf.message import DecodeError
        from tfrecord import example_pb2
    except ImportError:
        raise UsageError("TFRecord shards need the `tfrecord` package: pip install tfrecord") from None
    lists = [file for file in tree.files if re.search(r"(^|[/.])(labels|classes)\.txt$", file)]
    names = [name for _, name in tree.lines(lists[0])] if lists else []
    for shard in shards:
        splits = [name for name in map(split_name, re.split(r"[/._-]", shard)) if name in tree.split_names][:1]
        spans, labels = [], []
        try:
            for offset, record in _records(tree.path(shard)):
                features = example_pb2.Example.FromString(record).features.feature
                image, label = _first(features, IMAGE_KEYS), _first(features, LABEL_KEYS)
                spans.append((offset + record.index(image), len(image)))
                known = isinstance(label, int) and 0 <= label < len(names)
                labels.append(label.decode() if isinstance(label, bytes) else names[label] if known else str(label))
        except (ValueError, TypeError, DecodeError) as error:
            tree.report(shard, None, f"record {len(labels)}: {error}")
        store.spans[shard] = np.array(spans)
        yield from (Entry(f"{shard}/{number}", shard, splits, [label]) for number, label in enumerate(labels))


def _records(path: str) -> Iterator[tuple[int, bytes]]:
    """Each record with its offset. The library's own iterator allocates whatever length a damaged file claims."""
    with open(path, "rb") as file:
        while header := file.read(FRAMING[0]):
            length, offset = int.from_bytes(header[:8], "little"), file.tell()
            if length > MAX_MEMBER_BYTES or len(record := file.read(length + FRAMING[1])) < length + FRAMING[1]:
                raise ValueError("the shard is cut short, compressed or not a TFRecord file")
            yield offset, record[:length]


def _first(features: Any, keys: tuple[str, ...]) -> Any:
    for key in keys:
        if key in features and (values := features[key].bytes_list.value or features[key].int64_list.value):
            return values[0]
    raise ValueError(f"it has none of the features {', '.join(keys)}")
