"""Sphinx's settings for the site: make docs

The sources are the repository's own Markdown files, so a link works both there and on the site. What only Sphinx can
show, the navigation and the API reference, is added to a page as it is read.
"""

import inspect
import shutil
from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx

import edgepipe

NAVIGATION = {
    "Start": ["walks"],
    "Train": ["data", "training", "starts", "python", "report", "review", "better_data", "anomaly", "recipes"],
    "Other models": ["teachers", "outside", "task"],
    "Deploy": ["deploying", "runtimes", "cameras", "service", "manifest"],
    "Reference": ["commands", "config", "api", "benchmarks", "model_card"],
    "Project": ["../CHANGELOG", "architecture", "../CONTRIBUTING", "../recipes/pretrain/README"],
}
EVERYDAY_NAMES = ["train", "load", "Model", "ModelAnswer", "Stream", "export"]
OWN_TASK_NAMES = ["Pipeline", "read_dataset", "Photos", "Photo"]
NEVER_CONSTRUCTED = {"Model", "ModelAnswer", "Stream", "Photos", "Photo", "Logger"}  # by a user, who is given them
SUBCLASSES_ONLY = {"tasks", "decoders"}  # the modules whose classes only fill in the members of a base

project, release = "edgepipe", edgepipe.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md", "recipes/*/README.md"]
exclude_patterns = [".*", "build", "data", "results", "tests"]  # large folders, which need no search

myst_heading_anchors = 3
smartquotes = False  # it would make a dash of a flag's two hyphens
default_role = "literal"  # so backticks mean in a docstring what they mean in Markdown

autodoc_default_options = {"members": True, "special-members": "__call__", "member-order": "bysource"}
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True  # a default's value may be a path of this machine
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_use_ivar = True
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"edgepipe {release}"
html_copy_source = html_show_copyright = False
html_static_path, html_css_files = ["site.css"], ["site.css"]


def navigation() -> Iterator[str]:
    for caption, pages in NAVIGATION.items():
        yield "\n".join(
            ["```{toctree}", ":hidden:", f":caption: {caption}", *(f"docs/{page}" for page in pages), "```"]
        )


def api_reference() -> Iterator[str]:
    """Yield a section for each group of public names, and for each public module."""
    modules = [name for name in edgepipe.__all__ if inspect.ismodule(getattr(edgepipe, name))]
    groups = {"Training and using a model": EVERYDAY_NAMES, "A task of your own": OWN_TASK_NAMES}
    groups["Other names"] = sorted({*edgepipe.__all__} - {*modules, *EVERYDAY_NAMES, *OWN_TASK_NAMES})
    for title, names in groups.items():
        yield f"## {title}"
        yield from (api_entry(name) for name in names)
    for name in modules:
        yield f"## edgepipe.{name}"
        yield directive(f"automodule:: edgepipe.{name}", has_members=False)
        members = getattr(edgepipe, name).__all__
        yield from (api_entry(f"{name}.{member}", name not in SUBCLASSES_ONLY) for member in members)


def api_entry(name: str, has_members: bool = True) -> str:
    if not inspect.isclass(attrgetter(name)(edgepipe)):
        return directive(f"autofunction:: edgepipe.{name}")
    return directive(f"autoclass:: edgepipe.{name}{'()' if name in NEVER_CONSTRUCTED else ''}", has_members)


def directive(line: str, has_members: bool = True) -> str:
    options = [] if has_members else ["   :no-members:", "   :no-special-members:"]
    return "\n".join(["```{eval-rst}", f".. {line}", *options, "```"])


def extend_page(app: Sphinx, name: str, source: list[str]) -> None:
    if additions := {root_doc: navigation, "docs/api": api_reference}.get(name):
        source[0] = "\n\n".join([source[0], *additions()])


def swap_in_properties(old: str, new: str, app: Sphinx, kind: str, *details: Any) -> None:
    """Replace text in a property's docstring, whose lines are the event's last argument."""
    if kind in ("property", "attribute"):
        lines = details[-1]
        lines[:] = [line.replace(old, new) for line in lines]


def write_index(app: Sphinx, error: Exception | None) -> None:
    """Put the front page where a web server looks for it."""
    if not error:
        shutil.copyfile(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", extend_page)
    # Napoleon, at priority 500, would take all that comes before a colon for the property's type.
    app.connect("autodoc-process-docstring", partial(swap_in_properties, ":", "<colon>"), priority=400)
    app.connect("autodoc-process-docstring", partial(swap_in_properties, "<colon>", ":"), priority=600)
    app.connect("build-finished", write_index)
