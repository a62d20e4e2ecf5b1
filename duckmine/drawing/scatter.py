"""Scatter plots: points, or a grid of their counts when they are many."""

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize, to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from duckmine.drawing import scales
from duckmine.drawing.canvas import Canvas, first, numbers, split
from duckmine.drawing.style import SHADES, color, marker
from duckmine.runtime.lazy import np, pa

_MOST_SHAPES = 2000  # beyond this, an SVG holds the points as one embedded picture
_OPAQUE_COPIES = 4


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
        meaning = "its rows' mean" if graded else "the colour that is most concentrated there, darker for more rows"
        canvas.notes.append(f"Each cell shows {meaning}.")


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


def _draw_points(canvas: Canvas, axes: Axes, marks: pa.Table, shades: ScalarMappable | None) -> None:
    """Rare levels are drawn last, and repeated points are darker, as if each had been drawn."""
    area = np.clip(700 / np.sqrt(len(canvas.marks)), 5, 30)
    for level, points in sorted(split(marks, "level").items(), key=lambda item: -len(item[1])):
        copies = np.minimum(points["n"].to_numpy(), _OPAQUE_COPIES)
        for count in np.unique(copies):  # marks of one look are drawn several times quicker
            alike = points.filter(copies == count)
            x, y = numbers(alike, "x", "y")
            axes.scatter(
                scales.position(canvas.call["x"], x),
                scales.position(canvas.call["y"], y),
                area,
                facecolors=_graded(canvas, alike, shades) if shades else color(level),
                marker=marker(level),
                alpha=1 - 0.3**count,
                linewidths=0,
                rasterized=len(canvas.marks) > _MOST_SHAPES,
            )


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
    """A cell goes to the level that has the largest share of its own rows there, so a rare level is not buried."""
    levels, counts = marks["level"].to_numpy() - 1, marks["n"].to_numpy()
    order = np.argsort(-counts / np.bincount(levels, counts)[levels], kind="stable")
    winners = order[np.unique((down * picture.shape[1] + across)[order], return_index=True)[1]]
    colors = to_rgba_array([color(level) for level in range(levels.max() + 1)])[levels[winners]]
    colors[:, 3] = 0.35 + 0.65 * np.log1p(counts[winners]) / np.log1p(counts.max())
    picture[down[winners], across[winners]] = colors
