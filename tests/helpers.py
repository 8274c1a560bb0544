"""What the tests share: short ways to write options, run commands and make data."""

import json
import shutil
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import warm

from pipeline.config.check import flatten_keys
from pipeline.config.schema import PIPELINE
from pipeline.data.groups.by_name import link_sequences
from pipeline.results.checkpoint import find_best_snapshot
from pipeline.run.choose_config import choose_config
from pipeline.run.options import Options
from pipeline.run.read_config import read_config

REPOSITORY = Path(__file__).parent.parent
PROJECT = REPOSITORY / "tests/project"
SHARED = REPOSITORY.parent / "shared/data"
needs_real_data = pytest.mark.skipif(not SHARED.is_dir(), reason=f"the real datasets are not in {SHARED}")
needs_compiler = pytest.mark.compiler
needs_right_pooling = pytest.mark.skipif(
    version("onnxruntime").startswith("1.20."), reason="it gets ceil_mode wrong too, so the refusal comes earlier"
)
# What the fixture bundle_of takes.
BUNDLE_KINDS = ["detector", "classifier", "binary", "segmenter", "poser", "tiled", "yolo"]
BUNDLE_KINDS += ["tagger", "turner", "tiled_turner", "outliner", "inspector"]
COLOURS = {"blue": (30, 30, 230), "green": (30, 230, 30), "red": (230, 30, 30)}


def require_target(target):
    """Skips where a target's extra or program is missing. `make test` installs the extras."""
    module = {"openvino": "nncf", "litert": "litert_torch"}.get(target)
    if (module and not find_spec(module)) or (target == "web" and not shutil.which("npm")):
        pytest.skip(f"what the target {target} needs is not installed")


def quick_or_matrix(cases, quick):
    """Parameters of which `make test` runs only the quick ones, and `make test-matrix` the rest."""
    return [case if case in quick else pytest.param(case, marks=pytest.mark.matrix) for case in cases]


def dotted(keys):
    """BATCH_SIZE means PIPELINE.TRAIN.BATCH_SIZE, TEST__BATCH_SIZE the other, and MODEL__WIDTH is under MODEL."""
    names = sorted((name for name, _ in flatten_keys(PIPELINE, "PIPELINE.")), key=lambda name: ".TRAIN." not in name)
    short = {key.replace("__", "."): value for key, value in keys.items()}
    return {next((name for name in names if name.endswith(f".{key}")), key): value for key, value in short.items()}


def opts(**keys):
    return ["--opts", *(word for key, value in dotted(keys).items() for word in (key, json.dumps(value)))] * bool(keys)


def written_config(options, model_keys=None, check=True):
    return read_config(choose_config(options), model_keys or {}, check).cfg


def config(**keys):
    return written_config(Options({}, opts=dotted(keys)))


def python(*words, cwd=PROJECT, check=None, fresh=False):
    command = [sys.executable, *map(str, words)]
    if fresh or command[1].startswith("-") or command[1].endswith("infer.py"):
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300, start_new_session=True)
    else:
        done = warm.run(words, cwd, timeout=300)
    assert check is None or done.returncode == check, done.stdout + done.stderr
    return done


def toy_command(output, *flags, mode="train", **keys):
    return ["toy_task.py", "--cfg", "toy.yml", "--mode", mode, "--output", output, *flags, *opts(**keys)]


def hook(name, priority=50, **arguments):
    return {"SCRIPT": "toy_task", "NAME": name, "ARGS": arguments, "PRIORITY": priority}


def results(task):
    return Path(task.pipe_cfg.TRAIN.RESULTS_ROOT)


def snapshot(folder, name):
    (path,) = Path(folder).glob(f"snapshots/*_{name}.pth")
    return torch.load(path, weights_only=True)


def snapshot_names(folder):
    return sorted(path.stem.partition("_")[2] for path in Path(folder).glob("snapshots/*.pth"))


def assert_same(one, other, tolerance=0.0):
    torch.testing.assert_close(one, other, rtol=0, atol=tolerance)


def read_json(path):
    return json.loads(Path(path).read_bytes())


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = cv2.imencode(path.suffix, content[..., ::-1] if content.ndim == 3 else content)[1].tobytes()
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def scenes(count, names=tuple(COLOURS), size=(60, 100), seed=0):
    """Images with two painted rectangles each, as (image, [(name, box)]); a class is a colour."""
    random, (height, width) = np.random.default_rng(seed), size
    for number in range(count):
        image, objects = random.integers(90, 130, (*size, 3), np.uint8), []
        for half in range(2):
            kind = (number + half) % len(names)
            w, h = random.integers(width // 5, width // 2.2), random.integers(height // 3, height // 1.3)
            x, y = half * width // 2 + random.integers(width // 2 - w), random.integers(height - h)
            image[y : y + h, x : x + w] = list(COLOURS.values())[kind]
            objects.append((names[kind], [int(x), int(y), int(x + w), int(y + h)]))
        yield image, objects


def are_one_clip(files):
    """Whether their names chain them all together, so that a split holds out stretches and not single frames."""
    files = list(map(str, files))
    return len(files) > 1 and len(link_sequences(files, np.zeros(len(files), int), gallery=None)) == len(files) - 1


def passing_frames(count=20):
    """A scene's red rectangle, which moves from the left edge to the right."""
    random = np.random.default_rng(0)
    frames = [random.integers(90, 130, (60, 100, 3), np.uint8) for _ in range(count)]
    for frame, left in zip(frames, np.linspace(2, 68, count).astype(int), strict=True):
        frame[14:46, left : left + 30] = COLOURS["red"]
    return frames


def write_video(path, frames, rate=10):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), rate, frames[0].shape[1::-1])
    for frame in frames:
        video.write(frame[..., ::-1].copy())
    video.release()
    return path


def write_classes(root, counts, names=tuple(COLOURS)):
    """Class folders of tinted noise; `counts` maps a split's name to the images in each class."""
    random = np.random.default_rng(0)
    for split, count in counts.items():
        for name, colour in zip(names, COLOURS.values(), strict=False):
            for number in range(count):
                image = (random.integers(0, 150, (24, 36, 3)) + 0.4 * np.array(colour)).astype(np.uint8)
                write(root / split / name / f"{number}.png", image)
    return root


SMALL_DETECTOR = {"INPUT_SIZE": [64, 96], "NUM_WORKERS": 0, "AMP": "off", "WARMUP_STEPS": 5, "COLOR": 0.05}
SMALL_INSPECTOR = {"MODEL__ARCH": "test_resnet", "PRETRAINED": False, "INPUT_SIZE": [64, 96]}
SMALL_INSPECTOR |= {"TOLERANCE_PHOTOS": 2}
SMALL_CLASSIFIER = {"MODEL__SCRIPT": "small", "MODEL__NAME": "SmallNet", "PRETRAINED": False, "INPUT_SIZE": [16, 24]}
SMALL_CLASSIFIER |= {"NUM_WORKERS": 0, "AMP": "off", "BATCH_SIZE": 8, "WARMUP_STEPS": 2, "END_EPOCH": 5}


def assert_same_answers(found, wanted, pixels=1.0, score=0.02, least=0.3):
    """Every clear answer on either side has its twin on the other."""
    assert max(wanted["scores"]) > least
    for one, other in ((found, wanted), (wanted, found)):
        for n in np.flatnonzero(np.array(one["scores"]) > least):
            twins = [k for k, label in enumerate(other["labels"]) if label == one["labels"][n]]
            twins = [k for k in twins if abs(other["scores"][k] - one["scores"][n]) <= score]
            for field in one.keys() & other.keys() & {"boxes", "keypoints", "corners"}:
                twins = [k for k in twins if np.abs(np.subtract(other[field][k], one[field][n])).max() <= pixels]
            assert twins, (one, other)


ODD_NAMES = ("<script>alert(1)</script>", "=1+1", 'é "??/ \\ */ $x^$')


def from_checkpoint(task, output, cfg=None, data=None, **keys):
    best = find_best_snapshot(results(task))
    return type(task).from_config(cfg, dotted(keys), weights=best, output=output, data=data, mode="test")
