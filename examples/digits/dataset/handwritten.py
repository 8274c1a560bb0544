import torch
from sklearn.datasets import load_digits
from torch.utils.data import TensorDataset


class Handwritten(TensorDataset):
    def __init__(self, root: str, train: bool) -> None:
        digits, part = load_digits(), slice(1400) if train else slice(1400, None)
        images = torch.tensor(digits.images[part, None] * 15).float() / 255  # 8-bit pixels, scaled to 0..1
        super().__init__(images, torch.tensor(digits.target[part]))
