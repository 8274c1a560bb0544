"""The command line that run.py, `edgepipe` and every task script share. Importing it loads no library."""

import argparse
from collections.abc import Sequence

from pipeline.cli.commands import COMMANDS
from pipeline.cli.parser import parse
from pipeline.config.choices import MODES
from pipeline.errors import exit_on_error


def parse_args(argv: Sequence[str] | None = None) -> argparse.Namespace:
    """Parse the command line, for a task's script.

    Args:
        argv: The words after the program's name. By default, this process's.

    Returns:
        What a Pipeline subclass is constructed with.

    Example:
        >>> MyTask(parse_args())  # doctest: +SKIP
    """
    return parse(argv, MODES)


def main(argv: Sequence[str] | None = None) -> None:
    """Run the `edgepipe` command.

    Args:
        argv: The words after the program's name. By default, this process's.
    """
    args = parse(argv, COMMANDS)
    with exit_on_error():
        if args.mode == "init":
            from pipeline.modes.init import init

            init(args.folder.expanduser())
        elif args.mode == "compare":
            from pipeline.modes.compare import compare

            compare(args.folders)
        elif args.mode == "review":
            from pipeline.modes.review import review

            review(args)
        elif args.mode == "serve":
            from pipeline.api import load
            from pipeline.modes.serve import serve

            serve(args, load)
        else:
            _run_task(args)


def _run_task(args: argparse.Namespace) -> None:
    from pipeline.api import load, task_class
    from pipeline.run.choose_config import choose_config
    from pipeline.run.options import Options

    options = Options.from_args(args)
    if args.mode == "label":  # it has a teacher in place of a task
        from pipeline.modes.label import label

        label(options, args.outlines, args.pick, load)
        return
    options = choose_config(options)
    vars(args).update(vars(options))  # a task's own __init__ may read either kind of member
    task_class(options)(args)
