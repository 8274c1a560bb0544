"""What to tell a user whose data is nothing that can be read, and what to do instead."""

import shlex
from collections import Counter
from pathlib import Path

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.names import SPLIT_ALIASES, canonical_split, is_image, is_junk
from pipeline.data.formats.image_labels import guess_image_labels
from pipeline.data.formats.recognition import find_unreadable
from pipeline.errors import MAX_LISTED, UsageError, suggest
from pipeline.imaging.file_kinds import FileKind, find_kind, kind_by_name

LAYOUTS = (
    "Labelled data is a folder as a labelling tool saves it, with or without train/, val/ and test/:",
    "  shapes   COCO, YOLO, VOC, LabelMe, CVAT, Label Studio, DOTA, KITTI, Create ML",
    "  classes  a folder of photos for each class, such as cats/ and dogs/",
    "  tables   a CSV file of photos with their classes, tags or boxes",
    "  masks    images/x.jpg with masks/x.png",
    "  defects  good/ and bad/",
)
LABEL_FOLDERS = ("annotations", "labels", "label_2")
WEIGHT_SUFFIXES = (".pth", ".pt", ".onnx", ".safetensors")


def require_data(root: Path) -> None:
    """Refuse a path at which there is nothing."""
    if root.exists():
        return
    if root == Path("data").absolute():  # where a run looks if nothing names its data
        raise UsageError(f"no data was given, and {root} doesn't exist; give its folder, as in `train DIR`")
    try:
        hint = suggest(root.name, (path.name for path in root.parent.iterdir() if not is_junk(path.name)))
    except OSError:
        hint = ""
    raise UsageError(f"the data {root} doesn't exist{hint or '; give the folder that holds your photos and labels'}")


def describe_file(file: Path) -> str:
    """Return what a file is that was given in place of a dataset's folder, and the way on."""
    kind, path, suffix = find_kind(file), shlex.quote(str(file)), file.suffix.lower()
    folder = f"the folder that holds it and the photos, such as {shlex.quote(str(_folder_with_photos(file)))}"
    if kind is FileKind.VIDEO:
        lines = [f"{file} is a video, and the data is a folder of labelled photos.", *_ways_on_for_video(file)]
    elif kind is FileKind.ARCHIVE:
        target = shlex.quote(str(file.with_name(file.name.partition(".")[0] or "data")))
        module = "zipfile" if suffix == ".zip" else "tarfile" if ".tar" in file.suffixes or suffix == ".tgz" else ""
        lines = [f"{file} is an archive. Only a zip of class folders is read in place; unpack it, and give its folder."]
        lines += [f"python -m {module} -e {path} {target}"] if module else []
    elif is_image(file.name):
        lines = [
            f"{file} is one photo; the data is a folder of many.",
            f"To answer for it: edgepipe predict {path}",
        ]
    elif suffix in WEIGHT_SUFFIXES:
        lines = [f"{file} is a model, not data; give it as --weights {path}"]
    elif suffix in (".yaml", ".yml") and _is_config(file):
        lines = [f"{file} is a config, not data; give it as --cfg {path}"]
    elif suffix in (".yaml", ".yml", ".names"):
        lines = [f"{file} describes a dataset; give {folder}"]
    elif suffix in (".json", ".xml", ".txt", ".csv"):
        lines = [f"{file} is a label file; give {folder}"]
    else:
        lines = [f"{file} is {kind.value if kind else 'a file'}, and edgepipe learns from photos.", *LAYOUTS]
    return "\n  ".join(lines)


def is_unlabelled(tree: FileTree) -> bool:
    """Return whether a folder has files, and all are photos, videos, sound files or archives."""
    media = (FileKind.VIDEO, FileKind.SOUND, FileKind.ARCHIVE)
    return bool(tree.files) and all(is_image(file) or kind_by_name(file) in media for file in tree.files)


def describe_unknown_layout(tree: FileTree, task_flags: str) -> str:
    """Return what a folder holds that no task takes unasked, and the ways on. `task_flags` are tasks that could."""
    suffixes = Counter(Path(file).suffix.lower() or "other" for file in tree.files)
    counts = ", ".join(f"{count} {suffix}" for suffix, count in suffixes.most_common(6)) or "no"
    lines = [f"{tree.root} holds no labels that edgepipe knows, nor plain folders of classes. It has {counts} files."]
    if faults := find_unreadable(tree):
        lines += map(str, faults[:MAX_LISTED])
    elif objection := guess_image_labels(tree).objection:
        lines.append(f"It is not taken for a class for each image, since {objection}.")
    if task_flags:
        lines.append(f"If that is what it holds all the same, add {task_flags}.")
    if len(lines) == 1:  # nothing suggests that it has labels
        lines += _ways_on_without_labels(tree)
    return "\n  ".join([*lines, *LAYOUTS])


def _ways_on_without_labels(tree: FileTree) -> list[str]:
    if tree.photos():
        folder = shlex.quote(str(tree.root))
        return [
            "If these are photos of good parts, learn to find faulty ones:",
            f"  edgepipe train {folder} --task anomaly",
            "To have a model draft boxes, which you review and then train on:",
            f"  edgepipe label {folder}",
        ]
    first_of_kind = {kind_by_name(file): Path(tree.path(file)) for file in reversed(tree.files)}
    if video := first_of_kind.get(FileKind.VIDEO):
        return _ways_on_for_video(video)
    if archive := first_of_kind.get(FileKind.ARCHIVE):
        return [describe_file(archive)]
    return []


def _ways_on_for_video(video: Path) -> list[str]:
    return [
        "To have a model draft boxes on a video's frames, which you review and then train on:",
        f"  edgepipe label {shlex.quote(str(video))} --pick 50",
        "To run a model on it:",
        f"  edgepipe predict {shlex.quote(str(video))}",
    ]


def _folder_with_photos(file: Path) -> Path:
    """Return the folder above a label file that is neither the labels' own nor one split's."""
    folder = next((folder.parent for folder in file.parents[:2] if folder.name.lower() in LABEL_FOLDERS), file.parent)
    return folder.parent if canonical_split(folder.name) in SPLIT_ALIASES else folder


def _is_config(file: Path) -> bool:
    lines = FileTree(file.parent).head(file.name).splitlines()
    return any(line.startswith((b"PIPELINE:", b"BASE:")) for line in lines)
