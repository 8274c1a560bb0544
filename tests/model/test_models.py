import pytest
import timm
import torch
from easydict import EasyDict
from helpers import assert_same, dotted, write_classes

from pipeline import UsageError
from pipeline.model.detection.detector import Detector
from pipeline.tasks import Classification
from pipeline.tasks.boxes.loss import detection_loss


@pytest.mark.parametrize(("size", "backbone"), [("small", ""), ("large", ""), ("small", "mobilenetv3_small_050")])
def test_the_detector_gives_a_map_for_each_stride(size, backbone):
    model = Detector(EasyDict(SIZE=size, BACKBONE=backbone, NUM_CLASSES=3))
    assert [level.shape[1:] for level in model(torch.zeros(2, 3, 64, 96))] == [(7, 8, 12), (7, 4, 6), (7, 2, 3)]
    with pytest.raises(UsageError, match=r"multiples of 32, such as \[64, 96\]"):
        model(torch.zeros(2, 3, 60, 100))


def gradients(targets):
    maps = [torch.ones(1, 6, 64 // stride, 96 // stride, requires_grad=True) for stride in (8, 16, 32)]
    sum(detection_loss(maps, torch.tensor(targets).reshape(1, -1, 5), 64)[0].values()).backward()
    return [level.grad[0] for level in maps]


def test_an_ignored_region_is_not_trained_as_background():
    finest = gradients([[-2.0, 0, 0, 48, 64]])[0]
    assert finest[:, :, :6].abs().max() == 0 and finest[4:, :, 6:].min() > 0


def test_a_batch_of_background_trains_only_the_scores():
    assert all(level[:4].abs().max() == 0 < level[4:].min() for level in gradients([]))


def test_a_box_smaller_than_a_cell_is_still_learnt():
    assert gradients([[1.0, 30, 30, 33, 33]])[0][:4, 3:5, 3:5].abs().max() > 0


def timm_task(tmp_path, **keys):
    keys = dotted({"NUM_WORKERS": 0, "AFTER_TRAIN": False, "END_EPOCH": 0, "INPUT_SIZE": [32, 48]} | keys)
    data = write_classes(tmp_path / "data", {"train": 2, "val": 1})
    return Classification.from_config("imagefolder.yml", keys, data=data, output=tmp_path / "run")


def test_timm_weights_from_a_file_with_the_model_s_own_preprocessing(tmp_path):
    published = timm.create_model("test_vit.r160_in1k")
    torch.save(published.state_dict(), tmp_path / "vit.pth")
    task = timm_task(tmp_path, MODEL__ARCH="test_vit.r160_in1k", PRETRAINED_WEIGHT=tmp_path / "vit.pth")
    task.train()
    assert_same(task.model.net.blocks.state_dict(), published.blocks.state_dict())
    data, known = task.pipe_cfg.DATA, published.pretrained_cfg
    assert (tuple(data.MEAN), tuple(data.STD), data.CROP) == (known["mean"], known["std"], known["crop_pct"])


@pytest.mark.parametrize(("stride", "frozen"), [(0, set()), (4, {"conv1", "bn1", "layer1"})])
def test_a_pretrained_model_s_early_layers_are_frozen(tmp_path, stride, frozen):
    torch.save(timm.create_model("test_resnet").state_dict(), file := tmp_path / "resnet.pth")
    task = timm_task(tmp_path, MODEL__ARCH="test_resnet", MODEL__FROZEN_STRIDE=stride, PRETRAINED_WEIGHT=file)
    task.train()
    assert {name.split(".")[1] for name, p in task.model.named_parameters() if not p.requires_grad} == frozen


def test_a_pretrained_model_s_new_classes_start_equally_likely(tmp_path):
    torch.save(timm.create_model("test_efficientnet").state_dict(), file := tmp_path / "mobile.pth")
    task = timm_task(tmp_path, MODEL__ARCH="test_efficientnet", PRETRAINED_WEIGHT=file)
    task.train()
    assert_same(task.model(torch.rand(2, 3, 32, 48)).softmax(1), torch.full((2, 3), 1 / 3), 1e-6)


def test_weights_that_cannot_be_fetched_stop_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UsageError, match="could not be loaded from the hub"):
        timm_task(tmp_path, MODEL__ARCH="test_resnet.r160_in1k").train()
    assert not (tmp_path / "run/snapshots").exists()
    with pytest.raises(UsageError, match="the nearest: resnet18"):
        timm_task(tmp_path, MODEL__ARCH="resnt18").train()
