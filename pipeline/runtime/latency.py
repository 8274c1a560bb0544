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
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

PRECISIONS = ("fp32", "fp16", "int8")
ROUNDS = 3  # models take turns, so that a busy moment spoils only one round of each
ROUND_SECONDS = 0.1
MIN_HARMLESS_SPEEDUP = 0.9  # a speedup below this is a real loss, and not only noise
MIN_WORTHWHILE_SPEEDUP = 1.3  # and from this, a real gain

Rung = Mapping[str, Any]  # a model in one precision, as latency.json lists it


def time_ladder(folder: Path, threads: int) -> list[Rung]:
    """Return the ladder's rungs, each with its times on this machine."""
    sys.path.insert(0, str(folder))
    infer = __import__("infer")
    rungs = json.loads((folder / "latency.json").read_bytes())["rungs"]
    rounds = [[_time_model(infer.Model(folder / rung["manifest"], threads)) for rung in rungs] for _ in range(ROUNDS)]
    best = np.min(rounds, 0).round(3).tolist()
    return [{**rung, "ms": ms, "network_ms": network} for rung, (ms, network) in zip(rungs, best)]


def _time_model(model: Any) -> np.ndarray:
    """Return the median milliseconds, with decoding and without."""
    inputs = [np.random.default_rng(0).normal(size=entry["dims"]).astype("f4") for entry in model.network["inputs"]]
    times: list[tuple[float, float]] = []
    while len(times) < 3 or sum(total for total, _ in times[1:]) < ROUND_SECONDS:
        start = time.perf_counter()
        outputs = model.forward(*inputs)
        middle = time.perf_counter()
        model.decode(outputs, model.spec["shape"][:2])
        times.append((time.perf_counter() - start, middle - start))
    return 1000 * np.median(times[1:], 0)


def format_latency_table(rungs: Sequence[Rung], budget: float | None = None) -> str:
    """Return the table of times, what each precision gains, and the flags of the largest choice within the budget."""
    passes = max(rung.get("passes", 1) for rung in rungs)
    rungs = [{**rung, "ms": passes * rung["ms"]} for rung in rungs]
    times: dict[str, dict[str, float]] = {}
    for rung in rungs:
        times.setdefault(rung["name"], {})[rung["precision"]] = rung["ms"]
    width = max(map(len, [*times, "ms"]))
    lines = [f"{'ms':{width}}" + "".join(f"{precision:>9}" for precision in PRECISIONS)]
    for name, ms in times.items():
        lines.append(f"{name:{width}}" + "".join(f"{ms[p]:9.2f}" if p in ms else f"{'-':>9}" for p in PRECISIONS))
    if passes > 1:
        lines.append(f"These are for a whole photo: with DATA.TILE, the largest takes {passes} passes.")
    lines += _compare_precisions(list(times.values()))
    if budget is not None:
        lines.append(_recommend(rungs, budget))
    return "\n".join(lines)


def _compare_precisions(times: list[dict[str, float]]) -> Iterator[str]:
    if gains := [min(ms["fp32"], ms["fp16"]) / ms["int8"] for ms in times if "int8" in ms]:
        gain = float(np.median(gains))
        verdict = "no quicker" if gain < 1.05 else "little quicker" if gain < MIN_WORTHWHILE_SPEEDUP else "quicker"
        yield f"int8 is {verdict} here: {gain:.2f} times the speed of floating point, at a quarter of fp32's size."
    for precision in PRECISIONS[1:]:
        speedups = [ms["fp32"] / ms[precision] for ms in times if precision in ms]
        if speedups and np.median(speedups) < MIN_HARMLESS_SPEEDUP:
            yield f"{precision} is slower than fp32 here: {np.median(speedups):.2f} times its speed."


def _recommend(rungs: Sequence[Rung], budget: float) -> str:
    fitting = [rung for rung in rungs if rung["ms"] <= budget]
    if not fitting:
        return f"Nothing fits in {budget:g} ms; the quickest takes {min(rung['ms'] for rung in rungs):.2f}."
    best = max(fitting, key=lambda rung: (rung["flops"], -PRECISIONS.index(rung["precision"])))
    choice = f"{best['name']} in {best['precision']}, at {best['ms']:.2f} ms"
    return f"The largest within {budget:g} ms is {choice}:\n  --opts {shlex.join(best['opts'])}"


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the ladder of models in this folder.")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--budget", type=float, metavar="MS", help="also name the largest choice that fits")
    parser.add_argument("--json", action="store_true", help="print the figures instead of the table")
    args = parser.parse_args()
    rungs = time_ladder(Path(__file__).resolve().parent, args.threads)
    print(json.dumps(rungs) if args.json else format_latency_table(rungs, args.budget))


if __name__ == "__main__":
    main()
