"""Measuring a picture's brightness and sharpness, and evening out its exposure."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline.errors import UsageError
from pipeline.imaging.images import Preprocess

REGION_STRIDE = 4
BLACK = 0.01  # a brightness under this is not amplified further
# How far a usable picture may lie beyond all that were fitted on: in shares of the least brightness, of the least
# distance from white, and of the least sharpness.
LIMIT_SHARES = (0.7, 0.8, 0.85)
READING_FLOOR = 0.002  # so that a picture as white, or as flat, as one that was fitted on is usable
MAX_MARGIN = 2.0  # more says nothing new, and would cost int8 its precision near 1
DETAIL_GAIN = 64.0  # so that its squares don't underflow fp16


class LightMeter(nn.Module):
    """Returns the picture at the usual brightness, blank outside the region, and its readings.

    Those are its brightness, its distance from white and its sharpness, in a tensor of (batch, 3, 1, 1).
    """

    mean: Tensor
    std: Tensor
    region: Tensor
    region_share: Tensor
    interior: Tensor
    usual: Tensor
    darkest: Tensor
    brightest: Tensor
    limits: Tensor

    def __init__(self, input_size: Sequence[int]) -> None:
        super().__init__()
        rows, columns = (side // REGION_STRIDE for side in input_size)
        self.register_buffer("mean", torch.zeros(1, 3, 1, 1))
        self.register_buffer("std", torch.ones(1, 3, 1, 1))
        self.register_buffer("region", torch.ones(1, 1, rows, columns))
        self.register_buffer("interior", torch.ones(1, 1, rows // 2, columns // 2))
        for name, value in {"region_share": 1.0, "usual": 0.5, "darkest": BLACK, "brightest": 1.0}.items():
            self.register_buffer(name, torch.full((1, 1, 1, 1), value))
        self.register_buffer("limits", torch.full((1, 3, 1, 1), BLACK))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        pixels = images * self.std + self.mean
        grey = F.avg_pool2d(pixels, 2).sum(1, keepdim=True) / 3
        brightness = F.adaptive_avg_pool2d(F.avg_pool2d(grey, 2) * self.region, 1) / self.region_share
        level = torch.minimum(torch.maximum(brightness, self.darkest), self.brightest)
        # Enlarged only once it depends on the picture, or an exporter would store the region at full size.
        gains = F.interpolate(self.region * (self.usual / level), scale_factor=REGION_STRIDE)
        evened = (pixels - level) * gains + self.usual

        smooth = F.avg_pool2d(grey, 3, 1, 1)  # so that sensor noise doesn't pass for detail
        detail = (smooth - F.avg_pool2d(smooth, 3, 1, 1)) * DETAIL_GAIN
        sharpness = F.adaptive_avg_pool2d(F.avg_pool2d(detail * detail, 4) * self.interior, 1).sqrt() / level
        return (evened - self.mean) / self.std, torch.cat([brightness, 1 - brightness, sharpness], 1)

    def margins(self, readings: Tensor) -> Tensor:
        """Return each reading over its limit. Under 1, the picture is too dark, too bright or too blurred."""
        return ((readings + READING_FLOOR) / self.limits).clamp(max=MAX_MARGIN)

    def prepare(self, preprocess: Preprocess, region: Tensor, samples: Sequence[Tensor]) -> None:
        """Take whether each pixel is in the region, and some good inputs. Any exposure is then evened out."""
        self.mean[0, :, 0, 0], self.std[0, :, 0, 0] = torch.tensor(preprocess.mean), torch.tensor(preprocess.std)
        outside = F.max_pool2d((~region).float()[None, None], REGION_STRIDE)
        if outside.all():
            raise UsageError("MODEL.REGION is too narrow: at the input size, it must be 8 pixels wide and high")
        self.region[:], self.region_share[:] = 1 - outside, 1 - outside.mean()
        # The edges of the region and of the picture never blur, so they must not count as detail.
        self.interior[:] = 1 - F.max_pool2d(F.pad(outside, (1, 1, 1, 1), value=1), 4, 2)
        self.darkest[:], self.brightest[:] = BLACK, 1
        self.usual[:] = torch.stack([self(sample[None].to(self.mean))[1][0, 0] for sample in samples]).median()

    def fit_limits(self, readings: Tensor, evens_new_light: bool) -> None:
        """Set the limits from good pictures' readings, and which exposures are evened out: all usable, or theirs."""
        least = readings.amin(0).flatten()
        limits = least * torch.tensor(LIMIT_SHARES)
        self.limits[0, :, 0, 0] = limits + 0.5 * READING_FLOOR
        darkest, headroom, _ = (limits if evens_new_light else least).tolist()
        self.darkest[:], self.brightest[:] = max(darkest, BLACK), max(1 - headroom, BLACK)
