"""Runs the asked-for mode: in this process, under torchrun, or on --nproc new processes."""

import multiprocessing
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import wait
from typing import Final

from pipeline.errors import UsageError
from pipeline.run.options import Options
from pipeline.run.run import Run
from pipeline.run.signals import end_with_parent, handle_stop_signals
from pipeline.run.world import join_process_group

PARALLEL_MODES = ("train", "test")
STORE_VARIABLE = "EDGEPIPE_STORE"
GRACE_SECONDS = 10
START_METHOD: Final = "spawn"  # CUDA doesn't survive a fork


def launch(run: Run, task_class: Callable[[Options], object], start: Callable[[], object]) -> None:
    """Call `start` in this process, or have each of several new ones construct the task's class."""
    options = run.options
    is_parallel = run.mode in PARALLEL_MODES
    if options.nproc is not None and options.nproc < 1:
        raise UsageError("--nproc must be at least 1")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ:
        if options.local_rank is not None:
            os.environ.setdefault("LOCAL_RANK", str(options.local_rank))
        if is_parallel:
            with join_process_group(options.cuda, os.environ.get(STORE_VARIABLE)) as world:
                run.join(world)
                start()
        elif os.environ["RANK"] == "0":
            start()
        return
    count = options.nproc or 1
    if options.cuda:
        import torch

        count = options.nproc or torch.cuda.device_count()
        replace(run.world, local_rank=count - 1).device(cuda=True)  # refuses more processes than GPUs
    if count > 1 and is_parallel:
        _spawn(task_class, options, count)
    else:
        start()


def _spawn(task_class: Callable[[Options], object], options: Options, count: int) -> None:
    """Run the ranks to their end, pass signals on to them, and exit as the first that fails does."""
    context = multiprocessing.get_context(START_METHOD)
    with tempfile.TemporaryDirectory() as folder:
        store = os.path.join(folder, "store")
        ranks = [
            context.Process(target=_run_rank, args=(task_class, options, rank, count, store)) for rank in range(count)
        ]
        for process in ranks:
            process.start()
        stop_signal = 0

        def forward_signal(number: int, _frame: object) -> None:
            nonlocal stop_signal
            if stop_signal and number == signal.SIGINT:
                for process in ranks:
                    process.kill()
            elif ranks[0].pid and ranks[0].is_alive() and sys.platform != "win32":  # there it would kill at once
                os.kill(ranks[0].pid, signal.SIGTERM)  # the ranks agree on stopping among themselves
            stop_signal = stop_signal or number

        with handle_stop_signals(forward_signal):
            running = list(ranks)
            while running and not any(process.exitcode for process in ranks):
                wait([process.sentinel for process in running])
                running = [process for process in running if process.is_alive()]
            exit_code = next((process.exitcode for process in ranks if process.exitcode), 0)
            for process in running:
                process.join(GRACE_SECONDS)
                process.kill()
    if not exit_code:
        return
    if stop_signal and exit_code not in (1, 2):  # a rank's own error outranks the signal
        raise SystemExit(128 + stop_signal)
    if exit_code < 0:
        print(f"error: a process was killed by {signal.Signals(-exit_code).name}", file=sys.stderr)
    raise SystemExit(max(exit_code, 1))


def _run_rank(task_class: Callable[[Options], object], options: Options, rank: int, count: int, store: str) -> None:
    import torch

    os.environ.update({"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(count), STORE_VARIABLE: store})
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // count))
    multiprocessing.set_start_method(None, force=True)  # loader workers start the platform's way, not as we did
    end_with_parent()
    task_class(options)
