"""The commands and code in the docs, run on miniature data."""

import re
import runpy
import shlex
import shutil

import pytest
import timm
import torch
from formats import write_labelled
from helpers import (
    ODD_NAMES,
    REPOSITORY,
    SMALL_CLASSIFIER,
    SMALL_DETECTOR,
    SMALL_INSPECTOR,
    dotted,
    python,
    read_json,
    scenes,
    write,
    write_classes,
    written_config,
)
from parts import write_parts
from stand_ins import write_onnx

from pipeline import main
from pipeline.config.load import dump_config
from pipeline.run.options import Options
from pipeline.tasks import Detection

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python|yaml)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_a_page_s_commands_and_code_run(page, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, form in (("my_export", "yolo"), ("my_voc", "voc")):
        write_labelled(tmp_path / folder, form, {"train": scenes(5), "val": scenes(2, seed=1)})
    write_classes(tmp_path / "my_photos", {"train": 2, "val": 1})
    write(tmp_path / "photo.jpg", next(scenes(1))[0])
    if page.name == "anomaly.md":
        write_parts(tmp_path / "parts", good=8).joinpath("train/good").rename("my_good_parts")
    if page.name == "outside.md":
        write_labelled(tmp_path / "my_export", "yolo", {"train": scenes(5, ODD_NAMES), "val": scenes(2, ODD_NAMES)})
        shutil.copy(request.getfixturevalue("yolo_file"), "best.onnx")
        write_onnx(tmp_path / "features.onnx", torch.nn.Conv2d(3, 2, 1), (1, 3, 8, 8))
        torch.save(timm.create_model("test_resnet").state_dict(), "resnet.pth")
    # A config in the working directory is found first, and may extend the built-in one of its name.
    for name, keys in (
        ("yolo", SMALL_DETECTOR),
        ("voc", SMALL_DETECTOR),
        ("imagefolder", SMALL_CLASSIFIER),
        ("anomaly", SMALL_INSPECTOR),
    ):
        if page.name != "outside.md":  # whose models bring their own
            cfg = written_config(Options(f"{name}.yml", opts=dotted(keys | {"END_EPOCH": 1})), check=False)
            write(tmp_path / f"{name}.yml", dump_config(cfg))
    for language, text in blocks(page):
        if language == "python":
            exec(text, {"__name__": "docs"})
        elif language == "yaml":
            Detection.from_config(write(tmp_path / "page.yml", text))
        for program, *words in (shlex.split(line, comments=True) for line in text.splitlines() if language == "sh"):
            if program == "edgepipe":
                main(words)
            elif program == "python":
                python(*words, cwd=".", check=0)
            elif program == "cd":
                monkeypatch.chdir(words[0])
            elif program == "make":
                assert f"\n{words[0]}:" in (REPOSITORY / "Makefile").read_text()
            else:
                assert program == "pip"  # installing has a test of its own


def test_the_config_reference_is_current():
    page = runpy.run_path(REPOSITORY / "docs/write_config_page.py")["page"]()
    assert page == (REPOSITORY / "docs/config.md").read_text(), "run make docs"


@pytest.mark.parametrize(
    "page", [*PAGES, REPOSITORY / "CHANGELOG.md", REPOSITORY / "CONTRIBUTING.md"], ids=lambda page: page.name
)
def test_links_lead_to_a_page_and_a_heading(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], target


def test_the_example_project_and_its_distillation(tmp_path):
    project = shutil.copytree(
        REPOSITORY / "examples/digits", tmp_path / "digits", ignore=shutil.ignore_patterns("results")
    )
    python(project / "task.py", "--cfg", project / "digits.yml", "--mode", "train", cwd=tmp_path, check=0)
    python(project / "distil.py", "--cfg", project / "distil.yml", "--mode", "train", cwd=tmp_path, check=0)
    for name in ("teacher", "student"):
        assert read_json(tmp_path / f"results/{name}/deploy/verification.json")["metric"]["ncnn"] > 0.85
    assert "loss/teacher" in (tmp_path / "results/student/summary.csv").read_text()
    shutil.rmtree(tmp_path / "results/teacher")
    python(project / "distil.py", "--cfg", project / "distil.yml", "--mode", "deploy", cwd=tmp_path, check=0)


def test_the_architecture_page_names_only_what_exists():
    page = (REPOSITORY / "docs/architecture.md").read_text()
    tree = re.findall(r"(?m)^  (\S+)", page)
    paths = [*tree, *re.findall(r"`([\w<>]+/[\w<>/.]*)`", page)]
    assert len(paths) > 40
    for path in paths:
        pattern = re.sub(r"<\w+>", "*", path).rstrip("/")
        assert any(any(root.glob(pattern)) for root in (REPOSITORY, REPOSITORY / "pipeline")), path
    folders = {folder.parent.name for folder in REPOSITORY.glob("pipeline/*/__init__.py")}
    assert folders == {path.partition("/")[0] for path in tree if "/" in path}
