"""An object's mask as COCO's compressed run lengths."""

import numpy as np

from .types import Rle

SHIFTS = np.arange(0, 35, 5)  # COCO writes a number in groups of five bits


def encode_rle(lengths: np.ndarray) -> str:
    """Return run lengths as COCO's compressed text."""
    values = lengths.copy()
    values[3:] -= lengths[1:-2]
    groups, rest = values[:, None] >> SHIFTS & 31, values[:, None] >> SHIFTS + 5
    continues = rest != np.where(groups & 16, -1, 0)
    is_written = np.ones_like(continues)
    is_written[:, 1:] = continues[:, :-1]
    return (48 + groups + 32 * continues)[is_written].astype(np.uint8).tobytes().decode()


def decode_rle(mask: Rle) -> np.ndarray:
    """Return one of an answer's `masks` as booleans, at the photo's size."""
    lengths: list[int] = []
    value = shift = 0
    for group in (ord(letter) - 48 for letter in mask["counts"]):
        value, shift = value | (group & 31) << shift, shift + 5
        if not group & 32:
            value -= 1 << shift if group & 16 else 0
            lengths.append(value + (lengths[-2] if len(lengths) > 2 else 0))
            value = shift = 0
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(mask["size"][::-1]).T
