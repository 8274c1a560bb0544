"""Each training key has its effect."""

import csv
import json
import math

import pytest
import timm
import torch
from helpers import assert_same, hook, read_json, results, snapshot, snapshot_names
from torch import nn

from pipeline import Hook, RunError, UsageError
from pipeline.training.step import sync_batch_norms

PLAIN = {"MODEL__NORM": False, "MODEL__DROPOUT": 0.0, "LOADER": "Toy"}
ONE_SGD_STEP = {"OPTIMIZER": "sgd", "MAX_STEPS": 1, "LEARNING_RATE": 0.1, "WEIGHT_DECAY": 0.0}


def learning_rates(task):
    task.train()
    records = map(json.loads, (results(task) / "metrics.jsonl").read_text().splitlines())
    return [record["learning_rate"] for record in records if "learning_rate" in record]


def moves(task):
    """How far training moves each parameter, and where it started."""
    before = {name: p.detach().clone() for name, p in task.model.named_parameters()}
    task.train()
    return {name: p.detach() - before[name] for name, p in task.model.named_parameters()}, before


@pytest.mark.parametrize(
    ("keys", "wanted"),
    [
        ({"LR_DECAY_EPOCH": 2, "LR_DECAY_GAMMA": 0.5}, [1, 1, 0.5, 0.5, 0.25]),
        ({"LR_DECAY_EPOCH": 1, "MIN_LR": 0.05}, [1, 0.1, 0.05, 0.05, 0.05]),
        ({"LR_SCHEDULE": "multistep", "LR_MILESTONES": [1, 4]}, [1, 0.1, 0.1, 0.1, 0.01]),
        ({"LR_SCHEDULE": "multistep", "LR_MILESTONES": [3], "MAX_STEPS": 4, "BATCH_SIZE": 2}, [1, 1, 1, 0.1]),
        ({"LR_SCHEDULE": "linear", "MIN_LR": 0.5}, [1, 0.9, 0.8, 0.7, 0.6]),
        ({"LR_SCHEDULE": "cosine", "WARMUP_STEPS": 2}, [0.5, 1, 1, 0.75, 0.25]),
        ({"LR_REFERENCE_BATCH": 92, "ACCUMULATE": 2}, [0.5] * 5),
    ],
)
def test_schedules(toy, keys, wanted):
    base = {"BATCH_SIZE": 23, "END_EPOCH": 5, "LEARNING_RATE": 1.0, "DISP_INTERVAL": 1}
    assert learning_rates(toy(**base | keys)) == pytest.approx(wanted)


@pytest.fixture
def stalling(toy):
    """`rows` never improves after the first validation."""
    return lambda **keys: toy(BATCH_SIZE=23, END_EPOCH=50, EVAL_INTERVAL=1, BEST_METRIC="rows", **keys)


def test_a_plateau_divides_the_rate_and_stops_at_the_floor(stalling):
    task = stalling(LR_SCHEDULE="plateau", PLATEAU_PATIENCE=2, LEARNING_RATE=0.1, MIN_LR=0.001)
    assert learning_rates(task) == pytest.approx([0.1] * 3 + [0.01] * 2 + [0.001] * 2)


def test_early_stopping(stalling):
    assert len(learning_rates(stalling(EARLY_STOP_PATIENCE=3))) == 4


@pytest.mark.parametrize(
    ("keys", "reference"),
    [
        ({"OPTIMIZER": "sgd", "MOMENTUM": 0.5}, lambda p: torch.optim.SGD(p, 0.02, 0.5, weight_decay=0.3)),
        ({"OPTIMIZER": "adam", "BETAS": [0.5, 0.7]}, lambda p: torch.optim.Adam(p, 0.02, (0.5, 0.7), weight_decay=0.3)),
        ({"OPTIMIZER": "adamw"}, lambda p: torch.optim.AdamW(p, 0.02, weight_decay=0.3)),
    ],
)
def test_optimisers_match_a_plain_loop(toy, toy_class, keys, reference):
    batches = []

    class Watched(toy_class):
        def loss(self, data, output):
            batches.append(data)
            super().loss(data, output)

    task, model = toy(kind=Watched, WEIGHT_DECAY=0.3, BIAS_DECAY=True, **PLAIN, **keys), toy("plain", **PLAIN).model
    task.train()
    optimizer = reference(model.parameters())
    for images, labels, _ in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    assert_same(task.model.state_dict(), model.state_dict(), 1e-5)
    epochs = [torch.cat([meta["index"] for *_, meta in part]).tolist() for part in (batches[:6], batches[6:])]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(23)) != epochs[0] != epochs[1]


def test_bias_and_norm_rules(toy):
    plain, start = moves(toy("plain", **ONE_SGD_STEP))
    doubled, _ = moves(toy("doubled", DOUBLE_BIAS=True, **ONE_SGD_STEP))
    decayed, _ = moves(toy("decayed", **ONE_SGD_STEP | {"WEIGHT_DECAY": 1.0}))
    spared, _ = moves(toy("spared", **ONE_SGD_STEP | {"WEIGHT_DECAY": 1.0, "NORM_DECAY": False}))
    for name, move in plain.items():
        assert_same(doubled[name], move * (2 if "bias" in name else 1), 1e-6)
        assert_same(decayed[name], move - 0.1 * start[name] * ("bias" not in name), 1e-6)
        assert_same(spared[name], move - 0.1 * start[name] * (move.ndim > 1), 1e-6)


def test_clipping_limits_the_global_norm(toy):
    moved, _ = moves(toy(CLIP_GRAD=0.01, **ONE_SGD_STEP))
    assert math.hypot(*(move.norm() for move in moved.values())) == pytest.approx(0.001, rel=1e-2)


def test_accumulation_matches_a_double_batch_with_a_short_last_group(toy):
    whole, halves = toy("whole", BATCH_SIZE=8, **PLAIN), toy("halves", BATCH_SIZE=4, ACCUMULATE=2, **PLAIN)
    whole.train(), halves.train()
    assert whole.global_step == halves.global_step == 6
    assert_same(whole.model.state_dict(), halves.model.state_dict(), 1e-5)


@pytest.mark.parametrize(("batch", "steps"), [(5, 8), (50, 2)])
def test_a_short_last_step_can_be_left_out(toy, batch, steps):
    task = toy(DROP_LAST=True, BATCH_SIZE=batch)
    task.train()
    assert task.global_step == steps


def test_the_seed_decides_the_weights(toy):
    results = [toy(str(n), SEED=seed, NUM_WORKERS=n).train()["ce"] for n, seed in enumerate([1, 1, 2])]
    assert results[0] == results[1] != results[2]


def test_a_last_batch_of_one_passes_batch_norm(toy, toy_class):
    class Normed(toy_class):
        def setup(self):
            self.model.head.append(nn.BatchNorm1d(3))

    task = toy(kind=Normed, BATCH_SIZE=11)
    task.train()
    assert task.global_step == 6


def test_bf16_and_channels_last_apply_to_training_only(toy):
    task, seen = toy(AMP="bf16", CHANNELS_LAST=True), set()
    task.model.backbone[0].register_forward_hook(lambda m, _, y: seen.add((m.training, y.dtype, y.is_contiguous())))
    task.train()
    assert seen == {(True, torch.bfloat16, False), (False, torch.float32, True)}


def test_gradient_checkpointing_recomputes_and_changes_nothing(toy):
    plain, saving, calls = toy("plain"), toy("saving", GRAD_CHECKPOINT=True), []
    saving.model.backbone[0].register_forward_hook(lambda module, *_: calls.append(module.training))
    plain.train(), saving.train()
    assert sum(calls) == 2 * saving.global_step
    assert_same(plain.model.state_dict(), saving.model.state_dict())


def test_cudnn_settings(toy, monkeypatch):
    for name in ("benchmark", "deterministic"):
        monkeypatch.setattr(torch.backends.cudnn, name, False)
    toy(CUDNN_BENCHMARK=True, CUDNN_DETERMINISTIC=True, MAX_STEPS=1).train()
    assert torch.backends.cudnn.benchmark and torch.backends.cudnn.deterministic


@pytest.mark.parametrize(
    ("kind", "deviation"),
    [("normal", 0.02), ("xavier", (2 / (27 + 9 * 256)) ** 0.5), ("kaiming", (2 / 27) ** 0.5), ("orthogonal", 1 / 16)],
)
def test_initialisation(toy, kind, deviation):
    task = toy(INIT=kind, INIT_GAIN=3.0, MODEL__WIDTH=256, END_EPOCH=0)
    task.train()
    assert task.model.backbone[0].weight.std().item() == pytest.approx(3 * deviation, rel=0.05)


def test_pretrained_weights_survive_initialisation_and_freezing(toy, tmp_path, capsys):
    backbone = toy(SEED=5).model.backbone.state_dict()
    torch.save(backbone, tmp_path / "backbone.pth")
    task = toy(PRETRAINED_WEIGHT=tmp_path / "backbone.pth", INIT="normal", FREEZE=["backbone"])
    task.train()
    assert_same(task.model.backbone.state_dict(), backbone)
    assert "Frozen: backbone.0.weight, backbone.0.bias" in capsys.readouterr().out


@pytest.mark.parametrize("wrapped", [False, True])
def test_fine_tuning_lists_the_keys_that_did_not_load(toy, tmp_path, capsys, wrapped):
    weights = toy(SEED=5).model.state_dict() | {"head.3.bias": torch.zeros(7), "extra": torch.zeros(1)}
    torch.save({"epoch": 1, "model": weights, "optimizer": {}} if wrapped else weights, tmp_path / "old.pth")
    keys = {"FINE_TUNE_MODEL": tmp_path / "old.pth", "END_EPOCH": 0}
    task = toy(FINE_TUNE_STATE_DICT=wrapped, LOAD_STATE_DICT=wrapped, **keys)
    task.train()
    assert_same(task.model.head[3].weight.data, weights["head.3.weight"])
    said = capsys.readouterr().out
    assert "another shape: head.3.bias" in said and "not in the model: extra" in said
    with pytest.raises(UsageError, match=r"head\.3\.bias"):
        toy("strict", FINE_TUNE_STRICT=True, **keys).train()


@pytest.mark.parametrize(("ramp", "decays"), [(0, [0.6, 0.6]), (1, [0.5, 0.6])])
@pytest.mark.parametrize("on_cpu", [False, True])
def test_the_moving_average(toy, ramp, decays, on_cpu):
    task = toy(EMA=True, EMA_DECAY=0.6, EMA_RAMP=ramp, EMA_ON_CPU=on_cpu, BATCH_SIZE=23, EVAL_INTERVAL=1)
    average = task.model.head[3].weight.detach().clone()
    task.train()
    for epoch, decay in enumerate(decays, 1):
        state = snapshot(results(task), epoch)
        average = decay * average + (1 - decay) * state["model"]["head.3.weight"]
        assert_same(state["ema"]["head.3.weight"], average, 1e-6)
    row = state["record"]["history"][-1]
    assert row["ema/ce"] != row["ce"]
    assert_same(task.model.head[3].weight.data, average, 1e-6)


@pytest.mark.parametrize(("mode", "pick"), [("max", max), (None, min)])
def test_the_best_is_kept_and_tested(toy, capsys, mode, pick):
    keys = {"END_EPOCH": 5, "EVAL_INTERVAL": 1, "EVAL_LOSS": True, "BEST_METRIC": "loss"}
    task = toy(KEEP_SNAPSHOTS=2, TEST_SPLIT="val", **keys, **({"BEST_MODE": mode} if mode else {}))
    tested = task.train()["ce"]
    rows = list(csv.DictReader((results(task) / "summary.csv").read_text().splitlines()))
    assert [row["epoch"] for row in rows] == list("12345")
    assert tested == pytest.approx(pick(float(row["loss"]) for row in rows))
    assert snapshot_names(results(task)) == ["4", "5", "best"]
    assert "toy_best.pth (raw weights" in (results(task) / "log.txt").read_text()
    assert ("set BEST_MODE: min" in capsys.readouterr().out) == (mode == "max")
    assert toy(TEST_EPOCH=4, TEST_SPLIT="val").test()["ce"] == pytest.approx(float(rows[3]["ce"]))


def test_training_by_steps_with_step_intervals(toy):
    task = toy(MAX_STEPS=15, EVAL_STEPS=4, SNAPSHOT_INTERVAL=5, SNAPSHOT_EPOCHS=2, DISP_INTERVAL=7, WRITERS=["jsonl"])
    task.train()
    records = [json.loads(line) for line in (results(task) / "metrics.jsonl").read_text().splitlines()]
    assert [record["step"] for record in records if "test_metrics/ce" in record] == [4, 8, 12, 15]
    assert [record["step"] for record in records if "training_losses/ce" in record] == [6, 7, 12, 14, 15]
    assert snapshot_names(results(task)) == ["0_step5", "1_step10", "2", "2_step15"]
    assert not (results(task) / "summary.csv").exists()


def test_a_subclass_supplies_its_own_optimiser_and_schedule(toy, toy_class):
    class Own(toy_class):
        def build_optimizer(self, groups):
            return torch.optim.RMSprop(groups)

        def build_scheduler(self, optimizer, total_steps):
            return torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    learning_rates(toy(kind=Own, BATCH_SIZE=23))
    task = toy(kind=Own, BATCH_SIZE=23, END_EPOCH=4, resume=True)
    assert learning_rates(task) == [0.02, 0.01, 0.005, 0.0025]
    assert "square_avg" in snapshot(results(task), 4)["optimizer"]["state"][0]


def test_a_further_model_is_trained_saved_and_has_its_own_best(toy):
    task = toy(MODEL__SECOND=True, EVAL_INTERVAL=1)
    before = task.second.weight.detach().clone()
    task.train()
    assert not torch.equal(before, task.second.weight)
    assert snapshot_names(results(task)) == ["1", "2", "best_second"]
    again = toy(MODEL__SECOND=True)
    again.test()
    assert_same(again.second.weight, task.second.weight)


def test_hooks_get_arguments_and_run_by_priority(toy, monkeypatch):
    events = []

    class Named(Hook):
        def __init__(self, name):
            for event in ("before_train", "after_step", "after_eval", "after_epoch", "after_train"):
                setattr(self, event, lambda *_, event=event: events.append(f"{name} {event}"))

    monkeypatch.setattr("toy_task.Named", Named, raising=False)
    hooks = [hook("Named", priority) | {"ARGS": {"name": name}} for name, priority in (("late", 9), ("early", 1))]
    toy(HOOKS=hooks, END_EPOCH=1, BATCH_SIZE=23, EVAL_INTERVAL=1).train()
    assert events[:2] == ["early before_train", "late before_train"]
    assert [event[5:] for event in events[3::2]] == ["after_step", "after_eval", "after_epoch", "after_train"]


def test_weights_and_biases_offline(toy):
    task = toy(WRITERS=["wandb"], WANDB_PROJECT="my-project", WANDB_NAME="my-run", WANDB_WATCH=True, DISP_INTERVAL=2)
    task.train()
    (record,) = results(task).glob("wandb/offline-run-*/*.wandb")
    assert all(word in record.read_bytes() for word in (b"my-project", b"my-run", b"training_losses/ce", b"gradients/"))


def test_histograms_follow_the_filter(toy):
    task = toy(TB_LOG_PARAM_HIST=True, TB_FILTER="head")
    task.train()
    (events,) = (path.read_bytes() for path in results(task).glob("tflog/*"))
    assert events.count(b"head.3.weight") == 2 and b"backbone" not in events


def test_a_loss_that_is_not_finite_is_named(toy, toy_class):
    class Broken(toy_class):
        def loss(self, data, output):
            super().loss(data, output)
            self.add_loss("wild", output.sum() / (self.global_step != 8))

    task = toy(kind=Broken)
    with pytest.raises(RunError, match=r"step 9: wild is -?inf"):
        task.train()
    assert snapshot_names(results(task)) == ["1"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"AMP": "fp16"}, "needs --cuda"),
        ({"SYNC_BN": True}, "needs --cuda"),
        ({"EARLY_STOP_PATIENCE": 1}, "need TRAIN.BEST_METRIC"),
        ({"FREEZE": ["backbon"]}, "did you mean backbone"),
        ({"FREEZE": ["*"]}, "nothing is left"),
        ({"PRETRAINED": True}, "PRETRAINED_WEIGHT"),
        ({"HOOKS": [hook("Counter", bye=1)]}, "don't fit"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_any_step(toy, keys, message):
    task = toy(**keys)
    with pytest.raises(UsageError, match=message):
        task.train()
    assert task.global_step == 0


def test_a_misspelt_best_metric_is_refused_at_the_first_validation(toy, tmp_path):
    with pytest.raises(UsageError, match="did you mean accuracy"):
        toy(BEST_METRIC="acuracy", EVAL_INTERVAL=1).train()
    assert snapshot_names(tmp_path / "run") == ["1"]


def test_throughput(toy, monkeypatch, capsys):
    monkeypatch.setattr("pipeline.modes.throughput.SECONDS", 0.01)
    task = toy(MODEL__NORM=False)
    result = task.throughput()
    assert (result["parameters"], result["flops"]) == (27 * 4 + 4 + 4 * 3 + 3, 2 * (27 * 4 * 60 + 4 * 3))
    assert list(result["images_per_second"]) == ["loading", "inference", "training"]
    assert read_json(results(task) / "throughput.json") == result
    assert "is the limit" in capsys.readouterr().out


def test_k_fold_holds_each_sample_out_once_and_resumes_inside_a_fold(toy):
    whole = toy("whole", KFOLD=3, END_EPOCH=1)
    whole.pipe_cfg.TRAIN.END_EPOCH = 2  # as in a notebook
    metrics = whole.train()
    held = [read_json(results(whole) / f"fold_{number}/held_out.json") for number in (1, 2, 3)]
    assert sorted(index for fold in held for index in fold) == list(range(23))
    assert all([index % 3 for index in fold].count(label) in (2, 3) for fold in held for label in range(3))
    summary = read_json(results(whole) / "kfold.json")
    assert [fold["rows"] for fold in summary["folds"]] == [8, 8, 7]
    assert (metrics["rows"], summary["std"]["rows"]) == pytest.approx((23 / 3, 3**-0.5))
    with pytest.raises(SystemExit):
        toy("broken", KFOLD=3, HOOKS=[hook("Trouble", step=2, signals=["SIGTERM"])]).train()
    assert toy("broken", KFOLD=3, resume=True).train() == metrics


def test_sgd_takes_a_parameter_whose_first_gradient_comes_late(toy, toy_class):
    class Late(toy_class):
        def loss(self, data, output):
            self.add_loss("sum", (self.second(output) if self.global_step else output).square())

    task = toy(kind=Late, OPTIMIZER="sgd", MODEL__SECOND=True)
    before = task.second.weight.detach().clone()
    task.train()
    assert 0 < (task.second.weight - before).abs().max() < 1


def test_shared_batch_norm_keeps_timm_s_activations():
    model, images = timm.create_model("test_efficientnet").eval(), torch.randn(2, 3, 32, 48)
    wanted = model(images)
    sync_batch_norms(model)
    assert isinstance(model.bn1, nn.SyncBatchNorm)
    assert_same(model.eval()(images), wanted)
