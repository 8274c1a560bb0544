"""Samples that cost nothing to load, for overhead.py."""

import torch
from torch.utils.data import TensorDataset


class Noise(TensorDataset):
    def __init__(self, root: str, train: bool) -> None:
        super().__init__(torch.randn(4000, 16), torch.randint(2, (4000,)))
