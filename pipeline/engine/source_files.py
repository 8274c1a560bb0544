"""Finding the source files that some code depends on, without importing any."""

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


def module_file(name: str) -> Path | None:
    file = getattr(sys.modules.get(name), "__file__", None)
    return Path(file) if file else None


def is_user_code(module: str) -> bool:
    """Return whether a module is a notebook or the user's own file, rather than ours or a library's."""
    if str(module).partition(".")[0] in ("pipeline", "builtins"):
        return False
    file = module_file(module)
    return _is_user_file(file) if file else module not in sys.stdlib_module_names


def source_files(files: Iterable[Path]) -> list[Path]:
    """Return those files, all that the user's among them import at any depth, and our own package's."""
    visited: set[Path] = set()
    pending = list(files)
    while pending:
        file = pending.pop()
        if file.suffix == ".py" and file.is_file() and file.resolve() not in visited:
            visited.add(file.resolve())
            if _is_user_file(file):
                pending += _imported_files(file)
    return sorted(visited.union(PACKAGE.rglob("*.py")))


@cache
def _is_user_file(file: Path) -> bool:
    parents = file.resolve().parents
    is_installed = any(folder.name in ("site-packages", "dist-packages") for folder in parents)
    return not (is_installed or PACKAGE in parents or STANDARD_LIBRARY in parents)


def _imported_files(file: Path) -> Iterator[Path]:
    """Yield every path that the file's import statements, those inside functions too, could stand for."""
    with suppress(SyntaxError):  # edited since it was imported, which its own bytes show
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from _candidate_files(file, alias.name, level=0)
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    yield from _candidate_files(file, f"{node.module or ''}.{alias.name}", node.level)


def _candidate_files(importer: Path, name: str, level: int) -> Iterator[Path]:
    parts = name.strip(".").split(".")
    folders = list(importer.parents)[level - 1 : level] if level else []
    if not level:
        with suppress(ValueError):  # __main__ has no spec
            if spec := find_spec(parts.pop(0)):
                yield Path(spec.origin or "")
                folders = list(map(Path, spec.submodule_search_locations or ()))
    for folder in folders:
        for length in range(len(parts) + 1):
            stem = folder.joinpath(*parts[:length])
            yield from (stem / "__init__.py", Path(f"{stem}.py"))
