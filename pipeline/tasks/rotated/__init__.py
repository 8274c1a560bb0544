"""The task `rotated`: boxes at any angle, also called oriented boxes (OBB)."""
