"""The built-in tasks, a folder for each, beside what they share. __init__.pyi lists the public classes."""

import lazy_loader

# Lazily, since shared code imports each task's spec, and the classes import the shared code.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
