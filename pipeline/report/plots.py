"""The report's plots, each as a title and a PNG."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

MOST_LINES, MOST_CLASSES = 10, 40
Plots = dict[str, bytes]


@contextmanager
def _plot(plots: Plots, title: str, xlabel: str, height: float = 3.4) -> Iterator[Any]:
    import matplotlib
    from matplotlib.figure import Figure

    style: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a class name may have letters that the font lacks
        figure, png = Figure((5, height), layout="constrained"), io.BytesIO()
        yield figure.add_subplot(xlabel=xlabel)
        figure.savefig(png, format="png", dpi=110)
    plots[title] = png.getvalue()


def _lines(axes: Any, lines: Mapping[str, tuple[Sequence[float], Sequence[float]]]) -> None:
    shown = list(lines)[:MOST_LINES]
    handles = [axes.plot(*lines[name], marker="." if len(lines[name][0]) < 25 else "")[0] for name in shown]
    axes.legend(handles, [name[:30] for name in shown], frameon=False)
    axes.grid(alpha=0.25)


def training(history: list[dict[str, float]], best: str) -> Plots:
    plots: Plots = {}
    names = [name for name in dict.fromkeys(n for row in history for n in row) if name not in ("epoch", "step", "lr")]
    leading = list(dict.fromkeys([*filter(names.__contains__, [best]), *(n for n in names if "/" not in n)]))[:2]
    groups = {
        "Training loss": [name for name in names if name.startswith("loss/")],
        "Validation": [name for name in names if name.removeprefix("ema/") in leading],
    }
    for title, group in groups.items():
        if group:
            rows = {name: [row for row in history if name in row] for name in group}
            with _plot(plots, title, "epoch") as axes:
                _lines(axes, {n: ([r["epoch"] for r in rows[n]], [r[n] for r in rows[n]]) for n in group})
                axes.xaxis.get_major_locator().set_params(integer=True)
    return plots


def testing(columns: list[str], rows: list[list[Any]], details: dict[str, Any], best: str) -> Plots:
    plots: Plots = {}
    for metric in [name for name in (best, "AP", "F1", "IoU", "recall") if name in columns and len(rows) > 1][:1]:
        values = {row[0]: row[1 + columns.index(metric)] for row in rows}
        worst = sorted((v, name[:30]) for name, v in values.items() if isinstance(v, float))[:MOST_CLASSES]
        with _plot(plots, f"{metric} for each class", metric, max(3.4, 0.17 * len(worst))) as axes:
            axes.barh(range(len(worst)), [value for value, _ in worst], tick_label=[name for _, name in worst])
            axes.set_xlim(0, 1)
    if histograms := details.get("histograms"):
        with _plot(plots, "Scores, and the threshold", "score") as axes:
            _histograms(axes, {name: scores for name, scores in histograms.items() if scores})
    if curves := details.get("curves"):
        with _plot(plots, "Precision against recall", "recall") as axes:
            _lines(axes, {name: (np.linspace(0, 1, len(curve)).tolist(), curve) for name, curve in curves.items()})
            axes.set(ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    if by_threshold := details.get("by_threshold"):
        with _plot(plots, "Precision and recall by threshold", "score threshold") as axes:
            _lines(axes, {name: (np.linspace(0, 1, len(line)).tolist(), line) for name, line in by_threshold.items()})
            axes.axvline(details["threshold"], color="grey", linestyle=":")
            axes.set(xlim=(0, 1), ylim=(0, 1.02))
    if confusion := details.get("confusion"):
        with _plot(plots, "Confusion matrix", "predicted", 4.4) as axes:
            _confusion(
                axes,
                [name[:20] for name in confusion["names"]],
                np.array(confusion["counts"]),
                "as_shares" in confusion,
            )
    return plots


def _histograms(axes: Any, scores: Mapping[str, Sequence[float]]) -> None:
    """On a logarithmic scale, since a gross defect scores many times the threshold, which is 1."""
    every = np.concatenate([*scores.values(), [0.8, 1.25]]).clip(1e-3)
    step = np.log2(every.max() / every.min()) / 40
    edges = 2 ** (step * np.arange(np.floor(np.log2(every.min()) / step), np.log2(every.max()) / step + 1))
    for name, own in scores.items():
        axes.hist(np.clip(own, 1e-3, None), edges, alpha=0.6, label=name)
    axes.axvline(1, color="black", linestyle=":", label="threshold")
    axes.set(xscale="log", ylabel="photos")
    ticks = [tick for tick in (0.1, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10, 30, 100) if edges[0] <= tick <= edges[-1]]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.legend(frameon=False)


def _confusion(axes: Any, names: list[str], counts: np.ndarray, as_shares: bool) -> None:
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set_ylabel("true; percent of its pixels" if as_shares else "true")
    if len(names) <= MOST_CLASSES:
        size = 9 if len(names) <= 12 else 5
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", size=size)
        axes.set_yticks(range(len(names)), names, size=size)
        counts = (100 * shares).round().astype(int) if as_shares else counts
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=size)
