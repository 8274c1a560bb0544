"""Runs any bundle. A bundle's own infer.py is joined from the same code, which lies in _runtime/."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING or __package__:
    from ._runtime import BundleError, Counter, Frame, Model, Tracker, decode, main, preprocess, read_image, self_test
else:  # run as a script
    from _runtime import BundleError, Counter, Frame, Model, Tracker, decode, main, preprocess, read_image, self_test

__all__ = ["BundleError", "Counter", "Frame", "Model", "Tracker", "decode", "preprocess", "read_image", "self_test"]

if __name__ == "__main__":
    sys.exit(main())
