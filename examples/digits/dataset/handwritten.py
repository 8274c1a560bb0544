import torch
from sklearn.datasets import load_digits
from torch.utils.data import TensorDataset


class Handwritten(TensorDataset):
    def __init__(self, root: str, train: bool) -> None:
        digits, part = load_digits(), slice(1400) if train else slice(1400, None)
        super().__init__(torch.tensor(digits.images[part, None] / 16).float(), torch.tensor(digits.target[part]))
