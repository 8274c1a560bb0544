"""An ONNX file's metadata: our own self-description, whose form docs/manifest.md gives, and what other tools write."""

import ast
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

import onnx
from google.protobuf.message import Message

from pipeline.errors import UsageError
from pipeline.exporting.proof.job import ExportJob
from pipeline.types import ImageSpec, PostProcess

DESCRIPTION_KEY, DESCRIPTION_VERSION = "edgepipe", 1


class Description(TypedDict, total=False):
    """What a self-describing ONNX file says of itself."""

    preprocessing: ImageSpec  # empty unless the input is one image
    decoding: PostProcess
    outputs: list[str]


def write_description(model: onnx.ModelProto, job: ExportJob) -> None:
    """Replace the model's metadata with the job's description, and with `names`, where other tools look for classes."""
    description = Description(preprocessing=job.image, decoding=job.post, outputs=list(job.reference.output_names))
    metadata = {DESCRIPTION_KEY: json.dumps({"format_version": DESCRIPTION_VERSION, **description})}
    if "classes" in job.post:
        metadata["names"] = json.dumps(job.post["classes"], ensure_ascii=False)
    onnx.helper.set_model_props(model, metadata)


def describe_file(path: Path, job: ExportJob) -> None:
    """Have an exported file describe itself, in place of its exporter's notes, which hold paths and lines of code."""
    model = onnx.load(path)
    _remove_notes(model)
    write_description(model, job)
    onnx.save(model, path)


def _remove_notes(message: Message) -> None:
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                _remove_notes(child)


def read_description(metadata: Mapping[str, str], path: Path) -> Description:
    """Return a file's description, which is empty for a file from elsewhere."""
    if DESCRIPTION_KEY not in metadata:
        return {}
    try:
        stored = json.loads(metadata[DESCRIPTION_KEY])
        if stored["format_version"] > DESCRIPTION_VERSION:
            raise UsageError(f"{path} describes itself in a newer format; upgrade edgepipe")
        return {
            "preprocessing": ImageSpec(**stored["preprocessing"]),
            "decoding": {"task": str(stored["decoding"]["task"])} | stored["decoding"],
            "outputs": list(map(str, stored["outputs"])),
        }
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise UsageError(f"the description in the metadata of {path} is damaged: {error!r}") from None


def read_literal(metadata: Mapping[str, str], key: str) -> Any:
    """Return an entry as a Python or JSON literal, which is never run; or else as its text."""
    text = metadata.get(key, "")[:1_000_000]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def read_class_names(metadata: Mapping[str, str]) -> list[str]:
    """Return the class names that another tool wrote: as a list, by number, or with commas between them."""
    entries = (read_literal(metadata, key) for key in ("names", "classes", "class_names", "labels"))
    names: object = next(filter(None, entries), [])
    if isinstance(names, dict) and all(str(number).isdecimal() for number in names):
        names = [names[number] for number in sorted(names, key=int)]
    elif isinstance(names, str):
        names = names.split(",")
    return [str(name).strip() for name in names] if isinstance(names, list | tuple) else []


def read_keypoint_names(metadata: Mapping[str, str], rows: int) -> tuple[list[str], int]:
    """Return the names of the keypoints in that many rows, and how many numbers each has: 3, unless the file says."""
    shape = read_literal(metadata, "kpt_shape")
    if isinstance(shape, list | tuple) and len(shape) == 2 and shape[1] in (2, 3) and shape[0] in range(rows + 1):
        count, dims = shape
    else:
        count, dims = (0 if rows % 3 else rows // 3), 3
    names_by_class = read_literal(metadata, "kpt_names")
    names = next(iter(names_by_class.values()), ()) if isinstance(names_by_class, dict) else ()
    if not (isinstance(names, list) and len(names) == count):
        names = range(count)
    return list(map(str, names)), dims
