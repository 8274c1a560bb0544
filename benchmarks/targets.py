"""From a photo's pixels to its boxes on each runtime, beside YOLO11n: python benchmarks/targets.py BCCD_DIR

Both get the same input size, resizing and runner, on one thread and in fp32. The peer is untrained and so finds
nothing, which spares it the decoding and NMS that ours is timed with.
"""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from common import CACHE, HERE, peer_python, print_table, train_ours
from runners import ROUNDS, in_turn

from pipeline import Preprocess, export, read_image
from pipeline.dataset.upright_boxes import BoxDataset
from pipeline.decoders import Boxes
from pipeline.deploy.infer import Model

FOLDERS = {"ncnn": "deploy"} | {name: f"deploy_{name}" for name in ("onnxruntime", "openvino", "litert", "web")}
IN_NODE = """
import { readFileSync } from "node:fs";
const [rounds, height, width, ...folders] = process.argv.slice(1);
const models = [];
for (const folder of folders) models.push(await (await import(`${folder}/infer.mjs`)).Model.load());
const [pixels, bytes, times] = [readFileSync(0), 3 * height * width, folders.map(() => [])];
for (let round = 0; round < rounds; round++)
  for (let at = 0; at < pixels.length; at += bytes)
    for (const [number, model] of models.entries()) {
      const start = performance.now();
      await model.run({ data: pixels.subarray(at, at + bytes), height: +height, width: +width });
      times[number].push(performance.now() - start);
    }
console.log(JSON.stringify(times));
"""


def in_node(folders: Sequence[Path], images: Sequence[np.ndarray]) -> list[list[float]]:
    command = ["node", "--input-type=module", "--eval", IN_NODE, ROUNDS, *images[0].shape[:2], *folders]
    done = subprocess.run(list(map(str, command)), input=np.stack(images).tobytes(), stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def peer_in_litert(peer: Path) -> Model:
    """Its own .tflite, in place of the network of its ONNX bundle."""
    model = Model(peer / FOLDERS["onnxruntime"])
    network = Interpreter(str(next(peer.rglob("*.tflite"))), num_threads=1)
    network.allocate_tensors()
    (first,), (last,) = network.get_input_details(), network.get_output_details()

    def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        network.set_tensor(first["index"], inputs[0][None])
        network.invoke()
        return [network.get_tensor(last["index"])[0]]

    model.backend.run = run
    return model


def main(data: Path) -> None:
    ours, peer = CACHE / "targets/ours", CACHE / "targets/peer"
    train_ours(ours, "voc.yml", data, 15)
    flags = ["deploy", "--cfg", ours / "config.yml", "--target", ",".join(FOLDERS)]
    if not (ours / FOLDERS["web"]).exists():
        subprocess.run([sys.executable, "-m", "pipeline", *flags], check=True, stdout=subprocess.DEVNULL)
    test = BoxDataset(str(data), train=False)
    size = Model(ours / "deploy").spec["shape"][:2]
    if not (peer / FOLDERS["web"]).exists():
        subprocess.run(
            [peer_python(), HERE / "peer_export.py", peer, *map(str, [len(test.classes), *size])], check=True
        )
        settings = {"preprocess": Preprocess(size, "letterbox"), "decoder": Boxes(test.classes, table=True)}
        export(peer / "yolo11n.onnx", None, peer / "deploy", targets=[*FOLDERS.keys() - {"litert"}], **settings)
    images = [read_image(test.source(number)) for number in range(len(test))]
    rows = []
    for target, folder in FOLDERS.items():
        if target == "web":
            times = in_node([ours / folder, peer / folder], images[:20])
        else:
            other = peer_in_litert(peer) if target == "litert" else Model(peer / folder, 1)
            times = in_turn([Model(ours / folder, 1), other], images)
        own, theirs = map(median, times)
        rows.append([target, own, theirs, own / theirs])
    print_table([f"ms at {size}", "edgepipe", "YOLO11n", "ratio"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
