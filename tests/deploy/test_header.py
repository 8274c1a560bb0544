"""The C++ header's preprocessing and decoding against Python's, without ncnn."""

import shutil

import numpy as np
import pytest
from buffers import DRIVER, SANITISERS, STRICT, parse, run, write_cases
from helpers import results

from pipeline.deploy import infer


@pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
@pytest.mark.parametrize("name", ["detector", "classifier", "binary"])
def test_the_header_matches_python(request, name, tmp_path):
    bundle = results(request.getfixturevalue(name)) / "deploy"
    run("g++", *STRICT, *SANITISERS, "-DEDGEPIPE_NO_NCNN", "-I", bundle / "cpp", DRIVER, "-o", tmp_path / "driver")
    model, cases = infer.Model(bundle), list(write_cases(tmp_path))
    for upright, _, path, _ in cases:
        outputs = model.forward(infer.preprocess(upright, model.spec))
        np.concatenate([output.ravel() for output in outputs]).tofile(f"{path}.outputs")
    lines = run(tmp_path / "driver", text="".join(line for *_, line in cases)).splitlines()
    for (upright, turns, path, _), line in zip(cases, lines, strict=True):
        wanted = infer.preprocess(upright, model.spec)
        levels = (np.fromfile(f"{path}.input", "f4").reshape(wanted.shape) - wanted) / model.spec["scale"][0]
        assert np.abs(levels).max() < 1.01 and np.abs(levels).mean() < 0.2
        found, answer = parse(line, upright, turns), model(upright)
        assert found["labels"] == answer["labels"] != []
        np.testing.assert_allclose(found["scores"], answer["scores"], atol=1e-5)
        np.testing.assert_allclose(found["boxes"], answer.get("boxes", found["boxes"]), atol=0.01)
    run(tmp_path / "driver", text=f"{path} 100 60 0 299 0\n", status=2)
