"""A dataset folder: its files, the checked index of its labels, and its train/val split."""
