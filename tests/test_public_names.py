"""The names that the manual shows."""

import inspect
import re

import pytest
from helpers import REPOSITORY, python

import pipeline

MANUAL = "\n".join(page.read_text() for page in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")])


def test_every_name_that_the_manual_takes_from_the_package_is_listed_by_dir():
    dotted = re.findall(r"(?<![\w/])(?:pipeline|edgepipe)\.(\w+)", MANUAL)
    imported = re.findall(r"from (?:pipeline|edgepipe) import (\w+(?:, \w+)*)", MANUAL)
    names = {*dotted, *", ".join(imported).split(", ")} - {"h", "args"}  # the C++ header; and `args` parses on access
    assert len(names) > 10 and names <= set(dir(pipeline))


@pytest.mark.parametrize(
    ("heading", "owner", "least"),
    [("The Pipeline class", pipeline.Pipeline, 20), ("Subclassing a built-in task", pipeline.tasks.Keypoints, 5)],
)
def test_every_member_in_the_manual_s_tables_of_hooks_exists(heading, owner, least):
    section = re.search(rf"## {heading}(.*?)\n## ", MANUAL, re.DOTALL)[1]
    hooks = re.findall(r"`(\w+)\(", "".join(re.findall(r"(?m)^\| (.*?) \|", section)))
    assert len(hooks) > least and set(hooks) <= set(dir(owner))


@pytest.mark.parametrize("name", [name for name in pipeline.__all__ if inspect.isfunction(getattr(pipeline, name))])
def test_a_public_function_describes_its_arguments(name):
    function = getattr(pipeline, name)
    described = re.findall(r"(?m)^    (\w+): ", inspect.getdoc(function).partition("Args:")[2])
    assert set(inspect.signature(function).parameters) <= set(described)


def test_the_product_s_name_lists_the_same_names_without_loading_a_library():
    code = "import edgepipe, sys; print(*dir(edgepipe)); assert not {'numpy', 'torch'} & set(sys.modules)"
    assert python("-c", code, cwd=REPOSITORY, check=0).stdout.split() == dir(pipeline)
