"""Joins the sources of a page that ships in a bundle.

The modules import each other on single lines, and no two define the same name. So, without those lines and in the
right order, they are one valid module.
"""

import re
from pathlib import Path

from pipeline.exporting.proof.infer_file import import_order

SHARED_STYLE = Path(__file__).parents[2] / "report/style.css"
IMPORT = re.compile(r'^import \{.*\} from "(\..*)";\n', re.MULTILINE)
DECLARED_EXPORT = re.compile(r"^export (?=\w)", re.MULTILINE)  # only the entry's own list stays public


def style_sheet(layout: Path) -> str:
    """Return the style sheet that all pages share, followed by one page's own."""
    return "\n".join(path.read_text("utf-8") for path in (SHARED_STYLE, layout))


def joined_modules(entry: Path) -> str:
    """Return the entry's opening comment, then all that it imports, and then the rest of it."""
    texts = (path.read_text("utf-8") for path in import_order(entry.resolve(), _imports_of))
    *modules, last = (DECLARED_EXPORT.sub("", IMPORT.sub("", text)) for text in texts)
    head, _, tail = last.partition("\n\n")
    return "\n".join([f"{head}\n", *(f"// {'-' * 77}\n{module}" for module in modules), tail])


def _imports_of(path: Path) -> list[Path]:
    return [(path.parent / name).resolve() for name in IMPORT.findall(path.read_text("utf-8"))]
