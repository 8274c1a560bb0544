"""A small classifier of patches, which learns what the user's own defects look like."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

HIDDEN = 32
PATCHES_PER_PICTURE = 3  # that are taken to show its defect
GOOD_BATCH, DEFECT_BATCH, DEFECT_WEIGHT = 512, 128, 0.1
LOCATING_STEPS, STEPS = 100, 300
LOGIT_GAIN, LOGIT_OFFSET = 2.0, 4.0  # from a logit to what is added to a score


class DefectHead(nn.Module):
    """Returns what to add to each place's score: nothing, unless its patch is like those of the known defects."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.hidden, self.logit = nn.Conv2d(channels, HIDDEN, 1), nn.Conv2d(HIDDEN, 1, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.logit(self.hidden(features).relu()).relu()

    def fit(self, good: Tensor, pictures: Sequence[Tensor], oddness: Sequence[Tensor]) -> None:
        """Learn from good patches, and from each faulty picture's patches with how odd each is. All are rows.

        No mask says where a defect lies. The oddest patches are a first guess, and a linear model of those, which is
        too simple to learn a wrong guess by heart, makes the second.
        """
        mean, std = good.mean(0), good.std(0)
        std = (std + 0.3 * std.mean()).clamp(min=1e-6)  # a channel that is nearly constant must not be blown up
        good = (good - mean) / std

        def best_patches(scores: Sequence[Tensor]) -> Tensor:
            best = (score.argsort(descending=True)[:PATCHES_PER_PICTURE] for score in scores)
            return (torch.cat([rows[chosen] for rows, chosen in zip(pictures, best, strict=True)]) - mean) / std

        locator = nn.Linear(len(mean), 1)
        _train(locator, good, best_patches(oddness), LOCATING_STEPS)
        defects = best_patches([locator((rows - mean) / std)[:, 0] for rows in pictures])
        hidden, logit = nn.Linear(len(mean), HIDDEN), nn.Linear(HIDDEN, 1)
        _train(nn.Sequential(nn.Dropout(0.1), hidden, nn.ReLU(), logit), good, defects, STEPS)

        assert self.hidden.bias is not None and self.logit.bias is not None
        self.hidden.weight[:, :, 0, 0], self.hidden.bias[:] = hidden.weight / std, hidden(-mean / std)
        self.logit.weight[:, :, 0, 0] = LOGIT_GAIN * logit.weight
        self.logit.bias[:] = LOGIT_GAIN * logit.bias + LOGIT_OFFSET


@torch.enable_grad()
def _train(classifier: nn.Module, good: Tensor, defects: Tensor, steps: int) -> None:
    optimizer = torch.optim.AdamW(classifier.parameters(), 2e-3, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        good_logits = classifier(good[torch.randint(len(good), (GOOD_BATCH,))])
        defect_logits = classifier(defects[torch.randint(len(defects), (DEFECT_BATCH,))])
        optimizer.zero_grad()
        (F.softplus(good_logits).mean() + DEFECT_WEIGHT * F.softplus(-defect_logits).mean()).backward()
        optimizer.step()
        schedule.step()
