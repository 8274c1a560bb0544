"""What was asked for on the command line or in `from_config`, and the config that follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from pipeline.config import nodes
from pipeline.config.catalogue import TASKS
from pipeline.config.described import task_of
from pipeline.config.load import Written, merge_layers, override, read_layers
from pipeline.config.schema import TRAIN
from pipeline.contracts import LayoutScript, OutsideModel, OutsideScript, TracksScript
from pipeline.errors import DataError, Problem, UsageError
from pipeline.results.checkpoint import PACKAGED, Checkpoint, hub_name, is_onnx
from pipeline.results.default_weights import default_weights
from pipeline.results.names import TARGETS, target_names
from pipeline.scripts import is_overridden, load_builtin

MODES = ("train", "test", "deploy", "predict", "check", "score", "throughput", "latency", "audit")
RAW = "raw"  # the task of an ONNX model whose outputs mean nothing known
UNLABELLED = {"SCRIPT": "unlabelled", "LOADER": "UnlabelledPhotos"}

# The built-in readers that can stand in for each other.
READERS = {
    "detection": ("kitti_object", "voc", "coco", "yolo", "labelme",
                  "cvat", "createml", "label_studio", "box_csv", "dota", "unlabelled"),
    "classification": ("image_folder", "mnist"),
}  # fmt: skip


@dataclass
class Options:
    cfg: Any = None  # a path, a dict, or a list of those
    mode: str = "train"
    cuda: bool = False
    opts: Sequence[Any] | Mapping[str, Any] | None = None
    data: str | Path | None = None
    output: str | Path | None = None
    epochs: int | None = None
    batch_size: int | None = None
    resume: bool | str | Path | None = None
    weights: str | Path | None = None
    source: str | Path | None = None
    nproc: int | None = None
    local_rank: int | None = None
    budget: float | None = None
    task: str | None = None  # what to learn from --data, where no config says
    target: str | Sequence[str] | None = None  # the runtimes to deploy to, as a list or joined by commas
    note: str = ""  # what was chosen for the user, to be said when the log opens
    track: bool = False
    line: Sequence[str] | Mapping[str, Any] | None = None  # the words of --line, or a dict as Counter takes it
    zone: Sequence[str] | Mapping[str, Any] | None = None
    unlabelled: str | Path | None = None

    @classmethod
    def of(cls, args: Any) -> "Options":
        given = {field.name: getattr(args, field.name) for field in fields(cls) if hasattr(args, field.name)}
        if str(given.get("task")) not in TASKS:  # a user's own parser may mean something else by it
            given.pop("task", None)
        if not set(target_names(given.get("target"))) <= set(TARGETS):  # likewise
            given.pop("target", None)
        if not getattr(args, "follows", isinstance(args, cls)):  # likewise
            given = {name: value for name, value in given.items() if name not in ("track", "line", "zone")}
        if not isinstance(given.get("unlabelled"), str | Path):  # likewise
            given.pop("unlabelled", None)
        return cls(**given)

    def read(self, model_defaults: Mapping[str, Any], check: bool = True) -> Written:
        """The files and the flags, merged."""
        if self.mode == "label":
            raise UsageError("--mode label needs no task of your own: run it with edgepipe, and a bundle as --teacher")
        if self.mode not in MODES:
            raise UsageError(f"the mode must be one of {', '.join(MODES)}, not {self.mode!r}")
        if self.cfg is None and hub_name(self.weights):
            self._choose_for_hub()
        if self.cfg is None and is_onnx(self.weights) and not self.task:
            self._choose_by_description()
        if self.cfg is None and self.task and not self.data:
            self._choose_task_without_data()
        if self.cfg is None and self.data and not self._weights_carry_a_config():
            self._choose_by_layout()
        elif self.cfg is None and is_onnx(self.weights):
            self.cfg = self._config_for_onnx()
        elif self.cfg is None and self.mode == "latency" and not self.weights:
            self.cfg = ["detection.yml"]
        if self.cfg is None and not (self.weights or self.data) and self.mode in ("predict", "deploy"):
            self.weights = default_weights(Path(self.output or TRAIN["RESULTS_ROOT"].default).expanduser())
        problems: list[Problem] = []
        written = merge_layers(self._file_layers(problems), self._flag_layers(problems), model_defaults, problems)
        if problems and check:
            raise DataError(sorted(dict.fromkeys(problems), key=lambda problem: (problem.file, problem.line or 0)))
        if self.cuda and "PIPELINE.DATA.NUM_WORKERS" not in written.flagged:
            data = written.cfg.PIPELINE.DATA
            data.NUM_WORKERS = max(data.NUM_WORKERS, data.GPU_WORKERS)
        return written

    def _weights_carry_a_config(self) -> bool:
        """One of another task than --task serves only to fine-tune from."""
        if not self.weights or is_onnx(self.weights) or not (config := Checkpoint.load(self.weights).config):
            return False
        return not self.task or config["PIPELINE"]["MODEL"]["TASK"] == TASKS[self.task].name

    def _choose_for_hub(self) -> None:
        if self.task not in (None, "boxes"):
            raise UsageError(f"{self.weights} is taken for a detector, so it can't give --task {self.task}")
        if self.data:
            self.task = "boxes"
            self._choose_by_layout()
        elif self.mode in ("predict", "deploy", "latency"):
            self.cfg = [TASKS["boxes"].config, {"PIPELINE": {"DATA": UNLABELLED}}]
        else:
            raise UsageError(f"--mode {self.mode} needs --data DIR")

    def _choose_task_without_data(self) -> None:
        assert self.task
        if (self.mode == "latency" and not self.weights) or is_onnx(self.weights):
            self.cfg = [TASKS[self.task].config]
        elif not self._weights_carry_a_config():
            raise UsageError(f"--task {self.task} says what to learn from the labels, so it needs --data DIR")

    def _onnx_model(self) -> OutsideModel:
        return load_builtin("exporting.onnx.outside", OutsideScript).OutsideModel(Path(self.weights or "").expanduser())

    def _choose_by_description(self) -> None:
        """An ONNX file of our own names its task, as Ultralytics' do, whatever else the labels of --data allow."""
        model = self._onnx_model()
        is_named = model.task not in ("", "boxes") and (model.classes or self.data)
        self.task = task_of(model.description) or (model.task if is_named else None)
        if self.task and not self.data:
            self.cfg, self.note = [TASKS[self.task].config], f"{self.weights} describes itself: it gives {self.task}."

    def _config_for_onnx(self) -> Any:
        """Its metadata may tell its task. If not, its outputs stay raw."""
        model = self._onnx_model()
        ranks = model.output_ranks
        kind = model.metadata.get("task") or (
            "classify" if ranks == [2] else "detect" if set(ranks) - {5} == {3} else ""
        )
        name = {"classify": "imagefolder.yml", "detect": "yolo.yml"}.get(kind) if model.classes else None
        self.note = f"{self.weights} names its classes, so the config is {name}." if name else ""
        return [name] if name else {"PIPELINE": {"MODEL": {"TASK": RAW}}}

    def _choose_by_layout(self) -> None:
        assert self.data
        if self.mode == "score" and load_builtin("tasks.boxes.mot", TracksScript).sequences(
            Path(self.data).expanduser()
        ):
            self.cfg = [TASKS["boxes"].config]
            return
        layout = load_builtin("data.layout", LayoutScript)
        choice = layout.choose(Path(self.data).expanduser(), self.task or "")
        if self.mode == "audit" and not self.task and f"{choice.config}.yml" == TASKS["masks"].config:
            choice = layout.choose(Path(self.data).expanduser(), "boxes")  # polygons are audited as objects
        self.cfg, self.note = [f"{choice.config}.yml"], choice.note

    def _carried_config(self) -> dict[str, Any]:
        """The checkpoint's own, but with the reader for --data, if that is in another format of the same task."""
        assert self.weights
        config = Checkpoint.load(self.weights).portable_config()
        data, task = config["PIPELINE"]["DATA"], config["PIPELINE"]["MODEL"]["TASK"]
        if self.data and data["SCRIPT"] in READERS.get(task, ()) and not is_overridden(f"dataset.{data['SCRIPT']}"):
            found = load_builtin("data.layout", LayoutScript).readers_for(Path(self.data).expanduser())
            readers = [Options(f"{name}.yml").read({}, check=False).cfg.PIPELINE.DATA for name in found]
            readers = [reader for reader in readers if reader.SCRIPT in READERS[task]]
            if len(readers) == 1:
                data.update(SCRIPT=readers[0].SCRIPT, LOADER=readers[0].LOADER)
        return config

    def _file_layers(self, problems: list[Problem]) -> list[nodes.Node]:
        if self.cfg is None and self.weights:
            return [nodes.from_value(self._carried_config(), str(self.weights))]
        if self.cfg is None:
            raise UsageError(
                "give --cfg FILE or --data DIR, or --weights FILE to use the config that a checkpoint carries"
            )
        layers = []
        for entry in self.cfg if isinstance(self.cfg, list | tuple) else [self.cfg]:
            is_file = not isinstance(entry, Mapping)
            layers += read_layers([entry], problems) if is_file else [nodes.from_value(entry, "cfg")]
        return layers

    def _flag_layers(self, problems: list[Problem]) -> list[nodes.Node]:
        if isinstance(self.opts, Mapping):
            layers = [override(key, nodes.from_value(value, "opts")) for key, value in self.opts.items()]
        else:
            opts, layers = list(self.opts or []), []
            if len(opts) % 2:
                raise UsageError(f"--opts takes pairs of KEY VALUE, but {opts[-1]!r} is left over")
            for key, value in zip(opts[::2], opts[1::2], strict=True):
                text = isinstance(value, str)
                node = nodes.parse(value, "--opts", problems, lines=False) if text else nodes.from_value(value, "opts")
                layers.append(override(key, node))
        fine_tune = self.weights if self.mode == "train" else None
        # A pretrained detector has no data of its own, so its bundle is proven on any photos.
        is_pretrained = self.weights == PACKAGED or hub_name(self.weights)
        data = self.data or (self.source if is_pretrained and self.mode == "deploy" else None)
        short = [
            ("--data", "DATA.ROOT", data and Path(data).expanduser().absolute()),
            ("--unlabelled", "DATA.UNLABELLED", self.unlabelled and Path(self.unlabelled).expanduser().absolute()),
            ("--output", "TRAIN.RESULTS_ROOT", self.output),
            ("--epochs", "TRAIN.END_EPOCH", self.epochs),
            ("--batch-size", "TRAIN.BATCH_SIZE", self.batch_size),
            ("--target", "DEPLOY.TARGETS", target_names(self.target) or None),
            ("--resume", "TRAIN.RESUME", True if self.resume else None),
            ("--weights", "TRAIN.FINE_TUNE", True if fine_tune else None),
            ("--weights", "TRAIN.FINE_TUNE_MODEL", fine_tune),
        ]
        given = [(flag, key, value) for flag, key, value in short if value is not None]
        return layers + [override(f"PIPELINE.{key}", nodes.from_value(value, flag)) for flag, key, value in given]
