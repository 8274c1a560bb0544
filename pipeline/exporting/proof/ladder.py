"""The folder that --mode latency times: a manifest for each model and precision. Untrained models get no proof."""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.errors import RunError
from pipeline.exporting.proof.build import Build
from pipeline.exporting.proof.job import Job, Refusal
from pipeline.exporting.proof.target import Network, Target

INTERPRETERS = {".py": [sys.executable, "-B"], ".mjs": ["node"]}


def add_rungs(job: Job, target: Target, folder: Path) -> list[dict[str, Any]]:
    """Writes the job's model in each precision that it has."""
    with tempfile.TemporaryDirectory() as scratch:
        build = Build(job, target, Path(scratch))
        networks = [fp32 := build.convert()]
        with suppress(Refusal):  # some models have only fp32
            networks.append(target.to_fp16(fp32))
            with build.stage.load(fp32) as child:
                quantiser = target.calibrate(fp32, child, build.samples[:1])  # any scales take the same time
            networks.append(quantiser.quantise([name for name in quantiser.layers if name not in quantiser.spared]))
        return [_add_rung(build, network, folder) for network in networks]


def _add_rung(build: Build, network: Network, folder: Path) -> dict[str, Any]:
    stage = build.stage
    for suffix, data in network.files.items():
        # Named by their content, since input sizes share their weights.
        stage.add_file(suffix, f"{hashlib.sha256(data).hexdigest()[:12]}.{suffix}", data)
    for name in (*build.target.runner_files, *(entry["name"] for entry in stage.files.values())):
        shutil.copyfile(stage.folder / name, folder / name)
    manifest = f"{build.job.name}_{network.precision}.json"
    (folder / manifest).write_text(json.dumps(stage.manifest(network)))
    return {"precision": network.precision, "manifest": manifest, "bytes": network.size}


def time_rungs(target: type[Target], rungs: list[dict[str, Any]], folder: Path) -> list[dict[str, Any]]:
    """With the very script that a board runs."""
    script = shutil.copyfile(target.timer, folder / target.timer.name)
    (folder / "latency.json").write_text(json.dumps({"rungs": rungs}))
    done = subprocess.run([*INTERPRETERS[script.suffix], script, "--json"], capture_output=True, check=False)
    if done.returncode:
        raise RunError(f"timing the ladder failed: {done.stderr.decode(errors='replace').strip()[-300:]}")
    return json.loads(done.stdout)
