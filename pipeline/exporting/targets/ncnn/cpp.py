"""A bundle's cpp/ folder: writing it with the manifest's values as constants, and replaying the test vectors."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from pipeline.exporting.proof.job import ProofError
from pipeline.runtime.model import find_kind
from pipeline.runtime.types import ImageSpec, ManifestStages, NetworkStage, PostProcess
from pipeline.scripts import BUILT_IN

SOURCES = BUILT_IN / "deploy/cpp"
CONSTANTS_MARK = "// @constants@\n"
COMPILERS = ("c++", "g++", "clang++")
TIMEOUT_SECONDS = 300
EMPTY_PROGRAM = "#include <vector>\nint main() { return int(std::vector<int>().size()); }\n"
# The fields of the decoding that have a constant in every bundle, or need none. Any other gets one of its own.
COMMON_FIELDS = ("type", "name", "task", "outputs", "class", "settings", "classes", "points", "strides", "tile",
                 "tile_overlap", "score_threshold", "nms_iou", "max_candidates", "max_detections", "top_k",
                 "threshold", "thresholds", "fitted_threshold")  # fmt: skip


def write_cpp(manifest: ManifestStages, bundle: Path) -> None:
    """Copy the sources into the bundle, and write the manifest's values into edgepipe_core.h."""
    network, post = manifest
    kind = find_kind(post["task"])
    name = "raw" if kind.load_decoder else kind.name  # a user's decoder is Python
    image = network["inputs"][0]
    constants = [*_network_constants(network, post, bundle), *_image_constants(image), *_decoding_constants(post)]
    lines = [f'#define EDGEPIPE_KIND_HEADER "edgepipe_{name}.h"', f"#define EDGEPIPE_KIND {_camel(name)}Kind"]
    lines += [f"constexpr {constant};" for constant in constants]
    shutil.copytree(SOURCES, bundle / "cpp", copy_function=shutil.copyfile, dirs_exist_ok=True)
    header = bundle / "cpp" / "edgepipe_core.h"
    header.write_text(header.read_text("utf-8").replace(CONSTANTS_MARK, "\n".join(lines) + "\n"), "utf-8")


def replay(bundle: Path) -> str:
    """Build and run the bundle's replay.cpp. Return '' if it passed, or why it could not be run."""
    compiler = shlex.split(os.environ.get("CXX", "")) or [name for name in COMPILERS if shutil.which(name)][:1]
    if not (compiler and shutil.which(compiler[0])):
        return "there is no C++ compiler here (CXX names one)"
    with tempfile.TemporaryDirectory() as scratch:
        failure = _build_and_run(compiler, bundle / "cpp" / "replay.cpp", Path(scratch, "replay"), bundle)
        if not failure:
            return ""
        empty = Path(scratch, "empty.cpp")
        empty.write_text(EMPTY_PROGRAM)
        if _build_and_run(compiler, empty, Path(scratch, "empty")):  # a cross compiler, say, is no fault of the bundle
            return f"{compiler[0]} builds no program that runs here"
    raise ProofError(f"C++: {failure}")


def _build_and_run(compiler: list[str], source: Path, program: Path, *arguments: Path) -> str:
    """Compile and run a program. Return what went wrong, or ''."""
    commands: list[list[str | Path]] = [[*compiler, "-std=c++11", source, "-o", program], [program, *arguments]]
    for command in commands:
        try:
            process = subprocess.run(command, capture_output=True, timeout=TIMEOUT_SECONDS, check=False)
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
        if process.returncode:
            output = (process.stdout + process.stderr).decode(errors="replace").strip()
            return output[:600] or f"status {process.returncode}"
    return ""


def _string_literal(value: str) -> str:
    """Quote text. Octal escapes end after three digits, so no name can break out of it, or form a trigraph."""
    data = value.encode("utf-8", "replace")
    return '"' + re.sub(rb"[^\w .,+=/()-]", lambda match: b"\\%03o" % match[0][0], data).decode() + '"'


def _braces(items: Iterable[str]) -> str:
    return "{" + ", ".join(items) + "}"


def _float_array(values: Iterable[float]) -> str:
    return _braces(f"{float(value)!r}f" for value in values)


def _blob_literal(name: str, blob: str, dims: list[int]) -> str:
    return _braces([_string_literal(name), _string_literal(blob), str(len(dims)), _braces(map(str, dims))])


def _camel(name: str) -> str:
    return name.title().replace("_", "")


def _network_constants(network: NetworkStage, post: PostProcess, bundle: Path) -> Iterator[str]:
    yield f"Blob kInputs[] = {_braces(_blob_literal(i['name'], i['name'], i['dims']) for i in network['inputs'])}"
    yield f"Blob kOutputs[] = {_braces(_blob_literal(o['name'], o['blob'], o['dims']) for o in post['outputs'])}"
    for role, entry in network["files"].items():
        if role != "decoder":
            checksum = zlib.crc32((bundle / entry["name"]).read_bytes())
            yield f"File k{_camel(role)} = {{{_string_literal(entry['name'])}, {entry['bytes']}u, {checksum:#x}u}}"
    yield f"bool kFp16 = {json.dumps(network['options']['use_fp16_arithmetic'])}"
    yield f"bool kWinograd = {json.dumps(network['options']['use_winograd_convolution'])}"
    yield "double kSelfTestLimits[] = {{{fp32}, {fp16}}}".format(**network["self_test_limits"])


def _image_constants(image: ImageSpec) -> Iterator[str]:
    yield f"int kHeight = {image['shape'][0]}, kWidth = {image['shape'][1]}"
    yield f"Resize kResize = Resize::{image.get('resize', 'none').title()}"
    yield f"Color kColor = Color::{image.get('color', 'RGB').title()}"
    yield f"double kCrop = {image.get('crop', 1.0)}"
    yield f"int kPad = {image.get('pad', 0)}"
    yield f"float kMean[3] = {_float_array(image.get('mean', [0]))}"
    yield f"float kScale[3] = {_float_array(image.get('scale', [1]))}"


def _decoding_constants(post: PostProcess) -> Iterator[str]:
    classes, points = post.get("classes", []), post.get("points", [])
    yield f"const char* kTaskName = {_string_literal(post['task'])}"
    yield f"int kClassCount = {len(classes)}, kPointCount = {len(points)}"
    yield f"const char* kClasses[] = {_braces(map(_string_literal, classes or ['']))}"  # C++ has no empty arrays
    yield f"const char* kPoints[] = {_braces(map(_string_literal, points or ['']))}"
    yield "int kTileHeight = {}, kTileWidth = {}".format(*post.get("tile", (0, 0)))
    yield f"double kTileOverlap = {post.get('tile_overlap', 0.0)}"
    yield f"int kLevels = {len(post.get('strides', []))}"
    yield f"float kStrides[] = {_float_array(post.get('strides', [1] * len(post['outputs'])))}"
    yield f"double kScoreThreshold = {post.get('score_threshold', 0.0)}, kNmsIou = {post.get('nms_iou', 1.0)}"
    thresholds = post.get("thresholds") or [post.get("score_threshold", 0.0)] * max(len(classes), 1)
    yield f"double kThresholds[] = {_braces(repr(float(threshold)) for threshold in thresholds)}"
    yield f"size_t kMaxCandidates = {post.get('max_candidates', 0)}"
    yield f"size_t kMaxAnswers = {post.get('max_detections', post.get('top_k', 0))}"
    yield f"double kBinaryThreshold = {post.get('threshold', 0.5)}"
    for field, value in post.items():
        if field in COMMON_FIELDS or not re.fullmatch(r"[a-z_]+", field):
            continue
        if isinstance(value, int | float):
            yield f"double kPost{_camel(field)} = {float(value)!r}"
        elif isinstance(value, list) and value and all(isinstance(item, int | float) for item in value):
            yield f"float kPost{_camel(field)}[] = {_float_array(value)}"
