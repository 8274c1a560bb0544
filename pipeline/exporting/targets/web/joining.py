"""Joins the modules of deploy/web/ into a bundle's one infer.mjs.

They import each other on single lines, and no two define the same name. So, without those lines and in the right
order, they are one valid module.
"""

import json
import re
from graphlib import TopologicalSorter
from pathlib import Path

from pipeline.scripts import BUILT_IN

SOURCES = BUILT_IN / "deploy/web"
SCRIPT = "infer.mjs"
IMPORT = re.compile(r'^import \{.*\} from "(\..*)";\n', re.MULTILINE)
DECLARED_EXPORT = re.compile(r"^export (?=\w)", re.MULTILINE)  # only the list in infer.mjs itself stays public


def joined_script(manifest: str) -> str:
    """Return the text of infer.mjs for the bundle whose manifest has that file name."""
    dependencies: dict[Path, list[Path]] = {}
    pending = [SOURCES / SCRIPT]
    while pending:
        path = pending.pop()
        if path not in dependencies:
            dependencies[path] = [(path.parent / name).resolve() for name in IMPORT.findall(path.read_text("utf-8"))]
            pending += dependencies[path]
    texts = (path.read_text("utf-8") for path in TopologicalSorter(dependencies).static_order())
    *modules, entry = (DECLARED_EXPORT.sub("", IMPORT.sub("", text)) for text in texts)
    head, _, tail = entry.partition("\n\n")
    joined = "\n".join([f"{head}\n", *(f"// {'-' * 77}\n{module}" for module in modules), tail])
    return joined.replace('"@manifest@"', json.dumps(manifest))
