"""Keeping a camera's password out of messages, also where its address was mistyped, or taken for a path."""

import argparse
import re
from typing import NoReturn

CREDENTIALS = re.compile(r"(?:(?<=:/)|(?<=://)|(?<![^\s'\"]))[^\s/\\:]{0,200}:(?![/\\])\S{1,500}@")
QUERY = re.compile(r"(?i)(\?(?=\w+=)|\b(pwd|pass|passwd|password|token)=)\S+")


def hide_passwords(text: str) -> str:
    return QUERY.sub(r"\1...", CREDENTIALS.sub("...@", text))


class DiscreetParser(argparse.ArgumentParser):
    """A parser whose errors repeat no password."""

    def error(self, message: str) -> NoReturn:
        super().error(hide_passwords(message))
