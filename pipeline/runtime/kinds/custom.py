"""Answers from a user's own decoder, whose code the bundle carries."""

import importlib.util
import sys
from typing import Any

from ..image import Frame
from ..manifest import BundleError, Manifest
from ..types import Answer, Arrays, PostProcess
from .kind import Kind


def load_user_decoder(manifest: Manifest) -> Any:
    """Build the decoder again from its class and its settings. Like this file, the bundle's decoder.py is code."""
    name, settings = manifest.post["class"], manifest.post["settings"]
    module_spec: Any = importlib.util.spec_from_file_location("bundle_decoder", manifest.file("decoder"))
    module = sys.modules[module_spec.name] = importlib.util.module_from_spec(module_spec)
    try:
        module_spec.loader.exec_module(module)
        return getattr(module, name)(**settings)
    except Exception as error:  # a user's code can fail in any way
        raise BundleError(f"{name} can't be made from decoder.py and its settings alone: {error}") from error


def decode_without_decoder(outputs: Arrays, frame: Frame, post: PostProcess) -> Answer:
    raise BundleError("the task 'custom' is decoded by the bundle's decoder.py; use Model.decode")


CUSTOM = Kind("custom", ("custom",), decode_without_decoder, load_decoder=load_user_decoder)
