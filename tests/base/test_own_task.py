"""A user's task can have all that a built-in one has."""

import inspect
import io
import json
import re
import shutil
from contextlib import redirect_stdout

import cv2
import numpy as np
import pytest
import torch
from helpers import (
    REPOSITORY,
    SMALL_CLASSIFIER,
    SMALL_DETECTOR,
    dotted,
    from_checkpoint,
    python,
    read_json,
    results,
    write,
    write_classes,
)

from pipeline import Pipeline, RunError, UsageError, main, tasks
from pipeline.deploy.infer import BundleError, Model, decode
from pipeline.tasks import Classification, Detection


@pytest.mark.parametrize("name", ["detector", "classifier"])
def test_a_built_in_task_works_the_same_in_a_user_s_project(request, name, tmp_path, monkeypatch):
    built_in = request.getfixturevalue(name)
    shutil.copy(inspect.getfile(type(built_in)), tmp_path / "my_tasks.py")
    monkeypatch.chdir(tmp_path)
    own = ["--opts", "PIPELINE.CLASS", f"my_tasks:{type(built_in).__name__}"]
    main(["--cfg", str(results(built_in) / "config.yml"), "--mode", "train", "--output", "run", *own])
    assert read_json("run/eval/metrics.json") == read_json(results(built_in) / "eval/metrics.json")
    proof = read_json("run/deploy/verification.json")
    assert proof["passed"] and proof["metric"]["proves"] and proof["links"]["images"]


@pytest.fixture(scope="module")
def starter(tmp_path_factory):
    project = tmp_path_factory.mktemp("starter")
    with redirect_stdout(io.StringIO()) as said:
        main(["init", str(project)])
    program, *words = said.getvalue().splitlines()[-1].split()
    assert program == "python"
    python(*words, "--opts", "TEST.VIS=true", cwd=project, check=0)
    return project


def test_the_starter_s_bundle_and_predict_give_points_in_the_photo_s_pixels(starter, tmp_path):
    image = cv2.circle(np.full((480, 640, 3), 40, np.uint8), (400, 150), 70, (200, 220, 240), -1)
    photo, bundle = write(tmp_path / "disc.png", image), shutil.copytree(starter / "results/deploy", tmp_path / "copy")
    (answer,) = json.loads(python(bundle / "infer.py", photo, cwd=tmp_path, check=0).stdout)
    assert read_json(starter / "results/eval/metrics.json")["pixel_error"] < 4
    assert not read_json(bundle / "discs.json")[0]["inputs"][0]["assumed"]
    assert answer["filled"] is True and np.abs(np.subtract(answer["centre"], [400, 150])).max() < 40
    python("task.py", "predict", photo, cwd=starter, check=0)
    (predicted,) = read_json(starter / "results/predict/predictions.json")
    assert predicted["centre"] == pytest.approx(answer["centre"], abs=0.01)
    x, y = map(round, answer["centre"])
    blue, green, red = cv2.imread(str(starter / "results/predict/images/disc.png.jpg"))[y, x]
    assert red > 200 > 50 > max(green, blue)
    assert len(list(starter.glob("results/eval/vis/*.jpg"))) == 100
    assert read_json(bundle / "verification.json")["stages"][-1]["agreement"] == 1


@pytest.mark.parametrize(
    ("file", "old", "new", "status", "message"),
    [
        ("dataset/discs.py", "self.preprocess(image)", "self.preprocess(image[..., ::-1])", 1, "another order"),
        ("decoder.py", "import cv2", "import cv2, torch", 2, "decoder.py:6 imports torch"),
    ],
)
def test_the_starter_s_proof_sees_its_preprocessing_and_its_decoder(starter, tmp_path, file, old, new, status, message):
    project = shutil.copytree(starter, tmp_path / "project", ignore=shutil.ignore_patterns("__pycache__"))
    write(project / file, (project / file).read_text().replace(old, new))
    assert message in python("task.py", "--cfg", "task.yml", "--mode", "deploy", cwd=project, check=status).stderr


@pytest.mark.parametrize("kind", [Pipeline, *(getattr(tasks, name) for name in tasks.__all__)])
def test_no_underscore_name_is_taken(kind):
    task = kind.from_config({}) if kind.default_model else kind.__new__(kind)
    mangled = tuple(f"_{each.__name__}__" for each in kind.__mro__)
    assert [name for name in dir(task) if name[0] == "_" and not name.startswith(("__", *mangled))] == [
        "_eval_table"
    ]  # the original's


@pytest.mark.parametrize("kind", [Pipeline, *(getattr(tasks, name) for name in tasks.__all__)])
def test_the_guide_names_every_hook_and_member(kind):
    quoted = set(re.findall(r"`(\w+)[`(]", (REPOSITORY / "docs/task.md").read_text()))
    assert {name for name in dir(kind) if name[0] != "_"} | {"cfg", "pipe_cfg", "model_cfg", "mode"} <= quoted


def test_a_subclass_s_own_members_never_collide(classifier, tmp_path):
    class Mine(Classification):
        def setup(self):
            self._preprocess = self._results = self._model = self._splits = self._run = self.decoder = "mine"
            self.best_metric = "F1"

    keys = dotted(SMALL_CLASSIFIER | {"END_EPOCH": 1})
    Mine.from_config("imagefolder.yml", keys, data=classifier.pipe_cfg.DATA.ROOT, output=tmp_path).train()
    assert read_json(tmp_path / "deploy/verification.json")["metric"]["name"] == "F1"


def test_the_hooks_that_prepare_a_batch_and_the_model(toy, toy_class):
    class Prepared(toy_class):
        def prepare_batch(self, data):
            return data[0], (data[1] + 1) % 3, data[2]

        def prepare_model(self):
            return ["backbone.0"]

    task = toy(kind=Prepared, END_EPOCH=12, MODEL__WIDTH=16)
    before = task.model.backbone[0].weight.clone()
    assert task.train()["accuracy"] > 0.9 and torch.equal(before, task.model.backbone[0].weight)
    assert toy(MODEL__WIDTH=16).test()["accuracy"] < 0.1


def test_folds_keep_a_user_s_dataset_s_targets(toy_class, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(".", tmp_path / "project"))
    write(
        tmp_path / "project/dataset/listed.py", "from .toy import Toy\nclass Listed(Toy):\n    targets = [0, 1, 2] * 4"
    )
    keys = {"DATA__SCRIPT": "listed", "LOADER": "Listed", "INPUT_SIZE": [6, 10], "CLASSES": list("abc"), "ROOT": "12"}
    keys |= {"KFOLD": 2, "MODEL__BALANCE_CLASSES": True, "AFTER_TRAIN": False, "END_EPOCH": 1}
    Classification.from_config({}, dotted(SMALL_CLASSIFIER | keys), output=tmp_path / "run").train()
    assert len(read_json(tmp_path / "run/kfold.json")["folds"]) == 2


def test_a_flag_picks_some_of_a_checkpoint_s_classes(detector, tmp_path):
    whole, kept = read_json(results(detector) / "eval/metrics.json"), ["=1+1"]
    task = from_checkpoint(detector, tmp_path, CLASSES=kept)
    metrics = task.test()
    assert [name for name in metrics if name.endswith("/AP")] == ["=1+1/AP"]
    assert metrics["AP"] == pytest.approx(whole["=1+1/AP"], abs=0.01)
    task.deploy()
    assert read_json(tmp_path / "deploy/detector.json")[1]["classes"] == kept
    with pytest.raises(UsageError, match="no class yeti"):
        from_checkpoint(detector, tmp_path, CLASSES=["yeti"]).test()


def test_a_file_named_like_the_flag_is_a_file(detector, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "opts_big.yml", "BASE: voc.yml\nPIPELINE: {DATA: {INPUT_SIZE: [320, 320]}}")
    task = from_checkpoint(detector, tmp_path, "opts_big.yml", detector.pipe_cfg.DATA.ROOT)
    task.test()
    assert SMALL_DETECTOR["INPUT_SIZE"] == task.pipe_cfg.DATA.INPUT_SIZE


def test_a_bundle_of_an_unknown_task_is_refused(classifier, tmp_path):
    manifest = shutil.copytree(results(classifier) / "deploy", tmp_path / "bundle") / "classifier.json"
    network, post = read_json(manifest)
    write(manifest, json.dumps([network, post | {"task": "depth"}]))
    with pytest.raises(BundleError, match="unknown task 'depth'"):
        Model(manifest)
    with pytest.raises(BundleError, match="depth"):
        decode([np.zeros(3)], (5, 5), {}, post | {"task": "depth"})


def test_keys_that_the_dataset_never_uses_get_a_warning(toy, tmp_path, capsys):
    toy(MAX_STEPS=1, CACHE="whole", FLIP=0.2).train()
    said = capsys.readouterr().out
    assert "DATA.CACHE has no effect" in said and "never reads them: AUGMENT.FLIP\n" in said
    keys = dotted(SMALL_CLASSIFIER | {"MAX_STEPS": 1, "AFTER_TRAIN": False, "MOSAIC": 0.5, "MIXUP": 0.2, "BLUR": 0.1})
    data = write_classes(tmp_path / "data", {"train": 3, "val": 1})
    Classification.from_config("imagefolder.yml", keys, data=data, output=tmp_path / "built in").train()
    said = capsys.readouterr().out
    assert "DATA.CACHE" not in said and "never reads them: AUGMENT.MOSAIC\n" in said


@pytest.mark.parametrize(
    ("declared", "warning"),
    [("", "may pass over: AUGMENT.FLIP, AUGMENT.BLUR"), ("augment_keys = ['FLIP']", "never reads them: AUGMENT.BLUR")],
)
def test_a_dataset_declares_the_keys_that_it_reads(toy, tmp_path, monkeypatch, capsys, declared, warning):
    monkeypatch.chdir(shutil.copytree(".", tmp_path / "project"))
    code = "def __init__(self, root, train, split, cfg): super().__init__(root, train, split)"
    write(tmp_path / "project/dataset/mine.py", f"from .toy import Toy\nclass Mine(Toy):\n  {code}\n  {declared}")
    toy(MAX_STEPS=1, DATA__SCRIPT="mine", LOADER="Mine", FLIP=0.2, BLUR=0.1).train()
    assert f"{warning}\n" in capsys.readouterr().out


def test_a_subclass_of_a_built_in_decoder_cannot_answer_otherwise_than_its_bundle(detector, tmp_path):
    class Shifted(Detection):
        def decoder(self):
            boxes = super().decoder()

            class Moved(type(boxes)):
                def decode(self, outputs, frame):
                    answer = super().decode(outputs, frame)
                    return answer | {"boxes": np.add(answer["boxes"], 1).tolist()}

            return Moved(boxes.classes)

    (best,) = results(detector).glob("snapshots/*_best.pth")
    with pytest.raises(RunError, match="decoding"):
        Shifted.from_config(weights=best, output=tmp_path, mode="deploy").deploy()
