"""Tiny models of transformers with random weights, saved as the hub holds them."""

import pytest
import torch

NAMES = ["N/A", "red", "N/A", "blue", "green"]
SIZE = {"height": 64, "width": 96}
LABELS = {"id2label": dict(enumerate(NAMES))}
SMALL = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
SMALL |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "num_queries": 12}
REAL_TIME = {"encoder_in_channels": [16, 24, 32], "encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3}
REAL_TIME |= {"num_denoising": 4, "initializer_range": 0.1}


def _detector(library, kind):
    stages = {"embedding_size": 8, "hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4, "layer_type": "basic"}
    if kind == "detr":
        backbone = library.ResNetConfig(**stages, out_features=["stage4"])
        return library.DetrConfig(backbone_config=backbone, init_std=0.2, **SMALL, **LABELS)
    backbone = library.RTDetrResNetConfig(**stages, out_indices=[2, 3, 4])
    return library.CONFIG_MAPPING[kind](backbone_config=backbone, **SMALL, **REAL_TIME, **LABELS)


def write_detector(folder, kind):
    library = pytest.importorskip("transformers")
    torch.manual_seed(0)
    model = library.AutoModelForObjectDetection.from_config(_detector(library, kind))
    for module in model.modules():  # as drawn, some heads give every query the same box and scores
        if isinstance(module, torch.nn.Linear) and not module.weight.any():
            torch.nn.init.normal_(module.weight, std=0.1)
    model.save_pretrained(folder)
    processor = library.DetrImageProcessor if kind == "detr" else library.RTDetrImageProcessor
    processor(size=SIZE).save_pretrained(folder)
    return folder


def write_sam(folder):
    library = pytest.importorskip("transformers")
    torch.manual_seed(0)
    vision = {"hidden_size": 16, "output_channels": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "mlp_dim": 16}
    vision |= {"image_size": 64, "num_pos_feats": 8, "global_attn_indexes": [0], "initializer_range": 0.2}
    decoder = {"hidden_size": 16, "mlp_dim": 16, "num_attention_heads": 2, "iou_head_hidden_dim": 16}
    prompts = {"hidden_size": 16, "image_size": 64}
    config = library.SamConfig(vision_config=vision, prompt_encoder_config=prompts, mask_decoder_config=decoder)
    library.SamModel(config).save_pretrained(folder)
    images = library.SamImageProcessor(size={"longest_edge": 64}, pad_size={"height": 64, "width": 64})
    library.SamProcessor(images).save_pretrained(folder)
    return folder
