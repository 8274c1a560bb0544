"""The former name of keypoints.py, until its last importer has moved."""

from .keypoints import KEYPOINTS

POINTS = KEYPOINTS
