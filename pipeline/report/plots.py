"""The report's plots, each as a title and a PNG."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.types import Details, Metrics

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_LINES, MAX_CLASSES = 10, 40
Plots = dict[str, bytes]


@contextmanager
def _plot(plots: Plots, title: str, xlabel: str, height: float = 3.4) -> Iterator["Axes"]:
    """Yield the axes of a new figure, and then add its PNG to `plots`."""
    import matplotlib
    from matplotlib.figure import Figure

    style: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a class name may have letters that the font lacks
        figure = Figure((5, height), layout="constrained")
        yield figure.add_subplot(xlabel=xlabel)
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=110)
    plots[title] = png.getvalue()


def _draw_lines(axes: "Axes", lines: Mapping[str, Sequence[tuple[float, float]]]) -> None:
    """Draw a line through the x, y points of each name."""
    shown = list(lines)[:MAX_LINES]
    handles = [axes.plot(*np.transpose(lines[name]), marker="." if len(lines[name]) < 25 else "")[0] for name in shown]
    axes.legend(handles, [name[:30] for name in shown], frameon=False)
    axes.grid(alpha=0.25)


def training(history: Sequence[Metrics], best_metric: str) -> Plots:
    """Plot the losses and the two leading validation metrics by epoch."""
    plots: Plots = {}
    columns = dict.fromkeys(name for row in history for name in row)
    names = [name for name in columns if name not in ("epoch", "step", "lr")]
    overall = [name for name in names if "/" not in name or name == best_metric]
    leading = sorted(overall, key=lambda name: name != best_metric)[:2]
    groups = {
        "Training loss": [name for name in names if name.startswith("loss/")],
        "Validation": [name for name in names if name.removeprefix("ema/") in leading],
    }
    for title, group in groups.items():
        if group:
            lines = {name: [(row["epoch"], row[name]) for row in history if name in row] for name in group}
            with _plot(plots, title, "epoch") as axes:
                _draw_lines(axes, lines)
                axes.locator_params("x", integer=True)
    return plots


def testing(per_class: Mapping[str, Metrics], details: Details, best_metric: str) -> Plots:
    """Plot each class's main metric, and whatever the test's details hold."""
    plots: Plots = {}
    available = {name for metrics in per_class.values() for name in metrics}
    metric = next((name for name in (best_metric, "AP", "F1", "IoU", "recall") if name in available), None)
    if metric is not None and len(per_class) > 1:
        values = [(metrics.get(metric), label[:30]) for label, metrics in per_class.items()]
        worst = sorted((value, label) for value, label in values if isinstance(value, float))[:MAX_CLASSES]
        with _plot(plots, f"{metric} for each class", metric, max(3.4, 0.17 * len(worst))) as axes:
            axes.barh(range(len(worst)), [value for value, _ in worst], tick_label=[label for _, label in worst])
            axes.set_xlim(0, 1)
    if histograms := details.get("histograms"):
        with _plot(plots, "Scores, and the threshold", "score") as axes:
            _draw_histograms(axes, {name: scores for name, scores in histograms.items() if scores})
    if curves := details.get("curves"):
        with _plot(plots, "Precision against recall", "recall") as axes:
            _draw_lines(axes, {name: _on_unit_interval(curve) for name, curve in curves.items()})
            axes.set(ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    if by_threshold := details.get("by_threshold"):
        with _plot(plots, "Precision and recall by threshold", "score threshold") as axes:
            _draw_lines(axes, {name: _on_unit_interval(curve) for name, curve in by_threshold.items()})
            axes.axvline(details["threshold"], color="grey", linestyle=":")
            axes.set(xlim=(0, 1), ylim=(0, 1.02))
    if confusion := details.get("confusion"):
        with _plot(plots, "Confusion matrix", "predicted", 4.4) as axes:
            names = [name[:20] for name in confusion["names"]]
            _draw_confusion(axes, names, np.array(confusion["counts"]), as_shares="as_shares" in confusion)
    return plots


def _on_unit_interval(values: Sequence[float]) -> list[tuple[float, float]]:
    return list(zip(np.linspace(0, 1, len(values)), values, strict=True))


def _draw_histograms(axes: "Axes", scores: Mapping[str, Sequence[float]]) -> None:
    """Draw on a logarithmic scale, since a gross defect scores many times the threshold, which is 1."""
    pooled = np.concatenate([*scores.values(), [0.8, 1.25]]).clip(1e-3)
    step = np.log2(pooled.max() / pooled.min()) / 40
    edges = 2 ** (step * np.arange(np.floor(np.log2(pooled.min()) / step), np.log2(pooled.max()) / step + 1))
    for name, values in scores.items():
        axes.hist(np.clip(values, 1e-3, None), edges, alpha=0.6, label=name)
    axes.axvline(1, color="black", linestyle=":", label="threshold")
    axes.set(xscale="log", ylabel="photos")
    ticks = [tick for tick in (0.1, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10, 30, 100) if edges[0] <= tick <= edges[-1]]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.legend(frameon=False)


def _draw_confusion(axes: "Axes", names: list[str], counts: np.ndarray, as_shares: bool) -> None:
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set_ylabel("true; percent of its pixels" if as_shares else "true")
    if len(names) <= MAX_CLASSES:
        size = 9 if len(names) <= 12 else 5
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", size=size)
        axes.set_yticks(range(len(names)), names, size=size)
        counts = (100 * shares).round().astype(int) if as_shares else counts
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=size)
