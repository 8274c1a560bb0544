"""Measuring a picture's brightness and sharpness, and evening out its exposure."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline.errors import UsageError
from pipeline.imaging.images import Preprocess

REGION_STRIDE = 4
BLACK = 0.01  # a brightness under this is not amplified further
# How far a usable picture's readings may lie under the least of those that were fitted on: its brightness, its distance
# from white, and its sharpness across and down.
LIMIT_SHARES = (0.7, 0.8, 0.85, 0.85)
# A gross defect lowers those too, so each must be confirmed by one of the next four readings, which must be lower than
# in most pictures: the brightest cell, the darkest cell's distance from white, and the two details.
CONFIRMING_QUANTILE = 0.25
CONFIRMING_SHARE = 1.02  # of the least, so that a background that is always black, or white, confirms
READING_FLOOR = 0.002  # so that a picture as white as one that was fitted on is usable
OUTLINE_FLOOR = 0.02  # so that a blank picture is not sharp, whatever its noise
MAX_MARGIN = 2.0  # more says nothing new, and would cost int8 its precision near 1
DETAIL_GAIN, OUTLINE_GAIN = 32.0, 8.0  # so that squares and their sums fit fp16
# That share of the noise band's power passes for detail. More than noise of 6 levels would give is taken for texture.
NOISE_SHARE, MAX_NOISE_POWER, MIN_DETAIL_POWER = 1 / 27, 0.0023, 1e-6


class LightMeter(nn.Module):
    """Returns the picture at the usual brightness, blank outside the region, and its readings, of (batch, 8, 1, 1)."""

    mean: Tensor
    std: Tensor
    region: Tensor
    region_share: Tensor
    interior: Tensor
    core: Tensor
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
        for name in ("interior", "core"):
            self.register_buffer(name, torch.ones(1, 1, rows // 2, columns // 2))
        for name, value in {"region_share": 1.0, "usual": 0.5, "darkest": BLACK, "brightest": 1.0}.items():
            self.register_buffer(name, torch.full((1, 1, 1, 1), value))
        self.register_buffer("limits", torch.full((1, 2 * len(LIMIT_SHARES), 1, 1), BLACK))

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
        # A blur takes the fine detail and leaves the outlines. A dull or plain part has less of both.
        details = self._details(grey)
        sharpness = details / (self._outlines(cells) + OUTLINE_FLOOR * level)
        readings = [brightness, 1 - brightness, sharpness, *extremes, details / level]
        return (evened - self.mean) / self.std, torch.cat(readings, 1)

    def _region_mean(self, cells: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(cells * self.region, 1) / self.region_share

    def _details(self, grey: Tensor) -> Tensor:
        """Return the strength of the fine detail across and down, less what sensor noise adds."""
        noise = self._power(DETAIL_GAIN * NOISE_SHARE**0.5 * _noise_band(grey)).clamp(max=MAX_NOISE_POWER)
        return (self._power(DETAIL_GAIN * _detail_band(grey)) - noise).clamp(min=MIN_DETAIL_POWER).sqrt()

    def _outlines(self, cells: Tensor) -> Tensor:
        """Return the same for detail that is four times as coarse."""
        band = OUTLINE_GAIN * _detail_band(F.avg_pool2d(cells * self.region, 2))
        return F.adaptive_avg_pool2d(band * band * self.core, 1).sqrt()

    def _power(self, band: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(F.avg_pool2d(band * band, 4) * self.interior, 1)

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
        self.interior[:], self.core[:] = (
            1 - F.max_pool2d(F.pad(outside, (margin,) * 4, value=1), 2 + 2 * margin, 2) for margin in (1, 4)
        )
        self.darkest[:], self.brightest[:] = BLACK, 1
        self.usual[:] = torch.stack([self(sample[None].to(self.mean))[1][0, 0] for sample in samples]).median()

    def fit_limits(self, readings: Tensor, evens_new_light: bool) -> None:
        """Set the limits from good pictures' readings, and which exposures are evened out: all usable, or theirs."""
        least, rare = readings.amin(0).flatten(), readings.quantile(CONFIRMING_QUANTILE, 0).flatten()
        limits = torch.cat([least[:4] * torch.tensor(LIMIT_SHARES), torch.maximum(least * CONFIRMING_SHARE, rare)[4:]])
        self.limits[0, :, 0, 0] = limits + 0.5 * READING_FLOOR
        darkest, headroom, *_ = (limits if evens_new_light else least).tolist()
        self.darkest[:], self.brightest[:] = max(darkest, BLACK), max(1 - headroom, BLACK)


def _detail_band(grey: Tensor) -> Tensor:
    """Return the detail across and down, but for the very finest. A moving belt blurs only one of the two."""
    smooth = F.avg_pool2d(grey, 3, 1, 1)
    return smooth - torch.cat([_smooth_across(smooth), _smooth_down(smooth)], 1)


def _noise_band(grey: Tensor) -> Tensor:
    """Return what changes from pixel to pixel both ways, as noise does, and as lines and edges don't."""
    across = grey - _smooth_across(grey)
    return across - _smooth_down(across)


def _smooth_across(grey: Tensor) -> Tensor:
    return F.avg_pool2d(grey, (1, 3), 1, (0, 1))


def _smooth_down(grey: Tensor) -> Tensor:
    return F.avg_pool2d(grey, (3, 1), 1, (1, 0))
