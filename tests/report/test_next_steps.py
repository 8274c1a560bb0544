"""The main figure's margin, the next steps, and how outcomes are drawn."""

import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import SMALL_CLASSIFIER, config, dotted, read_json, results, write_classes

from pipeline import Prediction, Truth, main, parse_args
from pipeline.decoders import Boxes
from pipeline.imaging.figures import OUTCOME_COLOURS, rasterise
from pipeline.report.advice import Diagnostics, suggest_next_steps
from pipeline.report.commands import Commands
from pipeline.report.margin import jackknife, jackknife_margin
from pipeline.tasks import Classification
from pipeline.tasks.registry import evaluator_for


def classes(*rows):
    return {name: {"trained": trained, "tested": tested, "recall": recall} for name, trained, tested, recall in rows}


def faults(photos):
    return [{"file": f"{number}.jpg", "said": "cell"} for number in range(photos)]


def sizes(small, found):
    return {"edges": [0.03, 1], "counts": [small, 100], "found": [found, 90]}


HEALTHY = Diagnostics(
    "AP", 0.6, 0.04, 100, classes(("a", 200, 100, 0.9), ("b", 150, 80, 0.85)),
    validation={5: 0.4, 10: 0.59, 15: 0.6, 20: 0.6}, sizes=sizes(50, 44), input_size=(320, 320), photo_size=(480, 640),
)  # fmt: skip
LEAK = {"file": "a.jpg", "twin": "b.jpg"}
# Each step: diagnostics in which it must appear, words of its command, and diagnostics in which it must not.
STEPS = {
    "The splits leak": (
        {"leaks": [LEAK, LEAK | {"file": "c.jpg"}]},
        "edgepipe audit",
        [{"leaks": [LEAK], "samples": 1000}],
    ),
    "The test split is too small to tell": (
        {"margin": 0.15},
        "edgepipe train --cfg results/config.yml --opts TRAIN.KFOLD=5 --output results_folds",
        [{"margin": 0.08}],
    ),
    "Fix the labels first": (
        {"label_faults": faults(20)},
        "edgepipe audit",
        [{"label_faults": faults(4)}, {"label_faults": faults(20), "classes": classes(("a", 200, 100, 0.3))}],
    ),
    "Train longer": (
        {"validation": {5: 0.3, 10: 0.4, 15: 0.5, 20: 0.56}},
        "edgepipe train --resume --epochs 40",
        [{"validation": {20: 0.6}}, {"validation": {5: 0.6, 10: 0.4, 15: 0.5, 20: 0.56}}],
    ),
    "Use a larger input": (
        {"sizes": sizes(50, 20), "can_tile": True},
        "--input-size 480 ",
        [{"sizes": sizes(5, 0)}, {"sizes": sizes(50, 20), "input_size": (1280, 1280)}],
    ),
    "Use tiles": (
        {"sizes": sizes(50, 20), "photo_size": (3000, 4000), "can_tile": True},
        "'DATA.TILE=[1600,1600]'",
        [{"photo_size": (3000, 4000), "can_tile": True}],
    ),
    "Label more of b": (
        {"classes": classes(("a", 200, 100, 0.9), ("b", 20, 10, 0.4))},
        "edgepipe predict NEW_PHOTOS --drafts labelme",
        [
            {"classes": classes(("a", 200, 100, 0.9), ("b", *row))}
            for row in ((300, 80, 0.4), (20, 10, 0.9), (20, 1, 0))
        ],
    ),
    "1 of the classes is not learnt": (
        {"classes": classes(("a", 200, 100, 0.9), ("b", 200, 80, 0)), "epochs": 20},
        "--epochs 40 --input-size 480 ",
        [{"epochs": 20}, {"classes": classes(("a", 200, 100, 0.9), ("b", 200, 2, 0)), "epochs": 20}],
    ),
}


@pytest.mark.parametrize("title", STEPS)
def test_a_step_appears_with_its_evidence(title):
    (step,) = suggest_next_steps(replace(HEALTHY, **STEPS[title][0]))
    assert step["title"] == title and STEPS[title][1] in step["command"]
    assert len(step["command"]) < 100 and parse_args(shlex.split(step["command"])[1:])


@pytest.mark.parametrize("title", STEPS)
def test_a_step_stays_away_without_evidence(title):
    assert [suggest_next_steps(replace(HEALTHY, **changes)) for changes in STEPS[title][2]] == [[]] * len(
        STEPS[title][2]
    )


def test_the_stronger_start_is_always_offered_after_the_packaged_one(detector, classifier):
    everything = {key: value for changes, *_ in STEPS.values() for key, value in changes.items()}
    *others, offer = suggest_next_steps(replace(HEALTHY, **everything, has_packaged_start=True))
    assert len(others) == 2 and "--weights yolox_nano.onnx" in offer["command"]
    for task, is_offered in ((detector, True), (classifier, False)):
        titles = [step["title"] for step in read_json(results(task) / "eval/verdict.json")["steps"]]
        assert (offer["title"] in titles) == is_offered


def test_there_are_three_steps_at_most_and_names_stay_text():
    everything = {key: value for changes, *_ in STEPS.values() for key, value in changes.items()}
    del everything["classes"]  # a model with so weak a class has no say on the labels
    steps = suggest_next_steps(replace(HEALTHY, **everything, commands=Commands(folder="my $(run)")))
    assert [step["title"] for step in steps] == list(STEPS)[:3] and "my $(run)" in shlex.split(steps[0]["command"])
    assert suggest_next_steps(Diagnostics()) == []


@pytest.mark.parametrize("count", [200, 5000])
def test_the_margin_of_a_share_is_the_binomial_one(count):
    rows = [
        {"truth": Truth(str(n), []), "hit": hit} for n, hit in enumerate(np.random.default_rng(0).random(count) < 0.7)
    ]
    binomial = 1.96 * np.sqrt(0.7 * 0.3 / count)
    for shots in (1, 5):  # more shots of the same things tell no more
        found = jackknife(
            rows * shots, np.tile(np.arange(count), shots), lambda some: np.mean([r["hit"] for r in some])
        )
        assert jackknife_margin(*found[:3]) == pytest.approx(binomial, rel=0.35)
    assert jackknife_margin([1.0] * 8, 8) > 0.15


def test_a_run_says_that_its_splits_leak_and_its_commands_run(tmp_path, capsys):
    data, run = write_classes(tmp_path / "data", {"train": 6, "val": 2}), tmp_path / "my run"
    shutil.copy(data / "train/red/0.png", data / "val/red/copy.png")
    Classification.from_config(None, dotted(SMALL_CLASSIFIER | {"AFTER_TRAIN": False}), data=data, output=run).train()
    verdict, said, page = (
        read_json(run / "eval/verdict.json"),
        capsys.readouterr().out,
        (run / "report.html").read_text(),
    )
    assert [step["title"] for step in verdict["steps"]][:2] == list(STEPS)[:2]
    assert verdict["classes"]["red"].items() >= {"trained": 6, "tested": 3}.items()
    assert page.index("<b>The splits leak.</b>") < page.index("Test results") < page.index("<th>in training</th>")
    for step in verdict["steps"]:
        assert step["title"] in said and step["command"] in said
        assert step["evidence"] in (run / "log.txt").read_text()
        main(shlex.split(step["command"])[1:])
    assert read_json(run / "audit/duplicates.json")[0]["twin"] == "train/red/0.png"


def test_outcomes_have_their_own_colours_and_show_on_white():
    truth = Truth("a", ["x", "x"], np.array([[20.0, 40, 100, 120], [200, 40, 280, 120]]), (200, 480))
    answer = Prediction("a", ["x", "x"], np.array([0.9, 0.8]), np.array([[30.0, 40, 110, 120], [380, 40, 460, 120]]))
    white = np.full((200, 480, 3), 255, np.uint8)
    row = rasterise(evaluator_for(Boxes(["x"]), config()).figure(white, {"truth": truth, "prediction": answer}))[80]
    assert [tuple(row[x]) for x in (30, 200, 380)] == [OUTCOME_COLOURS[name] for name in ("right", "missed", "false")]
    assert row[27:34].min() == 0
