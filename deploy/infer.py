"""Run an edgepipe bundle. Needs only the bundle's runtime, numpy and OpenCV: pip install -r requirements.txt

    python infer.py IMAGE...        prints the answers as JSON; also for a folder, or a pattern such as *.jpg
    python infer.py VIDEO --line door=0,200,640,200     counts in a file, a camera or a stream
    python infer.py --self-test     checks this device against the proven results

    from infer import Model
    answer = Model("path/to/bundle")("photo.jpg")

A bundle's infer.py is joined from edgepipe's pipeline/runtime/, and holds only its own task's decoding and its own
backend. Training and testing call the same reading, resizing and decoding, so the two cannot drift apart.
"""

import sys

from pipeline.runtime.cli import main
from pipeline.runtime.image import Frame, preprocess, read_image
from pipeline.runtime.manifest import BundleError
from pipeline.runtime.model import Model, decode
from pipeline.runtime.selftest import self_test
from pipeline.runtime.tracking.counter import Counter
from pipeline.runtime.tracking.tracker import Tracker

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

if __name__ == "__main__":
    sys.exit(main())
