"""Addresses that may hold a password: read from the environment, and kept out of the process list."""

import os
import sys
from collections.abc import Collection
from urllib.parse import SplitResult, urlsplit

from ..manifest import BundleError
from ..video.addresses import ESCAPING, URL, has_unescaped_password

FROM_VARIABLE = "env:"


def read_address(given: str | None) -> str | None:
    """Return an address, or for env:NAME what that variable holds."""
    if not (given and given.startswith(FROM_VARIABLE)):
        return given
    name = given.removeprefix(FROM_VARIABLE)
    if not os.environ.get(name):
        raise BundleError(f"the variable {name} is not set")
    return os.environ[name]


def split_address(flag: str, address: str, schemes: Collection[str]) -> SplitResult:
    try:
        url = urlsplit(address)
        if url.scheme in schemes and url.hostname and url.port != 0 and not has_unescaped_password(address):
            return url
    except ValueError:
        pass
    form = " or ".join(f"{scheme}://" for scheme in schemes)
    raise BundleError(f"{flag} takes {form} and a host. {ESCAPING}")


def hide_addresses(**addresses: str | None) -> None:
    """Start this program again with its URLs in the environment, since any user can read a command line."""
    words = getattr(sys, "orig_argv", ["python", *sys.argv])[1:]
    hidden, environment = words, dict(os.environ)
    for name, address in addresses.items():
        if address and URL.match(address):
            variable = f"EDGEPIPE_{name.upper()}"
            hidden = [_with_variable(word, address, variable) for word in hidden]
            environment[variable] = address
    if hidden != words and os.name == "posix":
        os.execve(sys.executable, [sys.executable, *hidden], environment)


def _with_variable(word: str, address: str, variable: str) -> str:
    flag = word.removesuffix(address)
    return f"{flag}{FROM_VARIABLE}{variable}" if flag != word and flag[-1:] in ("", "=") else word
