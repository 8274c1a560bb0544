"""Joins the sources in deploy/web/ into a bundle's one infer.mjs and its one index.html.

The modules import each other on single lines, and no two define the same name. So, without those lines and in the
right order, they are one valid module.
"""

import json
import re
from pathlib import Path

from pipeline.exporting.proof.infer_file import import_order
from pipeline.scripts import BUILT_IN

PAGE = "index.html"
SCRIPT = "infer.mjs"
SOURCES = BUILT_IN / "deploy/web"
STYLE_SHEETS = (Path(__file__).parents[3] / "report/style.css", SOURCES / "page/layout.css")
IMPORT = re.compile(r'^import \{.*\} from "(\..*)";\n', re.MULTILINE)
DECLARED_EXPORT = re.compile(r"^export (?=\w)", re.MULTILINE)  # only the list in infer.mjs itself stays public


def joined_script(manifest: str) -> str:
    """Return the infer.mjs of the bundle whose manifest has that file name."""
    return _joined_modules(SOURCES / SCRIPT).replace('"@manifest@"', json.dumps(manifest))


def joined_page() -> str:
    """Return index.html with its style and its script inside, so that it can say why when no other file loads."""
    style = "\n".join(path.read_text("utf-8") for path in STYLE_SHEETS)
    page = (SOURCES / PAGE).read_text("utf-8")
    return page.replace("@style@", style).replace("@script@", _joined_modules(SOURCES / "page/main.mjs"))


def _joined_modules(entry: Path) -> str:
    """Return the entry's opening comment, then all that it imports, and then the rest of it."""
    texts = (path.read_text("utf-8") for path in import_order(entry.resolve(), _imports_of))
    *modules, last = (DECLARED_EXPORT.sub("", IMPORT.sub("", text)) for text in texts)
    head, _, tail = last.partition("\n\n")
    return "\n".join([f"{head}\n", *(f"// {'-' * 77}\n{module}" for module in modules), tail])


def _imports_of(path: Path) -> list[Path]:
    return [(path.parent / name).resolve() for name in IMPORT.findall(path.read_text("utf-8"))]
