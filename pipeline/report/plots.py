"""The report's plots. They are SVG with no names of the user's in them: the page writes the legends, in any script."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pipeline.types import Details, Metrics

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#17becf")
INCHES = 4, 2.8  # narrow, so that the text is still 12 pixels high on a phone
Lines = Mapping[str, Sequence[tuple[float, float]]]


class Plot(NamedTuple):
    title: str
    svg: bytes
    legend: Mapping[str, str]  # each name's colour


def _plot(title: str, names: Sequence[str], draw: Callable[["Axes"], None], **settings: Any) -> Plot:
    import matplotlib
    from matplotlib.figure import Figure

    style: Any = {"axes.spines.top": False, "axes.spines.right": False, "font.size": 10, "svg.hashsalt": "edgepipe"}
    with matplotlib.rc_context(style):
        figure = Figure(INCHES, layout="constrained")
        draw(figure.add_subplot(**settings))
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return Plot(title, svg.getvalue(), dict(zip(names, COLOURS, strict=False)))


def _plot_lines(title: str, lines: Lines, rule: float | None = None, **settings: Any) -> Plot:
    """Plot a line through the x, y points of each name, and perhaps a dotted upright rule."""

    def draw(axes: "Axes") -> None:
        for points, colour in zip(lines.values(), COLOURS, strict=False):
            axes.plot(*np.transpose(points), color=colour, marker="." if len(points) < 25 else "")
        if rule is not None:
            axes.axvline(rule, color="grey", linestyle=":")
        axes.locator_params("x", integer=settings["xlabel"] == "epoch", min_n_ticks=1)
        axes.grid(alpha=0.25)

    return _plot(title, list(lines), draw, **settings)


def training(history: Sequence[Metrics], best_metric: str) -> list[Plot]:
    """Plot the losses and the two leading validation metrics by epoch."""
    columns = dict.fromkeys(name for row in history for name in row)
    names = [name for name in columns if name not in ("epoch", "step", "lr")]
    overall = [name for name in names if "/" not in name or name == best_metric]
    leading = sorted(overall, key=lambda name: name != best_metric)[:2]
    groups = {
        "Training loss": [name for name in names if name.startswith("loss/")],
        "Validation": [name for name in names if name.removeprefix("ema/") in leading],
    }
    by_epoch = {name: [(row["epoch"], row[name]) for row in history if name in row] for name in names}
    return [
        _plot_lines(title, {name: by_epoch[name] for name in group}, xlabel="epoch")
        for title, group in groups.items()
        if group
    ]


def testing(details: Details) -> list[Plot]:
    """Plot whatever the test's details hold."""
    plots, limits = [], {"xlim": (0, 1), "ylim": (0, 1.02)}
    if histograms := {name: scores for name, scores in details.get("histograms", {}).items() if scores}:
        draw = partial(_draw_histograms, scores=histograms)
        plots.append(_plot("Scores. The dotted line is the threshold", list(histograms), draw, xlabel="score"))
    if curves := details.get("curves"):
        worst = sorted(curves, key=lambda name: sum(curves[name]))[: len(COLOURS)]
        title = "Precision against recall" + (
            f", of the {len(worst)} worst classes" if len(curves) > len(worst) else ""
        )
        lines = {name: _on_unit_interval(curves[name]) for name in worst}
        plots.append(_plot_lines(title, lines, None, xlabel="recall", ylabel="precision", **limits))
    if by_threshold := details.get("by_threshold"):
        lines = {name: _on_unit_interval(curve) for name, curve in by_threshold.items()}
        title = "With one threshold for all classes"
        plots.append(_plot_lines(title, lines, details["threshold"], xlabel="score threshold", **limits))
    return plots


def _on_unit_interval(values: Sequence[float]) -> list[tuple[float, float]]:
    return list(zip(np.linspace(0, 1, len(values)), values, strict=True))


def _draw_histograms(axes: "Axes", scores: Mapping[str, Sequence[float]]) -> None:
    """Draw on a logarithmic scale, since a gross defect scores many times the threshold, which is 1."""
    pooled = np.concatenate([*scores.values(), [0.8, 1.25]]).clip(1e-3)
    step = np.log2(pooled.max() / pooled.min()) / 40
    edges = 2 ** (step * np.arange(np.floor(np.log2(pooled.min()) / step), np.log2(pooled.max()) / step + 1))
    for values, colour in zip(scores.values(), COLOURS, strict=False):
        axes.hist(np.clip(values, 1e-3, None), edges, alpha=0.6, color=colour)
    axes.axvline(1, color="black", linestyle=":")
    axes.set(xscale="log", ylabel="photos")
    ticks = [tick for tick in (0.1, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10, 30, 100) if edges[0] <= tick <= edges[-1]]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
