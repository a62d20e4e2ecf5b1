"""Line plots, and the curves that judge a ranking."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from duckmine.plots.canvas import Canvas, numbers, split
from duckmine.plots.heights import height_columns
from duckmine.plots.panels import CALIBRATION_BINS
from duckmine.plots.scales import axis_title, position
from duckmine.plots.style import MUTED, color, dashes, label
from duckmine.runtime.lazy import np, pa, pc

_MOST_DOTS = 40
_LATER_LINES = [(0, (3, 1.2)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2))]
_COUNT_LINE = 0.14  # inches
_CHANCE: dict[str, Any] = {"color": MUTED, "linewidth": 1, "linestyle": (0, (4, 3))}
_AXES = {
    "calibration": ("predicted probability", "observed share"),
    "gains": ("share of rows inspected", "share of hits found"),
    "lift": ("share of rows inspected", "lift"),
    "pr": ("recall", "precision"),
    "roc": ("false positive rate", "true positive rate"),
}


def _line_keys(canvas: Canvas) -> list[Line2D]:
    return [Line2D([], [], color=color(level), linestyle=dashes(level)) for level in range(len(canvas.levels))]


def draw_lines(canvas: Canvas) -> None:
    call, names = canvas.call, [label(column.name) for column in height_columns(canvas.call)]
    for axes, marks in canvas.trellis():
        for level, own in split(marks.filter(marks["y"].is_valid()), "level").items():
            for line in range(len(names)):
                x, y = numbers(own.filter(pc.equal(own["line"], line)), "x", "y")
                few = len(own) <= _MOST_DOTS * len(names) or len(x) == 1
                look: dict[str, Any] = {
                    "marker": "o" if few else "",
                    "markersize": 3.5,
                    "linewidth": 1.6 if few else 1.1,
                }
                axes.plot(position(call["x"], x), position(call["y"], y), **_style(canvas, level, line), **look)
        if call["lower"]:
            _draw_bands(canvas, axes, marks.filter(marks["y"].is_null()), len(names) - 1)
    canvas.name_axes(call["x"], call["y"])
    if call["lower"]:
        canvas.notes.append(f"The band runs from {label(call['lower'].name)} to {label(call['upper'].name)}.")
    keys, labels = (_line_keys(canvas), list(canvas.levels)) if call["color"] else ([], [])
    if len(names) > 1:
        muted = {"color": MUTED} if call["color"] else {}
        keys += [Line2D([], [], **_style(canvas, 0, line) | muted) for line in range(len(names))]
        labels += names
    canvas.legend(keys, labels, axis_title(call["color"]) if call["color"] else "")


def _style(canvas: Canvas, level: int, line: int) -> dict[str, Any]:
    """Several columns are told apart by colour, or by their dashes if the colours tell levels apart."""
    if not canvas.call["color"]:
        return {"color": color(line), "linestyle": dashes(0)}
    return {"color": color(level), "linestyle": _LATER_LINES[line - 1] if line else dashes(level)}


def _draw_bands(canvas: Canvas, axes: Axes, marks: pa.Table, line: int) -> None:
    """In the colour of that line. On a log axis, a bound of zero or less is drawn at the bottom, below all else."""
    call = canvas.call
    heights = np.concatenate(numbers(canvas.marks, "y", "lower", "upper"))
    finite = heights[np.isfinite(heights)]
    bottom = finite.min() - 0.1 * (np.ptp(finite) or 1)
    for level, points in split(marks, "level").items():
        x, *bounds = numbers(points, "x", "lower", "upper")
        lower, upper = position(call["y"], np.maximum(bounds, bottom))
        # The outline shows a band that has only one point.
        fill, outline = (to_rgba(_style(canvas, level, line)["color"], alpha) for alpha in (0.2, 0.45))
        band = axes.fill_between(position(call["x"], x), lower, upper, facecolor=fill, edgecolor=outline, linewidth=0.8)
        band.sticky_edges.y.append(position(call["y"], bottom))


def draw_curves(canvas: Canvas) -> None:
    kind, column = canvas.call["kind"], canvas.call["color"]
    side = min(canvas.panel_size[0], 4.2)
    count_lines = max(len(canvas.levels), 1) + 0.5 if kind == "calibration" else 0
    for axes, marks in canvas.trellis((side * 1.15, side + count_lines * _COUNT_LINE)):
        if kind != "pr":
            axes.plot([0, 1], [int(kind == "lift"), 1], **_CHANCE)
        for level, points in split(marks, "level").items():
            x, y = numbers(points, "x", "y")
            if np.isnan(x + y).any():
                canvas.notes.append("A group with no hits, or for ROC with only hits, has no curve.")
            elif kind == "calibration":
                _draw_calibration(canvas, axes, points, level, side)
            else:
                _draw_curve(axes, kind, x, y, level)
        axes.set_xlim(-0.02, 1.02)
    top = np.nanmax(np.r_[1, numbers(canvas.marks, "y")[0]])
    axes.set_ylim(-0.02 * top - count_lines * _COUNT_LINE / side, 1.03 * top)
    if kind == "calibration":
        axes.set_yticks(np.linspace(0, 1, 6))
        axes.set_xticks(np.linspace(0, 1, 6))
        canvas.notes.append("The numbers along the bottom count each bin's rows.")
    canvas.name_axes(*_AXES[kind])
    keys = [*_line_keys(canvas), Line2D([], [], **_CHANCE)]
    canvas.legend(
        keys,
        [*canvas.levels, "as predicted" if kind == "calibration" else "by chance"],
        axis_title(column) if column else "",
    )


def _draw_calibration(canvas: Canvas, axes: Axes, points: pa.Table, level: int, side: float) -> None:
    """Each level has a line of counts below zero, with each count at the middle of its bin."""
    x, y, bins, counts = numbers(points, "x", "y", "turn", "n")
    axes.plot(x, y, color=color(level), linestyle=dashes(level))
    areas = 8 + 110 * counts / canvas.marks["n"].to_numpy().max()
    axes.scatter(x, y, areas, color(level), edgecolors="white", linewidths=0.5, zorder=3, clip_on=False)
    height = -0.02 - (level + 0.8) * _COUNT_LINE / side
    for middle, count in zip((bins - 0.5) / CALIBRATION_BINS, counts, strict=True):
        text = f"{count:,.0f}" if count < (1e6 if side > 4 else 1e3) else EngFormatter(places=0, sep="")(count)
        axes.text(middle, height, text, color=color(level), size=7, ha="center", va="center")


def _draw_curve(axes: Axes, kind: str, x: np.ndarray, y: np.ndarray, level: int) -> None:
    """Precision is drawn in steps, whose area is the average precision. It ends at the base rate."""
    start = y[0] if kind in {"pr", "lift"} else 0
    steps = "steps-pre" if kind == "pr" else "default"
    axes.plot(np.r_[0, x], np.r_[start, y], color=color(level), linestyle=dashes(level), drawstyle=steps)
    if kind == "pr":
        axes.plot([0, 1], [y[-1], y[-1]], **_CHANCE)
