"""The look that all plots share, and text made fit to draw."""

import re
import textwrap
from collections.abc import Iterable
from functools import cache
from typing import Any

from matplotlib import colormaps, font_manager
from matplotlib.colors import ListedColormap

from duckmine.runtime.lazy import np

INK, MUTED, FAINT, MISSING = "#1f2933", "#616e7c", "#e4e8ec", "#b8c0c8"
FONT = "DejaVu Sans"  # comes with matplotlib, so it is the same everywhere
DOTS_PER_INCH = 144

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart. Grey stands for their yellow,
# which is lost on white. Each further round of them has another marker and dash.
_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000", "#8c8c8c")
_MARKERS, _DASHES = "o^s", ("-", "--", ":")
_HATCHES = ("", "////", "....")
DISTINCT_COLORS = len(_COLORS)
SHADES = ListedColormap(colormaps["viridis_r"](np.linspace(0.06, 1, 256))).with_extremes(bad=MISSING)
AMOUNTS = ListedColormap(colormaps["Blues"](np.linspace(0.08, 0.95, 256)))  # its lightest differs from an empty cell
SIGNED = colormaps["RdBu"]

# For scripts that DejaVu lacks, in a PNG. In an SVG the viewer finds its own.
_OTHER_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans Devanagari", "Noto Sans Thai", "Droid Sans Fallback"),
    *("Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic", "Nirmala UI"),
)
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")


def color(level: int) -> str:
    """The colour of a level, counted from 0."""
    return _COLORS[level % len(_COLORS)]


def marker(level: int) -> str:
    return _MARKERS[level // len(_COLORS)]


def dashes(level: int) -> Any:
    return _DASHES[level // len(_COLORS)]


def hatch(level: int) -> str:
    return _HATCHES[level // len(_COLORS)]


def rounded(value: float, digits: int = 3) -> str:
    """A number with so many significant digits, or with all of its whole part."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:z.{digits}g}"


def text_width(texts: Iterable[str], size: float = 9) -> float:
    """About how many inches the longest text takes."""
    return max(map(len, texts), default=0) * size * 0.6 / 72


def label(text: str | None, width: int = 40, lines: int = 1) -> str:
    """A user's text with control characters as escapes, in at most `lines` of `width`; an ellipsis marks a cut."""
    if not text:
        return "NULL" if text is None else "''"
    text = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
    wrapped = textwrap.wrap(text, width) if lines > 1 else [text]
    last = " ".join(wrapped[lines - 1 :])
    if len(last) > width:  # long labels often differ only at their ends
        last = last[: width * 2 // 3] + "…" + last[-(width // 3 - 1) :]
    return "\n".join([*wrapped[: lines - 1], last]).rstrip("\n")


@cache
def settings() -> dict[str, Any]:
    """What differs from matplotlib's defaults."""
    installed = set(font_manager.get_font_names())
    # With the Last Resort font named, a character that no font has is drawn as a box, without a warning.
    fonts = [FONT, *(name for name in _OTHER_FONTS if name in installed), "sans-serif", "Last Resort High-Efficiency"]
    return {
        "font.family": fonts,
        "font.sans-serif": [FONT],
        "font.size": 9,
        "text.color": INK,
        "text.hinting": "no_hinting",  # quicker, and as sharp at this resolution
        "text.parse_math": False,
        "axes.axisbelow": True,
        "axes.edgecolor": MUTED,
        "axes.formatter.limits": (-5, 8),
        "axes.formatter.offset_threshold": 6,
        "axes.grid": True,
        "axes.labelcolor": INK,
        "axes.labelsize": 10,
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlesize": 9,
        "grid.color": FAINT,
        "hatch.color": "white",
        "legend.frameon": False,
        "lines.linewidth": 1.6,
        "xtick.color": MUTED,
        "ytick.color": MUTED,
        "xtick.labelcolor": INK,
        "ytick.labelcolor": INK,
        "svg.fonttype": "none",
        "svg.hashsalt": "duckmine",  # ids are random without it
    }
