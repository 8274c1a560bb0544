"""Outside detectors' layouts are decoded exactly, and one that is not known is refused by name."""

import numpy as np
import onnx
import pytest
from helpers import scenes, write
from onnx import helper, numpy_helper

from pipeline import Preprocess, UsageError, export, load, main
from pipeline.decoders import Boxes

CELLS = 84  # of a YOLO model at 64 by 64 pixels
NAMES = {"names": "{0: 'cat', 1: 'dog'}"}


def save_graph(path, nodes, constants, outputs, metadata=()):
    shapes = {"x": [1, 3, 64, 64], **outputs}
    values = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "model", values[:1], values[1:], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, dict(metadata))
    onnx.save(model, path)
    return path


def constant_model(path, tables, metadata):
    """A model whose outputs are those tables, whatever the photo."""
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["mean"], keepdims=0),
        helper.make_node("Mul", ["mean", "tiny"], ["z"]),
    ]
    nodes += [helper.make_node("Add", [f"table{n}", "z"], [f"y{n}"]) for n in range(len(tables))]
    constants = {f"table{n}": table[None].astype("f4") for n, table in enumerate(tables)} | {
        "tiny": np.array(1e-6, "f4")
    }
    return save_graph(path, nodes, constants, {f"y{n}": [1, *table.shape] for n, table in enumerate(tables)}, metadata)


def rows(*after, count=CELLS, box=(32, 32, 20, 20)):
    return np.tile([*box, *after], (count, 1))


def predict(folder, file, *flags):
    photo = write(folder / "photo.png", next(scenes(1))[0])
    main([*flags, "--weights", str(file), "--mode", "predict", "--source", str(photo), "--output", str(folder / "out")])


def one_object(row, at=70, count=CELLS):
    """A table of (count, columns) whose row `at` is that, and whose others score nothing."""
    table = rows(*[0] * (len(row) - 4), count=count).astype(float)
    table[at] = row
    return table


def yolox_offsets():
    """Cell 70 is in row 1 and column 2 of stride 16."""
    table = one_object([0.5, 0.25, np.log(1.25), np.log(0.5), 0.9, 0.1, 0.9])
    table[np.arange(CELLS) != 70, :4] = 0.5
    return table


OBJECT = [40, 20, 20, 8]  # whose box is [30, 16, 50, 24]
SHARES = np.divide(OBJECT, 64).tolist()
HALF_AND_HALF = np.stack([np.ones((16, 16)), np.where(np.arange(16) < 10, 1, -1) * np.ones((16, 1))])
POSE = NAMES | {"task": "pose"}


@pytest.mark.parametrize(
    ("tables", "metadata", "extra_fields"),
    [
        ([one_object([*OBJECT, 0.1, 0.81]).T], NAMES, {}),
        ([one_object([*OBJECT, 0.1, 0.81])], NAMES, {}),
        ([one_object([*OBJECT, 0.9, 0.1, 0.9], count=3 * CELLS)], NAMES, {}),
        ([yolox_offsets()], NAMES, {}),
        ([one_object([30, 16, 50, 24, 0.81, 1], count=300)], NAMES, {}),
        ([np.array([[*SHARES, 0.81, 1]] + [[0.5] * 4 + [0, 0]] * 299)], NAMES, {}),
        ([np.array([[*SHARES, 0.3, 0.81]] + [[0.5] * 4 + [0.01] * 2] * 299)], NAMES, {}),
        ([one_object([*OBJECT, 0.1, 0.81, 0, 1]).T, HALF_AND_HALF], NAMES | {"task": "segment"}, {"areas": [80]}),
        (
            [one_object([*OBJECT, 0.1, 0.81, 33, 18, 0.7, 60, 5, 0.2]).T],
            POSE | {"kpt_shape": "[2, 3]"},
            {"keypoints": [[[33, 18, 0.7], [60, 5, 0.2]]]},
        ),
        ([one_object([*OBJECT, 0.1, 0.81, 33, 18]).T], POSE | {"kpt_shape": "[1, 2]"}, {"keypoints": [[[33, 18, 1]]]}),
        (
            [one_object([40, 20, 10, 20, 0.1, 0.81, np.arctan2(4, 3)]).T],
            NAMES | {"task": "obb"},
            {"boxes": [[29, 10, 51, 30]], "corners": [[[29, 22], [45, 10], [51, 18], [35, 30]]]},
        ),
    ],
    ids=["v8", "transposed", "v5", "yolox", "v10", "rt-detr", "older rt-detr", "segment", "pose", "bare pose", "obb"],
)
def test_each_layout_gives_the_answer_worked_out_by_hand(tmp_path, tables, metadata, extra_fields):
    answer = load(constant_model(tmp_path / "m.onnx", tables, metadata))(np.zeros((64, 64, 3), np.uint8))
    assert answer["labels"] == ["dog"]
    for field, expected in ({"scores": [0.81], "boxes": [[30, 16, 50, 24]]} | extra_fields).items():
        np.testing.assert_allclose(answer[field], expected, atol=2e-3)


@pytest.mark.parametrize(
    ("tables", "metadata", "cause"),
    [
        ([rows(0.9, 0.1, 0.9, 0.5, count=3 * CELLS)], NAMES, "a row for each cell"),
        ([rows(0.9, 2, count=300)], NAMES, "end-to-end"),
        ([rows(0.9, 1, count=300)], {}, "no classes are named"),
        ([rows(0.1, 0.9, 0.3).T], NAMES, "3 rows after the box, but 2 classes"),
        ([rows(0.9).T], NAMES, "1 rows after the box, but 2 classes"),
        ([rows(0.1, 0.9, 0.3).T], {"task": "obb"}, "--task rotated"),
        ([rows(0.1, 0.9).T], NAMES | {"task": "segment"}, "table with masks"),
        ([rows(0.9, 30, 40, 0.8).T], {}, "not all scores"),
        ([rows(0.1, 0.9, box=(0.5, 0.5, 0.3, 0.3)).T], NAMES, "shares of the input's size"),
        ([np.full((6, CELLS), 0.5), rows().T], {}, "separate outputs"),
        ([rows(), np.full((CELLS, 2), 0.5)], NAMES, "separate outputs"),
    ],
)
def test_another_layout_is_refused_by_name(tmp_path, capsys, tables, metadata, cause):
    with pytest.raises(SystemExit, match="2"):
        predict(tmp_path, constant_model(tmp_path / "m.onnx", tables, metadata), "--cfg", "yolo.yml")
    assert cause in capsys.readouterr().err


def test_the_known_layout_is_decoded_and_the_metadata_believed_with_no_config(tmp_path, capsys):
    predict(tmp_path, constant_model(tmp_path / "m.onnx", [rows(0.1, 0.9).T], NAMES))
    assert "In 1 photo: 1 " in capsys.readouterr().out
    with pytest.raises(SystemExit, match="2"):
        predict(tmp_path, constant_model(tmp_path / "m.onnx", [rows(0.1, 0.9).T], POSE))
    assert "table with keypoints" in capsys.readouterr().err


def test_export_checks_the_table_too(tmp_path):
    file = constant_model(tmp_path / "m.onnx", [rows(7, 0.9).T], {})
    with pytest.raises(UsageError, match="not all scores"):
        export(file, None, tmp_path / "out", preprocess=Preprocess((64, 64)), decoder=Boxes(["a", "b"], table=True))


def test_a_stem_of_slices_converts(tmp_path):
    constants = {f"n{value}": np.array([value]) for value in range(4)} | {"end": np.array([2**62])}
    constants["w"] = np.random.default_rng(0).normal(size=(4, 12, 3, 3)).astype("f4")
    corners, nodes = ("00", "10", "01", "11"), []
    for row, column in corners:
        nodes.append(helper.make_node("Slice", ["x", f"n{row}", "end", "n2", "n2"], [f"r{row}{column}"]))
        nodes.append(helper.make_node("Slice", [f"r{row}{column}", f"n{column}", "end", "n3", "n2"], [row + column]))
    nodes += [helper.make_node("Concat", corners, ["c"], axis=1), helper.make_node("Conv", ["c", "w"], ["y"])]
    assert export(save_graph(tmp_path / "m.onnx", nodes, constants, {"y": [1, 4, 30, 30]}), None, tmp_path / "out")[
        "passed"
    ]
