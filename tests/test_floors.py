"""Imports go one way: down the core's floors, and from a script only to the core's public names and its own folder."""

import ast
import graphlib
import inspect
import re
from importlib import import_module

import pytest
from helpers import REPOSITORY

import pipeline

SCRIPT_FOLDERS = ("dataset", "model", "eval", "deploy")


def module_name(path):
    """As it is when installed."""
    parts = path.relative_to(REPOSITORY).with_suffix("").parts
    return ".".join(["pipeline", *parts[parts[0] == "pipeline" :]]).removesuffix(".__init__")


SOURCES = [path for folder in ("pipeline", *SCRIPT_FOLDERS) for path in (REPOSITORY / folder).rglob("*.py")]
MODULES = {module_name(path): path for path in SOURCES if "_starter" not in path.parts}
del MODULES["pipeline"]  # which imports its names only when they are used
HOMES = {f"pipeline.{name}": f"pipeline{home}" for home, names in pipeline._HOMES.items() for name in names}


def top(module):
    return module.split(".")[1]


def imports(module):
    """Each dotted name that a module imports, anywhere in its file, and whether it does so relatively."""
    path = MODULES[module]
    package = module.split(".") if path.name == "__init__.py" else module.split(".")[:-1]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            yield from ((".".join(filter(None, [*base, node.module, a.name])), bool(node.level)) for a in node.names)


def loaded_by_name(module):
    """The script that each call of load_builtin names."""
    for node in ast.walk(ast.parse(MODULES[module].read_bytes())):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "load_builtin":
            assert isinstance(node.args[0], ast.Constant), f"{module} loads a script whose name can't be followed"
            yield f"pipeline.{node.args[0].value}"


def imported(module):
    names = [HOMES.get(name, name) for name, _ in imports(module)]
    return {name if name in MODULES else name.rpartition(".")[0] for name in names} & MODULES.keys()


def core_reached(module, graph):
    """The modules of the core that it needs, by itself or through scripts."""
    reached, waiting = set(), list(graph[module])
    while waiting:
        name = waiting.pop()
        if name not in reached:
            reached.add(name)
            waiting += graph[name] if top(name) in SCRIPT_FOLDERS else []
    return {name for name in reached if top(name) not in SCRIPT_FOLDERS}


def floors():
    """Each folder's and loose file's place in the tree of docs/architecture.md, from the top."""
    page = (REPOSITORY / "docs/architecture.md").read_text()
    lines = re.search(r"(?m)^pipeline/\n((?:  .*\n)+)", page)[1].splitlines()
    return {name: place for place, line in enumerate(lines) for name in re.findall(r"(?<= )(\w+)(?:/|\.py)", line)}


def test_every_part_of_the_core_has_a_floor():
    assert {top(module) for module in MODULES} - set(SCRIPT_FOLDERS) == floors().keys()
    assert len([path for path in (REPOSITORY / "pipeline").iterdir() if path.is_file()]) <= 12


def test_imports_go_down_the_floors_and_never_in_a_circle():
    graphlib.TopologicalSorter({module: imported(module) for module in MODULES}).prepare()
    graph, place = {module: imported(module) | set(loaded_by_name(module)) for module in MODULES}, floors()
    for module in (module for module in MODULES if top(module) not in SCRIPT_FOLDERS):
        above = [name for name in core_reached(module, graph) if place[top(name)] < place[top(module)]]
        assert not above, f"{module} needs {above}"


@pytest.mark.parametrize("folder", ["pipeline", *SCRIPT_FOLDERS])
def test_a_script_is_imported_only_from_its_own_folder(folder):
    modules = [module for module, path in MODULES.items() if path.is_relative_to(REPOSITORY / folder)]
    assert modules
    for module in modules:
        for name, relative in imports(module):
            home = name.removeprefix("pipeline.").partition(".")[0]
            assert home not in SCRIPT_FOLDERS or (home == folder and relative), f"{module} imports {name}"


def test_scripts_and_tasks_import_no_private_module_and_few_underscore_members_are_used():
    for module in (module for module in MODULES if top(module) in ("tasks", *SCRIPT_FOLDERS)):
        for name, relative in imports(module):
            assert top(name) == top(module) if relative else not name.startswith("pipeline._"), f"{module}: {name}"
    assert sum(path.read_text().count("noqa: SLF001") for path in SOURCES) <= 20  # ruff finds the rest


def contracts():
    for module in MODULES:
        for node in ast.walk(ast.parse(MODULES[module].read_bytes())):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "load_builtin":
                yield node.args[0].value, getattr(import_module(module), node.args[1].id)


def test_each_script_meets_the_protocol_that_it_is_loaded_with():
    found = set(contracts())
    assert len(found) > 10
    for name, protocol in found:
        script = import_module(f"pipeline.{name}")
        assert all(hasattr(script, member) for member in vars(protocol).get("__annotations__", ())), name
        for member, function in inspect.getmembers(protocol, inspect.isfunction):
            if not member.startswith("_"):
                _, *parameters = inspect.signature(function).parameters
                assert list(inspect.signature(getattr(script, member)).parameters) == parameters, f"{name}.{member}"
