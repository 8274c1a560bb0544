"""Run an edgepipe bundle. Needs only ncnn, numpy and OpenCV.

    python infer.py IMAGE...        prints the answers as JSON
    python infer.py --self-test     checks this device against the reference outputs

    from infer import Model
    answer = Model("path/to/bundle")("photo.jpg")

Training and testing call the reading, resizing and decoding below too, so the two cannot drift apart.
"""

from __future__ import annotations

import argparse
import hashlib
import importlib.util
import json
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

__all__ = ["BundleError", "Frame", "Model", "decode", "preprocess", "read_image", "self_test"]

FORMAT_VERSION = 1
BOX_TASKS = ("detection", "tiled_detection", "yolo_detection", "keypoints")
TASKS = ("raw", "custom", "classification", "binary", "segmentation", *BOX_TASKS)
SEAM, SAME_OBJECT, DOUBTFUL = 0.02, 0.5, 0.5  # for joining tiles; docs/manifest.md says how
STRIP_PIXELS = 2**20  # a mask is made in strips, to bound the memory
FP16_OPTIONS = ("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic")
Spec = dict[str, Any]
Size = tuple[int, int]  # height, width


class BundleError(Exception):
    """The bundle, or what it was given, can't be used."""


def read_image(source: str | Path | bytes) -> np.ndarray:
    """A file, or its bytes, as upright 8-bit RGB."""
    data = np.frombuffer(source, np.uint8) if isinstance(source, bytes) else np.fromfile(source, np.uint8)
    image = cv2.imdecode(data, cv2.IMREAD_COLOR) if data.size else None
    if image is None:
        raise ValueError("not a readable image")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def scaled_size(size: Sequence[int], spec: Spec) -> Size:
    """The size that an image is resized to, before it is padded or cropped."""
    height, width = spec["shape"][:2]
    if spec["resize"] == "stretch":
        return height, width
    ratios = height / size[0], width / size[1]
    scale = min(ratios) if spec["resize"] == "letterbox" else max(ratios) / spec["crop"]
    return max(1, int(size[0] * scale + 0.5)), max(1, int(size[1] * scale + 0.5))


def resize(image: np.ndarray, size: Size) -> np.ndarray:
    shrinks = size[0] <= image.shape[0] and size[1] <= image.shape[1]
    return cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def corner(scaled: Sequence[int], spec: Spec) -> Size:
    """Where the resized image's top left corner lies in the input; negative when it is cropped."""
    return (spec["shape"][0] - scaled[0]) // 2, (spec["shape"][1] - scaled[1]) // 2


def place(resized: np.ndarray, spec: Spec) -> np.ndarray:
    """Centre a resized image in the input, padding or cropping it."""
    height, width = spec["shape"][:2]
    top, left = corner(resized.shape, spec)
    part = resized[max(-top, 0) :, max(-left, 0) :][:height, :width]
    top, left = max(top, 0), max(left, 0)
    borders = top, height - top - part.shape[0], left, width - left - part.shape[1]
    return cv2.copyMakeBorder(part, *borders, cv2.BORDER_CONSTANT, value=[spec["pad"]] * 3)


def normalize(rgb: np.ndarray, spec: Spec) -> np.ndarray:
    """(pixel - mean) * scale in the model's colour order, as float32 CHW."""
    conversion = {"BGR": cv2.COLOR_RGB2BGR, "GRAY": cv2.COLOR_RGB2GRAY}.get(spec["color"])
    pixels = rgb if conversion is None else cv2.cvtColor(rgb, conversion)
    table = (np.arange(256)[:, None, None] - np.array(spec["mean"])) * np.array(spec["scale"])
    return cv2.LUT(pixels, table.astype(np.float32)).reshape(*rgb.shape[:2], -1).transpose(2, 0, 1)


def preprocess(rgb: np.ndarray, spec: Spec) -> np.ndarray:
    return normalize(place(resize(rgb, scaled_size(rgb.shape, spec)), spec), spec)


class Frame(NamedTuple):
    """A photo's (height, width), and how it was made into the network's input."""

    size: Sequence[int]
    spec: Spec

    @property
    def input_size(self) -> Size:
        return self.spec["shape"][0], self.spec["shape"][1]

    def to_photo(self, points: np.ndarray) -> np.ndarray:
        """Any array of x, y pairs, from the input's pixels to the photo's."""
        scaled = scaled_size(self.size, self.spec)
        placed = np.reshape(points, (-1, 2)) - corner(scaled, self.spec)[::-1]
        return (placed * [self.size[1] / scaled[1], self.size[0] / scaled[0]]).reshape(np.shape(points))


def class_scores(logits: np.ndarray, post: Spec) -> np.ndarray:
    """A classifier's score for each class. A binary logit is moved so that its threshold lies at 0.5."""
    logits = logits.astype(np.float64).ravel()
    if post["task"] == "binary":
        logits = np.array([np.log(post["threshold"] / (1 - post["threshold"])), logits[0]])
    powers = np.exp(logits - logits.max())
    return powers / powers.sum()


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits.astype(np.float64).clip(-500)))


def map_candidates(outputs: Sequence[np.ndarray], post: Spec) -> list[np.ndarray]:
    """Classes, scores, boxes and the raw values of points, from a map for each stride."""
    threshold, levels, found = min(max(post["score_threshold"], 1e-30), 1 - 1e-9), len(post["strides"]), []
    for number, stride in enumerate(post["strides"]):
        level = outputs[number]
        classes, rows, columns = np.nonzero(level[4:] >= np.log(threshold / (1 - threshold)))
        centres = np.stack([columns, rows, columns, rows], 1) + 0.5
        boxes = (centres + level[:4, rows, columns].T * [-1, -1, 1, 1]) * stride
        points = outputs[levels + number] if "points" in post else level[:0]
        found.append((classes, sigmoid(level[4 + classes, rows, columns]), boxes, points[:, rows, columns].T))
    return [np.concatenate(part) for part in zip(*found)]


def table_candidates(table: np.ndarray, post: Spec) -> list[np.ndarray]:
    """The same from one table, with a column for each cell: centre, size, then a score for each class."""
    classes, cells = np.nonzero(table[4:] >= post["score_threshold"])
    centres, halves = table[:2, cells].T.astype(np.float64), table[2:4, cells].T / 2
    return [classes, table[4 + classes, cells], np.hstack([centres - halves, centres + halves]), table[:0, cells].T]


def suppress(classes: np.ndarray, boxes: np.ndarray, iou: float) -> np.ndarray:
    """The rows that NMS keeps, of boxes that come best first."""
    rectangles: Any = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    ranks: Any = np.arange(len(boxes), 0, -1, dtype=np.float32)  # so that equal scores keep their order
    groups = (np.flatnonzero(classes == label) for label in np.unique(classes))
    kept = [rows[np.ravel(cv2.dnn.NMSBoxes(rectangles[rows], ranks[rows], 0, iou))] for rows in groups]
    return np.sort(np.concatenate([np.zeros(0, int), *kept]))


def decode_boxes(outputs: Sequence[np.ndarray], frame: Frame, post: Spec) -> dict[str, Any]:
    is_table = post["task"] == "yolo_detection"
    classes, scores, placed, raw = table_candidates(outputs[0], post) if is_table else map_candidates(outputs, post)
    boxes = frame.to_photo(placed).clip(0, np.tile([frame.size[1], frame.size[0]], 2))
    order = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(1))
    order = order[np.argsort(-scores[order], kind="stable")[: post["max_candidates"]]]
    best = order[suppress(classes[order], boxes[order], post["nms_iou"])[: post["max_detections"]]]
    answer = {"labels": [post["classes"][c] for c in classes[best]], "scores": scores[best].tolist()}
    answer["boxes"] = boxes[best].tolist()
    if "points" in post:
        start, end, raw = placed[best, None, :2], placed[best, None, 2:], raw[best].reshape(-1, len(post["points"]), 3)
        places = frame.to_photo((start + end) / 2 + raw[..., :2] * (end - start))
        answer["keypoints"] = np.dstack([places, sigmoid(raw[..., 2])]).tolist()
    return answer


def cells_around(frame: Frame, axis: int, cells: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of the photo's pixels along an axis: the cells on either side of it, and the share of the second."""
    scaled, pixels = scaled_size(frame.size, frame.spec), frame.size[axis]
    placed = (np.arange(pixels) + 0.5) * scaled[axis] / pixels + corner(scaled, frame.spec)[axis]
    at = (placed * cells / frame.input_size[axis] - 0.5).clip(0, cells - 1)
    return at.astype(int), (at.astype(int) + 1).clip(max=cells - 1), (at % 1).astype(np.float32)


def decode_mask(logits: np.ndarray, frame: Frame, post: Spec) -> dict[str, Any]:
    """Each pixel gets the class whose logits, interpolated, are the highest there."""
    (above, below, down), (left, right, across) = (cells_around(frame, n, logits.shape[1 + n]) for n in (0, 1))
    leading = np.flatnonzero((logits == logits.max(0)).any((1, 2)))
    mask, rows = np.zeros((len(down), len(across)), np.uint8), max(STRIP_PIXELS // len(across), 1)
    for strip in (slice(top, top + rows) for top in range(0, len(mask), rows)):
        first, highest = above[strip][0], np.full(mask[strip].shape, -np.inf, np.float32)
        for label in leading.tolist():
            cells = logits[label, first : below[strip][-1] + 1]
            wide = cells.take(left, 1) * (1 - across) + cells.take(right, 1) * across
            plane = np.diff(wide, axis=0, append=wide[-1:])[above[strip] - first]
            plane *= down[strip, None]
            plane += wide[above[strip] - first]
            np.copyto(mask[strip], label, where=plane > highest)
            np.maximum(highest, plane, out=highest)
    shares = np.array([np.count_nonzero(mask == label) for label in leading.tolist()]) / mask.size
    order = [n for n in np.argsort(-shares, kind="stable") if shares[n]]
    return {"labels": [post["classes"][c] for c in leading[order]], "scores": shares[order].tolist(), "mask": mask}


def decode(outputs: Sequence[np.ndarray], size: Sequence[int], spec: Spec, post: Spec) -> dict[str, Any]:
    """The answer for an image of that original size, best first."""
    if post["task"] == "raw":
        return {"outputs": {entry["name"]: out for entry, out in zip(post["outputs"], outputs)}}
    if post["task"] in BOX_TASKS:
        return decode_boxes(outputs, Frame(size, spec), post)
    if post["task"] == "segmentation":
        return decode_mask(outputs[0], Frame(size, spec), post)
    if post["task"] not in ("classification", "binary"):
        raise BundleError(
            f"this infer.py can't decode the task {post['task']!r}; use the one that came with the bundle"
        )
    scores = class_scores(outputs[0], post)
    classes = np.argsort(-scores, kind="stable")[: post["top_k"]]
    return {"labels": [post["classes"][c] for c in classes], "scores": scores[classes].tolist()}


def tiles(size: Sequence[int], post: Spec) -> list[tuple[int, int, int, int]]:
    """Overlapping rectangles, evenly spread over a photo, as x1, y1, x2, y2."""
    spans = []
    for side, length in zip(size, np.minimum(post["tile"], size[:2]).tolist()):
        steps = int(np.ceil((side - length) / (length * (1 - post["tile_overlap"]))))
        spans.append(
            [(start, start + length) for start in (n * (side - length) // max(steps, 1) for n in range(steps + 1))]
        )
    return [(x1, y1, x2, y2) for y1, y2 in spans[0] for x1, x2 in spans[1]]


def with_tiles(whole: Spec, image: np.ndarray, look: Callable[[np.ndarray], Spec], post: Spec) -> dict[str, Any]:
    """Join the answer for a whole photo with those that `look` gives for its tiles."""
    views = tiles(image.shape, post)
    if len(views) == 1:
        return whole
    answers = [whole, *(look(image[y1:y2, x1:x2]) for x1, y1, x2, y2 in views)]
    view = np.repeat(np.arange(len(answers)), [len(answer["labels"]) for answer in answers])
    photo, tile = (0, 0, *image.shape[1::-1]), np.subtract(views[0][2:], views[0][:2])
    seen = np.array([photo, *views], float)[view]
    labels = np.array([post["classes"].index(label) for answer in answers for label in answer["labels"]], int)
    scores = np.array([score for answer in answers for score in answer["scores"]])
    boxes = np.reshape([box for answer in answers for box in answer["boxes"]], (-1, 4)) + np.tile(seen[:, :2], 2)
    cut = (np.abs(boxes - seen) <= SEAM * np.tile(tile, 2)) & (seen != photo)
    rows = np.flatnonzero((view > 0) | (boxes[:, 2:] - boxes[:, :2] > post["tile_overlap"] * tile).any(1))
    rows = rows[np.argsort(-(scores * np.where(cut.any(1) | (view == 0), DOUBTFUL, 1))[rows], kind="stable")]
    kept = []
    for label in np.unique(labels):
        rest = rows[labels[rows] == label]
        while len(rest):
            kept.append(rest[0])
            rest = absorb(rest[0], rest[1:], view, scores, boxes, seen, cut)
    scores *= np.where(cut.any(1), DOUBTFUL, 1)
    best = sorted((n for n in kept if scores[n] >= post["score_threshold"]), key=lambda n: (-scores[n], n))
    return {
        "labels": [post["classes"][c] for c in labels[best]],
        "scores": scores[best].tolist(),
        "boxes": boxes[best].tolist(),
    }


def absorb(own: int, rest: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """Let a box take in its twins from other views, and grow by them where it was cut. Returns the rows left."""
    view, scores, boxes, seen, cut = columns
    outwards = np.array([-1, -1, 1, 1])
    while True:
        near = rest[(boxes[rest, :2] < boxes[own, 2:]).all(1) & (boxes[rest, 2:] > boxes[own, :2]).all(1)]
        both = meet(seen[own], seen[near])
        one, other = meet(boxes[own], both), meet(boxes[near], both)
        shared = area(meet(one, other))
        twins = near[(shared > SAME_OBJECT * (area(one) + area(other) - shared)) & (view[near] != view[own])]
        rest = np.setdiff1d(rest, twins, assume_unique=True)
        grown = False
        for twin in twins[scores[twins] >= DOUBTFUL**2 * scores[own]] if cut[own].any() else ():
            sides = cut[own] & ((seen[twin] - seen[own]) * outwards > 0)
            for values in (boxes, seen, cut):
                values[own, sides] = values[twin, sides]
            grown |= bool(sides.any())
        if not grown:
            return rest


def meet(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.hstack([np.maximum(one[..., :2], other[..., :2]), np.minimum(one[..., 2:], other[..., 2:])])


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(1)


class Model:
    """A bundle, loaded from its folder or its manifest. `fp16` overrides the manifest's fp16 options."""

    def __init__(self, bundle: str | Path = Path(__file__).parent, threads: int = 0, fp16: bool | None = None) -> None:
        import ncnn

        manifest = Path(bundle)
        if not manifest.is_file():
            params = list(manifest.glob("*.param"))
            if len(params) != 1:
                raise BundleError(f"{manifest} holds {len(params)} .param files; give the manifest's path")
            manifest = params[0].with_suffix(".json")
        self.folder, self._mat = manifest.parent, ncnn.Mat
        try:
            self.network, self.post = json.loads(manifest.read_bytes())
            if (version := self.network["format_version"]) > FORMAT_VERSION:
                raise BundleError(f"{manifest} has the newer format {version}; use the infer.py that came with it")
            if (task := self.post["task"]) not in TASKS:
                raise BundleError(f"{manifest} has the unknown task {task!r}; use the infer.py that came with it")
            self.spec, options = self.network["inputs"][0], self.network["options"]
            param, weights = self.file("param"), self.file("bin")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BundleError(f"{manifest} is missing, cut or not a manifest: {error!r}") from None
        self.decoder = self._own_decoder() if task == "custom" else None
        self.net = ncnn.Net()
        for name, value in (options if fp16 is None else options | dict.fromkeys(FP16_OPTIONS, fp16)).items():
            setattr(self.net.opt, name, value)  # ncnn reads its options while loading
        self.net.opt.num_threads = threads or self.net.opt.num_threads
        if self.net.load_param(str(param)) or self.net.load_model(str(weights)):
            raise BundleError(f"ncnn could not load {param}")

    def file(self, kind: str) -> Path:
        """One of the bundle's files, checked, because ncnn loads a wrong one without complaint."""
        entry = self.network["files"][kind]
        path = self.folder / Path(entry["name"]).name
        if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != entry["sha256"]:
            raise BundleError(f"{path} is missing, cut or from another model: it doesn't have the manifest's checksum")
        return path

    def _own_decoder(self) -> Any:
        """Like this file, the bundle's decoder.py is code."""
        found: Any = importlib.util.spec_from_file_location("bundle_decoder", self.file("decoder"))
        module = sys.modules[found.name] = importlib.util.module_from_spec(found)
        found.loader.exec_module(module)
        return getattr(module, self.post["class"])(**self.post["settings"])

    def decode(self, outputs: Sequence[np.ndarray], size: Sequence[int]) -> dict[str, Any]:
        """The answer in the raw outputs for an image of that (height, width)."""
        outputs = [output.reshape(entry["dims"]) for output, entry in zip(outputs, self.post["outputs"])]
        if self.decoder is None:
            return decode(outputs, size, self.spec, self.post)
        return self.decoder.decode(outputs, Frame(size, self.spec))

    def forward(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """The raw outputs for preprocessed inputs. Neither has a batch axis."""
        arrays = [np.array(array, np.float32, order="C") for array in inputs]  # named, since Mat only borrows them
        given, wanted = [list(a.shape) for a in arrays], [spec["dims"] for spec in self.network["inputs"]]
        if given != wanted:
            raise BundleError(f"the model takes inputs of shape {wanted}, not {given}")
        with self.net.create_extractor() as extractor:
            for spec, array in zip(self.network["inputs"], arrays):
                if extractor.input(spec["name"], self._mat(array).clone()):
                    raise BundleError(f"the model has no input {spec['name']}")
            outputs = []
            for name in self.network["outputs"]:
                status, output = extractor.extract(name)
                if status or output.empty():
                    raise BundleError(f"ncnn could not compute {name}")
                outputs.append(np.array(output))
        return outputs

    def __call__(self, image: str | Path | bytes | np.ndarray, bgr: bool = False) -> dict[str, Any]:
        """The answer for a file, its bytes, or 8-bit RGB pixels (`bgr=True` for OpenCV's frames)."""
        if "resize" not in self.spec:
            raise BundleError("this model's input is not one image; call forward() with arrays")
        if not isinstance(image, np.ndarray):
            image, bgr = read_image(image), False
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise BundleError(f"pixels must be uint8 of shape (height, width, 3), not {image.dtype} {image.shape}")
        image = image[..., ::-1] if bgr else image
        answer = self._look(image)
        return with_tiles(answer, image, self._look, self.post) if "tile" in self.post else answer

    def _look(self, image: np.ndarray) -> dict[str, Any]:
        outputs = self.forward(preprocess(image, self.spec))
        if not all(np.isfinite(output).all() for output in outputs):
            raise BundleError("the model's outputs are not finite; run --self-test on this device")
        return self.decode(outputs, image.shape[:2])


def self_test(bundle: str | Path, threads: int = 0) -> bool:
    """Run the reference input with fp16 arithmetic off and on; print error and latency."""
    passed = True
    for fp16 in (False, True):
        model = Model(bundle, threads, fp16)
        shapes = [entry["dims"] for entry in model.network["inputs"] + model.post["outputs"]]
        arrays = np.split(np.fromfile(model.file("self_test"), "<f4"), np.cumsum([np.prod(s) for s in shapes])[:-1])
        count = len(model.network["inputs"])
        inputs = [array.reshape(shape) for array, shape in zip(arrays[:count], shapes)]
        pairs = zip(model.forward(*inputs), arrays[count:])
        error = np.max([np.linalg.norm(got.ravel() - want) / (np.linalg.norm(want) + 1e-12) for got, want in pairs])
        start = time.perf_counter()
        for _ in range(5):
            model.forward(*inputs)
        ms, limit = (time.perf_counter() - start) * 200, model.network["self_test_limits"]["fp16" if fp16 else "fp32"]
        verdict = "ok" if error <= limit else "FAILED"
        print(f"fp16 {'on ' if fp16 else 'off'}: error {error:.2e} (limit {limit:.0e}), {ms:.2f} ms: {verdict}")
        passed &= bool(error <= limit)
    return passed and _decodes(model, arrays[count:])


def _decodes(model: Model, outputs: Sequence[np.ndarray]) -> bool:
    """Whether this device's Python and OpenCV can take an image from a file's bytes to an answer."""
    if "resize" not in model.spec:
        return True
    try:
        model.post = {**model.post, "score_threshold": 0.0}  # so that there are boxes to suppress
        model.decode(outputs, model.spec["shape"][:2])
        model(cv2.imencode(".png", np.zeros((24, 32, 3), np.uint8))[1].tobytes())
    except Exception as error:  # an old library can fail in any way
        print(f"decoding: {error!r}: FAILED")
        return False
    return True


def _save_mask(mask: np.ndarray, folder: Path, photo: str) -> str:
    """As a PNG, under a name that no file has yet."""
    folder.mkdir(parents=True, exist_ok=True)
    names = (folder / f"{Path(photo).stem}{f'_{number}' if number else ''}.png" for number in range(sys.maxsize))
    path = next(name for name in names if not name.exists())
    path.write_bytes(cv2.imencode(".png", mask)[1].tobytes())
    return str(path)


def main() -> int:
    parser = argparse.ArgumentParser(description="Run an edgepipe bundle on images.")
    parser.add_argument("images", nargs="*", help="image files; for a folder, write FOLDER/*")
    parser.add_argument("--bundle", default=Path(__file__).parent, help="its folder or manifest")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--masks", metavar="FOLDER", help="where a segmenter's masks go; by default a new folder here")
    parser.add_argument("--self-test", action="store_true")
    args = parser.parse_args()
    if not (args.images or args.self_test) or any(Path(file).is_dir() for file in args.images):
        parser.error("give image files (for a folder, write FOLDER/*), or --self-test")
    answers = []
    try:
        if args.self_test:
            return 0 if self_test(args.bundle, args.threads) else 1
        model = Model(args.bundle, args.threads)
        if model.spec.get("assumed"):
            print("warning: this model's preprocessing was never declared; the manifest's is a guess", file=sys.stderr)
        for file in args.images:
            try:
                answer = {"file": file, **model(file)}
                if model.post["task"] == "segmentation":
                    args.masks = args.masks or tempfile.mkdtemp(prefix="masks_", dir=".")
                    answer["mask"] = _save_mask(answer["mask"], Path(args.masks), file)
                answers.append(answer)
            except (OSError, ValueError) as error:
                print(f"error: {file}: {error}", file=sys.stderr)
    except BundleError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(json.dumps(answers, default=lambda array: array.tolist()))
    return 0 if len(answers) == len(args.images) else 2


if __name__ == "__main__":
    sys.exit(main())
