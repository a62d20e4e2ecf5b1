"""Plots, through SQL. What is drawn is read back from the figure, or from the text of the SVG."""

import io
import logging
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import duckdb
import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats
from scipy.cluster import hierarchy
from sklearn import metrics

import duckmine
from duckmine.plots.canvas import Canvas

pytestmark = pytest.mark.filterwarnings("error")

ROWS = """SELECT range AS id, hash(id) % 1000 / 10 AS x, x + hash(id, 1) % 200 / 7 AS y, 'g' || id % 3 AS g,
                 hash(id, 2) % 100 < x AS hit FROM range({})"""
OF_ROWS = [
    "plot_histogram('t', 'x', by := 'y'{})",
    "plot_box('t', 'y', 'g'{})",
    "plot_scatter('t', 'x', 'y', 'g'{})",
    "plot_scatter('t', 'x', 'y', 'id'{})",
    "plot_line('t', 'x', 'y', 'g'{})",
    "plot_curve('t', 'hit', 'x', color := 'g'{})",
    "plot_wordcloud('t', 'g', 'y'{})",
    "plot_bar('t', 'x', 'y', 'g', max_bars := 5{})",
    "plot_heatmap('t', 'g', 'hit', 'y', statistic := 'mean'{})",
    "plot_line('t', 'x', 'y', lower := 'x', upper := 'id', log_y := true{})",
]
OF_RESULTS = ["plot_dendrogram('tree', 2{})", "plot_tree('model'{})"]
BLUE, ORANGE = "#0072b2", "#e69f00"
LABELS = ["<script>", "$x$", "O'Brien", "_a", "a&b", "$\\frac{$", "日本語", "किताब", "größe"]


@pytest.fixture(autouse=True)
def nothing_is_logged(caplog):
    yield
    assert not [record for record in caplog.get_records("call") if record.levelno >= logging.WARNING]


@pytest.fixture
def draw(con, monkeypatch):
    """`draw(call)` gives the figure behind the image."""
    figures, image = [], Canvas.image
    monkeypatch.setattr(Canvas, "image", lambda canvas: figures.append(canvas.figure) or image(canvas))
    return lambda call: con.sql(f"FROM {call}").fetchall() and figures.pop()


def fill(con, rows):
    con.execute(f"CREATE TABLE t AS {ROWS.format(rows)}; CREATE TABLE few AS FROM t WHERE id < 60")
    con.execute("CREATE TABLE tree AS FROM hclust_tree('few', 'y', 'id', linkage := 'average')")
    con.execute("CREATE TABLE model AS FROM train('few', 'x', 'y', 'regression_tree')")


def image(con, call, *parameters):
    [(content,)] = con.execute(f"SELECT image FROM {call}", parameters).fetchall()
    return content


def texts(con, call, *parameters):
    svg = ElementTree.fromstring(image(con, call, *parameters))
    assert not svg.findall(".//{*}script")
    return [element.text for element in svg.findall(".//{*}text")]


def bars(axes):
    """Rows of left edge, right edge and height."""
    return np.array([(p.vertices[0, 0], *p.vertices[2]) for p in axes.collections[0].get_paths()])


@pytest.mark.parametrize("call", OF_ROWS + OF_RESULTS)
def test_a_plot_is_an_svg_with_its_title_or_a_png_and_is_absent_without_rows(con, call):
    fill(con, 200)
    assert "A <b> title" in texts(con, call.format(", title := 'A <b> title'"))
    png = Image.open(io.BytesIO(image(con, call.format(", format := 'png'"))))
    assert png.format == "PNG"
    assert len(np.unique(png.convert("L"))) > 20
    con.execute("DELETE FROM t; DELETE FROM tree; DELETE FROM model")
    assert con.sql(f"FROM {call.format('')}").fetchall() == []


@pytest.mark.parametrize(
    ("call", "rows"), [(c, 300) for c in OF_ROWS[2:4] + OF_RESULTS] + [(c, 130_000) for c in OF_ROWS]
)
def test_the_same_rows_give_the_same_bytes(con, call, rows):
    fill(con, rows)
    con.execute("SET threads = 1")
    before = image(con, call.format(""))
    con.execute("SET threads = 4")
    for table in ("t", "tree"):
        con.execute(f"CREATE OR REPLACE TABLE {table} AS FROM {table} ORDER BY hash({table})")
    assert image(con, call.format("")) == before


def test_threads_and_the_users_settings_neither_change_a_plot_nor_are_changed(con):
    con.execute(f"CREATE TABLE t AS {ROWS.format(100)}")
    call = "plot_scatter('t', 'x', 'y', 'g', format := 'png')"
    expected = image(con, call)
    with matplotlib.rc_context({"axes.facecolor": "black", "font.size": 30, "text.usetex": True}):
        before = matplotlib.rcParams.copy()
        with ThreadPoolExecutor(3) as pool:
            cursors = [duckmine.register(con.cursor()) for _ in range(3)]
            assert set(pool.map(lambda cursor: image(cursor, call), cursors)) == {expected}
        assert dict.items(matplotlib.rcParams) == dict.items(before)


def test_a_histogram_has_numpys_counts_and_densities(con, draw):
    values = np.random.default_rng(0).normal(size=500)
    con.register("t", pd.DataFrame({"x": values}))
    for density in (False, True):
        heights, edges = np.histogram(values, 9, density=density)
        drawn = bars(draw(f"plot_histogram('t', 'x', 9, {density})").axes[0])
        np.testing.assert_allclose(drawn, np.c_[edges[:-1], edges[1:], heights][heights > 0])


@pytest.mark.parametrize(("value", "start", "width"), [("range % 10", -0.5, 1), ("range % 11 / 10", 0, 0.1)])
def test_default_bins_are_round_and_even(con, draw, value, start, width):
    con.execute(f"CREATE TABLE t AS SELECT {value} AS x FROM range(110)")
    low, high, counts = bars(draw("plot_histogram('t', 'x')").axes[0]).T
    np.testing.assert_allclose([low, high], start + width * np.array([range(10), range(1, 11)]))
    assert counts.tolist() == ([11] * 10 if width == 1 else [10] * 9 + [20])


def test_a_numeric_by_is_cut_into_overlapping_ranges_on_shared_axes(con, draw):
    con.execute("CREATE TABLE t AS SELECT range x, range z FROM range(1, 35) UNION ALL SELECT 5, NULL")
    panels = draw("plot_histogram('t', 'x', by := 'z')").axes
    titles = ["z: 1 to 10", "z: 9 to 18", "z: 17 to 26", "z: 25 to 34", "z: NULL"]
    assert [axes.get_title() for axes in panels] == titles
    assert [bars(axes)[:, 2].sum() for axes in panels] == [10, 10, 10, 10, 1]
    assert len({(axes.get_xlim(), axes.get_ylim()) for axes in panels}) == 1


def test_two_columns_make_a_table_of_panels_in_their_own_order(con, draw):
    con.execute("CREATE TYPE size AS ENUM ('small', 'large')")
    con.execute("CREATE TABLE t AS FROM (VALUES (1, 'large'::size, 10), (2, 'small'::size, 9)) v(x, s, k)")
    panels = draw("plot_histogram('t', 'x', by := ['s', 'k'])").axes
    assert [axes.get_title() for axes in panels] == ["s: small\nk: 9", "s: large\nk: 10"]
    assert [axes.get_subplotspec().num1 for axes in panels] == [0, 3]


def test_a_box_has_tukeys_hinges_and_its_outliers(con, draw):
    con.execute("CREATE TABLE t AS SELECT unnest([-40, 1, 2, 3, 4, 5, 6, 50, NULL]) AS x")
    figure = draw("plot_box('t', 'x')")
    [box], (_, ends, median, outliers) = figure.axes[0].patches, figure.axes[0].collections
    assert (box.get_x(), box.get_width()) == (1.5, 4)
    assert [line[0, 0] for line in ends.get_segments() + median.get_segments()] == [1, 6, 3.5]
    assert outliers.get_offsets()[:, 0].tolist() == [-40, 50]
    assert "missing value: 1 row" in figure.texts[0].get_text()


@pytest.mark.parametrize("value", ["hash(id) % 4", "1.7e9 + hash(id) % 100", "(hash(id) % 1000 - 500.0) ^ 3"])
def test_boxes_of_any_size_and_with_ties_are_those_of_box_stats(con, draw, value):
    con.execute(
        f"CREATE TABLE t AS SELECT range id, {value} x, least(floor(sqrt(2 * id) + 0.5), 16) g FROM range(9000)"
    )
    stats = con.sql("FROM box_stats('t', 'x', by := 'g')").df()
    [axes] = draw("plot_box('t', 'x', 'g')").axes
    whiskers, _, medians = (np.array(lines.get_segments())[..., 0] for lines in axes.collections[:3])
    np.testing.assert_array_equal(whiskers, np.r_[stats[["lower_whisker", "q1"]], stats[["q3", "upper_whisker"]]])
    np.testing.assert_array_equal(medians[:, 0], stats["median"])


def test_a_scatter_shows_each_point_until_it_is_dense(con, draw):
    con.execute(f"CREATE TABLE t AS {ROWS.format(30_000)}; CREATE TABLE few AS FROM t LIMIT 50")
    points = draw("plot_scatter('few', 'x', 'y')").axes[0].collections[0].get_offsets()
    assert set(map(tuple, points.tolist())) == set(con.sql("SELECT x, y FROM few").fetchall())
    panel, bar = draw("plot_scatter('t', 'x', 'y')").axes
    mesh = panel.collections[0]
    edges, frame = mesh.get_coordinates(), con.sql("FROM t").df()
    counts = np.histogram2d(frame.y, frame.x, (edges[:, 0, 1], edges[0, :, 0]))[0]
    assert counts.sum() == 30_000
    assert ((mesh.get_array()[..., 3] > 0) == (counts > 0)).mean() > 0.999
    assert bar.get_ylabel() == "rows in a cell"


def test_a_long_line_is_thinned_and_keeps_its_look(con, draw):
    y = np.random.default_rng(0).normal(size=100_000).cumsum()
    y[54_321] = 900
    con.register("t", pd.DataFrame({"x": np.arange(len(y)), "y": y}).sample(frac=1, random_state=0))
    thinned = draw("plot_line('t', 'x', 'y')").axes[0].lines[0].get_xydata()
    assert len(thinned) <= 4 * 2001
    assert thinned[:, 1].max() == 900

    def pixels(*line):
        figure, file = Figure(), io.BytesIO()
        figure.add_subplot().plot(*line)
        figure.savefig(file, format="raw")
        return np.frombuffer(file.getvalue(), np.uint8).astype(int)

    assert (abs(pixels(*thinned.T) - pixels(y)) > 100).mean() < 0.0005


def test_curves_are_scikit_learns_with_their_baselines(con, draw):
    con.execute(f"CREATE TABLE t AS {ROWS.format(300)}")
    frame = con.sql("FROM t").df()
    chance, roc = draw("plot_curve('t', 'hit', 'x', kind := 'roc')").axes[0].lines
    fpr, tpr, _ = metrics.roc_curve(frame.hit, frame.x, drop_intermediate=False)
    assert set(zip(*roc.get_data(), strict=True)) <= set(zip(fpr, tpr, strict=True))
    assert metrics.auc(*roc.get_data()) == pytest.approx(metrics.auc(fpr, tpr))
    assert chance.get_xydata().tolist() == [[0, 0], [1, 1]]
    curve, chance = draw("plot_curve('t', 'hit', 'x', kind := 'pr')").axes[0].lines
    recall, precision = curve.get_data()
    assert np.diff(recall) @ precision[1:] == pytest.approx(metrics.average_precision_score(frame.hit, frame.x))
    assert chance.get_ydata()[0] == pytest.approx(frame.hit.mean())
    con.execute("CREATE TABLE four AS SELECT unnest(['y', 'n', 'n', 'n']) a, unnest([4, 3, 2, 1]) s")
    for kind, best in (("gains", 1), ("lift", 4)):
        assert [0.25, best] in draw(f"plot_curve('four', 'a', 's', 'y', '{kind}')").axes[0].lines[
            1
        ].get_xydata().tolist()


def test_a_calibration_curve_has_a_point_for_each_bin(con, draw):
    con.execute("CREATE TABLE t AS SELECT if(range < 4, 0.25, 0.85) AS p, range > 2 AS hit FROM range(6)")
    [axes] = draw("plot_curve('t', 'hit', 'p', kind := 'calibration')").axes
    diagonal, curve = axes.lines
    assert [(text.get_position()[0], text.get_text()) for text in axes.texts] == [(0.25, "4"), (0.85, "2")]
    larger, smaller = axes.collections[0].get_sizes()
    assert larger > smaller
    assert diagonal.get_xydata().tolist() == [[0, 0], [1, 1]]
    assert curve.get_xydata().tolist() == [[0.25, 0.25], [0.85, 1]]


def test_a_boosted_tree_shows_its_steps_and_their_class(con):
    con.execute("CREATE TABLE t AS SELECT range AS x, if(x < 20, 'low', 'top') AS y FROM range(40)")
    con.execute("CREATE TABLE m AS FROM train('t', 'x', 'y', options := {rounds: 1})")
    assert "step to top: 0.2  (n = 20)" in texts(con, "plot_tree('m')")


def test_a_group_without_hits_is_noted(con):
    con.execute("CREATE TABLE t AS SELECT false AS hit, range AS score FROM range(5)")
    assert any("has no curve" in text for text in texts(con, "plot_curve('t', 'hit', 'score')"))


def test_a_dendrogram_has_scipys_leaves_and_heights(con, draw):
    values = np.random.default_rng(0).normal(size=30)
    con.register("t", pd.DataFrame({"id": range(30), "x": values}))
    con.execute("CREATE TABLE tree AS FROM hclust_tree('t', 'x', 'id', linkage := 'average')")
    [axes], merges = draw("plot_dendrogram('tree', 3)").axes, hierarchy.linkage(values[:, None], "average")
    assert [int(tick.get_text()) for tick in axes.texts] == hierarchy.leaves_list(merges).tolist()
    np.testing.assert_allclose(np.unique([path[1, 1] for path in axes.collections[0].get_segments()]), merges[:, 2])
    colors = axes.collections[0].get_colors()[-30:][::-1]
    clusters = con.sql("SELECT cluster FROM hclust('t', 'x', 3, linkage := 'average')").fetchall()
    assert len(set(zip(map(tuple, colors), clusters, strict=True))) == len(np.unique(colors, axis=0)) == 3


def test_a_large_dendrogram_accounts_for_every_row(con, draw):
    con.execute(f"CREATE TABLE t AS {ROWS.format(500)}")
    con.execute("CREATE TABLE tree AS FROM hclust_tree('t', 'y', 'id', linkage := 'complete')")
    tips = [tick.get_text().split() for tick in draw("plot_dendrogram('tree')").axes[0].texts]
    assert len(tips) == 40
    assert sum(int(tip[0]) if len(tip) == 2 else 1 for tip in tips) == 500


def test_a_tree_shows_its_nodes_and_accounts_for_those_it_folds(con):
    con.execute(f"CREATE TABLE t AS {ROWS.format(400)}")
    con.execute("CREATE TABLE model AS FROM train('t', 'x', 'y', 'regression_tree', {cp: 0})")
    nodes = con.sql("FROM tree_nodes('model')").df()
    assert set(nodes.condition[1:]) <= set(texts(con, "plot_tree('model', max_leaves := 200)"))
    folded = [int(text.split()[1]) for text in texts(con, "plot_tree('model', max_leaves := 4)") if text[0] == "+"]
    assert (len(folded), sum(folded)) == (4, nodes.is_leaf.sum())
    con.execute("CREATE TABLE models AS FROM train('t', 'x', 'y', 'regression_tree', by := 'g')")
    assert {"g: g0", "g: g1", "g: g2"} <= set(texts(con, "plot_tree('models')"))


def test_a_cloud_sizes_words_by_weight_and_says_what_it_leaves_out(con, draw):
    con.execute("CREATE TABLE t AS SELECT unnest(['b', 'a', 'b', 'c', 'd']) w, unnest([4, 5, 4, 1, 1]) n")
    figure = draw("plot_wordcloud('t', 'w', 'n', max_words := 3)")
    b, a, c = figure.axes[0].texts
    assert [word.get_text() for word in (b, a, c)] == ["b", "a", "c"]
    assert b.get_size() > a.get_size() > c.get_size()
    assert figure.texts[0].get_text() == "Showing the heaviest 3 of 4 words."


@pytest.mark.parametrize(
    "call",
    ["plot_box('t', 'x', 'w'{})", "plot_scatter('t', 'x', 'x', 'w'{})", "plot_line('t', 'x', 'x', 'w'{})",
     "plot_curve('t', 'hit', 'x', color := 'w'{})", "plot_wordcloud('t', 'w'{})", "plot_dendrogram('tree'{})",
     "plot_bar('t', 'w', 'x', 'w'{})", "plot_heatmap('t', 'w', 'w'{})",
     "plot_tree('model', max_leaves := 20{})", "plot_histogram('t', 'x', by := 'w'{})"],
)  # fmt: skip
def test_labels_stay_text(con, call):
    con.execute(
        "CREATE TABLE t AS SELECT *, x % 2 hit FROM unnest(?) WITH ORDINALITY v(w, x)", [[*LABELS, "a\0\x1b\n"]]
    )
    con.execute("CREATE TABLE tree AS FROM hclust_tree('t', 'x', 'w', linkage := 'average')")
    con.execute("CREATE TABLE model AS FROM train('t', 'x', 'w', 'classification_tree', {min_split: 2, min_leaf: 1})")
    drawn = "\n".join(texts(con, call.format("")))
    assert [label for label in [*LABELS, "a\\x00\\x1b\\n"] if label not in drawn] == []
    assert image(con, call.format(", format := 'png', title := '日本語'")).startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["a b", "it's", 'x"y', "select", "$x$", "grp", "level", "y"])
def test_any_column_name_works_and_titles_its_axis(con, name):
    quoted = name.replace('"', '""')
    con.execute(f'CREATE TABLE points AS SELECT 2 AS "{quoted}", 1 AS x')
    assert name in texts(con, "plot_scatter('points', ?, 'x', color := 'x', by := ?)", name, name)


@pytest.mark.parametrize(
    ("value", "tick"),
    [
        ("DATE '2021-01-01' + range::INTEGER * 20", "Mar"),
        ("TIMESTAMP '2021-03-01' + to_hours(range)", "06:00"),
        ("TIMESTAMP '2021-03-01' + to_milliseconds(range * 100)", "00.4"),
        ("TIMESTAMPTZ '2021-03-01 00:00+00' + to_hours(range)", "x (UTC)"),
        ("TIME '08:00' + to_hours(range)", "12:00"),
        ("to_hours(range)", "x (seconds)"),
        ("if(range = 0, DATE '9999-12-31', DATE '0001-01-01')", "4001"),
        ("range % 2 = 0", "true"),
        ("range * 10000", "40,000"),
        ("range * -1e8", "−400M"),
        ("range + 2016", "2020"),
    ],
)
def test_axes_suit_the_type(con, value, tick):
    con.execute(f"CREATE TABLE t AS SELECT {value} AS x, range AS y FROM range(10)")
    for call in ("plot_histogram('t', 'x')", "plot_box('t', 'x')", "plot_line('t', 'y', 'x')"):
        assert tick in texts(con, call)


@pytest.mark.parametrize("rows", [1, 21_000])
@pytest.mark.parametrize("value", ["(range + 1) * 1e200", "(range + 1) * 1e-200", "1e200", "0", "DATE '2020-02-02'"])
def test_extreme_and_constant_values_are_in_view(con, draw, value, rows):
    con.execute(f"CREATE TABLE t AS SELECT {value} AS x FROM range({rows})")
    for call in ("plot_histogram('t', 'x')", "plot_box('t', 'x')", "plot_scatter('t', 'x', 'x', 'x')"):
        axes = draw(call).axes[0]
        low, high = axes.get_xlim()
        assert low <= axes.dataLim.x0 <= axes.dataLim.x1 <= high
        assert rows == 1 or "range" not in value or axes.dataLim.width > 0.8 * (high - low)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("plot_histogram('t', 'g')", "column 'g' in x is VARCHAR"),
        ("plot_histogram('t', 'x', 1e9)", "bins must be a whole number from 1 to 1,000"),
        ("plot_histogram('t', 'x', format := 'gif')", "format must be one of 'svg', 'png'"),
        ("plot_histogram('t', 'x', by := 'name')", "by makes more than 36 panels"),
        ("plot_histogram('t', 'x', by := ['g', 'x', 'y'])", "by names 3 columns"),
        ("plot_box('t', 'x', 'name')", "column 'name' in category has more than 100 values"),
        ("plot_scatter('t', 'x', 'y', 'name')", "column 'name' in color has more than 24 values"),
        ("plot_line('t', 'x', 'endless')", "column 'endless' holds an infinity"),
        ("plot_line('t', 'x', 'huge')", "column 'huge' has a value outside"),
        ("plot_curve('t', 'g', 'x', 'none')", "positive is 'none'"),
        ("plot_wordcloud('t', 'g', 'negative')", "column 'negative' in weight has a negative value"),
        ("plot_bar('t', 'g', 'bignum')", "column 'bignum' has a value outside"),
        ("plot_bar('t', 'x', 'g')", "column 'g' in value is VARCHAR"),
        ("plot_bar('t', 'g', statistic := 'mean')", "statistic is 'mean', which needs a value"),
        ("plot_heatmap('t', 'g', 'name')", "column 'name' in y has more than 100 values"),
        ("plot_line('t', 'x', 'y', lower := 'x')", "a band needs both lower and upper"),
        ("plot_scatter('t', 'hit', 'y', log_x := true)", "log_x needs numbers, but column 'hit' is BOOLEAN"),
        ("plot_histogram('t', 'negative', log_x := true)", "no row has a value above zero"),
        ("plot_dendrogram('t')", "'t' lacks a tree's column 'node'"),
        ("plot_dendrogram('twice')", "several trees; pass by"),
        ("plot_dendrogram('part')", "lacks some of its nodes"),
        ("plot_dendrogram('tree', 61)", "k must be a whole number from 1 to 24"),
        ("plot_tree('t')", "is not a model"),
        ("plot_tree('model', 2)", "tree is 2, but the model has 1"),
    ],
)
def test_errors(con, call, message):
    fill(con, 200)
    con.execute(
        "CREATE OR REPLACE TABLE t AS SELECT *, 'n' || id AS name, 1 / 0 endless, 1e308 huge, -x negative FROM t"
    )
    con.execute("ALTER TABLE t ADD bignum BIGNUM DEFAULT 1e308")
    con.execute("CREATE VIEW twice AS FROM tree UNION ALL FROM tree; CREATE VIEW part AS FROM tree WHERE node > 1")
    with pytest.raises(duckdb.Error, match=f"{call.split('(')[0]}: .*{message}"):
        image(con, call)


def drawn(axes):
    """The coordinates of each line, set of points or bars, and text, in a set."""
    lines = [line.get_xydata() for line in axes.lines]
    for each in axes.collections:
        is_points = isinstance(each, matplotlib.collections.PathCollection)
        lines += list(each.get_offsets()[:, None]) if is_points else [path.vertices for path in each.get_paths()]
    return {tuple(np.round(np.asarray(line, float), 6).ravel()) for line in lines} | {
        text.get_text() for text in axes.texts
    }


@pytest.mark.parametrize("split", ["by := 'g'", "color := 'g'", "color := 'g', by := 'half'"])
@pytest.mark.parametrize(
    "call",
    [
        *(f"plot_curve('{{}}', 'hit', 'x', kind := '{kind}'{{}})" for kind in ("roc", "pr", "gains", "lift")),
        "plot_line('{}', 'x', 'y'{})",
        "plot_scatter('{}', 'x', 'y'{})",
    ],
)
def test_each_colour_and_panel_has_the_coordinates_of_its_own_rows(con, draw, call, split):
    con.execute(f"CREATE TABLE t AS SELECT *, id < 100 AS half FROM ({ROWS.format(200)})")
    panels = draw(call.format("t", f", {split}")).axes
    tests = {"by := 'g'": [f"g = 'g{i}'" for i in range(3)], "color := 'g'": ["true"]}.get(split, ["NOT half", "half"])
    for axes, test in zip(panels, tests, strict=True):
        alone = set()
        for (level,) in con.sql(f"SELECT DISTINCT g FROM t WHERE {test}").fetchall():
            con.execute(f"CREATE OR REPLACE TABLE part AS FROM t WHERE {test} AND g = '{level}'")
            alone |= drawn(draw(call.format("part", "")).axes[0])
        assert drawn(axes) == alone


def test_roc_curves_in_colour_end_in_the_corner(con, draw):
    fill(con, 200)
    [axes] = draw("plot_curve('t', 'hit', 'x', kind := 'roc', color := 'g')").axes
    assert [line.get_xydata()[-1].tolist() for line in axes.lines] == [[1, 1]] * 4


@pytest.mark.parametrize(
    ("made", "call"),
    [
        ("FROM {}", "plot_box('made', 'y', 'hit'{})"),
        ("SELECT * REPLACE (if(id < 3, 0, if(id > 196, 100, x)) AS x) FROM {}", "plot_histogram('made', 'x', 5{})"),
        ("FROM hclust_tree('{}', 'y', 'id', by := 'g')", "plot_dendrogram('made', 2{})"),
    ],
)
def test_each_panel_of_the_other_plots_has_the_coordinates_of_its_own_rows(con, draw, made, call):
    con.execute(f"CREATE TABLE t AS {ROWS.format(200)}; CREATE TABLE made AS {made.format('t')}")
    for level, axes in enumerate(draw(call.format(", by := 'g'")).axes):
        con.execute(f"CREATE OR REPLACE TABLE part AS FROM t WHERE g = 'g{level}'")
        con.execute(f"CREATE OR REPLACE TABLE made AS {made.format('part')}")
        assert drawn(axes) == drawn(draw(call.format("")).axes[0])


def named_bars(axes):
    """From the top down: each bar's category, colour and end."""
    names = [tick.get_text() for tick in axes.get_yticklabels()]
    assert axes.yaxis_inverted()
    found = [
        (path.vertices[:4, 1].mean(), to_hex(each.get_facecolor()[0]), path.vertices[1, 0])
        for each in axes.collections
        for path in each.get_paths()
        if isinstance(each, PolyCollection)
    ]
    return [(names[round(middle)], shade, end) for middle, shade, end in sorted(found)]


def test_bars_are_sorted_sums_on_both_sides_of_zero(con, draw):
    con.execute("CREATE TABLE t AS FROM (VALUES ('a', 1), ('b', -9), ('c', 2000), ('a', 4), (NULL, 3)) v(k, n)")
    [axes] = draw("plot_bar('t', 'k', 'n')").axes
    assert named_bars(axes) == [("c", BLUE, 2000), ("a", BLUE, 5), ("NULL", BLUE, 3), ("b", BLUE, -9)]
    assert [text.get_text() for text in axes.texts] == ["2,000", "5", "3", "-9"]
    assert (axes.get_xlabel(), axes.get_xlim()[0] < -9) == ("sum of n", True)
    figure = draw("plot_bar('t', 'k', 'n', max_bars := 2, sort := 'category')")
    assert named_bars(figure.axes[0]) == [("b", BLUE, -9), ("c", BLUE, 2000)]
    assert "largest 2 of 4" in figure.texts[0].get_text()
    assert named_bars(draw("plot_bar('t', 'k')").axes[0])[0] == ("a", BLUE, 2)


def test_each_panel_ranks_its_own_bars_by_their_mean_over_all_colours(con, draw):
    con.execute(f"CREATE TABLE t AS SELECT *, 'k' || hash(id, 5) % 4 AS k FROM ({ROWS.format(300)})")
    panels = draw("plot_bar('t', 'k', 'y', 'hit', statistic := 'mean', by := 'g')").axes
    for axes, (_, rows) in zip(panels, con.sql("FROM t").df().groupby("g"), strict=True):
        means, ranking = rows.groupby(["k", "hit"]).y.mean(), rows.groupby("k").y.mean().sort_values().index[::-1]
        expected = [(k, [BLUE, ORANGE][hit], pytest.approx(means[k, hit])) for k in ranking for hit in (False, True)]
        assert named_bars(axes) == expected


def intervals(axes):
    """The ends of each category's line."""
    names = [tick.get_text() for tick in axes.get_yticklabels()]
    lines = [line for each in axes.collections if isinstance(each, LineCollection) for line in each.get_segments()]
    return {names[round(line[0, 1])]: tuple(line[:, 0]) for line in lines}


def test_a_mean_of_few_rows_has_a_wide_interval_and_a_sum_has_none(con, draw):
    rows = "SELECT if(id < 4, 'few', 'many') AS k, 100 + x AS x, id >= 4 AND hit AS hit"
    con.execute(f"CREATE TABLE t AS {rows} FROM ({ROWS.format(4000)})")
    of_means, of_shares = (
        intervals(draw(f"plot_bar('t', 'k', '{v}', statistic := 'mean')").axes[0]) for v in ("x", "hit")
    )
    for name, own in con.sql("FROM t").df().groupby("k"):
        assert of_means[name] == pytest.approx(stats.ttest_1samp(own.x, 0).confidence_interval(), rel=1e-5)
        assert of_shares[name] == pytest.approx(stats.binomtest(own.hit.sum(), len(own)).proportion_ci(method="wilson"))
    assert intervals(draw("plot_bar('t', 'k', 'x')").axes[0]) == {}


def test_the_interval_of_one_or_two_rows_runs_to_the_edge_without_dwarfing_the_bars(con, draw):
    con.execute("CREATE TABLE t AS FROM (VALUES ('one', 10), ('two', 1), ('two', 9)) v(k, x)")
    figure = draw("plot_bar('t', 'k', 'x', statistic := 'mean')")
    assert intervals(figure.axes[0]) == {"one": (0, 20), "two": (0, 20)}
    assert "single row" in figure.texts[0].get_text()


def test_lower_and_upper_give_each_bar_its_line(con, draw):
    con.execute(
        "CREATE TABLE t AS FROM (VALUES ('a', 1, -7, 9), ('b', -2, -3, -1), ('c', 3, NULL, 4)) v(k, x, low, high)"
    )
    [axes] = draw("plot_bar('t', 'k', 'x', lower := 'low', upper := 'high')").axes
    assert intervals(axes) == {"a": (-7, 9), "b": (-3, -1)}
    assert axes.get_xlim()[0] < -7 < 9 < axes.get_xlim()[1]
    con.execute("INSERT INTO t FROM t")
    with pytest.raises(duckdb.Error, match="one row for each bar"):
        draw("plot_bar('t', 'k', 'x', lower := 'low', upper := 'high')")


def grid(axes):
    labels = [axis.get_major_formatter().format_ticks(axis.get_ticklocs()) for axis in (axes.yaxis, axes.xaxis)]
    return pd.DataFrame(axes.collections[0].get_array().filled(np.nan), *labels)


def test_each_panel_of_a_heat_map_is_a_pivot_table(con, draw):
    con.execute(f"CREATE TABLE t AS SELECT *, id % 4 * 5 AS k FROM ({ROWS.format(40)})")
    *panels, bar = draw("plot_heatmap('t', 'k', 'g', 'y', by := 'hit')").axes
    for axes, (_, rows) in zip(panels, con.sql("FROM t").df().groupby("hit"), strict=True):
        expected = rows.pivot_table("y", "g", "k", "sum").reindex(index=["g0", "g1", "g2"], columns=[0, 5, 10, 15])
        pd.testing.assert_frame_equal(grid(axes), expected.rename(columns=str), check_names=False)
        assert len(axes.texts) == expected.count().sum()
    assert bar.get_ylabel() == "sum of y"


def test_correlations_form_a_triangle_that_is_white_at_zero(con, draw):
    con.execute(f"CREATE TABLE t AS SELECT *, -y AS a FROM ({ROWS.format(50)})")
    con.execute("CREATE TABLE pairs AS FROM correlations('t', ['y', 'a', 'x', 'id'])")
    axes = draw("plot_heatmap('pairs', 'a', 'b', 'correlation')").axes[0]
    found, expected = grid(axes), con.sql("SELECT y, a, x, id FROM t").df().corr().iloc[1:, :-1]
    pd.testing.assert_frame_equal(found, expected.where(np.tri(3, dtype=bool)))
    assert axes.collections[0].norm(0) == 0.5
    assert axes.texts[0].get_text() in {f"{value:.2f}" for value in expected.to_numpy().ravel()}


def read_off(axis, places):
    """The values that a reader finds at those places, from the labels of the log axis."""
    values = [float(tick.get_text().replace(",", "").replace("M", "e6")) for tick in axis.get_ticklabels()]
    assert len(values) > 1
    slope, start = np.polyfit(axis.get_ticklocs(), np.log(values), 1)
    np.testing.assert_allclose(np.exp(start + slope * axis.get_ticklocs()), values)
    return np.exp(start + slope * np.asarray(places))


@pytest.mark.parametrize("values", [[0.002, 7, 3e7], [4, 20, 90], [1010, 1020, 1090]])
def test_log_axes_read_as_the_values_and_count_what_they_cannot_show(con, draw, values):
    con.execute("CREATE TABLE t AS SELECT unnest(?::DOUBLE[]) AS x, x AS y", [[*values, 0, -1, None]])
    figure = draw("plot_scatter('t', 'x', 'y', log_x := true, log_y := true)")
    [axes], note = figure.axes, figure.texts[0].get_text().replace("\n", " ")
    for axis, places in zip((axes.xaxis, axes.yaxis), axes.collections[0].get_offsets().T, strict=True):
        np.testing.assert_allclose(read_off(axis, places), values)
    assert note == "Left out for a missing value: 1 row. Left out for zero or less on a log axis: 2 rows."
    [axes] = draw("plot_line('t', 'x', 'y', log_y := true)").axes
    np.testing.assert_allclose(
        [axes.lines[0].get_xdata(), read_off(axes.yaxis, axes.lines[0].get_ydata())], [values] * 2
    )
    [axes] = draw("plot_box('t', 'x', log_x := true)").axes
    assert read_off(axes.xaxis, axes.patches[0].get_x()) == pytest.approx(np.mean(values[:2]))


def test_a_log_histogram_has_numpys_counts_in_bins_of_equal_ratio(con, draw):
    values = np.random.default_rng(0).lognormal(5, 2, size=500)
    con.register("t", pd.DataFrame({"x": values}))
    [axes] = draw("plot_histogram('t', 'x', 5, log_x := true, log_y := true)").axes
    counts, edges = np.histogram(np.log(values), 5)
    np.testing.assert_allclose(read_off(axes.xaxis, bars(axes)[:, 0]), np.exp(edges[:-1]))
    np.testing.assert_allclose(read_off(axes.yaxis, bars(axes)[:, 2]), counts)
    assert axes.get_ylim()[0] < bars(axes)[:, 2].min()


def test_a_band_covers_the_rows_that_have_bounds_in_each_colour(con, draw):
    con.execute("""CREATE TABLE t AS SELECT x, g, x + g AS y, if(x IN (0, 3), NULL, y - x) AS low, y + x AS high
                   FROM range(6) a(x), range(2) b(g)""")
    [axes] = draw("plot_line('t', 'x', 'y', 'g', lower := 'low', upper := 'high')").axes
    for g, (line, band) in enumerate(zip(axes.lines, axes.collections, strict=True)):
        assert line.get_xydata().tolist() == [[x, x + g] for x in range(6)]
        corners = [set(map(tuple, path.vertices.tolist())) for path in band.get_paths()]
        assert corners == [{(x, y) for x in part for y in (g, 2 * x + g)} for part in ((1, 2), (4, 5))]
        assert to_hex(band.get_facecolor()[0]) == line.get_color()
    [axes] = draw("plot_line('t', 'x', 'y', 'g', lower := 'low', upper := 'high', log_y := true)").axes
    assert axes.collections[0].get_paths()[0].vertices[:, 1].min() == axes.get_ylim()[0]


def test_a_long_band_is_thinned_and_keeps_its_extremes(con, draw):
    con.execute("CREATE TABLE t AS SELECT range x, 0 y, -1 low, if(x = 54321, 9, 1) high FROM range(100000)")
    [outline] = draw("plot_line('t', 'x', 'y', lower := 'low', upper := 'high')").axes[0].collections[0].get_paths()
    assert len(outline) < 10_000
    assert outline.get_extents().extents.tolist() == [0, -1, 99_999, 9]


@pytest.mark.parametrize(
    ("rows", "cells", "rarity"),
    [(16_000, 10**6, 2), (16_000, 10**6, 5), (2000, 8, 2), (300_000, 10, 2), (300_000, 40, 5)],
)
def test_no_colour_buries_another_that_lies_in_the_same_place(con, rows, cells, rarity):
    """The rows fill a corner of the plot many times over. The second colour has one in `rarity` of them."""
    con.execute(f"""CREATE TABLE t AS
        SELECT range % {rarity} = 0 AS g, hash(range, 1) % ({cells} - g::INT) AS x, hash(range + 7654321) % {cells} AS y
        FROM range({rows}) UNION ALL SELECT false, 3 * {cells}, 3 * {cells}""")
    png = Image.open(io.BytesIO(image(con, "plot_scatter('t', 'x', 'y', 'g', format := 'png')")))
    pixels = np.asarray(png.convert("RGB"), int)[:, : png.width // 2]
    warmth = pixels[..., 0] - pixels[..., 2]
    assert 0.3 < (warmth > 60).sum() / (abs(warmth) > 60).sum() < 0.7


def test_a_tree_gives_and_draws_the_class_shares_of_its_rows(con, draw):
    con.execute(f"CREATE TABLE t AS SELECT x, if(hit, 'hit', if(id % 3 = 0, 'a', 'b')) AS y FROM ({ROWS.format(300)})")
    con.execute("CREATE TABLE model AS FROM train('t', 'x', 'y', 'classification_tree', {max_depth: 1})")
    nodes = con.sql("SELECT replace(condition, 'root', 'true'), shares FROM tree_nodes('model')").fetchall()
    [axes] = draw("plot_tree('model')").axes
    widths = np.reshape([path.get_extents().width for path in axes.collections[2].get_paths()], (3, 3))
    for (condition, shares), own in zip(nodes, widths, strict=True):
        labels = con.sql(f"SELECT y FROM t WHERE {condition}").df().y
        expected = labels.value_counts(normalize=True).sort_index()
        assert shares == pytest.approx(expected.to_dict())
        np.testing.assert_allclose(own / own.sum(), expected)
        assert f"{expected.idxmax()}: {expected.max():.0%}  (n = {len(labels)})" in drawn(axes)


@pytest.mark.parametrize("arguments", ["'y', 'regression_tree'", "'hit', options := {rounds: 1}"])
def test_a_tree_of_means_or_steps_has_no_shares(con, arguments):
    con.execute(f"CREATE TABLE t AS {ROWS.format(100)}; CREATE TABLE model AS FROM train('t', 'x', {arguments})")
    assert con.sql("SELECT DISTINCT shares FROM tree_nodes('model')").fetchall() == [(None,)]
