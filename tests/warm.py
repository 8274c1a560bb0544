"""Runs a script in a process of its own that has torch imported already, which saves seconds each time."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["torch", "torch._dynamo", "timm", "tensorboardX", "matplotlib.figure", "onnx", "sklearn.metrics", "scipy.stats"]
)


def start(words, cwd, output=None):
    process = CONTEXT.Process(
        target=_child, args=(list(map(str, words)), os.path.abspath(cwd), dict(os.environ), output)
    )
    process.start()
    return process


def run(words, cwd, timeout):
    with tempfile.TemporaryDirectory() as output:
        process = start(words, cwd, output)
        process.join(timeout)
        process.kill()
        return subprocess.CompletedProcess(words, process.exitcode, *(Path(output, n).read_text() for n in "12"))


def _child(words, cwd, environment, output):
    os.setsid(), os.chdir(cwd), os.environ.clear(), os.environ.update(environment)
    for number in (1, 2) if output else ():
        os.dup2(os.open(Path(output, str(number)), os.O_WRONLY | os.O_CREAT), number)
    multiprocessing.set_start_method(None, force=True)
    multiprocessing.process.ORIGINAL_DIR = cwd
    script = os.path.abspath(words[0])
    libraries = [entry for entry in sys.path if entry.startswith((sys.prefix, sys.base_prefix))]
    sys.argv, sys.path[:] = words, [os.path.dirname(script), *libraries, str(Path(__file__).parent.parent)]
    # The ranks of --nproc are forked, and so are warm too. With `fresh` they are spawned, as a user's are.
    with mock.patch("pipeline.run.launch.START_METHOD", "fork") if "--nproc" in words else nullcontext():
        runpy.run_path(script, run_name="__main__")
