"""The programs that convert to ncnn. A converter's exit status means little: its result is judged by running."""

import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

from pipeline.errors import UsageError
from pipeline.exporting.proof.job import ProofError
from pipeline.types import Arrays

TIMEOUT_SECONDS = 900


def find_onnx2ncnn(setting: str) -> str:
    """Return the absolute path of the older converter that the setting names, or '' if it names none."""
    if not setting:
        return ""
    program = shutil.which(Path(setting).expanduser())
    if program is None:
        raise UsageError(f"PIPELINE.DEPLOY.ONNX2NCNN: {setting} is not a program; leave it empty to use pnnx")
    return str(Path(program).absolute())


def run_converter(source: Path, sample: Arrays, onnx2ncnn: str) -> tuple[str, bytes]:
    """Convert with that onnx2ncnn, or else with pnnx. Returns the .param's text and the .bin's bytes."""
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
        result = subprocess.run(command, cwd=source.parent, capture_output=True, timeout=TIMEOUT_SECONDS, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ProofError(f"conversion: {name} did not finish: {error}") from None
    if result.returncode or not (param.exists() and weights.exists()):
        last_lines = " ".join(result.stderr.decode(errors="replace").splitlines()[-2:])[-300:]
        raise ProofError(f"conversion: {name} {'crashed' if result.returncode < 0 else 'failed'}: {last_lines}")
    return param.read_text("utf-8", errors="replace"), weights.read_bytes()
