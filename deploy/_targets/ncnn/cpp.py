"""Writes a bundle's cpp/ folder, with the manifest's figures as constants in the header."""

import re
import shutil
import zlib
from pathlib import Path
from typing import Any

SOURCES = Path(__file__).parents[2] / "cpp"
MARK = "// @constants@\n"


def write_cpp(manifest: list[dict[str, Any]], bundle: Path) -> None:
    shutil.copytree(SOURCES, bundle / "cpp", copy_function=shutil.copyfile, dirs_exist_ok=True)
    header = bundle / "cpp" / "edgepipe_core.h"
    header.write_text(header.read_text("utf-8").replace(MARK, _constants(manifest[0], manifest[1], bundle)), "utf-8")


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


def _constants(network: dict[str, Any], post: dict[str, Any], bundle: Path) -> str:
    image, limits = network["inputs"][0], network["self_test_limits"]
    files = {kind: (entry["name"], (bundle / entry["name"]).read_bytes()) for kind, entry in network["files"].items()}
    lines = [
        f"Task kTask = Task::{post['task'].replace('custom', 'raw').rpartition('_')[2].title()}",
        f"bool kTable = {str(post['task'] == 'yolo_detection').lower()}",
        f"const char* kPoints[] = {_list(map(_text, post.get('points', [''])))}",
        f"int kClassCount = {len(post.get('classes', []))}, kPointCount = {len(post.get('points', []))}",
        "int kTileHeight = {}, kTileWidth = {}".format(*post.get("tile", (0, 0))),
        f"double kTileOverlap = {post.get('tile_overlap', 0.0)}",
        f"int kLevels = {len(post.get('strides', []))}",
        f"const char* kClasses[] = {_list(map(_text, post.get('classes', [''])))}",
        f"Blob kInputs[] = {_list(_blob(i['name'], i['name'], i['dims']) for i in network['inputs'])}",
        f"Blob kOutputs[] = {_list(_blob(o['name'], o['blob'], o['dims']) for o in post['outputs'])}",
        *(
            f"File k{kind.title().replace('_', '')} = {{{_text(name)}, {len(data)}u, {zlib.crc32(data):#x}u}}"
            for kind, (name, data) in files.items()
            if kind != "decoder"
        ),
        f"bool kFp16 = {str(network['options']['use_fp16_arithmetic']).lower()}",
        f"bool kWinograd = {str(network['options']['use_winograd_convolution']).lower()}",
        f"double kSelfTestLimits[] = {{{limits['fp32']}, {limits['fp16']}}}",
        f"int kHeight = {image['shape'][0]}, kWidth = {image['shape'][1]}",
        f"Resize kResize = Resize::{image.get('resize', 'none').title()}",
        f"Color kColor = Color::{image.get('color', 'RGB').title()}",
        f"double kCrop = {image.get('crop', 1.0)}",
        f"int kPad = {image.get('pad', 0)}",
        f"float kMean[3] = {_floats(image.get('mean', [0]))}, kScale[3] = {_floats(image.get('scale', [1]))}",
        f"float kStrides[] = {_floats(post.get('strides', [1] * len(post['outputs'])))}",
        f"double kScoreThreshold = {post.get('score_threshold', 0.0)}, kNmsIou = {post.get('nms_iou', 1.0)}",
        f"size_t kMaxCandidates = {post.get('max_candidates', 0)}",
        f"size_t kMaxAnswers = {post.get('max_detections', post.get('top_k', 0))}",
        f"double kBinaryThreshold = {post.get('threshold', 0.5)}",
    ]
    return "".join(f"constexpr {line};\n" for line in lines)
