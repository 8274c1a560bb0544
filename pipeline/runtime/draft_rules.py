"""What a draft leaves out and how it is marked, which the library's drafts and the service's must agree on."""

from typing import Final

MIN_POINT_SCORE: Final = 0.1  # a point with a lower score is not drawn, and is left unlabelled in a draft
BACKGROUND_CLASS: Final = "background"  # of the pixels that no shape covers
ROTATED_KEY: Final = "is_rotated_box"  # of a draft's polygon. LabelMe and X-AnyLabeling keep keys that they don't know
