"""What a self-describing ONNX file holds in its metadata. docs/manifest.md gives the form."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from pipeline.errors import UsageError
from pipeline.exporting.proof.job import Job

KEY, VERSION = "edgepipe", 1


def describe(model: onnx.ModelProto, job: Job) -> None:
    """Replaces the model's metadata. `names` is where other tools look for the classes."""
    description = {
        "format_version": VERSION,
        "preprocessing": job.image,
        "decoding": job.post,
        "outputs": list(job.reference.output_names),
    }
    metadata = {KEY: json.dumps(description)}
    if "classes" in job.post:
        metadata["names"] = json.dumps(job.post["classes"], ensure_ascii=False)
    onnx.helper.set_model_props(model, metadata)


def description_in(metadata: Mapping[str, str], path: Path) -> dict[str, Any]:
    """Empty for a file from elsewhere."""
    if KEY not in metadata:
        return {}
    try:
        description = json.loads(metadata[KEY])
        if description["format_version"] > VERSION:
            raise UsageError(f"{path} describes itself in a newer format; upgrade edgepipe")
        return {
            "preprocessing": dict(description["preprocessing"]),
            "decoding": {"task": str(description["decoding"]["task"])} | description["decoding"],
            "outputs": list(map(str, description["outputs"])),
        }
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise UsageError(f"the description in the metadata of {path} is damaged: {error!r}") from None
