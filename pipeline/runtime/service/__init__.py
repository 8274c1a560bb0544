"""The service: a model that watches a camera, keeps its counts, shows a page and tells other programs."""
