"""What the screen shows, what only log.txt holds, and the progress bar."""

import itertools
import re
import sys
import textwrap

import pytest
from helpers import dotted, read_json, results

from pipeline import progress
from pipeline.log import STANDALONE, format_table, log, log_briefly, logging_to
from pipeline.progress import progress_bar
from pipeline.report.metrics import log_metrics
from pipeline.results.checkpoint import find_best_snapshot


@pytest.fixture
def terminal(capsys, monkeypatch):
    """Makes stdout a terminal of 80 columns whose bar is drawn at every step; returns what reads the bar's lines."""

    def start():
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        monkeypatch.setattr(progress, "LIVE_SECONDS", 0)
        for name, value in {"COLUMNS": "80", "TERM": "xterm"}.items():
            monkeypatch.setenv(name, value)
        return lambda: [line for line in re.split(r"[\r\n]|\x1b\[[?\d]*\w", capsys.readouterr().out) if "░" in line]

    return start


def test_training_says_little_and_ends_with_the_figure_the_bundle_and_the_report(detector, tmp_path, capsys):
    flags = {"data": detector.pipe_cfg.DATA.ROOT, "weights": find_best_snapshot(results(detector)), "epochs": 1}
    keys = dotted({"NUM_WORKERS": 0, "AMP": "off"})
    type(detector).from_config("voc.yml", keys, output=tmp_path, **flags).train()
    shown, errors = capsys.readouterr()
    shown = shown.replace(str(tmp_path), "results").replace(str(results(detector)), "old")
    lines = [line for line in shown.splitlines() if not line.startswith("progress: ")]
    assert sum(len(textwrap.wrap(line, 80)) or 1 for line in lines) <= 30 and not errors

    verdict, proof = read_json(tmp_path / "eval/verdict.json"), read_json(tmp_path / "deploy/verification.json")
    assert "Images: 37 train, 7 val, 11 test" in lines and shown.count("The score threshold is") == 1
    assert "AP is {value:.3f} +/- {margin:.3f}".format(**verdict) in shown
    assert all(step["title"] in shown for step in verdict["steps"])
    final = proof["stages"][-1]
    assert f"ncnn fp32, {final['bytes'] / 1e6:.2f} MB, {final['latency_ms']:.2f} ms" in lines[-4]
    assert lines[-3:] == ["Bundle: results/deploy", "Report: results/report.html", "Log: results/log.txt"]

    logged = (tmp_path / "log.txt").read_text()
    for detail in ("epoch 1  step", "lowest", "AP_small", "Testing", "The ONNX graph", "relative", " boxes "):
        assert detail in logged and detail not in shown


def test_a_task_of_one_s_own_shows_its_losses_in_one_bar_and_its_metrics_at_the_end(toy, terminal):
    bars = terminal()
    toy(EVAL_INTERVAL=1, BEST_METRIC="accuracy").train()
    drawn = bars()
    assert max(map(len, drawn)) < 80
    assert any(re.fullmatch(r"epoch 2/2  █+░+  loss: ce \S+  val accuracy \S+  \d:\d\d left", line) for line in drawn)
    assert any(line.startswith("epoch 1/2") and "evaluate" in line for line in drawn)


def test_more_epochs_say_no_more_unless_verbose(toy, capsys):
    def screen(name, **settings):
        metrics = toy(name, EVAL_INTERVAL=1, **settings).train()
        shown = capsys.readouterr().out
        assert all(re.search(f"{name} +{value:.4f}", shown) for name, value in metrics.items())
        return shown

    assert screen("short", END_EPOCH=1).count("\n") == screen("long", END_EPOCH=4).count("\n")
    assert screen("verbose", END_EPOCH=4, verbose=True).count("  validation  ") == 4


def test_a_step_of_another_command_is_brief_and_repeats_nothing(tmp_path, capsys):
    with logging_to(tmp_path / "log.txt"):
        log.warning("once")
        with logging_to(tmp_path / "log.txt"):
            log.warning("once")
            log.log(STANDALONE, "inner")
            log_briefly("at length", "in short")
        log.log(STANDALONE, "outer")
    assert capsys.readouterr().out.splitlines() == ["warning: once", "in short", "outer"]
    logged = [line.split(" ", 2)[2] for line in (tmp_path / "log.txt").read_text().splitlines()]
    assert logged == ["WARNING once", "WARNING once", "INFO inner", "INFO at length", "INFO outer"]


def test_a_pipe_gets_a_line_for_each_tenth(capsys, monkeypatch):
    monkeypatch.setattr(progress.time, "monotonic", itertools.count().__next__)
    with logging_to(None), progress_bar("work", 1000) as advance:
        for _ in range(1000):
            advance()
    lines = capsys.readouterr().out.splitlines()
    assert 8 <= len(lines) <= 11 and all(re.fullmatch(r"progress: work  \d+%  .* left", line) for line in lines)


def test_of_many_classes_the_screen_shows_the_lowest(tmp_path, capsys):
    with logging_to(tmp_path / "log.txt"):
        log_metrics({"AP": 0.5} | {f"class{number}/AP": 1 - number / 40 for number in range(40)})
    assert re.findall(r"class(\d+)", capsys.readouterr().out) == list(map(str, range(39, 29, -1)))
    assert len(re.findall(r"class\d+", (tmp_path / "log.txt").read_text())) == 40


def test_a_wide_table_breaks_its_headings():
    table = format_table(["", *["a long heading"] * 6], [["row", *[0.5] * 6]])
    assert max(map(len, table.splitlines())) <= 80 and table.count("0.5000") == table.count("heading") == 6
