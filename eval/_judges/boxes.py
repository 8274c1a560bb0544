"""The judge and the tutor of boxes, and of what builds on them."""

from .box_faults import faults
from .box_fixes import corrected
from .box_lessons import lessons
from .box_views import combined

__all__ = ["combined", "corrected", "faults", "lessons"]
