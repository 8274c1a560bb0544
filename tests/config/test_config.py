import re
from pathlib import Path

import numpy as np
import pytest
from helpers import REPOSITORY, write, written_config
from hypothesis import given
from hypothesis import strategies as st

from pipeline import Table, UsageError
from pipeline.api import task_class
from pipeline.config.load import dump_config, to_plain
from pipeline.run.options import Options
from pipeline.tasks import Detection


@pytest.fixture
def load(tmp_path):
    def load(text, model=None, **flags):
        return written_config(Options(write(tmp_path / "é my.yml", text), **flags), model or {})

    return load


def train(line):
    return f"PIPELINE:\n  TRAIN:\n    {line}\n"


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("LEARNING_RATE: 1e-3", 0.001),
        ("LEARNING_RATE: 5e-05", 0.00005),
        ("LEARNING_RATE: 1.0e3", 1000.0),
        ("LEARNING_RATE: 0  # none", 0.0),
        ("OPTIMIZER: Adam", "adam"),
        ("BATCH_SIZE: 010", 10),
        ("AMP: off", "off"),
        ("RESULTS_ROOT: ~/résultats à moi", "~/résultats à moi"),
    ],
)
def test_values_are_read_as_people_mean_them(load, line, value):
    found = load(b"\xef\xbb\xbf" + train(line).replace("\n", "\r\n").encode()).PIPELINE.TRAIN[line.partition(":")[0]]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize("text", ["", "# nothing\n", "PIPELINE:\n", "PIPELINE:\n  TRAIN:\nMODEL:\n", "---\n"])
def test_an_empty_file_or_section_gives_the_defaults(load, text):
    assert load(text).PIPELINE.TRAIN.BATCH_SIZE == 4


def test_anchors_merges_and_the_old_spelling(load):
    cfg = load("PIPELINE:\n  TEST: &a {BATCH_SIZE: 7}\n  TRAIN: {<<: *a, TB_FLITER: conv}\n").PIPELINE
    assert (cfg.TRAIN.BATCH_SIZE, cfg.TRAIN.TB_FILTER) == (7, "conv")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("BATCH_SZE: 8", "unknown key PIPELINE.TRAIN.BATCH_SZE; did you mean BATCH_SIZE"),
        ("batch_size: 8", "did you mean BATCH_SIZE"),
        ("NUM_WORKERS: 8", "did you mean PIPELINE.DATA.NUM_WORKERS"),
        ("OPTIMIZER: adamm", "did you mean adam"),
        *((f"BATCH_SIZE: {value}", "BATCH_SIZE: expected a whole number") for value in ('"8"', 8.5, "true", -1, "")),
        *((f"LEARNING_RATE: {value}", "expected a number") for value in ("0,001", "true", ".nan", "1e999")),
        ("BETAS: [0.9, high]", r"BETAS\[1\]: expected a number"),
        ("START_EPOCH: 3", "must be 0"),
        ("SNAPSHOT_PREFIX: ../x", "without folders"),
        ("EMA: !!python/object/apply:os.getcwd []", "tags are not allowed"),
    ],
)
def test_a_fault_is_refused_with_file_line_and_cause(load, line, message):
    with pytest.raises(UsageError, match=f"é my.yml:3: .*{message}"):
        load(train(line))


def test_all_faults_are_reported_together(load):
    with pytest.raises(UsageError) as caught:
        load(train("EMA: true\n    EMA: false\n    MOMENTUM: 2") + "  DATA: {CLASSES: [no, yes, 007]}\nMODEL: {X: 1}")
    assert re.findall(r"yml:(\d)", str(caught.value)) == ["4", "5", "6", "6", "6", "7"]
    assert "PIPELINE.TRAIN.EMA is given twice" in str(caught.value)
    assert "put it in quotes: '007'" in str(caught.value)


LAUGHS = "a: &a0 [x, x, x]\n" + "".join(f"b{n}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(15))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("PIPELINE:\n\tSEED: 1", "not tabs"),
        ("#" * 1_000_001, "at most 1 MB"),
        ("a: " + "[" * 5000, "nested"),
        (LAUGHS, "aliases"),
        ("a: &a [*a]", "no finished anchor"),
        ("BASE: é my.yml", "cycle"),
        ("BASE: kiti.yml", "did you mean kitti.yml"),
        ("VERSION: 2", "upgrade edgepipe"),
        (b"PIPELINE: \xe9", "UTF-8"),
    ],
    ids=range(9),
)
def test_a_file_past_the_limits_is_refused(load, text, message):
    with pytest.raises(UsageError, match=message):
        load(text)


def test_base_then_files_then_opts_then_short_flags(tmp_path):
    write(tmp_path / "a/base.yml", train("BATCH_SIZE: 1\n    END_EPOCH: 1\n    MOMENTUM: 0.1\n    ACCUMULATE: 9"))
    first = write(tmp_path / "a/first.yml", "BASE: [voc.yml, base.yml]\n" + train("BATCH_SIZE: 2\n    END_EPOCH: 2"))
    second = write(tmp_path / "second.yml", train("END_EPOCH: 3"))
    opts = ["PIPELINE.TRAIN.MOMENTUM", "4e-1", "PIPELINE.TEST.SETS", "a+b"]
    pipe = written_config(Options([first, second], opts=opts, data="x", output="007")).PIPELINE
    assert [pipe.TRAIN[key] for key in ("ACCUMULATE", "BATCH_SIZE", "END_EPOCH", "MOMENTUM")] == [9, 2, 3, 0.4]
    assert (pipe.DATA.FORMAT, pipe.TEST.SETS, pipe.TRAIN.RESULTS_ROOT) == ("voc", ["a", "b"], "007")
    assert Path(pipe.DATA.ROOT) == Path.cwd() / "x"


@pytest.mark.parametrize(
    "flags", [{"opts": ["PIPELINE.SEED"]}, {"opts": ["PIPELINE.SEDE", "1"]}, {"batch_size": 0}, {"epochs": -2}]
)
def test_flags_are_checked_like_the_file(load, flags):
    with pytest.raises(UsageError, match="--"):
        load("", **flags)


def test_a_subclass_s_defaults_give_its_keys_their_types(load):
    model = {"ANCHORS": np.ones((1, 2), np.float32), "SIZE": (1, 2), "HEAD": {"RATE": 0.5}, "ANY": None}
    cfg = load("MODEL: {ANCHORS: [[1, 2], [3, 4.5]], SIZE: [3, 4], HEAD: {RATE: 1}, ANY: [a, 1]}", model).MODEL
    assert (cfg.ANCHORS.dtype, cfg.ANCHORS.tolist()) == (np.float32, [[1, 2], [3, 4.5]])
    assert (cfg.SIZE, cfg.HEAD.RATE, cfg.ANY) == ((3, 4), 1.0, ["a", 1])
    for bad in ("ANCHORS: [[1], [2, 3]]", "SIZE: [1, 2.5]", "HEAD: {RAT: 1}"):
        with pytest.raises(UsageError, match=bad[:4]):
            load(f"MODEL: {{{bad}}}", model)


@given(st.lists(st.text(min_size=1) | st.sampled_from(["no", "007", "1e3", "~", "a: b"]), unique=True, max_size=4))
def test_a_saved_config_loads_to_the_same_values(load, names):
    cfg = load("", opts={"PIPELINE.DATA.CLASSES": names, "PIPELINE.TRAIN.MIN_LR": 1e-7})
    assert names == cfg.PIPELINE.DATA.CLASSES
    assert to_plain(load(dump_config(cfg))) == to_plain(cfg)


@pytest.mark.parametrize("path", sorted((REPOSITORY / "configs").glob("*.yml")), ids=lambda path: path.name)
def test_every_shipped_config_is_valid(path):
    task = task_class(Options(path.name, "check")).from_config(path.name)
    assert task.pipe_cfg.DEPLOY.PRECISION == "fp32"


def test_a_gpu_gets_loader_workers_unless_a_flag_says_otherwise():
    def workers(opts=None, **flags):
        return Detection.from_config("voc.yml", opts, **flags).pipe_cfg.DATA.NUM_WORKERS

    assert [workers(), workers(cuda=True), workers({"PIPELINE.DATA.NUM_WORKERS": 1}, cuda=True)] == [0, 4, 1]


def test_a_table_keeps_its_rows_alike():
    table = Table(["a", "b"])
    table.add([1, 2])
    table.add({"b": 4, "a": 3})
    assert [(one["a"], other["b"]) for one in table for other in table] == [(1, 2), (1, 4), (3, 2), (3, 4)]
    for row in ([1], {"a": 1}, {"a": 1, "b": 2, "c": 3}):
        with pytest.raises(ValueError, match="fields"):
            table.add(row)
    table.clear()
    assert len(table) == 0
