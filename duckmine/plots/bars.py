"""Bar charts. The bars lie on their sides, so that the categories' names read across."""

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.markers import CARETLEFT, CARETRIGHT
from matplotlib.patches import Patch

from duckmine.plots import scales
from duckmine.plots.canvas import Canvas, first, numbers, split
from duckmine.plots.intervals import with_intervals
from duckmine.plots.style import INK, MUTED, color, hatch, label, rounded, text_width
from duckmine.runtime.lazy import np, pa

_ROW_HEIGHT, _LEAST_THICKNESS = 0.26, 0.14  # inches
_FILLED = 0.76  # of a category's row
_MOST_NUMBERS = 200


def draw_bars(canvas: Canvas) -> None:
    call = canvas.call
    marks, notes = with_intervals(call, canvas.marks)
    canvas.notes += notes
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
    reach = _reach(marks, is_given=bool(call["lower"]))
    if any(((ends < reach[0]) | (ends > reach[1]))[np.isfinite(ends)].any() for ends in numbers(marks, "low", "high")):
        canvas.notes.append("An arrow shows that it goes on.")
    if call["lower"] and has_numbers:  # each stands at the end of a line, and could be read as that end
        canvas.notes.append("Each number is its bar's value.")
    panels = split(marks, "panel").values()
    for (axes, _), own in zip(canvas.trellis((width, height), share_y=False, beside=beside), panels, strict=True):
        _draw_panel(axes, own, slots, has_numbers, reach)
        axes.set(xlim=_extent(totals, reach, room), ylim=(rows - 0.4, -0.6))
        if (whole := first(own, "categories")) > call["max_bars"]:
            of_whole = "in each panel" if call.by else f"of {whole:,}"
            canvas.notes.append(f"Showing the largest {call['max_bars']} {of_whole}; raise max_bars for more.")
    canvas.name_axes(scales.statistic_title(call, marks), None)
    scales.set_amount_ticks(axes.xaxis, totals)
    if call["color"]:
        keys = [Patch(facecolor=color(level), hatch=hatch(level)) for level in range(len(canvas.levels))]
        canvas.legend(keys, canvas.levels, scales.axis_title(call["color"]))


def _reach(marks: pa.Table, is_given: bool) -> tuple[float, float]:
    """From zero to the ends of the bars and their intervals. That of a mean of two rows may not dwarf all the bars."""
    totals, lows, highs = numbers(marks, "total", "low", "high")
    ends = np.concatenate([[0], totals, lows, highs])
    ends = ends[np.isfinite(ends)]
    leeway = np.inf if is_given or not totals.any() else np.abs(totals).max()
    return max(ends.min(), min(totals.min(), 0) - leeway), min(ends.max(), max(totals.max(), 0) + leeway)


def _extent(totals: np.ndarray, reach: tuple[float, float], room: float) -> tuple[float, float]:
    """The `reach`, with that share of the axis beyond each end that has numbers."""
    low, high = reach
    if low == high:
        return 0, 1
    has_left, has_right = bool(low < 0), bool(totals.max() >= 0 or high > 0)
    room = np.clip(room, 0.02, 0.35)
    margin = room * (high - low) / (1 - room * (has_left + has_right))
    return low - has_left * margin, high + has_right * margin


def _draw_panel(axes: Axes, marks: pa.Table, slots: int, has_numbers: bool, reach: tuple[float, float]) -> None:
    places, levels = marks["place"].to_numpy() - 1, marks["level"].to_numpy() - 1
    [totals] = numbers(marks, "total")
    thickness = _FILLED / slots
    tops = places - _FILLED / 2 + thickness * (levels % slots)
    bottoms, ground = tops + thickness, np.zeros(len(totals))
    corners = np.transpose([[ground, totals, totals, ground], [tops, tops, bottoms, bottoms]])
    for level in np.unique(levels):
        bars = PolyCollection(list(corners[levels == level]), facecolors=color(level), hatch=hatch(level), lw=0)
        axes.add_collection(bars, autolim=False)
    middles = tops + thickness / 2
    lows, highs = _draw_intervals(axes, marks, middles, reach)
    tips = np.where(totals < 0, np.fmin(totals, lows), np.fmax(totals, highs))
    for total, tip, middle in zip(totals, tips, middles, strict=True) if has_numbers else ():
        offset, side = (-3, "right") if total < 0 else (3, "left")
        axes.annotate(
            rounded(total), (tip, middle), (offset, 0), textcoords="offset points", size=8, ha=side, va="center"
        )
    names = dict(zip(places.tolist(), marks["name"].to_pylist(), strict=True))
    axes.set_yticks(list(names), list(map(label, names.values())))
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    axes.spines["left"].set_visible(False)
    axes.axvline(0, color=MUTED, linewidth=0.8, clip_on=False)


def _draw_intervals(axes: Axes, marks: pa.Table, middles: np.ndarray, reach: tuple[float, float]) -> np.ndarray:
    """Gives the lower and the upper ends, as far as they are drawn."""
    ends = np.sort(numbers(marks, "low", "high"), axis=0)
    ends[:, np.isnan(ends).any(axis=0)] = np.nan
    drawn = ends.clip(*reach)
    segments = np.transpose([drawn, [middles, middles]])
    is_bounded = np.isfinite(ends).all(axis=0)
    for chosen, style in ((is_bounded, "solid"), (np.isinf(ends[1]), "dotted")):
        if chosen.any():
            lines = LineCollection(list(segments[chosen]), colors=INK, linewidths=1.1, linestyles=style, zorder=3)
            axes.add_collection(lines, autolim=False)
    for side, arrow in enumerate((CARETLEFT, CARETRIGHT)):
        if (is_cut := is_bounded & (drawn[side] != ends[side])).any():
            axes.plot(drawn[side, is_cut], middles[is_cut], linestyle="", marker=arrow, color=INK, markersize=5)
    return drawn
