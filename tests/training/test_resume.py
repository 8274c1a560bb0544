import errno
import os
import re
import struct
import subprocess
import sys
import time

import psutil
import pytest
import torch
from helpers import PROJECT, assert_same, hook, python, snapshot, snapshot_names, toy_command
from tensorboardX.proto.event_pb2 import Event, SessionLog

from pipeline import RunError, UsageError
from pipeline.engine.snapshots import Snapshots

HARD = {"EMA": True, "ACCUMULATE": 2, "BATCH_SIZE": 2, "END_EPOCH": 3, "EVAL_INTERVAL": 1, "DISP_INTERVAL": 1}
HARD |= {"LR_SCHEDULE": "cosine", "BEST_METRIC": "accuracy", "MODEL__SECOND": True, "HOOKS": [hook("Counter", by=2)]}


def read_events(path):
    """Each record is a length, its checksum, the event and its checksum. A killed run's last may be torn."""
    content = path.read_bytes()
    while len(content) >= 16 and len(content) >= (end := 16 + struct.unpack_from("<Q", content)[0]):
        yield Event.FromString(content[12 : end - 4])
        content = content[end:]


def tensorboard_scalars(folder):
    """As TensorBoard reads them: each START but the first drops what it has from that step on."""
    scalars, has_started = [], False
    for path in sorted(folder.glob("tflog/*")):
        for event in read_events(path):
            if event.session_log.status == SessionLog.START:
                scalars = [scalar for scalar in scalars if scalar[0] < event.step or not has_started]
                has_started = True
            scalars += [(event.step, value.tag, value.simple_value) for value in event.summary.value]
    return scalars


def assert_same_run(one, other, epoch=3):
    ours, theirs = snapshot(one, epoch), snapshot(other, epoch)
    for key in ("model", "ema", "models", "hooks", "step"):
        assert_same(ours[key], theirs[key])
    assert_same(ours["optimizer"]["state"], theirs["optimizer"]["state"])
    assert_same(snapshot(one, "best")["model"], snapshot(other, "best")["model"])
    for name in ("summary.csv", "metrics.jsonl"):
        assert (one / name).read_text() == (other / name).read_text()
    scalars = tensorboard_scalars(one)
    assert scalars == tensorboard_scalars(other)
    assert {"training_losses/ce", "test_metrics/accuracy"} <= {tag for _, tag, _ in scalars}


def with_trouble(**trouble):
    return HARD | {"HOOKS": [*HARD["HOOKS"], hook("Trouble", **trouble)]}


def test_stopping_or_failing_anywhere_ends_as_an_unbroken_run(toy, tmp_path):
    toy("whole", **HARD).train()
    for number, step in enumerate([1, 5, 8, 13, 16]):
        keys = with_trouble(step=step, signals=["SIGTERM"] * (number % 2 == 0))
        with pytest.raises((SystemExit, ValueError)) as caught:
            toy("broken", resume=True, NUM_WORKERS=number % 3, **keys).train()
        assert getattr(caught.value, "code", 143) == 143
    toy("broken", resume=True, **HARD).train()
    assert_same_run(tmp_path / "whole", tmp_path / "broken")
    assert snapshot(tmp_path / "broken", 3)["hooks"] == {"toy_task:Counter#0": {"count": 36}}


@pytest.mark.parametrize("processes", [1, 2])
def test_sigkill_at_seeded_moments(tmp_path, processes):
    flags, keys = ["--resume", "--nproc", processes], HARD | {"SNAPSHOT_INTERVAL": 1, "END_EPOCH": 12}
    python(*toy_command(tmp_path / "whole", *flags, **keys), check=0)
    for workers, (epoch, delay) in enumerate([(1, 0.013), (4, 0.002)][: 3 - processes]):
        command = toy_command(tmp_path / "broken", *flags, NUM_WORKERS=1 - workers, **keys)
        with subprocess.Popen([sys.executable, *map(str, command)], cwd=PROJECT, start_new_session=True) as process:
            while not (tmp_path / f"broken/snapshots/toy_{epoch}.pth").exists() and process.poll() is None:
                time.sleep(0.002)
            time.sleep(delay)
            process.kill()  # its workers and ranks must free the folder by themselves
        assert "12" not in snapshot_names(tmp_path / "broken")
    python(*toy_command(tmp_path / "broken", *flags, **keys), check=0)
    assert_same_run(tmp_path / "whole", tmp_path / "broken", 12)


def test_a_killed_run_leaves_no_worker_of_a_fork_server_behind(tmp_path):
    hooks = [hook("Trouble", step=2, signals=["SIGSTOP"])]
    command = toy_command(tmp_path, NUM_WORKERS=1, WORKER_START="forkserver", HOOKS=hooks)
    with psutil.Popen([sys.executable, *map(str, command)], cwd=PROJECT, start_new_session=True) as process:
        os.waitpid(process.pid, os.WUNTRACED)
        started = process.children(recursive=True)
        process.kill()
    _, alive = psutil.wait_procs(started, timeout=30)
    left = [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]
    for child in left:
        child.kill()
    assert started and not left


@pytest.mark.parametrize(
    ("signals", "status", "saved"),
    [(["SIGTERM"], 143, ["0_step3"]), (["SIGINT"], 130, ["0_step3"]), (["SIGINT", "SIGINT"], 130, [])],
)
def test_a_signal_to_all_processes_saves_and_a_second_ctrl_c_does_not(tmp_path, signals, status, saved):
    hooks = [hook("Trouble", step=2, signals=signals, group=True)]
    done = python(*toy_command(tmp_path, NUM_WORKERS=1, HOOKS=hooks), check=status)
    assert snapshot_names(tmp_path) == saved and "Traceback" not in done.stderr


def test_a_torn_snapshot_is_passed_over(toy, tmp_path, capsys):
    toy("whole", **HARD).train(), toy("torn", **HARD).train()
    last, before = (tmp_path / f"torn/snapshots/toy_{epoch}.pth" for epoch in (3, 2))
    last.write_bytes(last.read_bytes()[:2000])
    weight = snapshot(tmp_path / "torn", 2)["model"]["head.3.weight"].numpy().tobytes()
    before.write_bytes(before.read_bytes().replace(weight, bytes(len(weight))))
    toy("torn", resume=True, **HARD).train()
    assert len(re.findall(r"warning: .*toy_[23].pth is cut short", capsys.readouterr().out)) == 2
    assert_same_run(tmp_path / "whole", tmp_path / "torn")


def test_a_full_disk_leaves_the_earlier_snapshots_whole(toy, tmp_path, monkeypatch):
    def fsync(_descriptor):
        if (tmp_path / "run/snapshots/.toy_2.pth.partial").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(RunError, match="No space left"):
        toy(KEEP_SNAPSHOTS=1).train()
    assert os.listdir(tmp_path / "run/snapshots") == ["toy_1.pth"]
    assert snapshot(tmp_path / "run", 1)["epoch"] == 1


def test_a_folder_in_use_or_with_snapshots_is_refused(toy, toy_class):
    class Second(toy_class):
        def loss(self, data, output):
            super().loss(data, output)
            with pytest.raises(UsageError, match="another run"):
                toy(resume=True).train()

    toy(kind=Second, MAX_STEPS=1).train()
    with pytest.raises(UsageError, match="add --resume"):
        toy().train()


def test_more_epochs_go_on_and_changes_are_reported(toy, tmp_path, capsys):
    toy("whole", END_EPOCH=3).train()
    toy(resume=True).train()
    assert "no checkpoint to resume from" in capsys.readouterr().out
    task = toy(END_EPOCH=3, resume=True, weights="overridden by resuming")
    task.train()
    assert task.pipe_cfg.TRAIN.START_EPOCH == 2
    assert_same(snapshot(tmp_path / "whole", 3)["model"], snapshot(tmp_path / "run", 3)["model"])
    toy(END_EPOCH=4, LEARNING_RATE=0.5, resume=True).train()
    assert "LEARNING_RATE was 0.02 in the snapshot, and is now 0.5" in capsys.readouterr().out
    assert snapshot(tmp_path / "run", 4)["optimizer"]["param_groups"][0]["lr"] == 0.5


def test_going_back_to_an_epoch_sets_the_later_ones_aside(toy, tmp_path):
    toy(END_EPOCH=3).train()
    toy(RESUME=True, RESUME_EPOCH=1).train()
    assert snapshot_names(tmp_path / "run") == ["1", "2"]
    assert sorted(os.listdir(tmp_path / "run/snapshots/superseded_1")) == ["toy_2.pth", "toy_3.pth"]
    toy("elsewhere", SEED=9, EVAL_INTERVAL=1, BEST_METRIC="rows").train()
    toy("elsewhere", resume=tmp_path / "run/snapshots/toy_1.pth").train()
    assert_same(snapshot(tmp_path / "elsewhere", 2)["model"], snapshot(tmp_path / "run", 2)["model"])
    assert snapshot_names(tmp_path / "elsewhere") == ["2"]  # the other run's best must not be tested


def test_tensorboard_is_told_to_drop_only_the_steps_after_the_snapshot(toy, tmp_path):
    toy(END_EPOCH=3, DISP_INTERVAL=1).train()
    (first_file,) = (tmp_path / "run/tflog").iterdir()
    content, scalars = first_file.read_bytes(), tensorboard_scalars(tmp_path / "run")
    toy(END_EPOCH=1, RESUME=True, RESUME_EPOCH=1).train()
    assert first_file.read_bytes() == content
    assert tensorboard_scalars(tmp_path / "run") == [scalar for scalar in scalars if scalar[0] <= 6]
    first_file.unlink()  # as with a file of release 0.2, no START comes before the resumed run's
    (second_file,) = (tmp_path / "run/tflog").iterdir()
    assert [event.step for event in read_events(second_file) if event.HasField("session_log")] == [7, 7]


def test_events_are_on_disk_when_a_snapshot_is_saved(toy, tmp_path, monkeypatch):
    def save(snapshots, state, paths, real=Snapshots.save):
        last_steps.append(tensorboard_scalars(tmp_path / "run")[-1][0])
        real(snapshots, state, paths)

    last_steps = []
    monkeypatch.setattr(Snapshots, "save", save)
    toy().train()
    assert last_steps == [6, 12]


def test_a_fresh_optimiser(toy, tmp_path):
    toy().train()
    with pytest.raises(UsageError, match="RESUME_OPTIMIZER"):
        toy(END_EPOCH=3, OPTIMIZER="adamw", resume=True).train()
    toy(END_EPOCH=3, OPTIMIZER="adamw", RESUME_OPTIMIZER=False, resume=True).train()
    assert snapshot(tmp_path / "run", 3)["optimizer"]["state"][0]["step"] == 6


def test_the_layout_may_change_when_resuming(toy, tmp_path):
    toy("whole", END_EPOCH=3, MODEL__NORM=False).train()
    toy(CHANNELS_LAST=True, MODEL__NORM=False).train()
    toy(END_EPOCH=3, resume=True, MODEL__NORM=False).train()
    assert_same(snapshot(tmp_path / "whole", 3)["model"], snapshot(tmp_path / "run", 3)["model"], 1e-4)


def test_a_checkpoint_never_runs_code(toy, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"model": Payload()}, tmp_path / "bad.pth")
    with pytest.raises(UsageError, match="never loaded"):
        toy(weights=tmp_path / "bad.pth", mode="test").test()
    assert not (tmp_path / "made").exists()
