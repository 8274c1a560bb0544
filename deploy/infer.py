"""Runs any bundle. A bundle's own infer.py is joined from the same code, which lies in pipeline/runtime/."""

import sys

from pipeline.runtime import (
    BundleError,
    Counter,
    Frame,
    Model,
    Tracker,
    decode,
    main,
    preprocess,
    read_image,
    self_test,
)

__all__ = ["BundleError", "Counter", "Frame", "Model", "Tracker", "decode", "preprocess", "read_image", "self_test"]

if __name__ == "__main__":
    sys.exit(main())
