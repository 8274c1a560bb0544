"""Joins deploy/infer.py and the modules of runtime/ that a bundle needs into its one infer.py; likewise serve.py.

Those modules import each other only as `from module import name`, and no two define the same name. So, without
those imports and in the right order, they are one valid file.
"""

import ast
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

from pipeline.runtime.backends.backend import Backend
from pipeline.scripts import BUILT_IN

INFER, SERVE = "infer.py", "serve.py"
FRONTS = BUILT_IN / "deploy"
RUNTIME = Path(__file__).parents[2] / "runtime"
PACKAGE = "pipeline.runtime."
MISSING_PACKAGE = """except ImportError as error:
    raise SystemExit(f"error: {error}; the service needs: pip install -r service/requirements.txt") from None"""
MAIN_GUARD = '\n\nif __name__ == "__main__":'


def joined_runtime(kind: str, backend: type[Backend]) -> str:
    """Return the text of infer.py for a bundle with that kind of answer and that backend."""
    stand_ins = {
        RUNTIME / "kinds/__init__.py": _list_of_one("KINDS", kind, kind.upper()),
        RUNTIME / "backends/__init__.py": _list_of_one("BACKENDS", backend.name, backend.__name__),
    }
    modules = list(_read_modules(FRONTS / INFER, stand_ins).values())
    return _join(modules, _merge_imports(modules))


@cache
def joined_service() -> str:
    """Return the text of serve.py, which is the same in every bundle. It imports what every infer.py holds."""
    stand_ins = {RUNTIME / f"{folder}/__init__.py": "import sys" for folder in ("kinds", "backends")}
    in_infer = _read_modules(FRONTS / INFER, stand_ins)
    modules = [module for path, module in _read_modules(FRONTS / SERVE, stand_ins).items() if path not in in_infer]
    shared = {name for module in modules for path, names in module.imported if path in in_infer for name in names}
    imports = f"{_merge_imports(modules)}\n\nfrom infer import {', '.join(sorted(shared))}"
    return _join(modules, f"try:\n{textwrap.indent(imports, '    ')}\n{MISSING_PACKAGE}")


def _read_modules(front: Path, stand_ins: dict[Path, str]) -> dict[Path, "_Module"]:
    """Return all that a front imports from runtime/, in an order that works, and last the front itself."""
    read = cache(lambda path: _Module(path, stand_ins.get(path) or path.read_text("utf-8")))
    return {path: read(path) for path in import_order(front, lambda path: [file for file, _ in read(path).imported])}


def _join(modules: list["_Module"], imports: str) -> str:
    *others, front = modules
    public_names, guard, main_call = front.body.partition(MAIN_GUARD)
    # Python 3.9 needs that import for the `|` in annotations.
    head = f'"""{front.docstring}\n"""\n\nfrom __future__ import annotations\n\n{imports}\n\n{public_names}'
    sections = [f"# {'-' * 78}\n{module.comment}\n\n\n{module.body}" for module in others]
    return "\n\n\n".join([head, *sections]) + f"\n{guard}{main_call}\n"


def _list_of_one(list_name: str, module: str, member: str) -> str:
    """Return the text that stands in for a folder's __init__.py, listing only one of its members."""
    return f'"""The {list_name.lower()} in this file."""\nfrom .{module} import {member}\n{list_name} = [{member}]\n'


class _Module:
    """One module, taken apart into its docstring, its imports and the rest of its text."""

    def __init__(self, path: Path, text: str) -> None:
        tree = ast.parse(text)
        imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        files = {node: _imported_file(path, node) for node in imports}
        self.docstring = ast.get_docstring(tree) or ""
        self.comment = "\n".join(f"# {line}".rstrip() for line in self.docstring.splitlines())
        self.imported = [(file, [alias.name for alias in node.names]) for node, file in files.items() if file]
        self.library_imports = [node for node, file in files.items() if not file]
        self.body = "\n".join(text.splitlines()[imports[-1].end_lineno :]).strip()


def _imported_file(importer: Path, node: ast.Import | ast.ImportFrom) -> Path | None:
    """Return the file of runtime/ that an import names, or None for a library."""
    if isinstance(node, ast.Import):
        return None
    module = node.module or ""
    if not (node.level or module.startswith(PACKAGE)):
        return None
    root = importer.parents[node.level - 1] if node.level else RUNTIME
    path = root.joinpath(*module.removeprefix(PACKAGE).split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def import_order(entry: Path, imports_of: Callable[[Path], list[Path]]) -> list[Path]:
    """Return all that a file imports, each after its own imports, and last the file itself."""
    graph: dict[Path, list[Path]] = {}
    pending = [entry]
    while pending:
        path = pending.pop()
        if path not in graph:
            graph[path] = imports_of(path)
            pending += graph[path]
    return list(TopologicalSorter(graph).static_order())


def _merge_imports(modules: Iterable[_Module]) -> str:
    """Return the modules' imports of libraries as one block, with each name once."""
    plain: set[str] = set()
    names: dict[str, set[str]] = defaultdict(set)
    for module in modules:
        for node in module.library_imports:
            if isinstance(node, ast.ImportFrom):
                names[node.module or ""].update(map(ast.unparse, node.names))
            else:
                plain.add(ast.unparse(node))
    names.pop("__future__", None)  # which must come first
    froms = (f"from {library} import {', '.join(sorted(names[library]))}" for library in sorted(names))
    return "\n".join([*sorted(plain), *froms])
