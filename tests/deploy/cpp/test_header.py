"""The C++ header's preprocessing and decoding against Python's, without ncnn."""

import numpy as np
import pytest
from buffers import DRIVER, SANITISERS, STRICT, parse, run, same_pixels, write_cases
from helpers import BUNDLE_KINDS, needs_compiler, quick_or_matrix
from pycocotools import mask as coco_mask

from pipeline.deploy import infer

# Sanitised builds are slow. Each kind's test vectors are replayed in C++ whenever it is deployed.
QUICK = ("detector", "segmenter")


@needs_compiler
@pytest.mark.parametrize("kind", quick_or_matrix(BUNDLE_KINDS, QUICK))
def test_the_header_matches_python(bundle_of, kind, tmp_path, monkeypatch):
    bundle = bundle_of(kind)
    run("g++", *STRICT, *SANITISERS, "-DEDGEPIPE_NO_NCNN", "-I", bundle / "cpp", DRIVER, "-o", tmp_path / "driver")
    model, forward, answered = infer.Model(bundle, 1), infer.Model.forward, 0
    for upright, turns, path, line in write_cases(tmp_path, 4 if "tiled" in kind else 5):
        views = []
        monkeypatch.setattr(model, "forward", lambda x, seen=views: seen.append((x, forward(model, x))) or seen[-1][1])
        answer = model(upright)
        np.concatenate([output.ravel() for _, outputs in views for output in outputs]).tofile(f"{path}.outputs")
        actual, expected = parse(run(tmp_path / "driver", text=line), upright, turns), np.stack([x for x, _ in views])
        levels = (np.fromfile(f"{path}.input", "f4").reshape(expected.shape) - expected) / model.spec["scale"][0]
        assert np.abs(levels).max() < 1.01 and np.abs(levels).mean() < 0.02
        assert actual["labels"] == answer["labels"]
        answered += bool(answer["labels"])
        np.testing.assert_allclose(actual["scores"], answer["scores"], atol=2e-3 if "mask" in answer else 1e-5)
        for field in answer.keys() & {"boxes", "keypoints", "corners"}:
            np.testing.assert_allclose(np.ravel(actual[field]), np.ravel(answer[field]), atol=0.01)
        for mask, runs in zip(actual["masks"], answer.get("masks", ()), strict=True):
            assert np.array_equal(mask, coco_mask.decode(runs))
        assert all(same_pixels(path, answer[field], turns) > 0.995 for field in model.kind.image_fields)
    assert answered >= 3
    run(tmp_path / "driver", text=f"{path} 100 60 0 299 0\n", status=2)
