"""The keys and values that earlier releases had, so that the configs and checkpoints which they wrote still open."""

from collections.abc import Mapping, MutableMapping
from typing import Any

from pipeline.config.schema import AUGMENT
from pipeline.scripts import is_overridden

YOLO_LABELS = "PIPELINE.PREDICT.YOLO_LABELS"
# A file may still have these keys. A flag is refused, with the key's replacement.
RETIRED_KEYS = {YOLO_LABELS: "set PIPELINE.PREDICT.DRAFTS [yolo]"}
# Each of these formats had a dataset script of its own name, with this class.
RETIRED_LOADERS = {
    "box_csv": "BoxCsvDataset",
    "coco": "CocoDataset",
    "createml": "CreateMlDataset",
    "cvat": "CvatDataset",
    "dota": "DotaDataset",
    "label_studio": "LabelStudioDataset",
    "labelme": "LabelMeDataset",
    "voc": "VocDataset",
    "yolo": "YoloDataset",
}


def migrate_keys(pipe: MutableMapping[str, Any], retired: Mapping[str, object]) -> None:
    """Set the keys of a PIPELINE section that replace the retired ones, whose values are given by dotted name."""
    if retired.get(YOLO_LABELS) and "yolo" not in (drafts := pipe["PREDICT"].get("DRAFTS", [])):
        pipe["PREDICT"]["DRAFTS"] = [*drafts, "yolo"]


def migrate_loader(data: MutableMapping[str, Any]) -> None:
    """Replace a retired script in a DATA section by BoxDataset and its FORMAT, unless the user has such a script."""
    script = data.get("SCRIPT", "")
    loaders = (RETIRED_LOADERS.get(script), "BoxDataset")  # the latter is inherited from a shipped config
    if script in RETIRED_LOADERS and data.get("LOADER") in loaders and not is_overridden(f"dataset.{script}"):
        data.update(SCRIPT="upright_boxes", LOADER="BoxDataset", FORMAT=script)


def names_first_inspector(pipe: Mapping[str, Any]) -> bool:
    """Return whether a PIPELINE section names the anomaly model of version 0.2, and the user has no such script."""
    names = pipe["MODEL"]
    return (names["SCRIPT"], names["NAME"]) == ("banks", "PatchBanks") and not is_overridden("model.anomaly.banks")


def unchosen_keys(pipe: Mapping[str, Any]) -> set[str]:
    """Return the keys that such a run's config lists only since it lists all, at a default for other tasks."""
    if not names_first_inspector(pipe):
        return set()
    return {f"PIPELINE.AUGMENT.{name}" for name, key in AUGMENT.items() if pipe["AUGMENT"][name] == key.default}


def migrate_stored(config: MutableMapping[str, Any]) -> None:
    """Bring the config that a checkpoint carries to today's keys."""
    pipe, retired = config["PIPELINE"], {}
    for key in RETIRED_KEYS:
        _, section, name = key.split(".")
        retired[key] = pipe.get(section, {}).pop(name, None)
    migrate_keys(pipe, retired)
    migrate_loader(pipe["DATA"])
