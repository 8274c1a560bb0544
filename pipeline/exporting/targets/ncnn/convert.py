"""The programs that convert to ncnn. A converter's exit status means little: its result is judged by running."""

import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

from pipeline.errors import UsageError
from pipeline.exporting.proof.job import Refusal
from pipeline.types import Arrays

CONVERTER_SECONDS = 900


def find_onnx2ncnn(setting: str) -> str:
    found = shutil.which(Path(setting).expanduser()) if setting else ""
    if found is None:
        raise UsageError(f"PIPELINE.DEPLOY.ONNX2NCNN: {setting} is not a program; leave it empty to use pnnx")
    return found and str(Path(found).absolute())


def convert(source: Path, sample: Arrays, onnx2ncnn: str) -> tuple[Path, Path]:
    param, weights = source.with_name("model.ncnn.param"), source.with_name("model.ncnn.bin")
    if onnx2ncnn:
        command = [onnx2ncnn, source.name, param.name, weights.name]
    else:
        package = find_spec("pnnx")  # importing it would load torch's C++ frontends a second time
        assert package and package.origin
        shapes = ",".join(str([1, *array.shape]).replace(" ", "") for array in sample)
        command = [str(Path(package.origin).with_name("pnnx")), source.name, f"inputshape={shapes}", "fp16=0"]
    name = Path(command[0]).name
    try:
        done = subprocess.run(command, cwd=source.parent, capture_output=True, timeout=CONVERTER_SECONDS, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Refusal(f"conversion: {name} did not finish: {error}") from None
    if done.returncode or not (param.exists() and weights.exists()):
        said = " ".join(done.stderr.decode(errors="replace").splitlines()[-2:])[-300:]
        raise Refusal(f"conversion: {name} {'crashed' if done.returncode < 0 else 'failed'}: {said}")
    return param, weights
