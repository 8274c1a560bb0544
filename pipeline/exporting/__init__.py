"""Exporting a model as a bundle for a runtime, and proving that the bundle gives the same answers."""
