"""The task `masks`: semantic segmentation, with a class for each pixel."""
