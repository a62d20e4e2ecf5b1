"""A figure of panels, with its title, notes and legend."""

import io
import math
from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure

from duckmine.plan.call import Call
from duckmine.plan.schema import Column
from duckmine.plots import scales
from duckmine.plots.panels import PANEL_KEYS, is_logarithmic
from duckmine.plots.style import DOTS_PER_INCH, MUTED, label
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.lazy import np, pa, pc

# Sizes are in inches.
_WIDTH, _NARROWEST, _WIDEST = 6.6, 2.1, 13
_LINE = 0.17
_MEASURER = RendererAgg(1, 1, DOTS_PER_INCH)  # it remembers the sizes of texts from plot to plot


def split(marks: pa.Table, key: str) -> dict[int, pa.Table]:
    """The marks of each panel or level, which are counted from 0."""
    return {number - 1: marks.filter(pc.equal(marks[key], number)) for number in pc.unique(marks[key]).to_pylist()}


def numbers(marks: pa.Table, *names: str) -> list[np.ndarray]:
    """Columns as floats, with NaN for NULL."""
    return [marks[name].to_numpy().astype(float) for name in names]


def first(marks: pa.Table, name: str) -> Any:
    return marks[name][0].as_py()


class Canvas:
    """`marks` is what the plot's query gave. The panels fill the figure exactly, and all text hangs outside it."""

    def __init__(self, call: Call, marks: pa.Table) -> None:
        self.call, self.marks = call, marks
        self.panels = list(split(marks, "panel").values())
        self.notes: list[str] = []
        self.figure = Figure(dpi=DOTS_PER_INCH)
        self._axes: dict[tuple[int, int], Axes] = {}
        self._title_height = 0.0

    def _places(self, width: float) -> list[tuple[int, int]]:
        """Each panel's row and column: a table for two columns of `by`, if it is not too wide; else row after row."""
        count, most = len(self.panels), max(int(_WIDEST / width), 1)
        if len(self.call.by) == 2 and pc.max(self.marks["across"]).as_py() <= most:
            return [(first(panel, "down") - 1, first(panel, "across") - 1) for panel in self.panels]
        columns = min(count if count <= 3 else math.ceil(math.sqrt(count)), most)
        return [divmod(index, columns) for index in range(count)]

    @property
    def panel_size(self) -> tuple[float, float]:
        """The usual width and height, which shrink as the panels multiply."""
        columns = 1 + max(column for _, column in self._places(_NARROWEST))
        width = max(_WIDTH / columns, _NARROWEST)
        return width, max(width * 0.58, 1.8)

    @property
    def levels(self) -> list[str]:
        """The labels of the colours or categories; none if the plot has neither."""
        if "level_text" not in self.marks.column_names:
            return []
        return [label(first(marks, "level_text")) for _, marks in sorted(split(self.marks, "level").items())]

    def trellis(
        self,
        size: tuple[float, float] | None = None,
        share_x: bool = True,
        share_y: bool = True,
        below: float = 0.15,
        beside: float = 0.3,
    ) -> Iterator[tuple[Axes, pa.Table]]:
        """Each panel's axes with its marks. `below` and `beside` are the room left between panels."""
        width, height = size or self.panel_size
        places = self._places(width + max(beside - 0.3, 0))
        titles = [self._panel_title(marks, max(int(width * 14), 12)) for marks in self.panels]
        rows, columns = (int(most) + 1 for most in np.max(places, axis=0))
        self._title_height = _LINE * max(len(title.splitlines()) for title in titles)
        gap_x, gap_y = beside, below + 0.1 + self._title_height
        whole = columns * (width + gap_x) - gap_x, rows * (height + gap_y) - gap_y
        if self.call["format"] == "png":
            require_memory(math.prod(whole) * DOTS_PER_INCH**2 * 12, "the picture", "use format := 'svg'")
        self.figure.set_size_inches(whole)
        grid = self.figure.add_gridspec(
            rows, columns, left=0, right=1, bottom=0, top=1, wspace=gap_x / width, hspace=gap_y / height
        )
        for (row, column), marks, title in zip(places, self.panels, titles, strict=True):
            checkpoint()
            lead = next(iter(self._axes.values()), None)
            axes = self._axes[row, column] = self.figure.add_subplot(
                grid[row, column], sharex=lead if share_x else None, sharey=lead if share_y else None
            )
            axes.set_title(title, y=1, pad=5)
            axes.locator_params(nbins=min(int(width * 1.6) + 1, 8))
            yield axes, marks

    def _panel_title(self, marks: pa.Table, width: int) -> str:
        values = zip(self.call.by, (first(marks, f"{key}_text") for key in PANEL_KEYS), strict=False)
        return "\n".join(label(f"{label(column.name)}: {label(value, 80)}", width, 3) for column, value in values)

    def name_axes(self, x: Column | str | None, y: Column | str | None) -> None:
        """Title and mark the shared axes, on the outer panels only. A logarithmic one was drawn in logarithms."""
        for (row, column), axes in self._axes.items():
            lowest = not any(other[0] > row and other[1] == column for other in self._axes)
            leftmost = not any(other[0] == row and other[1] < column for other in self._axes)
            for letter, axis, name, outer in (("x", axes.xaxis, x, lowest), ("y", axes.yaxis, y, leftmost)):
                if name is not None and is_logarithmic(self.call, letter):
                    scales.set_logarithmic_ticks(axis)
                    name = f"{scales.axis_title(name) if isinstance(name, Column) else name} (log scale)"
                elif isinstance(name, Column):
                    scales.set_ticks(axis, name)
                    name = scales.axis_title(name)
                if name is not None:
                    axis.set_label_text(name if outer else "")
                    axis.set_tick_params(label1On=outer)
                    axis.get_offset_text().set_visible(outer)

    def legend(self, handles: Sequence[Artist], labels: Sequence[str], title: str = "") -> None:
        if handles:
            self.figure.legend(handles, labels, title=title, loc="upper left", bbox_to_anchor=(1, 1), alignment="left")

    def color_bar(self, shades: ScalarMappable, title: str) -> Colorbar:
        width, height = self.figure.get_size_inches()
        share = min(2.4 / height, 1)
        axes = self.figure.add_axes((1 + 0.2 / width, 1 - share, 0.14 / width, share))
        bar = self.figure.colorbar(shades, cax=axes, label=title)
        axes.spines[:].set_visible(False)
        return bar

    def image(self) -> bytes:
        """The finished file, with no date or version in it."""
        width, height = self.figure.get_size_inches()
        above = 0.2 + self._title_height
        characters = max(int(width * 9), 50)
        if self.notes:
            notes = label(" ".join(dict.fromkeys(self.notes)), characters * 5 // 3, 5)
            self.figure.text(0, 1 + above / height, notes, color=MUTED, size=8, va="bottom")
            above += _LINE * (notes.count("\n") + 1.2)
        if self.call["title"]:
            title = label(self.call["title"], characters, 4)
            self.figure.text(0, 1 + above / height, title, size=13, va="bottom")
        file, kind = io.BytesIO(), self.call["format"]
        blank = dict.fromkeys(["Software"] if kind == "png" else ["Creator", "Date", "Format", "Type"])
        # Asked to find the box itself, matplotlib would draw everything twice.
        box = self.figure.get_tightbbox(_MEASURER).padded(0.15)
        self.figure.savefig(file, format=kind, metadata=blank, bbox_inches=box)
        return file.getvalue()
