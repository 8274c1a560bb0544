"""The task `classes`: image classification, with one class for each image."""
