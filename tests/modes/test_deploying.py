"""A bundle is the model that was asked for: the newest weights, of the run's own task, with the class map applied."""

import shutil

import numpy as np
import pytest
import torch
from helpers import (
    ODD_NAMES,
    SMALL_CLASSIFIER,
    SMALL_INSPECTOR,
    assert_same_answers,
    dotted,
    from_checkpoint,
    opts,
    quick_or_matrix,
    read_json,
    require_target,
    results,
    scenes,
    write,
    write_classes,
)
from stand_ins import write_onnx

from pipeline import UsageError, load, main
from pipeline.results.checkpoint import find_best_snapshot
from pipeline.results.names import for_target
from pipeline.tasks import Classification, Detection

PHOTO = next(scenes(1))[0]
MERGED = {"blue": "cool", "green": "cool", "red": None}
ODD_MERGED = {ODD_NAMES[0]: "thing", ODD_NAMES[2]: "thing"}  # which are no neighbours
KINDS = ["detector", "classifier", "segmenter", "poser", "turner", "outliner", "tagger"]
CASES = [(kind, target) for kind in KINDS for target in ("ncnn", "onnxruntime", "openvino", "litert", "web")]


@pytest.mark.parametrize("case", quick_or_matrix(CASES, [("detector", "ncnn"), ("classifier", "onnxruntime")]), ids=str)
def test_a_bundle_follows_the_class_map_as_predict_does(request, tmp_path, case):
    kind, target = case
    require_target(target)
    trained = request.getfixturevalue(kind)
    *_, first, last = trained.classes if len(trained.classes) == 2 else trained.classes[-3::2]
    class_map = {first: "both", last: "both"}
    task = from_checkpoint(trained, tmp_path, CLASS_MAP=class_map, TARGETS=[target])
    proof, bundle = task.deploy(), load(tmp_path / for_target("deploy", target))
    assert proof["settings"]["PIPELINE.DATA.CLASS_MAP"] == class_map and task.classes == trained.classes
    classes = bundle.classes
    assert "both" in classes and len(classes) == len(trained.classes) - 1
    assert proof["metric"]["pytorch"] > 0.3  # so the labels were merged too
    photo = trained.training_data().source(0)
    assert_same_answers(bundle(photo), task.predictor()(photo), score=1e-3, least=0.1)


def test_an_onnx_file_s_bundle_follows_the_class_map(yolo_file, detector, tmp_path):
    keys = dotted({"CLASS_MAP": ODD_MERGED | {"*": None}, "MEAN": [0.0] * 3})
    Detection.from_config(None, keys, weights=yolo_file, output=tmp_path, mode="deploy").deploy()
    answer, plain = load(tmp_path / "deploy")(PHOTO), load(yolo_file)(PHOTO)
    assert set(answer["labels"]) == {"thing"} and ODD_NAMES[1] in plain["labels"]
    assert answer["scores"][0] == pytest.approx(plain["scores"][plain["labels"].index(ODD_NAMES[0])], abs=1e-3)


def test_merged_classes_of_an_onnx_classifier_add_up(classifier):
    (file,) = results(classifier).glob("*.onnx")  # which describes itself
    plain = load(file)(PHOTO)
    scores = dict(zip(plain["labels"], plain["scores"], strict=True))
    merged = load(file, opts=dotted({"CLASS_MAP": {"blue": "both", "red": "both"}}))(PHOTO)
    assert merged["scores"][merged["labels"].index("both")] == pytest.approx(scores["blue"] + scores["red"], abs=1e-4)


def test_a_merged_tag_is_given_whenever_one_of_its_parts_would_be(tagger, tmp_path):
    first, second, *_ = tagger.classes
    plain = from_checkpoint(tagger, tmp_path).predictor()
    merged = from_checkpoint(tagger, tmp_path, CLASS_MAP={first: "both", second: "both", "*": None}).predictor()
    photos = [tagger.training_data().source(index) for index in range(len(tagger.training_data()))]
    photos += [np.full((32, 48, 3), level, np.uint8) for level in range(0, 256, 16)]
    expected = [["both"] if {first, second} & set(answer["labels"]) else [] for answer in plain(photos)]
    assert [answer["labels"] for answer in merged(photos)] == expected and [] in expected and ["both"] in expected


def test_a_class_map_that_a_model_cannot_follow_is_refused(binary, tmp_path):
    with pytest.raises(UsageError, match="CLASS_MAP can't change this model's answers"):
        from_checkpoint(binary, tmp_path, CLASS_MAP=MERGED).deploy()
    assert not (tmp_path / "deploy").exists()


def test_a_run_is_used_as_its_own_task_whatever_else_its_labels_allow(outliner, tmp_path, capsys):
    run = shutil.copytree(results(outliner), tmp_path / "run")
    words = ["--mode", "test", "--data", outliner.pipe_cfg.DATA.ROOT, "--output", str(run)]
    main(words)
    assert read_json(run / "eval/metrics.json") == read_json(results(outliner) / "eval/metrics.json")
    with pytest.raises(SystemExit):
        main([*words, "--task", "boxes"])
    assert "leave out --cfg and --task" in capsys.readouterr().err


def test_training_on_renews_other_targets_bundles_or_moves_them_away(tmp_path, capsys):
    data, run = write_classes(tmp_path / "data", {"train": 4, "val": 2}), tmp_path / "run"
    bundle = run / "deploy_onnxruntime"

    def train(epochs, **keys):
        keys = dotted(SMALL_CLASSIFIER | keys)
        Classification.from_config(None, keys, data=data, output=run, epochs=epochs, resume=True).train()
        return read_json(run / "eval/run.json")["weights_digest"]

    first = train(1, AFTER_TRAIN=False)
    keys = opts(PRECISION="fp16", CLASS_MAP={"red": "warm"}, TARGETS=["onnxruntime"])
    main(["--mode", "deploy", "--data", str(data), "--output", str(run), *keys])
    notes = write(bundle / "notes.txt", "mine")

    second, proof = train(2), read_json(bundle / "verification.json")
    assert proof["weights_digest"] == second != first and proof["precision"] == "fp16"
    assert load(bundle).classes == ["blue", "green", "warm"]
    assert read_json(run / "deploy/verification.json")["precision"] == "fp32"
    assert "other weights" not in (run / "report.html").read_text()

    main(["--mode", "test", "--data", str(data), "--output", str(run), *opts(TEST_EPOCH=1)])
    page = (run / "report.html").read_text()
    assert page.count("holds other weights") == 2 and "Passed:" not in page and "<h2>Targets" not in page

    capsys.readouterr()
    train(3, AFTER_TRAIN=False)
    assert capsys.readouterr().out.count("held older weights") == 2
    assert list(bundle.iterdir()) == [notes] and not (run / "deploy").exists() and not list(run.glob("*.onnx"))
    assert read_json(run / "superseded/deploy_onnxruntime/verification.json") == proof
    assert load(run / "superseded/deploy")(PHOTO)["labels"] and "Deploy proof" not in (run / "report.html").read_text()


def test_a_run_remembers_what_its_folders_hold(tmp_path):
    data, run = write_classes(tmp_path / "data", {"": 8}, names=("gut", "Riss")), tmp_path / "run"
    words = ["--data", str(data), "--output", str(run)]
    main(["--mode", "train", *words, *opts(**SMALL_INSPECTOR, GOOD=["gut"], AFTER_TRAIN=False)])
    metrics = read_json(run / "eval/metrics.json")
    main(["--mode", "test", *words])
    assert read_json(run / "eval/metrics.json") == metrics and "Riss/recall" in metrics


def test_a_class_map_goes_by_the_model_s_names(classifier, tmp_path, capsys):
    state = torch.load(find_best_snapshot(results(classifier)), weights_only=True)
    state["config"]["PIPELINE"]["DATA"]["CLASS_MAP"] = {"navy": "blue"}
    torch.save(state, weights := tmp_path / "mapped.pth")
    with pytest.raises(UsageError, match="has learnt navy as blue"):
        load(weights, opts=dotted({"CLASS_MAP": {"navy": "green"}}))
    keys = opts(CLASS_MAP={"navy": "cool", "blue": "cool", "Red": None}, TARGETS=["onnxruntime"])
    words = ["--weights", weights, "--data", classifier.pipe_cfg.DATA.ROOT, "--output", tmp_path, *keys]
    main(["--mode", "deploy", *map(str, words)])
    assert "no class Red, so that entry changes no answer; did you mean red?" in capsys.readouterr().out
    assert "gives the classes cool (blue), green, red." in (tmp_path / "report.html").read_text()


def test_a_class_map_for_raw_outputs_is_refused(tmp_path, capsys):
    file = write_onnx(tmp_path / "raw.onnx", torch.nn.Conv2d(3, 2, 3), (1, 3, 8, 12))
    with pytest.raises(SystemExit, match="2"):
        main(["--mode", "deploy", "--weights", str(file), "--output", str(tmp_path / "run"), *opts(CLASS_MAP=MERGED)])
    assert "CLASS_MAP needs a model with classes" in capsys.readouterr().err
