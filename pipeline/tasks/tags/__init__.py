"""The task `tags`: multi-label classification, with any number of tags for each image."""
