"""The folder that `latency` times: a manifest for each model and precision. Untrained models get no proof."""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from pipeline.errors import RunError
from pipeline.exporting.proof.builder import BundleBuilder
from pipeline.exporting.proof.job import ExportJob, ProofError
from pipeline.exporting.proof.staging import StagedBundle
from pipeline.exporting.proof.target import ConvertedModel
from pipeline.exporting.targets import TARGETS
from pipeline.results.names import LATENCY_TIMES

INTERPRETERS = {".py": [sys.executable, "-B"], ".mjs": ["node"]}


class Rung(TypedDict, total=False):
    """One model in one precision, as latency.json lists it."""

    name: str
    flops: float
    settings: dict[str, object]  # the keys that choose this model
    opts: list[str]  # and the same as words for --opts
    precision: str
    manifest: str
    bytes: int
    ms: float  # with decoding
    network_ms: float
    passes: int  # for a photo in tiles


def ladder_files(target: str) -> list[str]:
    """Return the name of the script that times a ladder, and then those of the code that it runs."""
    return [TARGETS[target].latency_script.name, *TARGETS[target].runner_files]


def add_rungs(target: str, job: ExportJob, folder: Path) -> list[Rung]:
    """Write the job's model into the ladder's folder, in each precision that it converts to."""
    converter = TARGETS[target](job)
    with tempfile.TemporaryDirectory() as scratch:
        builder = BundleBuilder(job, converter, Path(scratch))
        fp32 = builder.convert()
        models = [fp32]
        with suppress(ProofError):  # some models have only fp32
            models.append(converter.to_fp16(fp32))
            with builder.bundle.start(fp32) as process:
                quantiser = converter.calibrate(fp32, process, builder.samples[:1])  # any scales take the same time
            models.append(quantiser.quantise(quantiser.default_layers()))
        return [_write_rung(builder.bundle, model, folder) for model in models]


def _write_rung(bundle: StagedBundle, model: ConvertedModel, folder: Path) -> Rung:
    for suffix, data in model.files.items():
        # Named by their content, since input sizes share their weights.
        bundle.add_file(suffix, f"{hashlib.sha256(data).hexdigest()[:12]}.{suffix}", data)
    for name in (*bundle.target.runner_files, *(entry["name"] for entry in bundle.files.values())):
        shutil.copyfile(bundle.folder / name, folder / name)
    manifest = f"{bundle.job.name}_{model.precision}.json"
    (folder / manifest).write_text(json.dumps(bundle.manifest(model)))
    return {"precision": model.precision, "manifest": manifest, "bytes": model.size}


def time_rungs(target: str, rungs: list[Rung], folder: Path) -> list[Rung]:
    """Return the rungs with their times, measured by the very script that a board runs."""
    source = TARGETS[target].latency_script
    script = shutil.copyfile(source, folder / source.name)
    (folder / LATENCY_TIMES).write_text(json.dumps({"rungs": rungs}))
    result = subprocess.run([*INTERPRETERS[script.suffix], script, "--json"], capture_output=True, check=False)
    if result.returncode:
        raise RunError(f"timing the ladder failed: {result.stderr.decode(errors='replace').strip()[-300:]}")
    return json.loads(result.stdout)
