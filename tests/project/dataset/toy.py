import os
import random

import numpy as np
import torch


class Toy:
    """A class is the brightest of three channels. The root's name may say how many samples there are."""

    def __init__(self, root, train, split):
        name = os.path.basename(root)
        self.size, self.train = int(name) if name.isdecimal() else 23, train
        self.subset, self.view, self.cache = split, None, {}  # names that the core also looks for, as methods
        self.offset = {"train": 0, "val": 100_000, "test": 200_000, "other": 300_000}[split]

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        image = torch.rand(3, 6, 10, generator=torch.Generator().manual_seed(self.offset + index))
        image[index % 3] += 0.5
        if self.train:  # all three generators
            image += 0.05 * (random.random() + np.random.rand() * torch.rand(3, 6, 10))
        return image, index % 3, {"index": index}


class Mixed(Toy):
    def collate_fn(self, samples):
        images, labels, meta = torch.utils.data.default_collate(samples)
        return images + self.train * 0.01 * np.random.rand(), labels, meta
