"""Line plots, and the curves that judge a ranking."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from duckmine.drawing.canvas import Canvas, numbers, split
from duckmine.drawing.scales import axis_title, position
from duckmine.drawing.style import MUTED, color, dashes
from duckmine.runtime.lazy import np

_MOST_DOTS = 40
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
    call = canvas.call
    for axes, marks in canvas.trellis():
        for level, points in split(marks, "level").items():
            x, y = numbers(points, "x", "y")
            few = len(x) <= _MOST_DOTS
            look: dict[str, Any] = {"marker": "o" if few else "", "markersize": 3.5, "linewidth": 1.6 if few else 1.1}
            axes.plot(position(call["x"], x), position(call["y"], y), color=color(level), ls=dashes(level), **look)
    canvas.name_axes(call["x"], call["y"])
    if call["color"]:
        canvas.legend(_line_keys(canvas), canvas.levels, axis_title(call["color"]))


def draw_curves(canvas: Canvas) -> None:
    kind, column = canvas.call["kind"], canvas.call["color"]
    side = min(canvas.panel_size[0], 4.2)
    for axes, marks in canvas.trellis((side * 1.15, side)):
        if kind != "pr":
            axes.plot([0, 1], [int(kind == "lift"), 1], **_CHANCE)
        for level, points in split(marks, "level").items():
            x, y = numbers(points, "x", "y")
            if np.isnan(x + y).any():
                canvas.notes.append("A group with no hits, or for ROC with only hits, has no curve.")
            else:
                _draw_curve(axes, kind, x, y, level)
        axes.set_xlim(-0.02, 1.02)
    top = np.nanmax(np.r_[1, numbers(canvas.marks, "y")[0]])
    axes.set_ylim(-0.02 * top, 1.03 * top)
    canvas.name_axes(*_AXES[kind])
    keys = [*_line_keys(canvas), Line2D([], [], **_CHANCE)]
    canvas.legend(
        keys,
        [*canvas.levels, "as predicted" if kind == "calibration" else "by chance"],
        axis_title(column) if column else "",
    )


def _draw_curve(axes: Axes, kind: str, x: np.ndarray, y: np.ndarray, level: int) -> None:
    """Precision is drawn in steps, whose area is the average precision. It ends at the base rate."""
    if kind == "calibration":
        axes.plot(x, y, color=color(level), linestyle=dashes(level), marker="o", markersize=4)
        return
    start = y[0] if kind in {"pr", "lift"} else 0
    steps = "steps-pre" if kind == "pr" else "default"
    axes.plot(np.r_[0, x], np.r_[start, y], color=color(level), linestyle=dashes(level), drawstyle=steps)
    if kind == "pr":
        axes.plot([0, 1], [y[-1], y[-1]], **_CHANCE)
