"""Run an edgepipe bundle. Needs only ncnn, numpy and OpenCV.

    python infer.py IMAGE...        prints the answers as JSON
    python infer.py --self-test     checks this device against the reference outputs

    from infer import Model
    answer = Model("path/to/bundle")("photo.jpg")

Training and testing call the reading, resizing and decoding below too, so the two cannot drift apart.
"""

import argparse
import hashlib
import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

__all__ = ["BundleError", "Model", "decode", "preprocess", "read_image", "self_test"]

FORMAT_VERSION = 1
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


def class_scores(logits: np.ndarray, post: Spec) -> np.ndarray:
    """A classifier's score for each class. A binary logit is moved so that its threshold lies at 0.5."""
    logits = logits.astype(np.float64).ravel()
    if post["task"] == "binary":
        logits = np.array([np.log(post["threshold"] / (1 - post["threshold"])), logits[0]])
    powers = np.exp(logits - logits.max())
    return powers / powers.sum()


def decode_boxes(maps: Sequence[np.ndarray], size: Sequence[int], spec: Spec, post: Spec) -> tuple[np.ndarray, ...]:
    """Classes, scores and boxes from one map for each stride: four distances, then a logit for each class."""
    threshold = min(max(post["score_threshold"], 1e-30), 1 - 1e-9)
    found = []
    for level, stride in zip(maps, post["strides"], strict=True):
        classes, rows, columns = np.nonzero(level[4:] >= np.log(threshold / (1 - threshold)))
        centres = np.stack([columns, rows, columns, rows], 1) + 0.5
        boxes = (centres + level[:4, rows, columns].T * [-1, -1, 1, 1]) * stride
        found.append((classes, level[4 + classes, rows, columns], boxes))
    classes, logits, boxes = (np.concatenate(part) for part in zip(*found, strict=True))
    scaled = scaled_size(size, spec)
    boxes = (boxes - np.tile(corner(scaled, spec)[::-1], 2)) * np.tile([size[1] / scaled[1], size[0] / scaled[0]], 2)
    boxes = boxes.clip(0, np.tile([size[1], size[0]], 2))
    order = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(1))
    order = order[np.argsort(-logits[order], kind="stable")[: post["max_candidates"]]]
    corners_and_sizes: Any = np.hstack([boxes[order, :2], boxes[order, 2:] - boxes[order, :2]])
    ranks: Any = np.arange(len(order), 0, -1, dtype=np.float32)  # so that equal scores keep their order
    kept = cv2.dnn.NMSBoxesBatched(corners_and_sizes, ranks, classes[order].tolist(), 0, post["nms_iou"])
    best = order[np.array(kept, int).ravel()[: post["max_detections"]]]
    return classes[best], 1 / (1 + np.exp(-logits[best].astype(np.float64))), boxes[best]


def decode(outputs: Sequence[np.ndarray], size: Sequence[int], spec: Spec, post: Spec) -> dict[str, Any]:
    """The answer for an image of that original size, best first."""
    if post["task"] == "raw":
        return {"outputs": {entry["name"]: out for entry, out in zip(post["outputs"], outputs, strict=True)}}
    if post["task"] == "detection":
        classes, scores, boxes = decode_boxes(outputs, size, spec, post)
        return {"labels": [post["classes"][c] for c in classes], "scores": scores.tolist(), "boxes": boxes.tolist()}
    scores = class_scores(outputs[0], post)
    classes = np.argsort(-scores, kind="stable")[: post["top_k"]]
    return {"labels": [post["classes"][c] for c in classes], "scores": scores[classes].tolist()}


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
            self.spec, options = self.network["inputs"][0], self.network["options"]
            param, weights = self.file("param"), self.file("bin")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BundleError(f"{manifest} is missing, cut or not a manifest: {error!r}") from None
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

    def forward(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """The raw outputs for preprocessed inputs. Neither has a batch axis."""
        arrays = [np.array(array, np.float32, order="C") for array in inputs]  # named, since Mat only borrows them
        given, wanted = [list(a.shape) for a in arrays], [spec["dims"] for spec in self.network["inputs"]]
        if given != wanted:
            raise BundleError(f"the model takes inputs of shape {wanted}, not {given}")
        with self.net.create_extractor() as extractor:
            for spec, array in zip(self.network["inputs"], arrays, strict=True):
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
        outputs = self.forward(preprocess(image[..., ::-1] if bgr else image, self.spec))
        if not all(np.isfinite(output).all() for output in outputs):
            raise BundleError("the model's outputs are not finite; run --self-test on this device")
        return decode(outputs, image.shape, self.spec, self.post)


def self_test(bundle: str | Path, threads: int = 0) -> bool:
    """Run the reference input with fp16 arithmetic off and on; print error and latency."""
    passed = True
    for fp16 in (False, True):
        model = Model(bundle, threads, fp16)
        shapes = [entry["dims"] for entry in model.network["inputs"] + model.post["outputs"]]
        arrays = np.split(np.fromfile(model.file("self_test"), "<f4"), np.cumsum([np.prod(s) for s in shapes])[:-1])
        count = len(model.network["inputs"])
        inputs = [array.reshape(shape) for array, shape in zip(arrays[:count], shapes, strict=False)]
        pairs = zip(model.forward(*inputs), arrays[count:], strict=True)
        error = np.max([np.linalg.norm(got.ravel() - want) / (np.linalg.norm(want) + 1e-12) for got, want in pairs])
        start = time.perf_counter()
        for _ in range(5):
            model.forward(*inputs)
        ms, limit = (time.perf_counter() - start) * 200, model.network["self_test_limits"]["fp16" if fp16 else "fp32"]
        verdict = "ok" if error <= limit else "FAILED"
        print(f"fp16 {'on ' if fp16 else 'off'}: error {error:.2e} (limit {limit:.0e}), {ms:.2f} ms: {verdict}")
        passed &= bool(error <= limit)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description="Run an edgepipe bundle on images.")
    parser.add_argument("images", nargs="*", help="image files; for a folder, write FOLDER/*")
    parser.add_argument("--bundle", default=Path(__file__).parent, help="its folder or manifest")
    parser.add_argument("--threads", type=int, default=0)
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
                answers.append({"file": file, **model(file)})
            except (OSError, ValueError) as error:
                print(f"error: {file}: {error}", file=sys.stderr)
    except BundleError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(json.dumps(answers, default=np.ndarray.tolist))
    return 0 if len(answers) == len(args.images) else 2


if __name__ == "__main__":
    sys.exit(main())
