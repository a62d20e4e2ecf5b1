import duckdb
import pytest
from matplotlib.colors import to_hex

from duckmine.plots.canvas import Canvas

BOTH = """
WITH past AS (SELECT range // 50 AS shop, range % 50 AS time, 10 * shop + time AS visits FROM range({})),
     both_parts AS (FROM past UNION ALL BY NAME FROM forecast('past', 'visits', 'time', 5, by := 'shop'))
FROM plot_line('both_parts', 'time', {}, lower := 'lower', upper := 'upper'{})"""


@pytest.fixture
def figure_of(con, monkeypatch):
    figures, image = [], Canvas.image
    monkeypatch.setattr(Canvas, "image", lambda canvas: figures.append(canvas.figure) or image(canvas))
    return lambda query: con.sql(query).fetchall() and figures.pop()


def test_one_call_draws_history_forecast_and_band(figure_of):
    figure = figure_of(BOTH.format(50, ["visits", "forecast"], ""))
    (history, ahead), (band,) = figure.axes[0].lines, figure.axes[0].collections
    assert history.get_ydata().tolist() == list(range(50))
    assert ahead.get_xdata().tolist() == [50, 51, 52, 53, 54]
    assert ahead.get_ydata() == pytest.approx([50, 51, 52, 53, 54], abs=0.5)
    assert to_hex(band.get_facecolor()[0]) == ahead.get_color() != history.get_color()
    assert set(band.get_paths()[0].vertices[:, 0]) == {50, 51, 52, 53, 54}
    assert [text.get_text() for text in figure.legends[0].texts] == ["visits", "forecast"]
    assert not any("left out" in text.get_text() for text in figure.texts)


def test_with_colours_the_columns_differ_by_their_dashes(figure_of):
    figure = figure_of(BOTH.format(100, ["visits", "forecast"], ", color := 'shop'"))
    looks = [(line.get_color(), line.is_dashed()) for line in figure.axes[0].lines]
    assert looks == [("#0072b2", False), ("#0072b2", True), ("#e69f00", False), ("#e69f00", True)]
    assert [text.get_text() for text in figure.legends[0].texts] == ["0", "1", "visits", "forecast"]


def test_too_many_columns_are_refused(con):
    with pytest.raises(duckdb.Error, match="a list of up to 4"):
        con.sql(BOTH.format(50, ["visits", "forecast", "lower", "upper", "shop"], "")).fetchall()
