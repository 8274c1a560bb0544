"""A bundle's cpp/ folder: writing it with the manifest's figures as constants, and replaying the test vectors."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.exporting.proof.job import Refusal
from pipeline.runtime.model import kind_of
from pipeline.scripts import BUILT_IN

SOURCES = BUILT_IN / "deploy/cpp"
MARK = "// @constants@\n"
COMPILERS = ("c++", "g++", "clang++")
SECONDS = 300
EMPTY_PROGRAM = "#include <vector>\nint main() { return int(std::vector<int>().size()); }\n"
# The fields of the decoding that have a constant in every bundle, or need none. Any other gets one of its own.
COMMON_FIELDS = ("type", "name", "task", "outputs", "class", "settings", "classes", "points", "strides", "tile",
                 "tile_overlap", "score_threshold", "nms_iou", "max_candidates", "max_detections", "top_k",
                 "threshold")  # fmt: skip


def file_names() -> list[str]:
    return [f"cpp/{path.name}" for path in SOURCES.iterdir()]


def write_cpp(manifest: list[dict[str, Any]], bundle: Path) -> None:
    network, post = manifest
    kind = kind_of(post["task"]).cpp
    constants = [*_network_constants(network, post, bundle), *_image_constants(network), *_decoding_constants(post)]
    lines = [f'#define EDGEPIPE_KIND_HEADER "edgepipe_{kind}.h"', f"#define EDGEPIPE_KIND {_camel(kind)}Kind"]
    lines += [f"constexpr {constant};" for constant in constants]
    shutil.copytree(SOURCES, bundle / "cpp", copy_function=shutil.copyfile, dirs_exist_ok=True)
    header = bundle / "cpp" / "edgepipe_core.h"
    header.write_text(header.read_text("utf-8").replace(MARK, "\n".join(lines) + "\n"), "utf-8")


def replay(bundle: Path) -> str:
    """Builds and runs the bundle's replay.cpp. Returns '' if it passed, or why it could not be run."""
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
    raise Refusal(f"C++: {failure}")


def _build_and_run(compiler: list[str], source: Path, program: Path, *arguments: Path) -> str:
    """Returns what went wrong, or ''."""
    commands: list[list[Any]] = [[*compiler, "-std=c++11", source, "-o", program], [program, *arguments]]
    for command in commands:
        try:
            done = subprocess.run(command, capture_output=True, timeout=SECONDS, check=False)
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
        if done.returncode:
            return (done.stdout + done.stderr).decode(errors="replace").strip()[:600] or f"status {done.returncode}"
    return ""


def _text(value: str) -> str:
    """A string literal. Octal escapes end after three digits, so no name can break out of it, or form a trigraph."""
    data = value.encode("utf-8", "replace")
    return '"' + re.sub(rb"[^\w .,+=/()-]", lambda match: b"\\%03o" % match[0][0], data).decode() + '"'


def _list(items: Any) -> str:
    return "{" + ", ".join(items) + "}"


def _floats(values: Any) -> str:
    return _list(f"{float(value)!r}f" for value in values)


def _blob(name: str, blob: str, dims: list[int]) -> str:
    return _list([_text(name), _text(blob), str(len(dims)), _list(map(str, dims))])


def _camel(name: str) -> str:
    return name.title().replace("_", "")


def _flag(value: bool) -> str:
    return "true" if value else "false"


def _network_constants(network: dict[str, Any], post: dict[str, Any], bundle: Path) -> Iterator[str]:
    yield f"Blob kInputs[] = {_list(_blob(i['name'], i['name'], i['dims']) for i in network['inputs'])}"
    yield f"Blob kOutputs[] = {_list(_blob(o['name'], o['blob'], o['dims']) for o in post['outputs'])}"
    for kind, entry in network["files"].items():
        if kind != "decoder":
            checksum = zlib.crc32((bundle / entry["name"]).read_bytes())
            yield f"File k{_camel(kind)} = {{{_text(entry['name'])}, {entry['bytes']}u, {checksum:#x}u}}"
    yield f"bool kFp16 = {_flag(network['options']['use_fp16_arithmetic'])}"
    yield f"bool kWinograd = {_flag(network['options']['use_winograd_convolution'])}"
    yield "double kSelfTestLimits[] = {{{fp32}, {fp16}}}".format(**network["self_test_limits"])


def _image_constants(network: dict[str, Any]) -> Iterator[str]:
    image = network["inputs"][0]
    yield f"int kHeight = {image['shape'][0]}, kWidth = {image['shape'][1]}"
    yield f"Resize kResize = Resize::{image.get('resize', 'none').title()}"
    yield f"Color kColor = Color::{image.get('color', 'RGB').title()}"
    yield f"double kCrop = {image.get('crop', 1.0)}"
    yield f"int kPad = {image.get('pad', 0)}"
    yield f"float kMean[3] = {_floats(image.get('mean', [0]))}, kScale[3] = {_floats(image.get('scale', [1]))}"


def _decoding_constants(post: dict[str, Any]) -> Iterator[str]:
    classes, points = post.get("classes", []), post.get("points", [])
    yield f"const char* kTaskName = {_text(post['task'])}"
    yield f"int kClassCount = {len(classes)}, kPointCount = {len(points)}"
    yield f"const char* kClasses[] = {_list(map(_text, classes or ['']))}"  # C++ has no empty arrays
    yield f"const char* kPoints[] = {_list(map(_text, points or ['']))}"
    yield "int kTileHeight = {}, kTileWidth = {}".format(*post.get("tile", (0, 0)))
    yield f"double kTileOverlap = {post.get('tile_overlap', 0.0)}"
    yield f"int kLevels = {len(post.get('strides', []))}"
    yield f"float kStrides[] = {_floats(post.get('strides', [1] * len(post['outputs'])))}"
    yield f"double kScoreThreshold = {post.get('score_threshold', 0.0)}, kNmsIou = {post.get('nms_iou', 1.0)}"
    yield f"size_t kMaxCandidates = {post.get('max_candidates', 0)}"
    yield f"size_t kMaxAnswers = {post.get('max_detections', post.get('top_k', 0))}"
    yield f"double kBinaryThreshold = {post.get('threshold', 0.5)}"
    for field, value in post.items():
        if field in COMMON_FIELDS or not re.fullmatch(r"[a-z_]+", field):
            continue
        if isinstance(value, int | float):
            yield f"double kPost{_camel(field)} = {float(value)!r}"
        elif isinstance(value, list) and value and all(isinstance(item, int | float) for item in value):
            yield f"float kPost{_camel(field)}[] = {_floats(value)}"
