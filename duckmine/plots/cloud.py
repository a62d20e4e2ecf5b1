"""Word clouds. wordcloud finds the places and matplotlib draws, so that words stay text in an SVG."""

from types import SimpleNamespace

from matplotlib import font_manager
from matplotlib.axes import Axes
from PIL import ImageFont
from wordcloud import WordCloud

from duckmine.plots.canvas import Canvas, first
from duckmine.plots.style import FONT, INK, color, label

_POINTS_IN_AN_INCH = 72
_COLORS = (color(0), color(5), color(2), INK)  # those dark enough for small text
_WIDE_LETTER = "@|"  # takes the room of a letter that is drawn in another font


def draw_cloud(canvas: Canvas) -> None:
    width = max(canvas.panel_size[0], 3.6)
    size, shown, total = (width, width * 0.55), 0, 0
    for axes, marks in canvas.trellis(size):
        words = [label(word, 30) for word in marks["word"].to_pylist()]
        shown += _draw_words(axes, words, marks["total"].to_pylist(), size)
        total += first(marks, "words")
    if shown < total:
        canvas.notes.append(f"Showing the heaviest {shown:,} of {total:,} words.")


def _draw_words(axes: Axes, words: list[str], weights: list[float], size: tuple[float, float]) -> int:
    """Draw the words, which come heaviest first, and return how many found room."""
    path = str(font_manager.findfont(FONT))
    known = font_manager.get_font(path).get_charmap()
    stand_ins = ["".join(letter if ord(letter) in known else _WIDE_LETTER for letter in word) for word in words]
    # A floor keeps wordcloud from passing over a word whose share rounds to 0.
    pairs = [(word, max(weight / weights[0], 1e-9)) for word, weight in zip(stand_ins, weights, strict=True)]
    width, height = (int(side * _POINTS_IN_AN_INCH) for side in size)
    cloud = WordCloud(path, width, height, margin=6, prefer_horizontal=1, min_font_size=6, random_state=0)
    # Stand-ins can be equal, so they cannot be the keys of a dict.
    cloud.generate_from_frequencies(SimpleNamespace(items=lambda: pairs), _largest_size(pairs, width, height))
    for index, ((stand_in, _), points, (top, left), *_) in enumerate(cloud.layout_):
        _, ascent, length, _ = ImageFont.truetype(path, points).getbbox(stand_in, anchor="ls")
        place = left + length / 2, top - ascent
        axes.text(*place, words[index], size=points, ha="center", color=_COLORS[index % 4], in_layout=False)
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    return len(cloud.layout_)


def _largest_size(pairs: list[tuple[str, float]], width: int, height: int) -> int:
    """The size at which the words about fill the panel, given that a word's area follows its weight."""
    area = sum(0.6 * len(word) * share for word, share in pairs)
    return max(int(min((0.6 * width * height / area) ** 0.5, height / 4)), 10)
