"""The Python that ships as a bundle's infer.py. It needs only Python 3.9, numpy and OpenCV.

The joined file starts with `from __future__ import annotations`, so annotations here may use `|`.
"""
