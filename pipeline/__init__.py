"""edgepipe: from a folder of labelled images to a deployed model that is proven to give the same answers.

__init__.pyi lists the public names. Each is imported on first use, so that --help loads no library.
"""

import os

import lazy_loader

from .version import __version__ as __version__

_get_public_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# In a checkout the script folders lie beside this package; setup.py installs them beneath it.
if not os.path.isdir(os.path.join(__path__[0], "configs")):
    __path__.append(os.path.dirname(os.path.realpath(__path__[0])))


def __getattr__(name: str) -> object:
    if name == "args":  # for scripts of the original Pipeline; `import *` and importing alone never parse
        return globals().setdefault("args", _get_public_name("parse_args")())
    return _get_public_name(name)
