"""The package as pip installs it, and its types as a user's mypy sees them."""

import os
import re
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

from helpers import REPOSITORY, opts, read_json, write

# mypy must find the fault in each line that names one, and nothing else. No expression may be Any.
PROGRAM = """\
import edgepipe
from edgepipe.tasks import Detection

model = edgepipe.train("my_export", epochs=10)
print(model.test()["AP"] + 1)
answer = model("photo.jpg", threshold=0.5)
print(model.deploy(target="onnxruntime").name)

print(answer["labels"][0].upper(), answer.boxes.shape[1], model.classes[0], model.task, model.metrics["AP"])
print(edgepipe.load(task=Detection)(["a.jpg", "b.jpg"])[0].scores.size, edgepipe.__version__)
for frame in model.stream(0, lines={"door": [0, 1, 2, 3]}):
    print(frame["ids"][0] + frame["counts"]["door"]["cat"]["in"])

edgepipe.train("my_export", epoch=10)  # call-arg
edgepipe.train("my_export", epochs="10")  # arg-type
model.clases  # attr-defined
answer.box  # attr-defined
edgepipe.trian  # attr-defined
number: int = answer["labels"]  # assignment
"""
# Reading torch and the converters would take mypy minutes, and the program uses none of their types.
MYPY_CONFIG = """\
[mypy]
follow_imports = skip
[mypy-edgepipe.*,pipeline.*,numpy.*,PIL.*]
follow_imports = normal
"""


def run(*command, cwd, check=True):
    done = subprocess.run(command, cwd=cwd, env=os.environ | {"PYTHONPATH": ""}, capture_output=True, text=True)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done.stdout


def commit_copy(folder):
    """A repository with the working tree's files, but for any that .gitignore hides."""

    def skip(parent, names):
        unwanted = {"build", "results", "data", "tests"} if Path(parent) == REPOSITORY else set()
        return {name for name in names if name in unwanted or re.fullmatch(r"\..*|__pycache__|.*\.egg-info", name)}

    shutil.copytree(REPOSITORY, folder, ignore=skip), shutil.copy(REPOSITORY / ".gitignore", folder)
    run("git", "init", "-q", cwd=folder), run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "test", cwd=folder)
    return folder


def assert_typed(python, folder):
    write(folder / "program.py", PROGRAM), write(folder / "mypy.ini", MYPY_CONFIG)
    said = run(python, "-m", "mypy", "--strict", "--disallow-any-expr", "program.py", cwd=folder, check=False)
    found = {(int(line), code) for line, code in re.findall(r"(?m)^program.py:(\d+): error: .*\[(.*)\]$", said)}
    lines = enumerate(PROGRAM.splitlines(), 1)
    faults = {number: line.partition("# ")[2] for number, line in lines if "# " in line}
    assert found >= set(faults.items()) and {line for line, _ in found} == faults.keys(), said


def test_installed_outside_the_checkout_from_git_and_as_editable(tmp_path):
    # A new environment that borrows this one's libraries, but not its editable edgepipe.
    venv.create(tmp_path / "env")
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    write(site / "borrowed.pth", sysconfig.get_path("purelib"))
    python, command, mine = tmp_path / "env/bin/python", tmp_path / "env/bin/edgepipe", tmp_path / "mine"
    install = [python, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-compile"]
    source = commit_copy(tmp_path / "source")

    run(*install, "--ignore-installed", f"git+{source.as_uri()}", cwd=tmp_path)  # by way of a wheel
    assert {path.name for path in site.glob("*/") if path.name.isalpha()} == {"edgepipe", "pipeline"}
    # The user's folder has a dataset/, a model/ and an eval.py of its own.
    run(command, "init", "mine", cwd=tmp_path), write(mine / "eval.py", "raise SystemExit('not this one')")
    run(command, "train", "--cfg", "demo.yml", *opts(MAX_STEPS=3, MAX_IMAGES=4, VIS=False), cwd=mine)
    assert "Loaded pretrained weights" in (mine / "results/log.txt").read_text()
    assert read_json(mine / "results/deploy/verification.json")["passed"]
    assert (mine / "results/deploy/cpp/edgepipe.h").exists()
    page = "pipeline/review/page"
    assert set(os.listdir(site / page)) == set(os.listdir(REPOSITORY / page))
    assert_typed(python, tmp_path / "typed")

    run(*install, "--editable", source, cwd=tmp_path)
    assert not (site / "pipeline/api.py").exists()
    run(python, "-m", "edgepipe", "check", "--cfg", "demo.yml", "--output", "checked", cwd=mine)
    assert_typed(python, tmp_path / "typed")
