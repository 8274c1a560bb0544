"""Checks a tree of nodes against a schema, and turns it into values."""

import copy
import math
from collections import UserDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.config.key import Key
from pipeline.config.nodes import Node
from pipeline.config.retired import RETIRED_KEYS
from pipeline.config.schema import ALIASES, RENAMINGS
from pipeline.errors import Problem, suggest

Schema = Mapping[str, Any]


def schema_from_defaults(default: Any) -> Any:
    """Return the schema for plain defaults, such as a subclass's MODEL section: each value gives its own type."""
    if isinstance(default, Key):
        return default
    if isinstance(default, Mapping):
        return {name: schema_from_defaults(value) for name, value in default.items()} if default else Key({})
    if isinstance(default, np.generic):
        return Key(default.item())
    if isinstance(default, list | tuple | np.ndarray):
        items = default.tolist() if isinstance(default, np.ndarray) else default
        return Key(default, item=_common_item(items))
    return Key(default)


def _common_item(items: Sequence[Any]) -> Key | None:
    """Return the declaration that all the items of a default list share, if there is one."""
    types = {list if isinstance(item, tuple) else type(item) for item in items}
    if types == {list}:
        return replace(schema_from_defaults(items[0]), item=_common_item([inner for item in items for inner in item]))
    if types == {int, float}:
        return Key(0.0)
    return schema_from_defaults(items[0]) if len(types) == 1 else None


def default_values(schema: Schema) -> dict[str, Any]:
    """Return a config in which every key has its default."""
    return {
        name: copy.deepcopy(key.default) if isinstance(key, Key) else default_values(key)
        for name, key in schema.items()
    }


def flatten_keys(tree: Schema, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every entry of a schema or a config, under its dotted name."""
    for name, entry in tree.items():
        if isinstance(entry, Mapping) and entry and name not in RENAMINGS:
            yield from flatten_keys(entry, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", entry


class ConfigChecker:
    """Merges nodes into values, and collects every fault on the way."""

    def __init__(self, schema: Schema, problems: list[Problem]) -> None:
        self.schema, self.problems = schema, problems
        self.origins: dict[str, Node] = {}  # where each key was last set
        self.retired: dict[str, Node] = {}  # likewise, for the keys that are no more

    def merge(self, values: dict[str, Any], node: Node, schema: Schema, path: str = "") -> None:
        if not isinstance(node.content, dict):
            if node.value is not None:
                self.refuse(node, path.rstrip(".") or "the file", "a section of keys")
            return
        for written, child in node.content.items():
            name = written if written in schema else ALIASES.get(written, written)
            if path + name in RETIRED_KEYS:
                self.retired[path + name] = child
            elif name not in schema:
                self.problems.append(child.problem(f"unknown key {path}{written}{self.hint(written, schema)}"))
            elif name != written and name in node.content:
                self.problems.append(child.problem(f"{path}{name} is given twice (also as {written})"))
            elif isinstance(schema[name], Key):
                before = len(self.problems)
                value = self.convert(child, schema[name], path + name)
                if len(self.problems) == before:
                    values[name], self.origins[path + name] = value, child
            else:
                self.merge(values[name], child, schema[name], f"{path}{name}.")

    def hint(self, name: str, schema: Schema) -> str:
        """Return the end of the message for an unknown key: where it belongs, or what it may have meant."""
        full_names = [full for full, _ in flatten_keys(self.schema) if f".{full}".endswith(f".{name.upper()}")]
        if isinstance(self.schema["PIPELINE"].get(name.upper()), Mapping):
            full_names.append(f"PIPELINE.{name.upper()}")
        if full_names and name.upper() not in schema:
            return f"; did you mean {' or '.join(full_names)}?"
        return suggest(name, schema) or (f"; the keys here are {', '.join(schema)}" if schema else "")

    def convert(self, node: Node, key: Key, path: str) -> Any:
        """Return the node's value in the key's type, or note a problem."""
        default, value = key.default, node.value
        if path.startswith("PIPELINE.") and path.endswith(RENAMINGS) and value is not None:
            return self.convert_renaming(node, key, path)
        if default is None or (isinstance(default, Mapping) and isinstance(value, dict | None)):
            return default if value is None else value
        if isinstance(default, list | tuple | np.ndarray):
            return self.convert_list(node, key, path)
        if key.choices and isinstance(node.content, str):
            written = "off" if value is False else node.content
            for choice in (*key.choices, *key.retired):
                if choice.lower() == written.lower():
                    return choice
            return self.refuse(node, path, key.describe(), suggest(written, key.choices))
        if isinstance(default, str) and not key.choices and isinstance(node.content, str):
            if isinstance(value, str) or node.content in ("", "~"):
                return node.content
            return self.refuse(node, path, "text", f"; put it in quotes: '{node.content}'")
        if isinstance(default, float) and type(value) is int:
            value = float(value)
        is_number = type(value) is type(default) and isinstance(value, int | float)
        if is_number and math.isfinite(value) and key.allows(value):
            return value
        return self.refuse(node, path, key.describe(), "; remove the quotes" if node.quoted else "")

    def convert_renaming(self, node: Node, key: Key, path: str) -> Any:
        """Return the map with its names as they were typed, so that `no` and `007` are classes like any other."""
        if not isinstance(node.content, dict) or not all(isinstance(new.content, str) for new in node.content.values()):
            return self.refuse(node, path, "a map from each old name to a new one, or to null")
        pairs = node.content.items()
        renames = {old.strip(): None if new.value is None else str(new.content).strip() for old, new in pairs}
        for old, new in node.content.items():
            if key.choices and renames[old.strip()] not in (*key.choices, None):
                self.refuse(new, path, key.describe(), suggest(str(new.content), key.choices))
        return UserDict(renames) or {}  # an EasyDict would take a class named `keys` for its own method

    def convert_list(self, node: Node, key: Key, path: str) -> Any:
        if path == "PIPELINE.TEST.SETS" and isinstance(node.value, str):
            return [name.strip() for name in node.value.split("+")]
        if not isinstance(node.content, list) or (key.lengths and len(node.content) not in key.lengths):
            return self.refuse(node, path, key.describe())
        items = []
        for number, child in enumerate(node.content):
            if isinstance(key.item, Mapping):
                items.append(default_values(key.item))
                self.merge(items[-1], child, key.item, f"{path}[{number}].")
            else:
                items.append(self.convert(child, key.item or Key(None), f"{path}[{number}]"))
        if not isinstance(key.default, np.ndarray):
            return tuple(items) if isinstance(key.default, tuple) else items
        try:
            return np.array(items, dtype=str if key.default.dtype.kind == "U" else key.default.dtype)
        except (ValueError, TypeError, OverflowError):
            return self.refuse(node, path, f"rows of equal length that fit {key.default.dtype}")

    def refuse(self, node: Node, path: str, expected: str, hint: str = "") -> None:
        shown = node.content if isinstance(node.content, str) and not node.quoted else repr(node.value)
        self.problems.append(node.problem(f"{path}: expected {expected}, got {shown[:60] or 'nothing'}{hint}"))
