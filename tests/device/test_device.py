"""make test-device: the C++ runtime with a real ncnn, natively and on emulated ARM."""

import json
import os
import shutil
from importlib.metadata import version
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from buffers import DRIVER, SANITISERS, STRICT, parse, run, same_pixels, write_buffer, write_cases
from helpers import SHARED, assert_same_answers, needs_real_data, passing_frames, scenes, write

from pipeline import Prediction, Preprocess, export, read_image
from pipeline.deploy.infer import Model
from pipeline.tasks import Detection
from pipeline.tasks.boxes.metrics import coco_metrics

pytestmark = pytest.mark.device
NCNN = Path(os.environ.get("EDGEPIPE_CACHE", "")) / f"ncnn-{version('ncnn')}"
MACHINES = {"x86": [], "pi4": ["qemu-aarch64", "-cpu", "cortex-a72"], "phone": ["qemu-aarch64", "-cpu", "max"]}
KINDS = "detector", "classifier", "binary", "segmenter", "poser", "yolo", "tagger", "turner", "outliner", "inspector"
# Whether two tiles' pieces are one object is a yes or no, which another processor's fp16 or int8 rounding can turn.
BUNDLES = [*product(KINDS, ["fp32", "fp16", "int8"]), ("tiled", "fp32"), ("tiled_turner", "fp32")]


def build(source, bundle, machine, *flags):
    """The command that runs it on that machine."""
    target, program = NCNN / ("x86" if machine == "x86" else "aarch64"), bundle / f"{source.stem}-{machine == 'x86'}"
    compiler = ["g++", *SANITISERS] if machine == "x86" else ["aarch64-linux-gnu-g++", "-static"]
    includes = ["-I", bundle / "cpp", "-isystem", target / "include/ncnn"]
    if not program.exists():
        run(*compiler, *STRICT, "-O1", *flags, *includes, source, target / "lib/libncnn.a", "-pthread", "-o", program)
    return [*MACHINES[machine], program]


def with_ties_settled(expected, actual, bundle, image):
    """In other arithmetic, NMS may keep the other of two boxes whose scores all but tie. Takes the device's choice."""
    model = Model(bundle)
    model.post["nms_iou"] = 1.0
    rivals, chosen = model(image), []
    for label, score in zip(expected["labels"], expected["scores"], strict=True):
        tied = [
            n for n, own in enumerate(rivals["scores"]) if rivals["labels"][n] == label and abs(own - score) < 0.005
        ]
        chosen.append(min(tied, key=lambda n: np.abs(np.subtract(actual["boxes"], rivals["boxes"][n])).max(1).min()))
    return expected | {
        field: [rivals[field][n] for n in chosen] for field in expected.keys() & {"boxes", "keypoints", "corners"}
    }


@pytest.mark.parametrize(("name", "precision"), BUNDLES)
def test_cpp_gives_python_s_answers(bundle_of, tmp_path, name, precision):
    bundle, cases = bundle_of(name, precision), list(write_cases(tmp_path, 3 if "tiled" in name else 5))
    model = Model(bundle)
    clear = max(0.3, model.post["score_threshold"] + 0.02) if "nms_iou" in model.post else 0.3
    for machine in MACHINES:
        lines = run(*build(DRIVER, bundle, machine), bundle, text="".join(line for *_, line in cases)).splitlines()
        for (upright, turns, path, _), line in zip(cases, lines, strict=True):
            actual, expected = parse(line, upright, turns), model(upright)
            pixel = max(np.divide(upright.shape[:2], model.spec["shape"][:2]))  # one of the network's, in the image's
            if "boxes" in expected and (machine, precision) == ("phone", "fp16"):
                expected = with_ties_settled(expected, actual, bundle, upright)
            assert "mask" not in expected or same_pixels(path, expected.pop("mask"), turns) >= 0.995
            assert_same_answers(actual, expected, pixels=pixel, score=0.02, least=clear)


@pytest.mark.parametrize("name", ["detector", "segmenter", "poser", "turner", "outliner", "tagger", "inspector"])
def test_the_cmake_example_and_the_java_binding(bundle_of, name, tmp_path):
    bundle, (image, _) = bundle_of(name), next(scenes(1, seed=3))
    options = [f"-DCMAKE_PREFIX_PATH={NCNN / 'x86'}", "-DEDGEPIPE_JNI=ON", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"]
    run("cmake", "-S", bundle / "cpp", "-B", tmp_path, *options), run("cmake", "--build", tmp_path)
    mask = (expected := Model(bundle)(image)).pop("mask", None)
    masks = ["--masks", tmp_path] * (mask is not None)
    (actual,) = json.loads(run(tmp_path / "example", *masks, write(tmp_path / 'a "photo".png', image)))
    assert_same_answers(actual, expected)
    assert mask is None or np.mean(read_image(actual["mask"])[..., 0] == mask) >= 0.995
    assert run(tmp_path / "example", "--self-test").count("ok") == 2
    run(tmp_path / "example", "--bundle", tmp_path, "--self-test", status=2)
    write_buffer(tmp_path / "rgb", image)
    run("javac", "-d", tmp_path, bundle / "cpp/EdgePipe.java", DRIVER.with_name("Try.java"))
    java = ["java", "-Xcheck:jni", f"-Djava.library.path={tmp_path}", "-cp", tmp_path, "Try"]
    files = [*bundle.glob("*.param"), *bundle.glob("*.bin"), tmp_path / "rgb"]
    actual = parse(run(*java, *files, 100, 60, *[tmp_path / "rgb.mask"] * (mask is not None)), image)
    assert_same_answers(actual, expected)
    assert [own.sum() for own in actual["masks"]] == pytest.approx(expected.get("areas", []), abs=3)
    assert mask is None or same_pixels(tmp_path / "rgb", mask) >= 0.995
    run(*java, *files, 100, 61, status=1)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_the_self_test_passes_on_each_machine_until_a_constant_is_wrong(bundle_of, tmp_path, precision):
    bundle = shutil.copytree(bundle_of("poser", precision), tmp_path / "copy")
    example, folder = bundle / "cpp/main.cpp", f'-DBUNDLE_DIR="{bundle}"'
    for machine in MACHINES:
        assert "every step gives the proven result" in run(*build(example, bundle, machine, folder), "--self-test")
    header = bundle / "cpp/edgepipe_core.h"
    write(header, header.read_text().replace("kStrides[] = {8.0f", "kStrides[] = {16.0f"))
    (bundle / "main-False").unlink()
    assert "decoding gives another answer" in run(*build(example, bundle, "phone", folder), "--self-test", status=1)


@pytest.mark.parametrize("name", ["detector", "classifier", "segmenter", "turner", "outliner", "tagger", "inspector"])
def test_each_task_passes_its_self_test_in_a_phone_s_fp16_arithmetic(bundle_of, tmp_path, name):
    bundle = shutil.copytree(bundle_of(name, "fp16"), tmp_path / "copy")
    printed = run(*build(bundle / "cpp/main.cpp", bundle, "phone", f'-DBUNDLE_DIR="{bundle}"'), "--self-test")
    print(f"\n{name}\n{printed}")
    assert printed.count(": ok") == 2


def test_a_model_that_overflows_fp16_fails_its_self_test_on_a_phone(tmp_path):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Conv2d(8, 8, 3))
    model[0].weight.data.fill_(1e4), model[2].weight.data.mul_(1e-2)
    assert export(model, torch.rand(1, 3, 12, 16), tmp_path, preprocess=Preprocess((12, 16)))["warnings"]
    example = build(tmp_path / "cpp/main.cpp", tmp_path, "phone", f'-DBUNDLE_DIR="{tmp_path}"')
    off, on, vectors = run(*example, "--self-test", status=1).splitlines()
    assert off.endswith("ok") and on.endswith("FAILED") and "FAILED" not in vectors
    image = next(scenes(1))[0]
    (raw,) = json.loads(run(*example, write(tmp_path / "a.ppm", image)))
    np.testing.assert_allclose(raw["outputs"]["out0"], Model(tmp_path)(image)["outputs"]["out0"].ravel(), atol=2)


@needs_real_data
def test_the_bccd_detector_keeps_its_ap_in_fp16_arithmetic(tmp_path):
    """Trains for 15 epochs, unless EDGEPIPE_BCCD_WEIGHTS names a checkpoint."""
    weights, keys = os.environ.get("EDGEPIPE_BCCD_WEIGHTS"), {"PIPELINE.DEPLOY.PRECISION": "fp16"}
    keys |= {"PIPELINE.PREDICT.SCORE_THRESHOLD": 0.001}
    task = Detection.from_config(
        "voc.yml", keys, data=SHARED / "bccd", output=tmp_path, epochs=15, weights=weights, mode="test"
    )
    if not weights:
        task.train()
    expected, dataset, bundle = task.deploy()["metric"]["pytorch"], task.open_test_set(""), tmp_path / "deploy"
    images = [read_image(dataset.source(index)) for index in range(len(dataset))]
    text = "".join(write_buffer(tmp_path / f"{number}.raw", image) for number, image in enumerate(images))
    lines = run(*build(DRIVER, bundle, "phone"), bundle, text=text).splitlines()
    actual = [Prediction.from_json({"file": "", **parse(*pair)}) for pair in zip(lines, images, strict=True)]
    ours = coco_metrics(list(dataset.truths()), actual, task.classes)["AP"]
    print(f"\nBCCD test AP: {expected:.4f} in PyTorch, {ours:.4f} in emulated fp16 arithmetic")
    assert expected > 0.3 and abs(expected - ours) <= 0.005
    for machine in ("pi4", "phone"):
        print(
            machine,
            run(*build(bundle / "cpp/main.cpp", bundle, machine, f'-DBUNDLE_DIR="{bundle}"'), "--self-test"),
            sep="\n",
        )


def test_java_tracks_and_counts(bundle_of, tmp_path):
    bundle = bundle_of("detector")
    run("cmake", "-S", bundle / "cpp", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={NCNN / 'x86'}", "-DEDGEPIPE_JNI=ON")
    run("cmake", "--build", tmp_path, "--target", "edgepipe")
    run("javac", "-d", tmp_path, *bundle.glob("cpp/*.java"), DRIVER.with_name("Follow.java"))
    np.stack(passing_frames()).tofile(tmp_path / "rgb")
    java = ["java", "-Xcheck:jni", f"-Djava.library.path={tmp_path}", "-cp", tmp_path, "Follow"]
    printed = run(*java, *bundle.glob("*.param"), *bundle.glob("*.bin"), tmp_path / "rgb", 100, 60)
    assert printed == "bay 1 true 1;gate 1 true 1;[1]"
