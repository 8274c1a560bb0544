"""Every runtime. A bundle's infer.py lists only its own."""

from .backend import Backend
from .ncnn import NcnnBackend

BACKENDS: list[type[Backend]] = [NcnnBackend]
