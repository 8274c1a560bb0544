"""Small random networks of common operations, and a check of their bundles that shares no code with the proof.

python tests/random_networks.py 500 [TARGET] prints how many were right, refused and wrong.
"""

import contextlib
import io
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import ncnn
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from pipeline import RunError, export

CHANNELS = 6
LAYERS = {
    "conv": lambda: nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1),
    "strided": lambda: nn.Conv2d(CHANNELS, CHANNELS, 3, 2, 1),
    "depthwise": lambda: nn.Conv2d(CHANNELS, CHANNELS, 5, padding=2, groups=CHANNELS),
    "dilated": lambda: nn.Conv2d(CHANNELS, CHANNELS, 3, padding=2, dilation=2, groups=2),
    "reflected": lambda: nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, padding_mode="reflect"),
    "transposed": lambda: nn.ConvTranspose2d(CHANNELS, CHANNELS, 2, 2),
    "batch norm": lambda: nn.BatchNorm2d(CHANNELS),
    "group norm": lambda: nn.GroupNorm(2, CHANNELS),
    "prelu": lambda: nn.PReLU(CHANNELS),
    "shuffle": lambda: nn.Sequential(nn.Conv2d(CHANNELS, 4 * CHANNELS, 1), nn.PixelShuffle(2)),
}
FUNCTIONS = {
    **{name: getattr(F, name) for name in ("relu", "relu6", "silu", "gelu", "hardswish", "leaky_relu", "tanh")},
    "max pool": lambda x: F.max_pool2d(x, 3, 2, 1),
    "ceiling max pool": lambda x: F.max_pool2d(x, 2, ceil_mode=True),
    "mean pool": lambda x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
    "ceiling mean pool": lambda x: F.avg_pool2d(x, 2, ceil_mode=True),
    "adaptive pool": lambda x: F.adaptive_avg_pool2d(x, (5, 7)),
    "nearest": lambda x: F.interpolate(x, scale_factor=2.0),
    "bilinear": lambda x: F.interpolate(x, (7, 9), mode="bilinear"),
    "aligned": lambda x: F.interpolate(x, (6, 11), mode="bilinear", align_corners=True),
    "pad": lambda x: F.pad(x, (1, 2, 0, 1)),
    "gate": lambda x: x * x.mean((2, 3), keepdim=True).sigmoid(),
    "softmax": lambda x: x.softmax(1),
    "channel sum": lambda x: x + x.sum(1, keepdim=True),
    "row mean": lambda x: x - x.mean(3, keepdim=True),
    "transpose": lambda x: x.transpose(2, 3),
    "swap halves": lambda x: torch.cat(x.chunk(2, 1)[::-1], 1),
    "step": lambda x: x[..., ::2, ::2],
    "clamp": lambda x: x.clamp(-0.5, 0.7),
    "normalize": lambda x: F.normalize(x + 0.1),
    "branch": lambda x: x * 2 if x.mean() > 0.3 else x,
}
HEADS = [lambda x: x, lambda x: x.mean((2, 3)), lambda x: x.flatten(2).transpose(1, 2), lambda x: x.flatten(1)]


class RandomNetwork(nn.Module):
    def __init__(self, rng):
        super().__init__()
        self.names, self.head = rng.choices([*LAYERS, *FUNCTIONS], k=rng.randint(2, 6)), rng.choice(HEADS)
        self.stem = nn.Conv2d(3, CHANNELS, 3, padding=1, bias=rng.random() < 0.5)
        self.layers = nn.ModuleDict({str(n): LAYERS[name]() for n, name in enumerate(self.names) if name in LAYERS})

    def forward(self, x):
        x = self.stem(x)
        for number, name in enumerate(self.names):
            x = self.layers[str(number)](x) if name in LAYERS else FUNCTIONS[name](x)
        return self.head(x)


def run_ncnn(folder, arrays):
    net = ncnn.Net()
    for option in ("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic", "use_bf16_storage"):
        setattr(net.opt, option, False)
    net.opt.num_threads = 1
    assert net.load_param(str(folder / "model.param")) == net.load_model(str(folder / "model.bin")) == 0
    for array in arrays:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(array[0]).clone())
            yield np.array(extractor.extract("out0")[1])


def run_onnxruntime(folder, arrays):
    import onnxruntime

    session = onnxruntime.InferenceSession(folder / "deploy_onnxruntime/model.onnx")
    return [session.run(None, {"in0": array})[0] for array in arrays]


def run_openvino(folder, arrays):
    sys.modules.setdefault("openvino_telemetry", None)
    import openvino

    model = openvino.compile_model(folder / "deploy_openvino/model.xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return [model(array)[0].copy() for array in arrays]


def run_litert(folder, arrays):
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(str(folder / "deploy_litert/model.tflite")).get_signature_runner()
    return [run(args_0=array)["output_0"] for array in arrays]


IN_NODE = """
import { readFileSync } from "node:fs";
const ort = await import(`${process.cwd()}/ort.wasm.bundle.min.mjs`);
Object.assign(ort.env.wasm, { wasmBinary: readFileSync("ort-wasm-simd-threaded.wasm"), numThreads: 1 });
const session = await ort.InferenceSession.create(readFileSync("model.onnx"));
for (const [shape, values] of JSON.parse(readFileSync(0, "utf8"))) {
  const outputs = await session.run({ in0: new ort.Tensor("float32", values, shape) });
  console.log(JSON.stringify([...Object.values(outputs)[0].data]));
}
"""


def run_web(folder, arrays):
    inputs = json.dumps([[array.shape, array.ravel().tolist()] for array in arrays])
    run = partial(subprocess.run, input=inputs, capture_output=True, text=True, check=True)
    result = run(["node", "--input-type=module", "--eval", IN_NODE], cwd=folder / "deploy_web")
    return [np.array(json.loads(line), float) for line in result.stdout.splitlines()]


RUNNERS = {
    "ncnn": run_ncnn,
    "onnxruntime": run_onnxruntime,
    "openvino": run_openvino,
    "litert": run_litert,
    "web": run_web,
}


@torch.no_grad()
def export_and_check(seed, folder, target="ncnn"):
    """Return "right", "refused" or "wrong" for the network of that seed, with its operations and any reason."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    network, shape = RandomNetwork(rng).eval(), (1, 3, rng.randint(17, 24), rng.randint(25, 32))
    example = rng.choice([torch.rand, torch.randn, torch.zeros])(shape)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            export(network, example, folder, targets=[target])
    except RunError as refusal:
        return "refused", [*network.names, str(refusal).splitlines()[1].strip()[:200]]
    inputs = [torch.rand(shape), 3 * torch.randn(shape), torch.rand(shape) / 20, torch.rand(shape) + 2]
    for fresh, actual in zip(inputs, RUNNERS[target](folder, [x.numpy() for x in inputs]), strict=True):
        expected, actual = network(fresh).numpy().ravel(), actual.ravel()
        if (
            expected.shape != actual.shape
            or not np.abs(actual - expected).max() <= 1e-3 * np.abs(expected).max() + 1e-5
        ):
            return "wrong", network.names
    return "right", network.names


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    counts = Counter()
    for seed in range(int(sys.argv[1])):
        with tempfile.TemporaryDirectory() as scratch:
            outcome, names = export_and_check(seed, Path(scratch, "bundle"), *sys.argv[2:])
        counts[outcome] += 1
        print(seed, outcome, names, flush=True)
    print({outcome: counts[outcome] for outcome in ("right", "refused", "wrong")})
