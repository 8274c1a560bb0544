"""The folder that --mode latency times: a manifest for each model and precision. Untrained models get no proof."""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline import RunError
from pipeline.proof import Job, Refusal

from .. import latency
from .._targets.ncnn import int8 as _int8
from .._targets.ncnn import layers as _ncnn
from .build import Build


def add_rungs(job: Job, folder: Path) -> Iterator[dict[str, Any]]:
    """Write the job's model in each precision that it has."""
    with tempfile.TemporaryDirectory() as scratch:
        build = Build(job, Path(scratch))
        models = {"fp32": build.convert()}
        with suppress(Refusal):  # a layout that isn't known has only fp32
            layers = _ncnn.with_weights(_ncnn.parse_param(models["fp32"][0]), models["fp32"][1])
            scales = dict.fromkeys(_int8.quantisable(layers), 20.0)  # any scale takes the same time
            models["fp16"] = _ncnn.serialise(_ncnn.to_fp16(layers))
            models["int8"] = _ncnn.serialise(_int8.quantise(layers, scales, scales))
        for precision, (param, weights) in models.items():
            name = f"{job.name}_{precision}"
            # Input sizes share their weights.
            build.stage.files |= {"param": f"{name}.param", "bin": f"{hashlib.sha256(weights).hexdigest()[:12]}.bin"}
            build.stage.write_model(param, weights, precision)
            for file in ("infer.py", *build.stage.files.values()):
                shutil.copyfile(build.stage.folder / file, folder / file)
            (folder / f"{name}.json").write_text(json.dumps(build.stage.manifest()))
            yield {"precision": precision, "manifest": f"{name}.json", "bytes": build.stage.size()}


def time_rungs(rungs: list[dict[str, Any]], folder: Path) -> list[dict[str, Any]]:
    """With the very script that a board runs."""
    shutil.copyfile(latency.__file__, folder / "latency.py")
    (folder / "latency.json").write_text(json.dumps({"rungs": rungs}))
    done = subprocess.run([sys.executable, "-B", folder / "latency.py", "--json"], capture_output=True, check=False)
    if done.returncode:
        raise RunError(f"timing the ladder failed: {done.stderr.decode(errors='replace').strip()[-300:]}")
    return json.loads(done.stdout)
