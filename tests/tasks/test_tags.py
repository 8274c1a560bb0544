"""Tags: their tables, their thresholds and what a trained model gives."""

import numpy as np
import pytest
from helpers import config, from_checkpoint, read_json, results, write

from pipeline import Prediction, Truth, load, main
from pipeline.dataset.tags import TagDataset
from pipeline.decoders import TagScores
from pipeline.errors import DataError
from pipeline.tasks import Tags
from pipeline.tasks.tags.metrics import compute_metrics
from pipeline.tasks.tags.spec import TagEvaluator

WANTED = {"a.png": ["cat", "hard hat"], "b.png": [], "c.png": ["cat"]}
TABLES = {
    "columns": "filename, cat, hard hat\na.png, 1, 1\nb.png, 0, 0\nc.png, 1, 0\n",
    "excel": "\ufeffImage;cat;hard hat\r\na.png;TRUE;x\r\nb.png;FALSE;\r\nc.png;TRUE;\r\n\r\n",
    "quoted": 'file,tags\na.png,"cat, hard hat"\nb.png,\nc.png,cat\n',
    "unquoted": "file,tags\na.png,cat,hard hat\nb.png\nc.png,cat\n",
    "no header": "a.png,cat|hard hat\nb.png,\nc.png,cat\n",
    "python": "labels,id\n\"['cat', 'hard hat']\",a\n[],b\n['cat'],c\n",
    "a row each": "file,label\na.png,cat\na.png,hard hat\nb.png,\nc.png,cat\n",
}


def table_in(root, text):
    for name in WANTED:
        write(root / name, np.zeros((9, 12, 3), np.uint8))
    write(root / "tags.csv", text)
    return TagDataset(str(root), train=False, split="all")


@pytest.mark.parametrize("form", TABLES)
def test_every_form_of_table_gives_the_same_tags(tmp_path, form):
    dataset = table_in(tmp_path, TABLES[form])
    assert {truth.file: truth.labels for truth in dataset.truths()} == WANTED
    assert [dataset[index][1].tolist() for index in range(3)] == [[1, 1], [0, 0], [1, 0]]


def test_spaces_part_tags_where_nothing_else_does_and_that_is_said(tmp_path):
    dataset = table_in(tmp_path, "image_name,tags\na,haze primary\nb,clear\nc,clear primary\n")
    assert dataset.truth(0).labels == ["haze", "primary"] and "spaces" in dataset.survey.problems[0].message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,cat,age\na.png,1,7\nc.png,0,1\n", "tags.csv:2: age is '7'"),
        ("a.png,1,0\nc.png,0,1\n", "a first line that names them"),
        ("file,tags\na.png,cat\nz.png,cat\n", "tags.csv:3: there is no image z.png"),
    ],
)
def test_a_faulty_table_is_named(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        table_in(tmp_path, text)


def test_a_classifier_s_refusal_names_the_task(tmp_path, capsys):
    table_in(tmp_path / "data", TABLES["columns"])
    flags = ["--mode", "check", "--data", str(tmp_path / "data"), "--output", str(tmp_path / "out")]
    with pytest.raises(SystemExit):
        main([*flags, "--task", "classes"])
    assert "--task tags" in capsys.readouterr().err
    main(flags)


def rows_of(scores, true, said=()):
    return [
        {
            "truth": Truth("", [tag for tag, mark in zip("ab", marks, strict=True) if mark]),
            "prediction": Prediction(
                "", list(said), np.ones(len(said)), per_image={"all_scores": dict(zip("ab", own, strict=True))}
            ),
        }
        for own, marks in zip(scores, true, strict=True)
    ]


def test_a_common_tag_has_its_own_threshold_and_a_rare_one_the_shared():
    true = np.array([[n < 12, n < 2] for n in range(30)])
    evaluator = TagEvaluator(TagScores("ab"), config())
    fitted = evaluator.fit_thresholds(rows_of(np.where(true, [0.3, 0.9], [0.1, 0.2]), true), "f1", 0)
    assert fitted == pytest.approx({"a/score_threshold": 0.2, "score_threshold": 0.25})


def test_the_metrics_are_those_worked_out_by_hand():
    rows = rows_of([[0.9, 0.1], [0.8, 0.7], [0.3, 0.2]], [[1, 0], [0, 1], [1, 0]], said="a")
    found = compute_metrics(rows, config())
    assert [found[name] for name in ("a/AP", "mAP", "a/f1", "f1")] == pytest.approx([5 / 6, 11 / 12, 0.8, 0.4])


def test_a_lone_tag_is_not_scored_as_two_classes():
    rows = rows_of([[0.9, 0], [0.8, 0], [0.3, 0]], [[1, 0], [0, 0], [1, 0]], said="a")
    found = compute_metrics(rows, config())
    assert [found[name] for name in ("precision", "recall", "f1")] == pytest.approx([2 / 3, 1, 0.8])


def test_it_learns_from_the_classes_of_boxes_and_its_results_and_drafts_read_back(tagger, tmp_path):
    found, data = read_json(results(tagger) / "eval/metrics.json"), tagger.pipe_cfg.DATA.ROOT
    assert found["mAP"] > 0.95 and found["f1"] > 0.85
    thresholds = read_json(results(tagger) / "deploy/tagger.json")[1]["thresholds"]
    assert thresholds == [tagger.checkpoint_metrics()["score_threshold"]] * 3 != [0.25] * 3
    scorer = Tags.from_config("tags.yml", data=data, output=tmp_path / "score")
    assert scorer.score(results(tagger) / "eval/predictions.json") == pytest.approx(found)
    answers = from_checkpoint(tagger, tmp_path, DRAFTS=["labelme"]).predict(f"{data}/images/test")
    drafts = TagDataset(str(tmp_path / "predict/drafts/labelme"), train=False, split="all")
    assert [set(truth.labels) for truth in drafts.truths()] == [set(answer["labels"]) for answer in answers]
    assert load(results(tagger))(f"{data}/images/test/test0.png")["all_scores"] == pytest.approx(
        answers[0]["all_scores"]
    )
