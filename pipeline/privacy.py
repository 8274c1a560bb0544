"""Keeping this machine's paths out of what is passed on: bundles and reports."""

import os
import re
from pathlib import PureWindowsPath

HIDDEN = "..."
URL = re.compile(r"\w{2,}://")
PATH_START = re.compile(r"(?<![^\s'\"(=:,\[])(?:[A-Za-z]:)?[/\\](?=[^\s/\\])")
FOLDERS_OF_FILE = re.compile(r"^.*[/\\](?=[^/\\]*\.\w+( \(.*\))?$)")


def hide_paths(text: str) -> str:
    """Cut each absolute path in a text down to its last name.

    A path is known by its folders being there, so that it may hold spaces, and a layer such as /stem/Conv stays whole.
    """
    for match in reversed(list(PATH_START.finditer(text))):
        end = match.start()
        for separator in re.finditer(r"[/\\]", text[match.end() :].partition("\n")[0]):
            if not os.path.isdir(text[match.start() : match.end() + separator.start()]):
                break
            end = match.end() + separator.end()
        if end > match.start():  # with the folders below those, which may be gone by now
            text = text[: match.start()] + re.sub(r"^\S*[/\\]", "", text[end:])
    return text


def name_weights(description: str) -> str:
    """Return the words for a model's weights, such as `a/best.pth (raw weights)`, without the file's folders."""
    return FOLDERS_OF_FILE.sub("", hide_paths(description))


def is_location(text: str) -> bool:
    """Return whether a setting's value is a URL, or a path that says anything of where files lie."""
    path = PureWindowsPath(text)  # which splits at either slash
    is_rooted = bool(path.anchor) or text.startswith("~") or ".." in path.parts
    return bool(URL.match(text)) or (len(path.parts) > 1 and (is_rooted or os.path.exists(text)))


def hide_locations(key: str, value: object) -> object:
    """Return a setting's value, with each path and URL in it left out."""
    if key.endswith(("CLASSES", "CLASS_MAP")):  # Open Images calls a class /m/01g317
        return value
    if isinstance(value, dict):
        return {name: HIDDEN if name == "ARGS" and item else hide_locations(name, item) for name, item in value.items()}
    if isinstance(value, list):
        return [hide_locations(key, item) for item in value]
    is_private = isinstance(value, str) and value and (key.endswith("ROOT") or is_location(value))
    return HIDDEN if is_private else value
