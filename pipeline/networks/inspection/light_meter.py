"""Measuring a picture's brightness and sharpness, and evening out its exposure."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline.errors import UsageError
from pipeline.imaging.images import Preprocess

REGION_STRIDE = 4
BLACK = 0.01  # a brightness under this is not amplified further
# How far a usable picture's readings may lie under the least of those that were fitted on. The first four are its
# brightness, its distance from white, and its detail across and down. A broken or dull part lowers those too, so each
# must be confirmed by one of the next four: the brightest cell, the darkest cell's distance from white, and the two
# details for the picture's contrast. A share above 1 lets a background that is always black, or white, confirm.
LIMIT_SHARES = (0.7, 0.8, 0.85, 0.85, 1.02, 1.02, 1.0, 1.0)
READING_FLOOR = 0.002  # so that a picture as white, or as flat, as one that was fitted on is usable
CONTRAST_FLOOR = 0.02  # so that a blank picture has no detail, whatever its noise
MAX_MARGIN = 2.0  # more says nothing new, and would cost int8 its precision near 1
DETAIL_GAIN = 32.0  # so that squares don't underflow fp16


class LightMeter(nn.Module):
    """Returns the picture at the usual brightness, blank outside the region, and its readings, of (batch, 8, 1, 1)."""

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
        self.grid = rows, columns
        self.register_buffer("mean", torch.zeros(1, 3, 1, 1))
        self.register_buffer("std", torch.ones(1, 3, 1, 1))
        self.register_buffer("region", torch.ones(1, 1, rows, columns))
        self.register_buffer("interior", torch.ones(1, 1, rows // 2, columns // 2))
        for name, value in {"region_share": 1.0, "usual": 0.5, "darkest": BLACK, "brightest": 1.0}.items():
            self.register_buffer(name, torch.full((1, 1, 1, 1), value))
        self.register_buffer("limits", torch.full((1, len(LIMIT_SHARES), 1, 1), BLACK))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        pixels = images * self.std + self.mean
        grey = F.avg_pool2d(pixels, 2).sum(1, keepdim=True) / 3
        cells = F.avg_pool2d(grey, 2)
        brightness = self._region_mean(cells)
        level = torch.minimum(torch.maximum(brightness, self.darkest), self.brightest)
        # Enlarged only once it depends on the picture, or an exporter would store the region at full size.
        gains = F.interpolate(self.region * (self.usual / level), scale_factor=REGION_STRIDE)
        evened = (pixels - level) * gains + self.usual

        extremes = [F.max_pool2d(side * self.region, self.grid) for side in (cells, 1 - cells)]
        contrast = self._region_mean((DETAIL_GAIN * (cells - brightness)) ** 2).sqrt() / DETAIL_GAIN
        details = self._details(grey)
        readings = [
            brightness,
            1 - brightness,
            details / level,
            *extremes,
            details / (contrast + CONTRAST_FLOOR * level),
        ]
        return (evened - self.mean) / self.std, torch.cat(readings, 1)

    def _region_mean(self, cells: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(cells * self.region, 1) / self.region_share

    def _details(self, grey: Tensor) -> Tensor:
        """Return the strength of the fine detail across and down. A moving belt blurs only one of them."""
        smooth = F.avg_pool2d(grey, 3, 1, 1)  # so that sensor noise doesn't pass for detail
        smoother = F.avg_pool2d(smooth, (1, 3), 1, (0, 1)), F.avg_pool2d(smooth, (3, 1), 1, (1, 0))
        details = DETAIL_GAIN * (smooth - torch.cat(smoother, 1))
        return F.adaptive_avg_pool2d(F.avg_pool2d(details * details, 4) * self.interior, 1).sqrt()

    def margins(self, readings: Tensor) -> Tensor:
        """Return three values. Under 1, they mean that the picture is too dark, too bright or too blurred."""
        ratios = ((readings + READING_FLOOR) / self.limits).clamp(max=MAX_MARGIN)
        margins = torch.maximum(ratios[:, :4], ratios[:, 4:])
        return torch.cat([margins[:, :2], torch.minimum(margins[:, 2:3], margins[:, 3:])], 1)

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
        darkest, headroom, *_ = (limits if evens_new_light else least).tolist()
        self.darkest[:], self.brightest[:] = max(darkest, BLACK), max(1 - headroom, BLACK)
