"""Whatever is given in place of a dataset or a photo is named for what it is, with a way on that works."""

import re
import runpy
import shlex
import shutil
import sys
import wave
from pathlib import Path

import pytest
from formats import write_labelled
from helpers import passing_frames, read_json, scenes, write, write_classes, write_video
from parts import part

from pipeline import UsageError, load, main, parse_args, read_dataset, read_image
from pipeline.data.source import MediaSource
from pipeline.imaging.images import read_image_size


@pytest.fixture(autouse=True)
def things(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_labelled(Path("export"), "yolo", {"train": scenes(2), "val": scenes(1)})
    write(Path("photo.jpg"), next(scenes(1))[0])
    Path("clips").mkdir()
    write_video(Path("clips/my clip.avi"), passing_frames(2))
    with wave.open("noise.wav", "w") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
    shutil.make_archive("packed", "zip", "export")
    shutil.make_archive("packed", "gztar", "export")
    write(Path("mine.yml"), "BASE: voc.yml\n")
    write(Path("best.pth"), b"weights")


def refusal(capsys, *words):
    with pytest.raises(SystemExit, match="2"):
        main(["check", *words])
    said = capsys.readouterr()
    assert "corrupt" not in said.err and "docs/" not in said.err and "holds a class" not in said.out
    return said.err


def commands(message, program="edgepipe"):
    return [shlex.split(line) for line in re.findall(rf"(?m)\b{program} ((?:train|label|predict|-m) .*)$", message)]


@pytest.mark.parametrize("flags", [[], ["--task", "boxes"], ["--task", "classes"], ["--cfg", "voc.yml"]])
def test_a_plain_folder_leads_to_anomaly_and_to_label(capsys, flags):
    for number in range(8):
        write(Path(f"my parts/{number}.png"), part(number)[0])
    message = refusal(capsys, "my parts", *flags)
    train, label = commands(message)
    assert "a folder of photos for each class" in message and "COCO" in message
    assert Path(parse_args(label).source).samefile("my parts") and train[0] == "train"
    main(["check", *train[1:]])
    assert read_json("results/check.json")["splits"]["train"]["classes"].keys() == {"good"}


@pytest.mark.parametrize("data", ["clips", "clips/my clip.avi"])
@pytest.mark.parametrize("flags", [[], ["--task", "classes"], ["--cfg", "voc.yml"]])
def test_a_video_as_data_leads_to_label_and_to_predict(capsys, data, flags):
    offered = [parse_args(words) for words in commands(refusal(capsys, data, *flags))]
    assert [args.mode for args in offered] == ["label", "predict"]
    assert all(Path(args.source).samefile("clips/my clip.avi") for args in offered)


@pytest.mark.parametrize("archive", ["packed.zip", "packed.tar.gz"])
def test_an_archived_export_is_unpacked_by_the_command_that_is_offered(capsys, monkeypatch, archive):
    ((_, module, *words),) = commands(refusal(capsys, archive), "python")
    monkeypatch.setattr(sys, "argv", [module, *words])
    runpy.run_module(module, run_name="__main__")
    assert len(read_dataset(words[-1])) == 3


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("noise.wav", "is a sound file"),
        ("photo.jpg", "edgepipe predict photo.jpg\n"),
        ("export/data.yaml", "such as export\n"),
        ("export/train/labels/train000.txt", "such as export\n"),
        ("mine.yml", "--cfg mine.yml"),
        ("best.pth", "--weights best.pth"),
        ("exports", "doesn't exist; did you mean export?"),
        ("no/where", "doesn't exist; give the folder"),
    ],
)
def test_other_things_as_data(capsys, data, message):
    assert message in refusal(capsys, data)


def test_a_video_among_the_photos_is_passed_over_unless_it_has_a_photo_s_name():
    root = write_classes(Path("classes"), {"train": 2, "val": 1})
    shutil.copy("clips/my clip.avi", root / "train/red")
    assert len(read_dataset(root)) == 9
    shutil.copy("clips/my clip.avi", root / "train/red/live.jpg")
    with pytest.raises(UsageError, match=r"live\.jpg: a video, not a photo.*DATA\.SKIP_CORRUPT=true"):
        read_dataset(root)


@pytest.mark.parametrize(
    ("file", "kind"),
    [("clips/my clip.avi", "a video"), ("noise.wav", "a sound file"), ("packed.zip", "an archive"),
     ("mine.yml", "a text file"), ("clips", "a folder")],
)  # fmt: skip
def test_what_is_no_photo_is_not_called_corrupt(bundle_of, file, kind):
    model = load(bundle_of("classifier"))
    contents = [Path(file).read_bytes()] if kind not in ("a text file", "a folder") else []
    for source in (file, *contents):
        with pytest.raises(UsageError, match=f"{kind}, not a photo"):
            read_image(source)
        with pytest.raises(UsageError, match=kind):
            model(source)


def test_a_damaged_photo_is_still_corrupt():
    with pytest.raises(ValueError, match="a corrupt image"):
        read_image_size(Path("photo.jpg").read_bytes()[:700], 100)


def test_predict_s_source_says_what_it_leaves_out(caplog):
    with pytest.raises(UsageError, match=r"noise\.wav is a sound file"):
        MediaSource("noise.wav", Path("results"), 100)
    with pytest.raises(UsageError, match=r"by itself.*my clip\.avi"):
        MediaSource("clips", Path("results"), 100)
    assert len(list(MediaSource("clips/my clip.avi", Path("results"), 100))) == 2
    shutil.copy("photo.jpg", "clips")
    assert [name for name, _ in MediaSource("clips", Path("results"), 100)] == ["photo.jpg"]
    assert re.search("videos.* left out", caplog.text)
