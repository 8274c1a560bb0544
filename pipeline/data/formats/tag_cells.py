"""The names in one cell of a table: a single name, a list with separators, or a list as Python or JSON writes it."""

import ast
import csv
import json
import re
import warnings

from pipeline.data.folder.file_tree import LabelError

MAX_LIST_CHARACTERS = 10_000
SEPARATOR = re.compile(r"[,;|\r\n\uff0c\uff1b\uff5c\u3001]")  # with the wide forms of Chinese and Japanese
# A bracket, perhaps after numpy's `array`. A round one alone may also be part of a name, as in "(unknown)".
LITERAL = re.compile(r"""[\[{]|\(\s*(['")\[]|[^()]*,[^()]*\)$)|(np\.|numpy\.)?(array|set|frozenset|list|tensor)\(""")
STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# A name may have a quote of its own, as in men's or pipe 12", but not at its start or against a bracket.
STRAY_QUOTE = re.compile(r"""^['"]|['"] +['"]|[\[({]['"]|['"][\]}]|^[^"]*\D"$""")
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")
BRACKETS = ("[]", "{}", "()")
QUOTES = ("''", '""', "\u2018\u2019", "\u201c\u201d")


def is_literal(cell: str) -> bool:
    return bool(LITERAL.match(cell))


def split_names(cell: str, mark: str = "") -> list[str]:
    """Return the names in a cell that holds a list, or raise LabelError. `mark` replaces the usual separators."""
    if len(cell) > MAX_LIST_CHARACTERS:
        raise LabelError(f"a list of tags may have {MAX_LIST_CHARACTERS} characters, not {len(cell)}")
    if CONTROL_CHARACTER.search(cell):
        raise LabelError(f"{cell[:80]!r} has a control character")
    if is_literal(cell):
        names = _parse_literal(cell)
    else:
        names = list(map(_unquote, cell.split(mark) if mark else SEPARATOR.split(cell)))
    for name in names:
        has_open_bracket = any(name.count(pair[0]) != name.count(pair[1]) for pair in BRACKETS)
        if has_open_bracket or is_literal(name) or STRAY_QUOTE.search(name):
            raise LabelError(f"{cell[:80]!r} is no list of tags: {name[:40]!r} has a stray bracket or quote")
    return [" ".join(name.split()) for name in names if name.strip()]


def _parse_literal(cell: str) -> list[str]:
    try:
        value = json.loads(cell)
    except (ValueError, RecursionError):
        return _parse_python(cell)
    return _to_names(value, cell)


def _parse_python(cell: str) -> list[str]:
    # numpy prints no commas, and Python would join two strings that have none between them.
    source = re.sub(rf"({STRING})(\s*(?=['\"]))?", lambda match: match[1] + "," * (match[2] is not None), cell)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of unknown escapes
            value = ast.literal_eval(_Unwrap().visit(ast.parse(source, mode="eval")))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return _parse_bare_list(cell)
    return _to_names(value, cell)


class _Unwrap(ast.NodeTransformer):
    """Replaces `array(x, dtype=...)`, `np.str_(x)` and the like by x, and a set by a list, which keeps its order."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_wrapper = re.fullmatch(r"(\w+\.)?(array|set|frozenset|list|tensor|str_|int\d+)", ast.unparse(node.func))
        return self.visit(node.args[0] if node.args else ast.List([], ast.Load())) if is_wrapper else node

    def visit_Set(self, node: ast.Set) -> ast.AST:
        return self.visit(ast.List(node.elts, ast.Load()))


def _to_names(value: object, cell: str) -> list[str]:
    if isinstance(value, dict):
        if all(flag in (0, 1) for flag in value.values()):
            value = [name for name, flag in value.items() if flag]
        elif len(value) == 1 and isinstance(items := next(iter(value.values())), list):  # Label Studio's `choices`
            value = items
    items = value if isinstance(value, list | tuple) else [value]
    if not all(type(item) in (str, int) for item in items):
        raise LabelError(f"{cell[:80]!r} is no list of tags; write their names, as in cat|dog, or a column for each")
    return [str(item).strip() for item in items]


def _parse_bare_list(cell: str) -> list[str]:
    """Parse a list in brackets whose names lack quotes, such as [hard hat, vest], or numpy's [3 17]."""
    inner = cell[1:-1].strip()
    if cell[0] + cell[-1] not in BRACKETS or re.search(r"[\[{:]|\.\.\.|\b(nan|None)\b", inner):
        raise LabelError(f"{cell[:80]!r} is no list of tags; write their names, as in cat|dog")
    if re.fullmatch(r"[\d.\s]+|((True|False)\s*)+", inner):
        return inner.split()
    return list(map(_unquote, next(csv.reader([SEPARATOR.sub(",", inner)], skipinitialspace=True), [])))


def _unquote(name: str) -> str:
    name = name.strip()
    return name[1:-1].strip() if len(name) > 1 and name[0] + name[-1] in QUOTES else name
