"""Run an edgepipe bundle. Needs only the bundle's runtime, numpy and OpenCV.

    python infer.py IMAGE...        prints the answers as JSON
    python infer.py --self-test     checks this device against the proven results

    from infer import Model
    answer = Model("path/to/bundle")("photo.jpg")

Training and testing call the reading, resizing and decoding below too, so the two cannot drift apart.
"""

from .command import main
from .image import Frame, preprocess, read_image
from .manifest import BundleError
from .model import Model, decode
from .selftest import self_test

__all__ = ["BundleError", "Frame", "Model", "decode", "main", "preprocess", "read_image", "self_test"]
