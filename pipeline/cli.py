"""The command line that run.py, `edgepipe` and every task script share. Importing it loads no library."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from pipeline.config.choices import MODES, TARGETS, TASK_NAMES, listed_names
from pipeline.errors import exit_on_error, suggest
from pipeline.runtime.passwords import DiscreetParser
from pipeline.version import __version__


def parse_args(argv: Sequence[str] | None = None) -> argparse.Namespace:
    """Parse the command line, for a task's script.

    Args:
        argv: The words after the program's name. By default, this process's.

    Returns:
        What a Pipeline subclass is constructed with.

    Example:
        >>> MyTask(parse_args())
    """
    parser = DiscreetParser(
        description="Train a small vision model and deploy it, proven to give the same answers.",
        epilog="`edgepipe init DIR` writes a small project to start from; `edgepipe compare DIR...` compares runs.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "--cfg",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="configs, merged in order; a bare name is looked up in ., ./configs and the built-in configs",
    )
    add("--mode", required=True, choices=MODES)
    add("--cuda", action="store_true", help="use the visible GPUs")
    add("--opts", nargs="+", action="extend", metavar="KEY VALUE", help="for example PIPELINE.TRAIN.BATCH_SIZE 8")
    add("--data", metavar="DIR", help="the labelled data; with no --cfg, its layout picks one")
    add("--unlabelled", metavar="DIR", help="train: photos without labels, to learn from as well")
    add("--task", choices=TASK_NAMES, help="with --data and no --cfg: what to learn, where the labels allow several")
    add("--output", metavar="DIR", help="short for PIPELINE.TRAIN.RESULTS_ROOT")
    add("--epochs", type=int, metavar="N", help="short for PIPELINE.TRAIN.END_EPOCH")
    add("--batch-size", type=int, metavar="N", help="short for PIPELINE.TRAIN.BATCH_SIZE")
    add("--resume", nargs="?", const=True, metavar="FILE", help="go on from the newest good checkpoint, or from FILE")
    add("--weights", metavar="FILE", help="a checkpoint, bare weights, an ONNX file or hf://OWNER/NAME, to use or tune")
    add("--source", metavar="PATH", help="predict: an image, folder, video, camera's number or URL; score: the results")
    add(
        "--teacher",
        metavar="MODEL",
        help="label: a checkpoint, results folder, bundle or hf://OWNER/NAME to draft with",
    )
    add("--outlines", metavar="hf://OWNER/NAME", help="label: a Segment Anything model, to turn boxes into polygons")
    add("--track", action="store_true", help="predict: give each object of a video an id")
    add("--line", action="append", metavar="NAME=x1,y1,x2,y2", help="predict: count the objects that cross it")
    add("--zone", action="append", metavar="NAME=x,y,x,y,...", help="predict: count those that enter and leave it")
    add("--target", type=_parse_targets, metavar="A,B", help=f"the runtimes to deploy to or time: {', '.join(TARGETS)}")
    add("--nproc", type=int, metavar="N", help="processes on this machine (with --cuda, one for each GPU by default)")
    add("--budget", type=float, metavar="MS", help="latency: name the largest model that takes no longer")
    add("--verbose", action="store_true")
    add("--local-rank", "--local_rank", type=int, help=argparse.SUPPRESS)  # older launchers pass it
    add("--version", action="version", version=f"edgepipe {__version__}")
    args = parser.parse_args(argv)
    args.tracks = bool(args.track or args.line or args.zone)
    if args.tracks and args.mode != "predict":
        parser.error("--track, --line and --zone are for --mode predict")
    if (args.teacher or args.outlines) and args.mode != "label":
        parser.error("--teacher and --outlines are for --mode label")
    if args.unlabelled and args.mode != "train":
        parser.error("--unlabelled is for --mode train")
    if args.task and args.cfg:
        parser.error("--task picks a config, so give either it or --cfg")
    return args


def _parse_targets(text: str) -> list[str]:
    names = listed_names(text)
    for name in names or [""]:
        if name not in TARGETS:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(TARGETS)}{suggest(name, TARGETS)}")
    return names


def main(argv: Sequence[str] | None = None) -> None:
    """Run the `edgepipe` command.

    Args:
        argv: The words after the program's name. By default, this process's.
    """
    argv = sys.argv[1:] if argv is None else argv
    with exit_on_error():
        if argv[:1] == ["init"]:
            parser = argparse.ArgumentParser("edgepipe init", description="Write a small project to start from.")
            parser.add_argument("folder", metavar="DIR", type=Path)
            folder = parser.parse_args(argv[1:]).folder
            from pipeline.modes.init import init

            init(folder.expanduser())
        elif argv[:1] == ["compare"]:
            parser = argparse.ArgumentParser("edgepipe compare", description="Show runs side by side.")
            parser.add_argument("folders", metavar="DIR", type=Path, nargs="+")
            folders = parser.parse_args(argv[1:]).folders
            from pipeline.modes.compare import compare

            compare(folders)
        else:
            _run_task(parse_args(argv))


def _run_task(args: argparse.Namespace) -> None:
    from pipeline.api import load, task_class
    from pipeline.run.choose_config import choose_config
    from pipeline.run.options import Options

    options = Options.from_args(args)
    if args.mode == "label":  # it has a teacher in place of a task
        from pipeline.modes.label import label

        label(options, args.teacher, args.outlines, load)
        return
    options = choose_config(options)
    vars(args).update(vars(options))  # a task's own __init__ may read either kind of member
    task_class(options)(args)
