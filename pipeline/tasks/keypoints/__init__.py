"""The task `keypoints`: boxes, each with named points, as in pose estimation."""
