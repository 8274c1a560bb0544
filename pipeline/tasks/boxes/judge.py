"""The judge and the tutor of boxes, and of what builds on them."""

from pipeline.tasks.boxes.audit.faults import faults
from pipeline.tasks.boxes.audit.fixes import corrected
from pipeline.tasks.boxes.fusion import combined
from pipeline.tasks.boxes.pseudo_labels import lessons

__all__ = ["combined", "corrected", "faults", "lessons"]
