"""The commands: what each does, which flags it takes, and how it is used."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pipeline.runtime.service.flags import SERVICE_FLAGS, SOURCE_HELP

COMMON_FLAGS = "--output --cfg --opts --verbose"
RUN_S_DATA = "the labelled photos; by default, those of the run in --output"


@dataclass(frozen=True)
class Command:
    """A command, as its help shows it."""

    summary: str
    examples: tuple[str, str]  # the words after its name
    own_flags: str = ""  # the first is the one that the word after the command stands for
    help: Mapping[str, str] = field(default_factory=dict)  # for the flags that mean something particular here
    common_flags: str = COMMON_FLAGS

    @property
    def flags(self) -> list[str]:
        return f"{self.own_flags} {self.common_flags}".split() if self.own_flags else []


COMMANDS = {
    "train": Command(
        "Train a model on labelled photos, then test and deploy it",
        ("my_export", "my_export --epochs 30 --input-size 416 --output results/larger"),
        "--data --task --epochs --batch-size --input-size --classes --weights --resume --unlabelled --teacher "
        "--threshold --target --precision --cuda --nproc",
        {
            "--weights": "a model to fine-tune: a run's folder, a checkpoint, a detector's ONNX file or hf://OWNER/NAME",
            "--teacher": "a stronger model, to label the --unlabelled photos",
            "--input-size": "the network's input, as in 416 or 256x416 (default: what suits the photos)",
        },
    ),
    "test": Command(
        "Measure a trained model on test photos, and write its report",
        ("", "new_export --output results/larger"),
        "--data --task --weights --input-size --classes --threshold --cuda --nproc",
        {"--data": RUN_S_DATA},
    ),
    "predict": Command(
        "Answer for photos, a video or a camera, and count what passes",
        ("photo.jpg --threshold 0.5", "clip.mp4 --line door=0,200,640,200"),
        "--source --weights --threshold --classes --input-size --drafts --track --line --zone --data --task --cuda",
        {"--data": "labelled photos, for a model that lacks its classes' names or a threshold"},
    ),
    "deploy": Command(
        "Export a model, and prove that the export gives the same answers",
        ("--target web", "--target ncnn,onnxruntime --precision int8"),
        "--data --target --precision --weights --threshold --classes --input-size --source --task --cuda",
        {"--data": RUN_S_DATA, "--source": "photos for the proof, for a model that has no labelled ones"},
    ),
    "serve": Command(
        "Watch a camera for good: count, show a page, tell other programs",
        ("0", "rtsp://camera.local/main --line door=0,200,640,200 --mqtt mqtt://broker.local/shop"),
        f"--source --line --zone {' '.join(SERVICE_FLAGS)} --weights --classes --threshold --cuda",
        {"--source": SOURCE_HELP, "--weights": "another model: a bundle, or any that `predict` takes"},
        common_flags="--output --opts",
    ),
    "check": Command(
        "Read every photo and label, and list the faults",
        ("my_export", "my_export --task instances"),
        "--data --task --classes --input-size",
    ),
    "label": Command(
        "Draft labels for photos or a video that have none",
        (
            "clip.mp4 --pick 40 --teacher hf://facebook/detr-resnet-50",
            "my_photos --classes car,truck=car --drafts yolo",
        ),
        "--source --teacher --pick --threshold --classes --input-size --drafts --outlines --data --weights --cuda",
        {
            "--source": "a photo, a folder of photos or a video",
            "--drafts": "the formats to write: yolo, coco, labelme",
            "--data": "in place of SOURCE: photos whose own boxes --outlines turns into polygons",
            "--weights": "the same as --teacher",
        },
    ),
    "review": Command(
        "Check drafts, an audit's doubts or kept frames on a local page",
        ("results/label", "results/audit --port 8200"),
        "--folder --task --host --port",
        {
            "--task": "what the reviewed labels are to train, where they allow several",
            "--port": "to listen on (default: 8100, or any free one)",
        },
        common_flags="",
    ),
    "audit": Command(
        "Find labels that are likely to be wrong",
        ("my_export", "my_export --epochs 10"),
        "--data --task --epochs --batch-size --input-size --classes --resume --cuda",
        {"--data": RUN_S_DATA, "--resume": "go on with an audit that was stopped"},
    ),
    "score": Command(
        "Measure any program's results against labelled photos",
        ("my_export --source results.json", "MOT15/train --source my_tracks"),
        "--data --source --task --classes",
        {"--data": RUN_S_DATA, "--source": "the results: a JSON file, or KITTI's or MOTChallenge's files"},
    ),
    "latency": Command(
        "Time the model at several sizes in a runtime, before training any",
        ("--budget 20", "my_export --target onnxruntime"),
        "--data --task --budget --target --source --weights",
        {
            "--data": "labelled photos, for their task, classes and sizes",
            "--source": "with DATA.TILE, a photo of the size to time",
            "--weights": "a checkpoint whose config to start from, or a detector's ONNX file to fine-tune",
        },
    ),
    "throughput": Command(
        "Time loading and training, and name the bottleneck",
        ("my_export", "my_export --batch-size 32 --cuda"),
        "--data --task --batch-size --input-size --weights --cuda",
        {"--weights": "a checkpoint whose config to use, or a detector's ONNX file to fine-tune"},
    ),
    "compare": Command("Show runs side by side", ("results/first results/larger", "results/*")),
    "init": Command("Write a small project, as the start of a task of your own", ("my_project", "~/work/counter")),
}
