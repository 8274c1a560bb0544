"""What the benchmarks share."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("EDGEPIPE_CACHE", Path.home() / ".cache/edgepipe"))
PEER_PACKAGES = ["ultralytics==8.4.190", "torch==2.14.1", "torchvision==0.29.1", "pnnx==20261020", "ncnn==1.0.20261020"]
PEER_PACKAGES += ["onnx==1.24.0", "litert-torch==0.10.0"]  # to export
SCRATCH = "PIPELINE.TRAIN.PRETRAINED", "false"


def in_child(script: str | Path, *arguments: object, threads: int | None = None) -> Any:
    """Run a script in a process of its own, so that its time and memory are its own. Returns its last line, as JSON."""
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    command = [sys.executable, str(script), *map(str, arguments)]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def train_ours(
    folder: Path, config: str, data: Path, epochs: int, *opts: object, threads: int = 1, cuda: bool = False
) -> dict[str, float]:
    """What the run cost, and its test metrics. A finished run is kept; delete its folder to repeat it."""
    if not (folder / "cost.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        flags = ["--cfg", config, "--data", data, "--output", folder, "--epochs", epochs, *["--cuda"] * cuda]
        flags += ["--opts", *opts] if opts else []
        (folder / "cost.json").write_text(json.dumps(in_child(HERE / "train_ours.py", *flags, threads=threads)))
    return json.loads((folder / "cost.json").read_text())


def run_ours(*flags: object) -> None:
    subprocess.run([sys.executable, "-m", "pipeline", *map(str, flags)], check=True, stdout=subprocess.DEVNULL)


def peer_python(name: str = "peer", packages: Sequence[str] = PEER_PACKAGES) -> Path:
    """The Python of a peer's own environment, which is made on first use."""
    python = CACHE / name / "bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", CACHE / name], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return python


def train_peer(folder: Path, model: str, data: Path, epochs: int, *flags: str, threads: int = 1) -> dict[str, float]:
    """Likewise for an Ultralytics model, in an environment of its own."""
    python = peer_python()
    if not (folder / "cost.json").exists():
        arguments = [model, data, folder, f"--epochs={epochs}", f"--threads={threads}", *flags]
        subprocess.run([python, HERE / "peer_ultralytics.py", *arguments], check=True, stdout=subprocess.DEVNULL)
    return json.loads((folder / "cost.json").read_text())


def deploy_ours(folder: Path, precision: str) -> dict[str, Any]:
    """Deploy a run again. Returns its proof."""
    run_ours("deploy", "--cfg", folder / "config.yml", "--precision", precision)
    return json.loads((folder / "deploy/verification.json").read_text())


def peak_gib() -> float:
    """This process's own peak. getrusage would also count what its parent held when it was started."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 2**20


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(
            "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |",
            flush=True,
        )
