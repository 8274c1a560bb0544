"""The examples in the manual and in the public docstrings, run on miniature data. CONTRIBUTING.md has the rules."""

import doctest
import inspect
import json
import runpy
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from filelock import FileLock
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
    require_target,
    scenes,
    write,
    written_config,
)
from manual import PAGES, blocks, inline_commands, write_inputs
from reviews import reviewing

import edgepipe
from pipeline import main, parse_args, tasks
from pipeline.cli.commands import COMMANDS
from pipeline.cli.parser import parse
from pipeline.config.load import dump_config
from pipeline.run.options import Options
from pipeline.run.read_config import read_config
from pipeline.tasks import Detection

SMALL_CONFIGS = dict.fromkeys(("detection", "yolo", "voc"), SMALL_DETECTOR)
SMALL_CONFIGS |= {"imagefolder": SMALL_CLASSIFIER, "anomaly": SMALL_INSPECTOR}
FIRST_COMMAND = ["edgepipe", "train", "my_export"]  # many pages start with it, so it runs once for all
PUBLIC_TEACHER = "hf://facebook/detr-resnet-50"  # for which that run stands in


def page_name(page):
    return str(page.relative_to(REPOSITORY))


def write_small_configs(folder, epochs=1, deploys=False):
    """These are found before the built-in ones. Deploying is most of a small training, so only the shared one does."""
    keys = {"END_EPOCH": epochs, "AFTER_TRAIN": deploys}
    for name, small in SMALL_CONFIGS.items():
        cfg = written_config(Options(f"{name}.yml", opts=dotted(small | keys)), check=False)
        write(folder / f"{name}.yml", dump_config(cfg))


def run_script(script, *words):
    """Runs a task's script in this process, which has the libraries loaded. Its own modules stay apart from others'."""
    project = Path(script).resolve().parent
    own_names = {path.stem for path in project.glob("*.py")} | {"dataset", "model"}

    def take_own_modules():
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in own_names}

    others = take_own_modules()
    try:
        with mock.patch.multiple(sys, argv=[str(script), *map(str, words)], path=[str(project), *sys.path]):
            runpy.run_path(str(Path(script).absolute()), run_name="__main__")  # as Python does; a worker reads it
    finally:
        take_own_modules()
        sys.modules.update(others)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The reader's working directory. What has tests of its own, and takes long, is cut short."""
    monkeypatch.chdir(tmp_path)
    ladder = Detection.ladder
    monkeypatch.setattr(Detection, "ladder", lambda task: ladder(task)[:1])
    return tmp_path


@pytest.fixture
def copy_first_run(shared, folder):
    def copy(output):
        first = shared / "manual"
        with FileLock(shared / "manual.lock"), pytest.MonkeyPatch.context() as patch:
            if not (first / "results").exists():
                write_inputs(first, "my_export")
                patch.chdir(first)
                write_small_configs(first, epochs=10, deploys=True)
                main(FIRST_COMMAND[1:])
        shutil.copytree(first / "results", output, dirs_exist_ok=True)

    return copy


@pytest.fixture
def run_command(copy_first_run, monkeypatch):
    def run(command):
        program, *words = command
        if "web" in words:
            require_target("web")
        if "my_tracks" in words:
            pytest.importorskip("trackeval")
        if command in (FIRST_COMMAND, [*FIRST_COMMAND, "--output", "results/first"]):
            copy_first_run(parse_args(words).output or "results")
        elif command[:2] == ["edgepipe", "review"]:  # the reader passes every photo
            with reviewing(Path(words[1])) as tab:
                assert not tab.decide("accept", *tab.cards("photos"))
        elif program == "edgepipe":
            if PUBLIC_TEACHER in words:
                copy_first_run("stand_in")
            main(["stand_in" if word == PUBLIC_TEACHER else word for word in words])
        elif command[:2] == ["python", "task.py"]:
            run_script(*words)
        elif program == "python":
            python(*words, cwd=".", check=0)
        elif program == "cd":
            monkeypatch.chdir(*words)
        else:
            pytest.fail(f"{program} can't run here; say why above the block, as <!-- not run: ... -->")

    return run


def runnable(page):
    return [block for block in blocks(page) if not block.reason and block.language not in ("text", "json")]


@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=page_name)
def test_a_page_s_examples_run(page, folder, run_command, request):
    write_inputs(folder, "".join(block.text for block in runnable(page)))
    if page.name == "outside.md":  # whose models bring their own configs and classes
        shutil.copy(request.getfixturevalue("yolo_file"), "best.onnx")
        write_labelled(folder / "my_export", "yolo", {"train": scenes(16, ODD_NAMES), "val": scenes(4, ODD_NAMES)})
    else:
        write_small_configs(folder, deploys=page.name == "walks.md")
    variables = {"__name__": "docs"}
    for block in runnable(page):
        if block.file:
            write(Path(block.file), block.text)
        elif block.language == "python":
            exec(compile(block.text, page.name, "exec"), variables)
        elif block.language == "yaml":
            Detection.from_config(write(folder / "page.yml", block.text))
        else:
            assert block.language == "sh", "say above the block why it can't run, as <!-- not run: ... -->"
            for command in block.commands:
                run_command(command)


@pytest.fixture(scope="module")
def model_keys():
    """The MODEL keys of all built-in tasks."""
    sections = (getattr(tasks, name).from_config({}).load_default_model_cfg() for name in tasks.__all__)
    return {name: key for section in sections for name, key in section.items()}


def assert_accepted(words, model_keys):
    """The real parser takes the words, and the real config their keys and values."""
    if len(words) == 1 and words[0] in COMMANDS:  # a sentence may name a command alone
        return
    options = Options.from_args(parse(words, COMMANDS))
    read_config(replace(options, cfg=options.cfg or {}), model_keys)


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_what_is_not_run_is_well_formed(page, model_keys):
    commands = inline_commands(page)
    for block in blocks(page):
        commands += block.commands if block.reason else []
        if block.language == "python":
            compile(block.text, page.name, "exec")
        elif block.language == "json":
            json.loads(block.text)
    for program, *words in commands:
        if program == "edgepipe":
            assert_accepted(words, model_keys)
        elif program == "python" and words[0] == "run.py" and words[1:]:
            assert_accepted(words[1:], model_keys)
        elif (
            program == "python" and words[0] in ("task.py", "pretrain.py") and words[1:]
        ):  # which have keys of their own
            parse_args(words[1:])
        elif program == "python" and words[0].startswith(("benchmarks/", "tests/")):
            assert (REPOSITORY / words[0]).is_file()
        elif program == "make":
            assert f"\n{words[0]}:" in (REPOSITORY / "Makefile").read_text()


def public_names():
    names = {name: getattr(edgepipe, name) for name in edgepipe.__all__}
    modules = filter(inspect.ismodule, names.values())
    return names | {name: getattr(module, name) for module in modules for name in module.__all__}


def docstring_examples():
    """The examples of each public name, and of a public class's methods, by their owner's name."""
    owners = public_names()
    for value in filter(inspect.isclass, list(owners.values())):
        methods = inspect.getmembers(value, lambda member: inspect.isfunction(member) or inspect.ismethod(member))
        owners |= {method.__qualname__: method for name, method in methods if name == "__call__" or name[0] != "_"}
    found = {name: doctest.DocTestParser().get_examples(owner.__doc__ or "") for name, owner in owners.items()}
    return {name: examples for name, examples in found.items() if examples}


@pytest.mark.parametrize("name", docstring_examples())
def test_a_docstring_s_example_runs(name, folder, copy_first_run):
    examples = docstring_examples()[name]
    text = "".join(example.source for example in examples)
    write_inputs(folder, text)
    write_small_configs(folder)
    if "results/first" in text:
        copy_first_run("results/first")
    variables = {"edgepipe": edgepipe, "np": np, **public_names()}
    for example in examples:
        code = compile(example.source, name, "exec")
        if not example.options.get(doctest.SKIP):
            exec(code, variables)


def test_the_example_project_and_its_distillation(folder):
    project = shutil.copytree(
        REPOSITORY / "examples/digits", folder / "digits", ignore=shutil.ignore_patterns("results")
    )
    run_script(project / "task.py", "train", "--cfg", project / "digits.yml")
    run_script(project / "distil.py", "--cfg", project / "distil.yml", "--mode", "train")
    for name in ("teacher", "student"):
        assert read_json(folder / f"results/{name}/deploy/verification.json")["metric"]["ncnn"] > 0.85
    assert "loss/teacher" in (folder / "results/student/summary.csv").read_text()
    shutil.rmtree(folder / "results/teacher")
    run_script(project / "distil.py", "deploy", "--cfg", project / "distil.yml")
