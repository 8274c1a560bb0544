"""Datasets: finding their files, reading their labels, splitting them and making samples."""
