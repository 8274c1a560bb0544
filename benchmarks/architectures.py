"""Which timm architectures reach ncnn rightly, at 224x224: python benchmarks/architectures.py [NAME...]

The weights are random, with BatchNorm's statistics taken from a random batch and no branch left at zero.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import timm
import torch
from common import print_table

from pipeline import RunError, export

NAMES = [
    "mobilenetv2_100", "mobilenetv3_small_100", "mobilenetv3_large_100", "mobilenetv4_conv_small", "efficientnet_lite0",
    "efficientnet_b0", "resnet18", "regnety_004", "ghostnet_100", "lcnet_100", "repvit_m0_9", "convnext_atto",
    "mobilevit_xxs", "vit_tiny_patch16_224",
]  # fmt: skip


@torch.no_grad()
def build(name: str) -> torch.nn.Module:
    torch.manual_seed(0)
    model = timm.create_model(name)
    for key, parameter in model.named_parameters():
        if parameter.ndim == 1 and "bias" not in key and parameter.abs().max() < 1e-3:
            parameter.fill_(0.3)  # a residual branch that starts at zero would hide its own faults
    torch.optim.swa_utils.update_bn([torch.randn(8, 3, 224, 224)], model)
    return model.eval()


def row(name: str) -> list[object]:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        try:
            proof = export(build(name), torch.randn(2, 3, 224, 224), Path(folder, "bundle"))
        except RunError as error:
            return [name, f"refused: {str(error).splitlines()[1].strip()}", "", "", ""]
    ncnn = proof["stages"][-1]
    return [name, proof["route"], f"{ncnn['error']:.0e}", ncnn["bytes"] / 1e6, ncnn["latency_ms"]]


if __name__ == "__main__":
    print_table(
        ["architecture", "route", "relative error", "MB, fp32", "ms, one thread"], map(row, sys.argv[1:] or NAMES)
    )
