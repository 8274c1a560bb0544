"""Time the ladder of models in this folder. Needs only their runtime, numpy and OpenCV.

    python latency.py [--threads N] [--budget MS]

A time is from a prepared input to the decoded answer. The weights are untrained, which changes no time.
"""

from __future__ import annotations

import argparse
import json
import shlex
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

__all__ = ["describe", "measure"]

PRECISIONS = ("fp32", "fp16", "int8")
ROUNDS, SECONDS = 3, 0.1  # models take turns, so that a busy moment spoils only one round of each
SLOWER, WORTHWHILE = 0.9, 1.3  # times as quick; a smaller loss may be only noise


def measure(folder: Path, threads: int = 1) -> list[dict[str, Any]]:
    """The ladder's rungs, each with its times on this machine."""
    sys.path.insert(0, str(folder))
    infer: Any = __import__("infer")
    rungs = json.loads((folder / "latency.json").read_bytes())["rungs"]
    rounds = [[_time(infer.Model(folder / rung["manifest"], threads)) for rung in rungs] for _ in range(ROUNDS)]
    best = np.min(rounds, 0).round(3).tolist()
    return [{**rung, "ms": ms, "network_ms": network} for rung, (ms, network) in zip(rungs, best)]


def _time(model: Any) -> np.ndarray:
    """The median milliseconds, with decoding and without."""
    inputs = [np.random.default_rng(0).normal(size=entry["dims"]).astype("f4") for entry in model.network["inputs"]]
    times: list[tuple[float, float]] = []
    while len(times) < 3 or sum(whole for whole, _ in times[1:]) < SECONDS:
        start = time.perf_counter()
        outputs = model.forward(*inputs)
        middle = time.perf_counter()
        model.decode(outputs, model.spec["shape"][:2])
        times.append((time.perf_counter() - start, middle - start))
    return 1000 * np.median(times[1:], 0)


def describe(rungs: list[dict[str, Any]], budget: float | None = None) -> str:
    """The table, what int8 gains, and the flags of the largest choice within the budget."""
    passes = max(rung.get("passes", 1) for rung in rungs)
    rungs = [{**rung, "ms": passes * rung["ms"]} for rung in rungs]
    times: dict[str, dict[str, float]] = {}
    for rung in rungs:
        times.setdefault(rung["name"], {})[rung["precision"]] = rung["ms"]
    width = max(map(len, [*times, "ms"]))
    lines = [f"{'ms':{width}}" + "".join(f"{precision:>9}" for precision in PRECISIONS)]
    for name, own in times.items():
        lines.append(f"{name:{width}}" + "".join(f"{own[p]:9.2f}" if p in own else f"{'-':>9}" for p in PRECISIONS))
    if passes > 1:
        lines.append(f"These are for a whole photo: with DATA.TILE, the largest takes {passes} passes.")
    if gains := [min(own["fp32"], own["fp16"]) / own["int8"] for own in times.values() if "int8" in own]:
        gain = float(np.median(gains))
        verdict = "no quicker here" if gain < 1.05 else "little quicker here" if gain < WORTHWHILE else "quicker here"
        lines.append(f"int8 is {verdict}: {gain:.2f} times the speed of floating point, at a quarter of fp32's size.")
    for precision in PRECISIONS[1:]:
        speeds = [own["fp32"] / own[precision] for own in times.values() if precision in own]
        if speeds and np.median(speeds) < SLOWER:
            lines.append(f"{precision} is slower than fp32 here: {np.median(speeds):.2f} times its speed.")
    if budget is not None:
        fitting = [rung for rung in rungs if rung["ms"] <= budget]
        if best := max(fitting, key=lambda rung: (rung["flops"], -PRECISIONS.index(rung["precision"])), default=None):
            lines.append(
                f"The largest within {budget:g} ms is {best['name']} in {best['precision']}, at {best['ms']:.2f} ms:"
            )
            lines.append(f"  --opts {shlex.join(best['opts'])}")
        else:
            lines.append(f"Nothing fits in {budget:g} ms; the quickest takes {min(rung['ms'] for rung in rungs):.2f}.")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the ladder of models in this folder.")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--budget", type=float, metavar="MS", help="also name the largest choice that fits")
    parser.add_argument("--json", action="store_true", help="print the figures instead of the table")
    args = parser.parse_args()
    rungs = measure(Path(__file__).resolve().parent, args.threads)
    print(json.dumps(rungs) if args.json else describe(rungs, args.budget))


if __name__ == "__main__":
    main()
