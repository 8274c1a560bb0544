"""What a draft leaves out and how it is marked, which the library's drafts and the service's must agree on."""

from typing import Final

MIN_POINT_SCORE: Final = 0.1  # a point with a lower score is not drawn, and is left unlabelled in a draft
BACKGROUND_CLASS: Final = "background"  # of the pixels that no shape covers
ROTATED_KEY: Final = "is_rotated_box"  # of a draft's polygon. LabelMe and X-AnyLabeling keep keys that they don't know
FLAG_SCORES_KEY: Final = "flag_scores"  # of a draft with a class or tags
KEPT_FOLDER: Final = "kept"  # in a service's state
KEPT_DIGESTS: Final = "model-labelled-kept.sha256"  # by which training knows a kept frame that no one has corrected
REVIEWED_FOLDER: Final = "reviewed"  # what `edgepipe review` writes
