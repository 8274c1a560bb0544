"""The task `boxes`: object detection. The tasks rotated, keypoints and instances build on it."""
