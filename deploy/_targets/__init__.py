"""Every runtime that a bundle can be made for."""

from collections.abc import Callable

from .._proof.target import Target
from .ncnn.target import NcnnTarget

# Each is made from the path of the converter that the user has named, or ''.
TARGETS: dict[str, Callable[[str], Target]] = {"ncnn": NcnnTarget}
