import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from helpers import PROJECT, assert_same, hook, python, read_json, snapshot, snapshot_names, toy_command

from pipeline.run.world import join_process_group

PLAIN = {"MODEL__NORM": False, "MODEL__DROPOUT": 0.0, "LOADER": "Toy", "MODEL__SECOND": True}


@pytest.mark.parametrize("size", ["23", "17"])  # 17 leaves the second process without samples in the last step
def test_two_processes_match_one_with_a_double_batch(toy, tmp_path, size):
    toy("one", BATCH_SIZE=8, ROOT=size, **PLAIN).train()
    command = toy_command(tmp_path / "two", "--nproc", 2, "--verbose", BATCH_SIZE=4, ROOT=size, **PLAIN)
    done = python(*command, check=0, fresh=size == "23")
    for key in ("model", "models"):
        assert_same(snapshot(tmp_path / "one", 2)[key], snapshot(tmp_path / "two", 2)[key], 1e-5)
    assert done.stdout.count("Testing") == (tmp_path / "two/log.txt").read_text().count("Testing") == 1


@pytest.mark.parametrize(("processes", "size"), [pytest.param(2, 23, marks=pytest.mark.matrix), (3, 23), (3, 2)])
def test_metrics_are_the_same_on_any_number_of_processes(toy, tmp_path, processes, size):
    wanted = toy(ROOT=str(size), TEST__BATCH_SIZE=1).train()
    command = toy_command(tmp_path / "run", "--nproc", processes, mode="test", ROOT=str(size), TEST__BATCH_SIZE=1)
    (tmp_path / "run/eval/metrics.json").unlink()
    python(*command, check=0)
    assert read_json(tmp_path / "run/eval/metrics.json") == wanted
    assert (wanted["rows"], wanted["in_order"]) == (size, 1)


def test_two_torchrun_nodes_train_together(toy, tmp_path, monkeypatch):
    toy("one", BATCH_SIZE=8, **PLAIN).train()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    commands = [list(map(str, toy_command(tmp_path / name, **PLAIN))) for name in ("two", "a disk of its own")]
    nodes = [
        subprocess.Popen([*launcher, f"--master-port={port}", f"--node-rank={n}", *commands[n]], cwd=PROJECT)
        for n in (0, 1)
    ]
    try:
        assert [node.wait(200) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert_same(snapshot(tmp_path / "one", 2)["model"], snapshot(tmp_path / "two", 2)["model"], 1e-5)


def test_when_one_rank_fails_all_end_with_its_error(tmp_path):
    done = python(*toy_command(tmp_path, "--nproc", 2, HOOKS=[hook("Trouble", step=2, rank=1)]), check=1)
    assert "error: rank 1 failed: ValueError: the hook's own trouble" in done.stderr
    assert done.stderr.count("Traceback") == 1


def test_a_signal_to_one_rank_stops_them_all_after_saving(tmp_path):
    python(
        *toy_command(tmp_path, "--nproc", 2, HOOKS=[hook("Trouble", step=1, rank=1, signals=["SIGTERM"])]), check=143
    )
    assert snapshot_names(tmp_path) == ["0_step2"]


def thread_ids():
    return {path.name for path in Path("/proc/self/task").iterdir()}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the threads' ids from /proc")
@pytest.mark.parametrize("fails", [False, True])
def test_no_gloo_thread_lives_on_into_the_exit(tmp_path, monkeypatch, fails):
    """One that frees a tensor while Python is exiting aborts the process."""
    monkeypatch.setenv("WORLD_SIZE", "1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    before = thread_ids()
    with suppress(ZeroDivisionError), join_process_group(False, str(tmp_path / "store")) as world:
        torch.distributed.all_gather_object([None], "value", group=world.group)
        assert thread_ids() - before
        if fails:
            raise ZeroDivisionError
    assert not thread_ids() - before


def test_unused_parameters(tmp_path):
    done = python(*toy_command(tmp_path, "--nproc", 2, MODEL__UNUSED=True), check=2)
    assert "FIND_UNUSED_PARAMETERS" in done.stderr and "Traceback" not in done.stderr
    python(*toy_command(tmp_path, "--nproc", 2, MODEL__UNUSED=True, FIND_UNUSED_PARAMETERS=True), check=0)
