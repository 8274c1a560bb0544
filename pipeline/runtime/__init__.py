"""Run an edgepipe bundle. Needs only the bundle's runtime, numpy and OpenCV.

    python infer.py IMAGE...        prints the answers as JSON
    python infer.py VIDEO --line door=0,200,640,200     counts in a file, a camera or a stream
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
from .tracking.counter import Counter
from .tracking.tracker import Tracker

__all__ = [
    "BundleError",
    "Counter",
    "Frame",
    "Model",
    "Tracker",
    "decode",
    "main",
    "preprocess",
    "read_image",
    "self_test",
]
