"""Bar charts. The bars lie on their sides, so that the categories' names read across."""

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from duckmine.plots import scales
from duckmine.plots.canvas import Canvas, first, numbers
from duckmine.plots.style import MUTED, color, hatch, label, rounded, text_width
from duckmine.runtime.lazy import np, pa

_ROW_HEIGHT, _LEAST_THICKNESS = 0.26, 0.14  # inches
_FILLED = 0.76  # of a category's row
_MOST_NUMBERS = 200


def draw_bars(canvas: Canvas) -> None:
    call, marks = canvas.call, canvas.marks
    # Where each category has one colour, as when the colour is the sign, the bars need not stand side by side.
    is_grouped = len(marks.group_by(["panel", "place"]).aggregate([])) < len(marks)
    slots = len(canvas.levels) if is_grouped else 1
    rows = marks["place"].to_numpy().max()
    width = min(canvas.panel_size[0], 5.4)
    height = 0.2 + rows * max(_ROW_HEIGHT, slots * _LEAST_THICKNESS / _FILLED)
    [totals] = numbers(marks, "total")
    has_numbers = len(marks) <= _MOST_NUMBERS
    room = has_numbers * (0.1 + text_width(map(rounded, totals), 8)) / width
    beside = 0.35 + text_width(map(label, marks["name"].to_pylist()))
    for axes, own in canvas.trellis((width, height), share_y=False, beside=beside):
        _draw_panel(axes, own, slots, has_numbers)
        axes.set(xlim=_extent(totals, room), ylim=(rows - 0.4, -0.6))
        if (whole := first(own, "categories")) > call["max_bars"]:
            of_whole = "in each panel" if call.by else f"of {whole:,}"
            canvas.notes.append(f"Showing the largest {call['max_bars']} {of_whole}; raise max_bars for more.")
    canvas.name_axes(scales.statistic_title(call, marks), None)
    scales.set_amount_ticks(axes.xaxis, totals)
    if call["color"]:
        keys = [Patch(facecolor=color(level), hatch=hatch(level)) for level in range(len(canvas.levels))]
        canvas.legend(keys, canvas.levels, scales.axis_title(call["color"]))


def _extent(totals: np.ndarray, room: float) -> tuple[float, float]:
    """From zero to the bars' ends, with that share of the axis beyond each end for the numbers."""
    low, high = min(totals.min(), 0), max(totals.max(), 0)
    if low == high:
        return 0, 1
    has_left, has_right = bool(low < 0), bool(totals.max() >= 0)
    room = np.clip(room, 0.02, 0.35)
    margin = room * (high - low) / (1 - room * (has_left + has_right))
    return low - has_left * margin, high + has_right * margin


def _draw_panel(axes: Axes, marks: pa.Table, slots: int, has_numbers: bool) -> None:
    places, levels = marks["place"].to_numpy() - 1, marks["level"].to_numpy() - 1
    [totals] = numbers(marks, "total")
    thickness = _FILLED / slots
    tops = places - _FILLED / 2 + thickness * (levels % slots)
    bottoms, ground = tops + thickness, np.zeros(len(totals))
    corners = np.transpose([[ground, totals, totals, ground], [tops, tops, bottoms, bottoms]])
    for level in np.unique(levels):
        bars = PolyCollection(list(corners[levels == level]), facecolors=color(level), hatch=hatch(level), lw=0)
        axes.add_collection(bars, autolim=False)
    for total, middle in zip(totals, tops + thickness / 2, strict=True) if has_numbers else ():
        offset, side = (-3, "right") if total < 0 else (3, "left")
        axes.annotate(
            rounded(total), (total, middle), (offset, 0), textcoords="offset points", size=8, ha=side, va="center"
        )
    names = dict(zip(places.tolist(), marks["name"].to_pylist(), strict=True))
    axes.set_yticks(list(names), list(map(label, names.values())))
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    axes.spines["left"].set_visible(False)
    axes.axvline(0, color=MUTED, linewidth=0.8, clip_on=False)
