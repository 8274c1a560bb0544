"""YAML as a tree that remembers where each value was written, and leaves its type to the schema."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from pipeline.errors import DataError, Problem

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 50_000
INTEGER = re.compile(r"[-+]?[0-9][0-9_]{0,30}")
DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
NULLS = ("", "~", "null")


@dataclass
class Node:
    """A scalar (text), a list of nodes, or a section (a dict of name to node)."""

    content: "str | list[Node] | dict[str, Node]"
    file: str
    line: int | None
    quoted: bool = False
    size: int = 1  # values beneath it, with aliases written out
    depth: int = 0

    @property
    def value(self) -> Any:
        """What the node says when read on its own."""
        if isinstance(self.content, list):
            return [item.value for item in self.content]
        if isinstance(self.content, dict):
            return {name: item.value for name, item in self.content.items()}
        return self.content if self.quoted else scalar(self.content)

    def problem(self, message: str) -> Problem:
        return Problem(self.file, self.line, message)


def scalar(text: str) -> int | float | str | None:
    """Read an unquoted value. Unlike YAML 1.1, 1e-3 is a number, and 010 and 1:30 are not octal or minutes."""
    if INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    if DECIMAL.fullmatch(text):
        return float(text)
    return None if text.lower() in NULLS else BOOLEANS.get(text.lower(), text)


def from_value(value: object, origin: str) -> Node:
    """Return the node for a value that came from Python, not from a file."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return Node({str(name): from_value(item, origin) for name, item in value.items()}, origin, None)
    if isinstance(value, list | tuple):
        return Node([from_value(item, origin) for item in value], origin, None)
    return Node("" if value is None else str(value), origin, None, quoted=not isinstance(value, int | float | None))


def parse(text: bytes | str, file: str, problems: list[Problem], lines: bool = True) -> Node:
    """Parse one document. Faults that leave the rest readable go to `problems`; others are raised."""
    if len(text) > MAX_BYTES:
        raise DataError([Problem(file, None, "a config may be at most 1 MB")])
    try:
        events = (event for event in yaml.parse(text, yaml.SafeLoader) if isinstance(event, _CONTENT_EVENTS))
        first = next(events, None)
        root = Node("", file, None) if first is None else _Builder(events, file, problems, lines).build(first, 0)
        if next(events, None) is not None:
            raise DataError([Problem(file, None, "only one YAML document is allowed; remove the --- between them")])
        return root
    except yaml.MarkedYAMLError as error:
        cause = "indent with spaces, not tabs" if "'\\t'" in str(error.problem) else error.problem
        line = error.problem_mark.line + 1 if error.problem_mark and lines else None
        raise DataError([*problems, Problem(file, line, f"not valid YAML: {cause}")]) from None
    except yaml.YAMLError:
        raise DataError([Problem(file, None, "not YAML text; save the file as UTF-8")]) from None


_CONTENT_EVENTS = (yaml.NodeEvent, yaml.CollectionEndEvent)


class _Builder:
    """Builds nodes from the parser's events, within the limits."""

    def __init__(self, events: Iterator[Any], file: str, problems: list[Problem], lines: bool) -> None:
        self.events, self.file, self.problems, self.lines = events, file, problems, lines
        self.anchors: dict[str, Node] = {}
        self.path: list[str] = []

    def build(self, event: Any, depth: int) -> Node:
        node = Node("", self.file, event.start_mark.line + 1 if self.lines else None)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise DataError([node.problem(f"the alias *{event.anchor} has no finished anchor before it")])
            node = self.anchors[event.anchor]
        elif event.tag is not None:
            raise DataError([node.problem(f"YAML tags are not allowed (found {event.tag})")])
        if depth + node.depth > MAX_DEPTH:
            raise DataError([node.problem(f"nested more than {MAX_DEPTH} deep")])
        if isinstance(event, yaml.ScalarEvent):
            node.content, node.quoted = event.value, event.style is not None
        elif isinstance(event, yaml.SequenceStartEvent):
            node.content = list(self.children(node, depth))
        elif isinstance(event, yaml.MappingStartEvent):
            node.content = self.section(self.children(node, depth))
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def children(self, parent: Node, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            child = self.build(event, depth + 1)
            parent.size, parent.depth = parent.size + child.size, max(parent.depth, child.depth + 1)
            if parent.size > MAX_VALUES:
                raise DataError([parent.problem(f"more than {MAX_VALUES:,} values, with aliases written out")])
            yield child

    def section(self, children: Iterator[Node]) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key in children:
            if not isinstance(key.content, str):
                raise DataError([key.problem("a key must be a plain name")])
            self.path.append(key.content)
            node = next(children)
            if key.content == "<<":
                for source in node.content if isinstance(node.content, list) else [node]:
                    if not isinstance(source.content, dict):
                        raise DataError([key.problem("<< merges sections only")])
                    merged = source.content | merged
            elif key.content in entries:
                first = entries[key.content].line
                self.problems.append(key.problem(f"{'.'.join(self.path)} is given twice (first on line {first})"))
            else:
                entries[key.content] = Node(node.content, node.file, key.line, node.quoted)
            self.path.pop()
        return merged | entries
