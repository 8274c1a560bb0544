"""`score` for anyone's anomaly scores."""

import json

import pytest
from helpers import read_json, results, write

from pipeline import UsageError
from pipeline.tasks import Anomaly


@pytest.fixture
def score(inspector, tmp_path):
    def score(source):
        source = write(tmp_path / "results.json", json.dumps(source)) if isinstance(source, list) else source
        return Anomaly.from_config(data=inspector.pipe_cfg.DATA.ROOT, output=tmp_path / "run").score(source)

    return score


@pytest.fixture
def answers(inspector):
    listed = read_json(results(inspector) / "eval/predictions.json")
    return [{"file": answer["file"], "anomaly": answer["anomaly"]} for answer in listed]


def test_our_own_results_give_the_test_s_metrics(inspector, score):
    folder = results(inspector) / "eval"
    assert score(folder / "predictions.json") == pytest.approx(read_json(folder / "metrics.json"))


@pytest.mark.parametrize("prefix", ["", "C:\\photos\\test\\"])
def test_bare_scores_give_only_auroc_whatever_their_scale_and_their_root(score, answers, prefix):
    renamed = [{"file": prefix + a["file"].removeprefix("test/"), "anomaly": -7 * a["anomaly"]} for a in answers]
    assert score([*renamed, {"file": "train/good/000.png", "anomaly": -1e9}]) == {"AUROC": 0}


def test_results_that_are_missing_doubled_or_ambiguous_are_refused(score, answers):
    by_name = {answer["file"][-7:]: answer | {"file": answer["file"][-7:]} for answer in answers}
    for listing, message in (
        (answers[1:], "no result for 1 of the 18"),
        (answers + answers[:1], "2 results for"),
        (list(by_name.values()), "fits both"),
        ([answers[0] | {"anomaly": "high"}], "finite number"),
    ):
        with pytest.raises(UsageError, match=message):
            score(listing)
