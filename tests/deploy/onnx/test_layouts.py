"""An outside detector's table is checked exactly, and another layout is refused by name."""

import numpy as np
import onnx
import pytest
from helpers import scenes, write
from onnx import helper, numpy_helper

from pipeline import Preprocess, UsageError, export, main
from pipeline.decoders import Boxes

CELLS = 84  # of a YOLO model at 64 by 64 pixels
NAMES = {"names": "{0: 'cat', 1: 'dog'}"}


def save(path, nodes, constants, outputs, metadata=()):
    shapes = {"x": [1, 3, 64, 64], **outputs}
    values = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "model", values[:1], values[1:], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, dict(metadata))
    onnx.save(model, path)
    return path


def giving(path, tables, metadata):
    """A model whose outputs are those tables, whatever the photo."""
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["mean"], keepdims=0),
        helper.make_node("Mul", ["mean", "tiny"], ["z"]),
    ]
    nodes += [helper.make_node("Add", [f"table{n}", "z"], [f"y{n}"]) for n in range(len(tables))]
    constants = {f"table{n}": table[None].astype("f4") for n, table in enumerate(tables)} | {
        "tiny": np.array(1e-6, "f4")
    }
    return save(path, nodes, constants, {f"y{n}": [1, *table.shape] for n, table in enumerate(tables)}, metadata)


def rows(*after, count=CELLS, box=(32, 32, 20, 20)):
    return np.tile([*box, *after], (count, 1))


def predict(folder, file, *flags):
    photo = write(folder / "photo.png", next(scenes(1))[0])
    main([*flags, "--weights", str(file), "--mode", "predict", "--source", str(photo), "--output", str(folder / "out")])


@pytest.mark.parametrize(
    ("tables", "metadata", "cause"),
    [
        ([rows(0.9, 0.1, 0.9, count=3 * CELLS)], NAMES, "YOLOv5's and YOLOX's"),
        ([rows(0.9, 0.1, 0.9)], {}, "YOLOv5's and YOLOX's"),
        ([rows(0.9, 1, count=300)], NAMES, "end-to-end"),
        ([rows(0.9, 1, count=6)], NAMES | {"end2end": "True"}, "end-to-end"),
        ([rows(0.1, 0.9, 0.3).T], NAMES, "3 rows after the box, but 2 classes"),
        ([rows(0.9).T], NAMES, "1 rows after the box, but 2 classes"),
        ([rows(0.1, 0.9, 0.3).T], {"task": "obb"}, "table with angles"),
        ([rows(0.1, 0.9).T], NAMES | {"task": "segment"}, "table with masks"),
        ([rows(0.9, 30, 40, 0.8).T], {}, "not all scores"),
        ([rows(0.1, 0.9, box=(0.5, 0.5, 0.3, 0.3)).T], NAMES, "shares of the input's size"),
        ([np.full((6, CELLS), 0.5), rows().T], {}, "separate outputs"),
        ([rows(), np.full((CELLS, 2), 0.5)], NAMES, "separate outputs"),
    ],
)
def test_another_layout_is_refused_by_name(tmp_path, capsys, tables, metadata, cause):
    with pytest.raises(SystemExit, match="2"):
        predict(tmp_path, giving(tmp_path / "m.onnx", tables, metadata), "--cfg", "yolo.yml")
    assert cause in capsys.readouterr().err


def test_the_known_layout_is_decoded_and_the_metadata_believed_with_no_config(tmp_path, capsys):
    predict(tmp_path, giving(tmp_path / "m.onnx", [rows(0.1, 0.9).T], NAMES))
    assert "Found 1 boxes" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="2"):
        predict(tmp_path, giving(tmp_path / "m.onnx", [rows(0.1, 0.9).T], NAMES | {"task": "pose"}))
    assert "table with keypoints" in capsys.readouterr().err


def test_export_checks_the_table_too(tmp_path):
    file = giving(tmp_path / "m.onnx", [rows(7, 0.9).T], {})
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
    assert export(save(tmp_path / "m.onnx", nodes, constants, {"y": [1, 4, 30, 30]}), None, tmp_path / "out")["passed"]
