"""Heat maps: a grid of numbers, shown as shades."""

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from duckmine.plots import scales
from duckmine.plots.canvas import Canvas, numbers
from duckmine.plots.style import AMOUNTS, INK, SIGNED, label, rounded, text_width
from duckmine.runtime.lazy import np, pa

_CELL_HEIGHT, _LEAST_CELL, _WIDEST_CELL = 0.34, 0.15, 0.9  # inches
_WIDEST, _LOWEST, _TALLEST = 9, 1.5, 8
_MOST_NUMBERS = 400
_LUMINANCE = (0.2126, 0.7152, 0.0722, 0)  # of red, green, blue and opacity


def draw_heatmap(canvas: Canvas) -> None:
    call = canvas.call
    if call["x"].type == call["y"].type == "VARCHAR":
        canvas.panels = _as_triangles(canvas.marks, canvas.panels)
    marks = pa.concat_tables(canvas.panels)
    columns, rows = _names(marks, "x"), _names(marks, "y")
    [totals] = numbers(marks, "total")
    shades = _shades(totals)
    cell_width = np.clip(canvas.panel_size[0] / len(columns), _LEAST_CELL, _WIDEST_CELL)
    height = np.clip(_CELL_HEIGHT * len(rows), _LOWEST, _TALLEST)
    cell_height = np.clip(height / len(rows), _LEAST_CELL, _WIDEST_CELL)
    texts = _texts(totals) if len(marks) <= _MOST_NUMBERS else {}
    needed = 0.08 + text_width(texts.values(), 8)
    if needed * len(columns) <= _WIDEST:
        cell_width = max(cell_width, needed)
    else:
        texts = {}
    is_turned = text_width(columns) > cell_width - 0.05
    for axes, own in canvas.trellis((cell_width * len(columns), cell_height * len(rows))):
        _draw_cells(axes, own, shades, (len(rows), len(columns)), texts)
        axes.set_xticks(range(len(columns)), columns, rotation=90 * is_turned)
        axes.set_yticks(range(len(rows)), rows)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        axes.grid(False)
    canvas.name_axes(label(call["x"].name), label(call["y"].name))
    scales.set_amount_ticks(canvas.color_bar(shades, scales.statistic_title(call, marks)).ax.yaxis, totals)


def _as_triangles(marks: pa.Table, panels: list[pa.Table]) -> list[pa.Table]:
    """Where each pair of some names comes once, as in `correlations`, order the names so that no hole is left."""
    cells = marks.group_by(["x_place", "y_place"]).aggregate([])
    in_column, in_row = (np.bincount(cells[f"{axis}_place"].to_numpy()) for axis in "xy")
    side = len(in_column) - 1
    names = {*marks["x_text"].to_pylist(), *marks["y_text"].to_pylist()}
    if len(names) != side + 1 or not sorted(in_column) == sorted(in_row) == list(range(side + 1)):
        return panels
    places = {"x_place": side + 1 - in_column, "y_place": in_row}
    for name, new in places.items():
        panels = [own.drop_columns(name).append_column(name, [new[own[name].to_numpy()]]) for own in panels]
    return panels


def _names(marks: pa.Table, axis: str) -> list[str]:
    names = dict(zip(marks[f"{axis}_place"].to_pylist(), marks[f"{axis}_text"].to_pylist(), strict=True))
    return [label(names[place], 30) for place in sorted(names)]


def _texts(totals: np.ndarray) -> dict[float, str]:
    """Each number as it is written in its cell. Correlations and z-scores read best with two decimals each."""
    is_small = 0.1 <= np.abs(totals).max() < 10 and (totals % 1).any()
    return {total: f"{total:z.2f}" if is_small else rounded(total) for total in totals}


def _shades(totals: np.ndarray) -> ScalarMappable:
    """With a negative number among them, zero is white and each sign has its colour."""
    low, high = totals.min(), totals.max()
    if low < 0:
        farthest = max(-low, high)
        return ScalarMappable(Normalize(-farthest, farthest), SIGNED)
    return ScalarMappable(Normalize(low if low < high else 0, high or 1), AMOUNTS)


def _draw_cells(
    axes: Axes, marks: pa.Table, shades: ScalarMappable, shape: tuple[int, int], texts: dict[float, str]
) -> None:
    across, down = marks["x_place"].to_numpy() - 1, marks["y_place"].to_numpy() - 1
    [totals] = numbers(marks, "total")
    grid = np.full(shape, np.nan)
    grid[down, across] = totals
    edges = np.arange(shape[1] + 1) - 0.5, np.arange(shape[0] + 1) - 0.5
    low, high = shades.get_clim()
    axes.pcolormesh(*edges, grid, cmap=shades.cmap, vmin=low, vmax=high, ec="white", lw=0.5, rasterized=not texts)
    is_dark = shades.to_rgba(totals) @ _LUMINANCE < 0.5
    for x, y, total, on_dark in zip(across, down, totals, is_dark, strict=True) if texts else ():
        ink = "white" if on_dark else INK
        axes.text(x, y, texts[total], color=ink, size=8, ha="center", va="center_baseline", in_layout=False)
