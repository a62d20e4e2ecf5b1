"""Scatter plots: points, or a grid of their counts when they are many."""

from functools import cache
from typing import Any

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize, to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.markers import MarkerStyle
from matplotlib.path import Path
from matplotlib.ticker import NullLocator
from matplotlib.transforms import Affine2D

from duckmine.plots import scales
from duckmine.plots.canvas import Canvas, first, numbers
from duckmine.plots.style import SHADES, color, marker
from duckmine.runtime.lazy import np, pa

_MOST_SHAPES = 2000  # beyond this, an SVG holds the points as one embedded picture
_MIXED_CELLS = "Overlapping colours are mixed, with each colour given equal weight. Darker is more rows."
_OPAQUE_COPIES = 4
_PARTS = 96  # of a shared disc, which leaves at least two for each of the most levels


def draw_scatter(canvas: Canvas) -> None:
    call, dense, graded = canvas.call, first(canvas.marks, "dense"), first(canvas.marks, "graded")
    shades = None
    if graded:
        values = scales.position(call["color"], numbers(canvas.marks, "shade")[0])
        shades = ScalarMappable(Normalize(np.nanmin(values), np.nanmax(values)), SHADES)
        if np.isnan(values).any():
            canvas.notes.append(f"Grey marks a missing {scales.axis_title(call['color'])}.")
    elif dense and not call["color"]:
        shades = ScalarMappable(LogNorm(1, max(numbers(canvas.marks, "n")[0].max(), 10)), SHADES)
    for axes, marks in canvas.trellis():
        (_draw_cells if dense else _draw_points)(canvas, axes, marks, shades)
    canvas.name_axes(call["x"], call["y"])
    _explain_colors(canvas, shades)
    if dense and call["color"]:
        canvas.notes.append("Each cell shows its rows' mean." if graded else _MIXED_CELLS)


def _explain_colors(canvas: Canvas, shades: ScalarMappable | None) -> None:
    column = canvas.call["color"]
    if shades and column:
        scales.set_ticks(canvas.color_bar(shades, scales.axis_title(column)).ax.yaxis, column)
    elif shades:
        axis = canvas.color_bar(shades, "rows in a cell").ax.yaxis
        axis.set_major_formatter("{x:,.0f}")
        axis.set_minor_locator(NullLocator())
    elif column:
        levels = canvas.levels
        keys = [Line2D([], [], color=color(level), marker=marker(level), ls="") for level in range(len(levels))]
        canvas.legend(keys, levels, scales.axis_title(column))


def _graded(canvas: Canvas, marks: pa.Table, shades: ScalarMappable) -> np.ndarray:
    return shades.to_rgba(scales.position(canvas.call["color"], numbers(marks, "shade")[0]))


def _depths(marks: pa.Table) -> np.ndarray:
    """How far back each mark lies, so that no level buries another.

    Depths are exponential, at the rate of the mark's share of its level's rows. So among marks that overlap, each is
    in front with a chance in proportion to that share, and a rare level is seen as well as a common one.
    """
    levels, counts = marks["level"].to_numpy(), marks["n"].to_numpy()
    shares = counts / np.bincount(levels, counts)[levels]
    return np.random.default_rng(0).exponential(1 / shares)


@cache
def _outline(shape: str) -> Path:
    style = MarkerStyle(shape)
    return style.get_path().transformed(style.get_transform())


@cache
def _slice(start: int, stop: int) -> Path:
    """Part of a disc that is a little larger than a point."""
    return Path.wedge(90 + 360 * start / _PARTS, 90 + 360 * stop / _PARTS).transformed(Affine2D().scale(0.85))


def _shapes(marks: pa.Table) -> list[Path]:
    """Levels that have rows on the very same spot share a disc: half of it evenly, and half by their counts."""
    levels, counts = marks["level"].to_numpy() - 1, marks["n"].to_numpy()
    shapes = [_outline(marker(level)) for level in levels.tolist()]
    x, y = numbers(marks, "x", "y")
    spots = np.unique(x + 1j * y, return_inverse=True)[1]
    sharers, rows = np.bincount(spots), np.bincount(spots, counts)
    filled = np.zeros(len(sharers))
    for mark in np.flatnonzero(sharers[spots] > 1):
        spot = spots[mark]
        start = filled[spot]
        filled[spot] += _PARTS * (1 / sharers[spot] + counts[mark] / rows[spot]) / 2
        shapes[mark] = _slice(round(start), round(filled[spot]))
    return shapes


def _draw_points(canvas: Canvas, axes: Axes, marks: pa.Table, shades: ScalarMappable | None) -> None:
    """Repeated points are darker, as if each had been drawn."""
    call = canvas.call
    x, y = numbers(marks, "x", "y")
    x, y = scales.position(call["x"], x), scales.position(call["y"], y)
    opacities = 1 - 0.3 ** np.minimum(marks["n"].to_numpy(), _OPAQUE_COPIES)
    area = np.clip(700 / np.sqrt(len(canvas.marks)), 5, 30)
    look: dict[str, Any] = {"linewidths": 0, "rasterized": len(canvas.marks) > _MOST_SHAPES}
    if not call["color"]:
        for opacity in np.unique(opacities):  # marks of one look are drawn several times quicker
            alike = opacities == opacity
            axes.scatter(x[alike], y[alike], area, color(0), alpha=opacity, **look)
        return
    colors = _graded(canvas, marks, shades) if shades else _level_colors(marks)
    colors[:, 3] = opacities
    order, shapes = np.argsort(-_depths(marks)), _shapes(marks)
    points = axes.scatter(x[order], y[order], area, facecolors=colors[order], **look)
    points.set_paths([shapes[mark] for mark in order])


def _level_colors(marks: pa.Table) -> np.ndarray:
    levels = marks["level"].to_numpy() - 1
    return to_rgba_array([color(level) for level in range(levels.max() + 1)])[levels]


def _draw_cells(canvas: Canvas, axes: Axes, marks: pa.Table, shades: ScalarMappable | None) -> None:
    across, down = marks["x"].to_numpy().astype(int), marks["y"].to_numpy().astype(int)
    picture = np.zeros((down.max() + 1, across.max() + 1, 4))
    if shades is None:
        _paint_levels(picture, down, across, marks)
    elif canvas.call["color"]:
        picture[down, across] = _graded(canvas, marks, shades)
    else:
        picture[down, across] = shades.to_rgba(marks["n"].to_numpy())
    edges = [
        scales.position(canvas.call[name], first(marks, f"{name}_low") + first(marks, f"{name}_step") * steps)
        for name, steps in (("x", np.arange(picture.shape[1] + 1) - 0.5), ("y", np.arange(len(picture) + 1) - 0.5))
    ]
    axes.use_sticky_edges = False
    axes.pcolormesh(*edges, picture, rasterized=True, zorder=2)


def _paint_levels(picture: np.ndarray, down: np.ndarray, across: np.ndarray, marks: pa.Table) -> None:
    """A cell goes to the level that lies in front there, and is darker for more rows of any level."""
    cells = down * picture.shape[1] + across
    order = np.argsort(_depths(marks))
    winners = order[np.unique(cells[order], return_index=True)[1]]
    counts = np.bincount(cells, marks["n"].to_numpy())[cells[winners]]
    colors = _level_colors(marks)[winners]
    colors[:, 3] = 0.55 + 0.45 * np.log1p(counts) / np.log1p(counts.max())
    picture[down[winners], across[winners]] = colors
