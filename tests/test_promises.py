"""What a release promises: its files still open, and its names still exist. Never regenerate tests/v1's files."""

import ast
import graphlib
import json
import shutil

import numpy as np
import pytest
import torch
from easydict import EasyDict
from helpers import REPOSITORY, read_json
from surface import surface

from pipeline import UsageError, load, read_image
from pipeline.deploy.infer import BundleError, Model, self_test
from pipeline.model.keypoints.pose import PoseDetector
from pipeline.model.segmentation.segmenter import Segmenter

V1 = REPOSITORY / "tests/v1"
SAMPLES = ("masks", "keypoints", "tiles", "own_decoder")
FOLDERS = ("dataset", "model", "eval", "deploy")


def test_no_public_name_flag_or_key_has_gone():
    listed, present = set((V1 / "public.txt").read_text().splitlines()), set(surface())
    assert not listed - present, "these were public"
    assert not present - listed, "add these to tests/v1/public.txt, if they are meant to be public"


def test_a_version_1_config_and_checkpoint_test_and_resume(toy_class, tmp_path):
    tested = toy_class.from_config(
        V1 / "config.yml", weights=V1 / "checkpoint.pth", output=tmp_path, mode="test"
    ).test()
    assert tested == pytest.approx(read_json(V1 / "metrics.json")["checkpoint"], abs=1e-5)
    resumed = toy_class.from_config(V1 / "config.yml", resume=V1 / "checkpoint.pth", output=tmp_path).train()
    wanted = read_json(V1 / "metrics.json")["end"]
    torch.manual_seed(0)
    if torch.nn.functional.dropout(torch.ones(16), 0.3).eq(0).nonzero().flatten().tolist() != [0, 1, 3, 5]:
        assert resumed["accuracy"] == wanted["accuracy"]
        pytest.skip("this torch draws other dropout masks than the one that made the sample, so the loss differs")
    assert resumed == pytest.approx(wanted, abs=1e-4)


def test_a_version_1_bundle_runs():
    assert self_test(V1 / "bundle")


def assert_stored_answer(answer, sample):
    answer = dict(answer)
    if "mask" in answer:
        assert np.mean(answer.pop("mask") == read_image(sample / "mask.png")[..., 0]) > 0.999
    wanted = read_json(sample / "answer.json")
    assert answer.keys() == wanted.keys()
    for field, value in wanted.items():
        if field in ("labels", "name"):
            assert answer[field] == value
        else:
            np.testing.assert_allclose(answer[field], value, atol=2e-3)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_stored_bundle_gives_its_answer_and_passes_its_self_test(name):
    assert_stored_answer(load(V1 / name / "bundle")(V1 / "photo.png"), V1 / name)
    assert self_test(V1 / name / "bundle")


@pytest.mark.parametrize("name", SAMPLES)
def test_a_stored_checkpoint_gives_its_answer(name, monkeypatch):
    monkeypatch.chdir(V1 / "scripts")
    opts = {"PIPELINE.CLASS": "ripeness_task:RipenessTask"} if name == "own_decoder" else None
    assert_stored_answer(load(V1 / name / "checkpoint.pth", opts=opts)(V1 / "photo.png"), V1 / name)


def test_the_built_in_models_keep_the_layers_that_their_checkpoints_hold():
    cfg = EasyDict(SIZE="small", BACKBONE="", NUM_CLASSES=3, POINTS=["a", "b"])
    layers = [
        f"{model.__name__} {name} {list(tensor.shape)}"
        for model in (Segmenter, PoseDetector)
        for name, tensor in model(cfg).state_dict().items()
    ]
    assert layers == (V1 / "layers.txt").read_text().splitlines()


def test_newer_formats_are_refused(toy, tmp_path):
    torch.save({"format_version": 2}, tmp_path / "new.pth")
    with pytest.raises(UsageError, match="newer checkpoint format 2"):
        toy(weights=tmp_path / "new.pth", mode="test").test()
    manifest = shutil.copytree(V1 / "bundle", tmp_path / "bundle") / "toy.json"
    network, post = read_json(manifest)
    manifest.write_text(json.dumps([network | {"format_version": 2}, post]))
    with pytest.raises(BundleError, match="newer format 2"):
        Model(manifest)


def imports(path):
    """What a file imports, by the names that the modules have when installed."""
    parts = path.relative_to(REPOSITORY).parts
    package = ["pipeline", *parts[parts[0] == "pipeline" : -1]]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            yield from ((".".join(filter(None, [*base, node.module, a.name])), bool(node.level)) for a in node.names)


@pytest.mark.parametrize("folder", ["pipeline", *FOLDERS])
def test_imports_go_one_way(folder):
    found = [(path.name, *entry) for path in (REPOSITORY / folder).rglob("*.py") for entry in imports(path)]
    assert found
    for file, name, relative in found:
        home = name.removeprefix("pipeline.").partition(".")[0]
        assert home not in FOLDERS or (home == folder and relative), f"{folder}/{file} imports {name}"


def core_imports():
    """For each module of the core, those of the core that it imports, anywhere in the file."""
    paths = [path for path in (REPOSITORY / "pipeline").rglob("*.py") if "_starter" not in path.parts]
    modules = {
        ".".join(path.relative_to(REPOSITORY).with_suffix("").parts).removesuffix(".__init__"): path for path in paths
    }
    del modules["pipeline"]  # which imports its names only when they are used
    return {
        module: {name if name in modules else name.rpartition(".")[0] for name, _ in imports(path)} & modules.keys()
        for module, path in modules.items()
    }


def test_the_core_has_no_import_circle_and_keeps_its_floors():
    floors = {"_cli": 4, "_load": 4, "_raw": 4, "__main__": 4, "tasks": 4, "_base": 3}
    floors |= {"_modes": 2, "_export": 2, "_engine": 1, "_report": 1, "_publish": 1}
    graph = core_imports()
    graphlib.TopologicalSorter(graph).prepare()
    for module, imported in graph.items():
        own, *others = (floors.get(name.split(".")[1], 0) for name in (module, *imported))
        assert max(others, default=0) <= own, module


def test_scripts_import_no_private_module_and_few_underscore_members_are_used():
    scripts = [path for folder in FOLDERS for path in (REPOSITORY / folder).rglob("*.py")]
    for path in [*scripts, *(REPOSITORY / "pipeline/tasks").glob("*.py")]:
        assert not [name for name, relative in imports(path) if name.startswith("pipeline._") and not relative], path
    sources = [*scripts, *(REPOSITORY / "pipeline").rglob("*.py")]
    assert sum(path.read_text().count("noqa: SLF001") for path in sources) <= 20  # ruff finds the rest
