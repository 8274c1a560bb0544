"""From the words of a command line to a command and its flags."""

import argparse
import os
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from pipeline.cli.commands import COMMANDS
from pipeline.cli.flags import FLAGS
from pipeline.config.choices import Arguments
from pipeline.errors import suggest
from pipeline.runtime.passwords import DiscreetParser
from pipeline.version import __version__

# One script may give these to each --mode in turn, and a task of one's own may read them in any.
SCRIPT_FLAGS = ("--data", "--source", "--task", "--epochs", "--batch-size", "--weights", "--resume", "--target",
                "--budget", "--cuda", "--nproc")  # fmt: skip
# What other tools call our commands and flags, for the hint.
OTHER_NAMES = {"val": "test", "export": "deploy", "track": "predict", "benchmark": "latency", "--imgsz": "--input-size",
               "--conf": "--threshold", "--device": "--cuda", "--format": "--target", "--model": "--weights",
               "--name": "--output", "--int8": "--precision", "--half": "--precision"}  # fmt: skip
OTHER_TASKS = ("detect", "segment", "classify", "pose", "obb")


def parse(argv: Sequence[str] | None, names: Collection[str]) -> argparse.Namespace:
    """Parse a line with one of those commands, as its first word or after --mode. The result has every flag."""
    front = _front_parser(names)
    args, words = front.parse_known_args(argv, Arguments())
    is_script_form = args.mode is not None
    if not is_script_form:
        if not words or words[0] in ("-h", "--help"):
            front.print_help(None if words else sys.stderr)
            front.exit(0 if words else 2)
        args.mode, *words = words
    if args.mode not in names:
        front.error(_describe_unknown_command(args.mode, names))
    parser = command_parser(args.mode, front.prog)
    args, unknown = parser.parse_known_args(words, args)
    if unknown:
        parser.error(_describe_unknown_word(unknown[0], args.mode))
    if COMMANDS[args.mode].flags:
        _take_first_word(args, parser)
        _refuse_idle_flags(args, parser, SCRIPT_FLAGS if is_script_form else ())
        if isinstance(args.resume, str) and os.path.isdir(args.resume):
            parser.error("--resume takes only a checkpoint; the data goes before it, and a run's folder after --output")
        if args.task and args.cfg:
            parser.error("--task picks a config, so give either it or --cfg")
    return args


def command_parser(name: str, program: str = "edgepipe") -> argparse.ArgumentParser:
    """Return a command's parser. It reads the other commands' flags too, unseen, so as to say whose they are."""
    command, prog = COMMANDS[name], f"{program} {name}"
    examples = "examples:\n" + "\n".join(f"  {prog} {words}".rstrip() for words in command.examples)
    parser = _new_parser(prog, f"{command.summary}.", examples)
    if name == "init":
        parser.add_argument("folder", metavar="DIR", type=Path, help="a new or empty folder")
    elif name == "compare":
        parser.add_argument("folders", metavar="DIR", type=Path, nargs="+", help="the runs' folders")
    else:
        first, *shown = command.flags
        texts = {flag: command.help.get(flag, FLAGS[flag]["help"]) for flag in command.flags}
        parser.usage = f"%(prog)s [{_attribute(first).upper()}] [options]"
        parser.add_argument("word", nargs="?", metavar=_attribute(first).upper(), help=texts[first])
        for flag in dict.fromkeys([*shown, *FLAGS]):
            parser.add_argument(flag, **FLAGS[flag]).help = texts[flag] if flag in shown else argparse.SUPPRESS
    return parser


def _front_parser(names: Collection[str]) -> argparse.ArgumentParser:
    """Return the parser for what is no command's own, whose help lists the commands."""
    program = _program_name()
    listing = "\n".join(f"  {name:<12}{command.summary}" for name, command in COMMANDS.items() if name in names)
    about = "Train a small vision model and deploy it, proven to give the same answers."
    ending = f"{program} COMMAND --help shows a command's options, with examples."
    parser = _new_parser(program, f"{about}\n\ncommands:\n{listing}", ending, add_help=False)
    parser.usage = "%(prog)s COMMAND [options]"
    parser.add_argument("--mode", metavar="COMMAND", help="another way to name the command, anywhere in the line")
    parser.add_argument("--version", action="version", version=f"edgepipe {__version__}", help="show the version")
    parser.add_argument("--local-rank", "--local_rank", type=int, help=argparse.SUPPRESS)  # torch's launchers pass it
    return parser


def _new_parser(prog: str, description: str, epilog: str, add_help: bool = True) -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    return DiscreetParser(
        prog, None, description, epilog, formatter_class=layout, add_help=add_help, allow_abbrev=False
    )


def _program_name() -> str:
    """Return what was typed to start this process, if it is a task's script, and else `edgepipe`."""
    script = os.path.basename(sys.argv[0])
    return f"python {script}" if script.endswith(".py") and script != "__main__.py" else "edgepipe"


def _attribute(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")


def _take_first_word(args: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    """Put the word after the command in the place of the flag that it stands for."""
    flag, word = COMMANDS[args.mode].flags[0], vars(args).pop("word")
    if word is None:
        return
    if getattr(args, _attribute(flag)) is not None:
        parser.error(f"{word} stands for {flag}, which is given too")
    if "=" in word and _flag_like(word) in {*FLAGS, *OTHER_NAMES} and not os.path.exists(word):
        parser.error(_describe_unknown_word(word, args.mode))
    setattr(args, _attribute(flag), word)


def _refuse_idle_flags(args: argparse.Namespace, parser: argparse.ArgumentParser, allowed: Collection[str]) -> None:
    for flag in FLAGS:
        is_given = getattr(args, _attribute(flag)) is not parser.get_default(_attribute(flag))
        if is_given and flag not in COMMANDS[args.mode].flags:
            owners = ", ".join(name for name, command in COMMANDS.items() if flag in command.flags)
            message = f"{flag} does nothing in {args.mode}; it is for {owners}"
            if flag not in allowed:
                parser.error(message)
            print(f"warning: {message}", file=sys.stderr)


def _describe_unknown_command(word: str, names: Collection[str]) -> str:
    if word.startswith("-"):
        return f"the command comes first, and is one of {', '.join(names)}"
    if word in OTHER_TASKS:
        return f"leave out {word}, since the labels decide the task"
    hint = f"; did you mean {OTHER_NAMES[word]}?" if word in OTHER_NAMES else suggest(word, names)
    return f"there is no command {word}" + (hint or f"; there are {', '.join(names)}")


def _flag_like(word: str) -> str:
    """Return the flag that a word such as `batch_size=16` would be."""
    return "--" + word.partition("=")[0].lstrip("-").replace("_", "-")


def _describe_unknown_word(word: str, name: str) -> str:
    if not word.startswith("-") and "=" not in word:
        return f"{word} is one word too many; put a name with spaces in quotes"
    if word.lstrip("-")[:1].isupper():
        return f"a config's key follows --opts, as in --opts {word.lstrip('-')}"
    flag, flags = _flag_like(word), COMMANDS[name].flags
    hint = f"; did you mean {OTHER_NAMES[flag]}?" if OTHER_NAMES.get(flag) in flags else suggest(flag, flags)
    return f"there is no option {word}{hint or '; --help lists them'}"
