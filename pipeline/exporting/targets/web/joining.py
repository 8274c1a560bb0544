"""Joins the sources in deploy/web/ into a bundle's one infer.mjs and its one index.html."""

import json

from pipeline.exporting.proof.javascript import joined_modules, style_sheet
from pipeline.scripts import BUILT_IN

PAGE = "index.html"
SCRIPT = "infer.mjs"
SOURCES = BUILT_IN / "deploy/web"


def joined_script(manifest: str) -> str:
    """Return the infer.mjs of the bundle whose manifest has that file name."""
    return joined_modules(SOURCES / SCRIPT).replace('"@manifest@"', json.dumps(manifest))


def joined_page() -> str:
    """Return index.html with its style and its script inside, so that it can say why when no other file loads."""
    page, style = (SOURCES / PAGE).read_text("utf-8"), style_sheet(SOURCES / "page/layout.css")
    return page.replace("@style@", style).replace("@script@", joined_modules(SOURCES / "page/main.mjs"))
