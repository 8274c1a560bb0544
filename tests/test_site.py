"""The manual's pages, and the site that is built from them."""

import inspect
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from helpers import REPOSITORY, python
from manual import PAGES

import pipeline


def test_the_site_builds_without_a_warning_has_every_public_name_and_needs_no_other_host(tmp_path):
    pytest.importorskip("sphinx")
    flags = re.search(r"sphinx-build (.*)", (REPOSITORY / "Makefile").read_text())[1]
    words = [word.replace("build", str(tmp_path)) for word in shlex.split(flags)]
    python(Path(sys.executable).with_name("sphinx-build"), *words, cwd=REPOSITORY, check=0)

    site = tmp_path / "site"
    assert "Which command do I need?" in (site / "index.html").read_text()
    reference, index = (site / "docs/api.html").read_text(), (site / "searchindex.js").read_text()
    for name in pipeline.__all__:
        value = getattr(pipeline, name)
        for full_name in [f"{name}.{member}" for member in value.__all__] if inspect.ismodule(value) else [name]:
            assert f'id="edgepipe.{full_name}"' in reference and f'"edgepipe.{full_name}"' in index
    assert '<dt class="field-odd">Type' not in reference, "a property's sentence was taken for its type"
    loads_from_elsewhere = r"""(src=|<link[^>]* href=|url\(|@import )["']?(https?:)?//"""
    for file in (*site.rglob("*.html"), *site.rglob("*.css")):
        assert not re.search(loads_from_elsewhere, text := file.read_text()) and str(REPOSITORY) not in text, file


def test_the_written_references_are_current():
    for name, page in runpy.run_path(REPOSITORY / "docs/write_references.py")["PAGES"].items():
        assert page() == (REPOSITORY / "docs" / name).read_text(), "run make docs"


def test_the_readme_leads_to_every_page():
    manual = (REPOSITORY / "README.md").read_text().partition("## The manual")[2]
    assert [page.name for page in REPOSITORY.glob("docs/*.md") if f"(docs/{page.name})" not in manual] == []


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_a_page_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], target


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
