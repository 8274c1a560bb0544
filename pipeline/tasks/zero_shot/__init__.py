"""Zero-shot classification: the task `classes` with an open_clip model, and no training."""
