"""No mode loses or changes a file of the user's."""

import os
import shutil
import signal

import cv2
import numpy as np
import pytest
import torch
from helpers import REPOSITORY, SMALL_CLASSIFIER, dotted, from_checkpoint, hook, read_json, results, scenes, write
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import RunError, UsageError, export, main
from pipeline.results.folder import ResultsDir
from pipeline.tasks import Classification, Detection

V1 = REPOSITORY / "tests/v1"
V01 = V1 / "runs/version_0_1/run"
NET, IMAGES, IMAGE = torch.nn.Conv2d(3, 2, 1), torch.rand(2, 3, 4, 6), next(scenes(1))[0]
NEEDED = ["config.yml", "summary.csv", "report.html", "log.txt", "metrics.jsonl", ".lock", "eval/metrics.json"]
NEEDED += ["deploy/infer.py", "deploy/cpp/main.cpp", "classifier.onnx", "eval"]
OTHERS = ["check.json", "check.jpg", "throughput.json", "predict/predictions.json", "predict/scores.npz", "split.json"]
OTHERS += ["eval/worst/notes.txt", "eval/worst/0.jpg", "eval/vis/00000_0.jpg", "eval/vis/mine.png", "eval/cache.pth"]
OTHERS += [
    "predict/images/red/0.png.jpg",
    "snapshots/classifier_1.pth",
    "tflog/events.out.tfevents.1.0000",
    "deploy/mine.py",
]
OTHERS += ["deploy/classifier.table", "deploy_failed/verification.json", "snapshots/.mine.partial", "eval/scores.npz"]


def contents(folder, names):
    return {name: (folder / name).read_bytes() for name in names}


def age(folder):
    """Date every file to a day long ago, whenever the repository was checked out."""
    for path in folder.rglob("*"):
        os.utime(path, (1e9, 1e9))


@settings(max_examples=3)
@given(st.lists(st.sampled_from(OTHERS), min_size=8, unique=True), st.lists(st.sampled_from(NEEDED), max_size=1))
def test_files_scattered_through_the_folder_survive_every_mode(classifier, tmp_path_factory, others, needed):
    folder, data = tmp_path_factory.mktemp("scattered"), classifier.pipe_cfg.DATA.ROOT
    names = [name for name in others if not (needed and name.startswith(f"{needed[0]}/"))] + needed
    theirs = {name: write(folder / name, f"my own {name}").read_bytes() for name in names}
    keys = dotted(SMALL_CLASSIFIER | {"END_EPOCH": 2, "KEEP_SNAPSHOTS": 1, "VIS": True, "MAX_IMAGES": 2})
    (best,) = results(classifier).glob("snapshots/*_best.pth")
    refused = []
    for mode in ("check", "train", "test", "predict", "predict", "score", "deploy", "throughput"):
        source = {"predict": f"{data}/test", "score": results(classifier) / "eval/predictions.json"}.get(mode)
        flags = {"resume": True} if mode == "train" else {"weights": best, "source": source, "mode": mode}
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("pipeline.modes.throughput.SECONDS", 0)
                getattr(Classification.from_config("imagefolder.yml", keys, data=data, output=folder, **flags), mode)()
        except UsageError as error:
            assert any(name in str(error) for name in names)
            refused.append(mode)
        assert contents(folder, names) == theirs, mode
    assert ("train" in refused) == bool(needed)


@pytest.mark.parametrize("name", [name.replace("classifier", "toy") for name in NEEDED])
def test_a_needed_name_is_refused_before_any_step(toy, tmp_path, name):
    write(tmp_path / "run" / name, "mine")
    task = toy(AFTER_TRAIN=True, resume=True)
    with pytest.raises(UsageError, match=f"holds {name}"):
        task.train()
    assert task.global_step == 0 and (tmp_path / "run" / name).read_text() == "mine"


def test_a_run_goes_on_beside_the_files_that_the_user_has_edited(toy, toy_class, tmp_path):
    toy().train()
    config, summary = tmp_path / "run/config.yml", tmp_path / "run/summary.csv"
    write(config, config.read_text().replace("END_EPOCH: 2", "END_EPOCH: 3  # mine")), write(summary, "a;b")
    theirs = contents(tmp_path / "run", ["config.yml", "summary.csv"])
    assert toy_class.from_config(config, resume=True).train()
    assert contents(tmp_path / "run", theirs) == theirs
    assert len((tmp_path / "run/summary.new.csv").read_text().splitlines()) == 4


def test_a_copy_without_its_ledger_is_still_known_as_ours(detector, tmp_path):
    folder, data = shutil.copytree(results(detector), tmp_path / "run"), detector.pipe_cfg.DATA.ROOT
    keys = dotted({"VIS": True, "FORMATS": ["coco", "kitti"]})
    task = Detection.from_config(folder / "config.yml", keys, output=folder, resume=True, epochs=21)
    task.test(), task.check(), task.predict(f"{data}/val")
    (folder / ".edgepipe").unlink()
    names = ["eval/worst/notes.txt", "eval/vis/00099_mine.jpg", "predict/images/mine.jpg", "predict/labels/mine.txt"]
    theirs = {name: write(folder / name, IMAGE if name.endswith("jpg") else "mine").read_bytes() for name in names}
    task.train(), task.check(), task.predict(f"{data}/test")
    assert contents(folder, names) == theirs
    assert not [*folder.rglob("*.new*"), *folder.glob("predict/**/val*")]


def test_every_file_that_version_0_1_wrote_is_known_as_ours():
    names = [path.relative_to(V01).as_posix() for path in V01.rglob("*") if path.is_file()]
    folder = ResultsDir(V01)
    assert len(names) > 40 and [name for name in names if "__pycache__" not in name and not folder.owns(name)] == []


def test_what_a_user_added_to_version_0_1_s_folder_or_changed_there_stays(tmp_path, monkeypatch):
    monkeypatch.chdir(V1 / "scripts")
    folder = shutil.copytree(V01, tmp_path / "run")
    age(folder)
    picture = (folder / "eval/worst/0.jpg").read_bytes()
    added = ["eval/worst/7.jpg", "eval/vis/00099_mine.jpg", "predict/images/mine.jpg", "check.jpg"]
    changed = ["eval/worst/0.jpg", "predict/images/new0.png.jpg", "predict/labels/new1.txt"]
    theirs = {name: write(folder / name, picture + b"mine").read_bytes() for name in added + changed}
    flags = ["--cfg", folder / "config.yml", "--data", V1 / "data/voc", "--output", folder]
    for mode in (["test"], ["predict", "--source", V1 / "photo.png"]):
        main(["--mode", *map(str, mode + flags)])
    assert contents(folder, theirs) == theirs
    assert [path.name for path in folder.rglob("*.new*")] == ["0.new.jpg"]
    assert not list(folder.glob("predict/**/new2.*"))


def test_export_replaces_the_bundle_that_version_0_1_left(tmp_path):
    folder = shutil.copytree(V01 / "deploy", tmp_path / "out")
    age(folder)
    with pytest.raises(UsageError, match="holds the bundle of detector"):
        export(NET, IMAGES, folder, name="second")
    edited = shutil.copytree(folder, tmp_path / "edited")
    write(edited / "cpp/main.cpp", "// mine")
    with pytest.raises(UsageError, match=r"holds cpp/main\.cpp"):
        export(NET, IMAGES, edited, name="detector")
    export(NET, IMAGES, folder, name="detector")
    assert (folder / "cpp/main.cpp").read_bytes() != (V01 / "deploy/cpp/main.cpp").read_bytes()
    assert read_json(folder / "verification.json")["passed"] and not list(folder.rglob("*.new*"))


def test_export_keeps_the_user_s_files_and_an_earlier_model(tmp_path):
    write(tmp_path / "mine/infer.py", "mine")
    with pytest.raises(UsageError, match=r"holds infer\.py"):
        export(NET, IMAGES, tmp_path / "mine")
    assert os.listdir(tmp_path / "mine") == ["infer.py"]
    export(NET, IMAGES, tmp_path / "out", name="first")
    (tmp_path / "out/.edgepipe").unlink()
    with pytest.raises(UsageError, match="holds the bundle of first"):
        export(NET, IMAGES, tmp_path / "out", name="second")
    export(NET, IMAGES, tmp_path / "out", name="first", precision="int8", calibration=[IMAGES])
    export(NET, IMAGES, tmp_path / "out", name="first")
    assert not (tmp_path / "out/first.table").exists()
    edited = write(tmp_path / "out/infer.py", (tmp_path / "out/infer.py").read_text() + "# mine")
    with pytest.raises(UsageError, match="changed since"):
        export(NET, IMAGES, tmp_path / "out", name="first")
    assert edited.read_text().endswith("# mine")


def test_predict_leaves_nothing_of_the_last_one_and_never_writes_over_its_source(detector, tmp_path):
    task, out = from_checkpoint(detector, tmp_path / "out", DRAFTS=["yolo"]), tmp_path / "out/predict"
    task.predict(write(tmp_path / "first.jpg", IMAGE)), task.predict(write(tmp_path / "second.jpg", IMAGE))
    names = sorted(path.relative_to(out).as_posix() for path in out.rglob("*.*"))
    drafts = ["data.yaml", "images/train/second.jpg", "labels/train/classes.txt", "labels/train/second.txt"]
    marks = [name for name in names if name.endswith(".sha256")]
    assert [name.partition("/model-labelled-")[0] for name in marks] == [
        "drafts/yolo/labels/train",
        "drafts/yolo",
    ]
    names = [name for name in names if name not in marks]
    assert names[:5] == [f"drafts/yolo/{name}" for name in [".scores.json", *drafts]]
    assert names[5:] == ["images/second.jpg", "predictions.json"]
    before = contents(out, names)
    (tmp_path / "links").mkdir(), (tmp_path / "links/second.jpg").symlink_to(out / "images/second.jpg")
    for source in (out, out / "images", out / "images/second.jpg", tmp_path / "links"):
        with pytest.raises(UsageError, match="choose another --output"):
            task.predict(source)
    assert contents(out, names) == before
    write(out / "drafts/yolo/labels/train/second.txt", "0 0.5 0.5 0.1 0.1\n")
    with pytest.raises(UsageError, match=r"labels/train/second\.txt"):
        task.predict(tmp_path / "first.jpg")


def test_each_picture_gets_a_result_of_its_own(detector, tmp_path):
    names = ["a.jpg", "a.png", "a.png.jpg", "classes.png", "x" * 246 + ".png", os.fsdecode(b"caf\xe9.png")]
    for name in names:
        write(tmp_path / "photos" / name, IMAGE)
    write(tmp_path / "elsewhere/b.png", IMAGE), (tmp_path / "photos/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "photos/circle").symlink_to(tmp_path / "photos")
    answers = from_checkpoint(detector, tmp_path / "out", DRAFTS=["yolo"]).predict(tmp_path / "photos")
    assert sorted(answer["file"] for answer in answers) == sorted([*names, "linked/b.png"])
    assert len(list(tmp_path.glob("out/predict/images/**/*.jpg"))) == 7
    assert len(list(tmp_path.glob("out/predict/drafts/yolo/labels/**/*.txt"))) == 8
    assert (tmp_path / "out/predict/drafts/yolo/labels/train/classes.txt").read_text().splitlines() == detector.classes


@pytest.fixture
def clip(tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 5, (100, 60))
    for image, _ in scenes(20):
        video.write(image)
    video.release()
    return tmp_path / "clip.avi"


def test_half_a_video_is_not_called_whole(detector, tmp_path, clip, capsys):
    cut = write(tmp_path / os.fsdecode(b"cut\xe9.avi"), clip.read_bytes()[: clip.stat().st_size // 2])
    frames = len(from_checkpoint(detector, tmp_path / "out").predict(cut))
    assert 0 < frames < 20 and f"{frames} frames were read, of the 20" in capsys.readouterr().out


@pytest.mark.parametrize("trouble", ["SIGTERM", "a full disk"])
def test_a_video_is_playable_or_absent(detector, tmp_path, clip, trouble):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    class Troubled(Detection):
        def predict_step(self, image, output):
            if trouble == "SIGTERM" and list(tmp_path.glob("out/predict/*.mp4")):
                signal.raise_signal(signal.SIGTERM)
            elif trouble != "SIGTERM":
                resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
            return {"labels": [], "scores": [], "boxes": []}

    (best,) = results(detector).glob("snapshots/*_best.pth")
    try:
        with pytest.raises(SystemExit if trouble == "SIGTERM" else RunError, match=r"143|is the disk full"):
            Troubled.from_config(weights=best, output=tmp_path / "out", mode="predict").predict(clip)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    if trouble == "SIGTERM":
        (video,) = tmp_path.glob("out/predict/*.mp4")
        assert cv2.VideoCapture(str(video)).read()[0] and not video.name.startswith(".")
    else:
        assert all(cv2.VideoCapture(str(file)).read()[0] for file in tmp_path.glob("out/predict/*"))


def test_an_output_that_cannot_be_written(toy, tmp_path):
    write(tmp_path / "file", "")
    with pytest.raises(UsageError, match="can't be made"):
        toy("file/below").train()
    (tmp_path / "run/log.txt").mkdir(parents=True)
    with pytest.raises(UsageError, match=r"holds log\.txt"):
        toy().train()


def test_foreign_lines_in_the_log_of_steps(toy, tmp_path):
    toy().train()
    steps = write(tmp_path / "run/metrics.jsonl", (tmp_path / "run/metrics.jsonl").read_text() + '{"mine": 1}\n')
    with pytest.raises(UsageError, match="lines that are not ours"):
        toy(resume=True).train()
    assert "mine" in steps.read_text()


def test_a_killed_loader_worker(toy):
    with pytest.raises(RunError, match="a loader worker died"):
        toy(NUM_WORKERS=1, END_EPOCH=50, HOOKS=[hook("KillWorkers")]).train()


class Undeliverable:
    """A batch whose worker dies while the training process takes it, as happens to a tensor in shared memory."""

    def __reduce__(self):
        return break_off, (os.getpid(),)


def break_off(worker):
    os.kill(worker, signal.SIGKILL)
    raise ConnectionResetError


def test_a_worker_that_dies_while_it_hands_a_batch_over(toy):
    def collate(samples):
        return Undeliverable() if torch.utils.data.get_worker_info() else torch.utils.data.default_collate(samples)

    task = toy(NUM_WORKERS=1, WORKER_START="fork")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(RunError, match="a loader worker died"):
        patch.setattr(type(task.training_data()), "collate_fn", staticmethod(collate))
        task.train()


def test_nan_weights_get_a_message(toy, tmp_path):
    weights = toy().model.state_dict()
    torch.save(weights | {"head.3.bias": torch.full((3,), torch.nan)}, tmp_path / "nan.pth")
    for mode in ("test", "train"):
        with pytest.raises(RunError, match=r"NaN\), in head\.3\.bias"):
            getattr(toy(weights=tmp_path / "nan.pth"), mode)()


def test_a_very_tall_image_is_drawn(classifier, tmp_path):
    data = shutil.copytree(classifier.pipe_cfg.DATA.ROOT, tmp_path / "data")
    for name in ("red", "blue"):  # so that one is a mistake, which is drawn
        tall = write(data / f"test/{name}/tall.png", np.full((70_000, 20, 3), (200, 40, 40), np.uint8))
    task = from_checkpoint(classifier, tmp_path / "out", data=data, VIS=True)
    task.test(), task.predict(tall)
    assert any("tall" in entry["file"] for entry in read_json(tmp_path / "out/eval/details.json")["worst"])
    assert (tmp_path / "out/predict/images/tall.png.jpg").exists()
