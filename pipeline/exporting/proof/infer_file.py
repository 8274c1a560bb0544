"""Joins the modules of runtime/ that a bundle needs into its one infer.py.

Those modules import each other only as `from .module import name`, and no two define the same name. So, without
those imports and in the right order, they are one valid file.
"""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

from pipeline.runtime.backends.backend import Backend
from pipeline.runtime.kinds import KINDS

INFER = "infer.py"
RUNTIME = Path(__file__).parents[2] / "runtime"
# Programs open several bundles with one infer.py, such as a detector and a classifier. For these, they always could.
IN_EVERY_BUNDLE = ("raw", "custom", "classes", "boxes", "points", "masks")


def joined_runtime(kind: str, backend: type[Backend]) -> str:
    """The text of infer.py for a bundle with that kind of answer and that backend."""
    kinds = [each.name for each in KINDS if each.name in (*IN_EVERY_BUNDLE, kind)]
    lists = {
        "kinds": _listing("KINDS", {name: name.upper() for name in kinds}),
        "backends": _listing("BACKENDS", {backend.name: backend.__name__}),
    }
    parts = _parts_needed({RUNTIME / folder / "__init__.py": text for folder, text in lists.items()})
    *pieces, package = parts
    sections = [f"# {'-' * 78}\n{_as_comment(piece.title)}\n\n\n{piece.body}" for piece in pieces]
    head = f'"""{package.title}\n"""\n\n{_import_lines(parts)}\n\n{package.body}'
    return "\n\n\n".join([head, *sections, 'if __name__ == "__main__":\n    sys.exit(main())\n'])


def _as_comment(text: str) -> str:
    return "\n".join(f"# {line}".rstrip() for line in text.splitlines())


def _listing(name: str, members: dict[str, str]) -> str:
    """The text that stands in for a folder's __init__.py: a list of only those members, each from its module."""
    imports = "".join(f"from .{module} import {member}\n" for module, member in members.items())
    return f'"""The {name.lower()} in this file."""\n{imports}{name} = [{", ".join(members.values())}]\n'


class _Part:
    """One module, taken apart into its docstring, its imports and the rest of its text."""

    def __init__(self, path: Path, text: str) -> None:
        module = ast.parse(text)
        imports = [node for node in module.body if isinstance(node, ast.Import | ast.ImportFrom)]
        own = [node for node in imports if isinstance(node, ast.ImportFrom) and node.level]
        self.title = ast.get_docstring(module) or ""
        self.needs = [_module_file(path, node) for node in own]
        self.libraries = [node for node in imports if node not in own]
        self.body = "\n".join(text.splitlines()[imports[-1].end_lineno :]).strip()


def _module_file(importer: Path, node: ast.ImportFrom) -> Path:
    path = importer.parents[node.level - 1].joinpath(*(node.module or "").split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def _parts_needed(stand_ins: dict[Path, str]) -> list[_Part]:
    """The package's own module last, after all that it needs."""
    parts: dict[Path, _Part] = {}
    waiting = [RUNTIME / "__init__.py"]
    while waiting:
        path = waiting.pop()
        if path not in parts:
            parts[path] = _Part(path, stand_ins.get(path) or path.read_text("utf-8"))
            waiting += parts[path].needs
    order = TopologicalSorter({path: part.needs for path, part in parts.items()}).static_order()
    return [parts[path] for path in order]


def _import_lines(parts: list[_Part]) -> str:
    plain: set[str] = set()
    names: dict[str, set[str]] = defaultdict(set)
    for node in (node for part in parts for node in part.libraries):
        if isinstance(node, ast.ImportFrom):
            names[node.module or ""].update(map(ast.unparse, node.names))
        else:
            plain.add(ast.unparse(node))
    future, *others = (f"from {module} import {', '.join(sorted(names[module]))}" for module in sorted(names))
    return "\n".join([future, "", *sorted(plain), *others])
