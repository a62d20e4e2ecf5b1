"""Histograms and box plots."""

from functools import partial

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba

from duckmine.plots.canvas import Canvas, numbers
from duckmine.plots.scales import position, set_amount_ticks
from duckmine.plots.style import INK, color, label
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa

_ROW_HEIGHT = 0.3


def draw_histogram(canvas: Canvas) -> None:
    x, density = canvas.call["x"], canvas.call["density"]
    lowest = min(_heights(canvas, marks).min() for marks in canvas.panels)
    for axes, marks in canvas.trellis():
        low, high = numbers(marks, "low", "high")
        heights = _heights(canvas, marks)
        low, high, ground = position(x, low), position(x, high), np.zeros(len(low))
        if canvas.call["log_y"]:  # it has no zero, so the bars rise from half of the lowest
            heights, ground = np.log10(heights), ground + np.log10(lowest / 2)
        corners = np.transpose([[low, low, high, high], [ground, heights, heights, ground]])
        thin = np.ptp([low, high]) > 100 * (high[0] - low[0])  # a white edge would hide a thin bar
        bars = PolyCollection(list(corners), facecolors=color(0), edgecolors="face" if thin else "white", lw=0.4)
        bars.sticky_edges.y.append(ground[0])
        axes.add_collection(bars)
        axes.grid(False, axis="x")
        set_amount_ticks(axes.yaxis, heights)
    canvas.name_axes(x, "density" if density else "rows")


def _heights(canvas: Canvas, marks: pa.Table) -> np.ndarray:
    low, high, counts = numbers(marks, "low", "high", "n")
    if (low == high).any():
        name = canvas.call["x"].name
        raise UserError(f"the values of {name!r} are too close for their size to be binned; subtract their mean")
    return counts / counts.sum() / (high - low) if canvas.call["density"] else counts


def draw_boxes(canvas: Canvas) -> None:
    """Boxes lie on their sides, so that the categories' names read across."""
    category, levels = canvas.call["category"], canvas.levels
    count = max(len(levels), 1)
    for axes, marks in canvas.trellis((canvas.panel_size[0], 0.7 + _ROW_HEIGHT * count)):
        _draw_panel_of_boxes(canvas, axes, marks)
        axes.set_yticks(range(len(levels)), levels)
        axes.set_ylim(count - 0.4, -0.6)
        axes.grid(False, axis="y")
    canvas.name_axes(canvas.call["value"], label(category.name) if category else "")


def _draw_panel_of_boxes(canvas: Canvas, axes: Axes, marks: pa.Table) -> None:
    value, rows = canvas.call["value"], marks["level"].to_numpy() - 1
    place = np.log10 if canvas.call["log_x"] else partial(position, value)
    five = numbers(marks, "lower_whisker", "q1", "median", "q3", "upper_whisker")
    low, q1, median, q3, high = map(place, five)
    axes.use_sticky_edges = False
    axes.barh(rows, q3 - q1, 0.6, q1, facecolor=to_rgba(color(0), 0.25), edgecolor=color(0))
    axes.hlines(np.r_[rows, rows], np.r_[low, q3], np.r_[q1, high], color(0), linewidth=1)
    axes.vlines(np.r_[low, high], np.r_[rows, rows] - 0.12, np.r_[rows, rows] + 0.12, color(0), linewidth=1)
    axes.vlines(median, rows - 0.3, rows + 0.3, INK, linewidth=2)
    spots = marks["spots"].combine_chunks()
    outliers, owners = spots.flatten().to_numpy(), spots.value_parent_indices().to_numpy()
    axes.scatter(place(outliers), rows[owners], 12, color(5), alpha=0.7, lw=0, rasterized=len(owners) > 2000)
