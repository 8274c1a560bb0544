"""The task `instances`: instance segmentation, with a mask for each box."""
