"""The built-in inspector, for MODEL.ARCH tiny_resnet. On timm's smallest model, its checkpoint has half a megabyte."""

import timm
from timm.models import register_model

from pipeline.model.anomaly.banks import PatchBanks

default_cfgs = {"tiny_resnet": {"mean": (0.5, 0.5, 0.5), "std": (0.25, 0.25, 0.25)}}


@register_model
def tiny_resnet(pretrained=False, **settings):
    return timm.create_model("test_resnet", channels=(4, 4, 4, 4), stem_width=4, zero_init_last=False, **settings)


class Inspector(PatchBanks):
    pass
