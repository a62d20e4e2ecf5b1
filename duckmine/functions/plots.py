"""Plots. Each gives one row with one BLOB, `image`, drawn from a summary that SQL makes."""

from typing import Annotated, Any, Literal

from duckmine.declare import AnyColumn, AnyTable, Call, Count, NumberColumn, Source, UserError, sql_function, up_to
from duckmine.functions.evaluation import calibration, ranking
from duckmine.models.applying.describing import by_model_groups
from duckmine.models.format.reading import ModelSource
from duckmine.plan.call import LAST
from duckmine.plan.kinds import ColumnName
from duckmine.plan.queries import refusal
from duckmine.plan.schema import Column
from duckmine.plan.sql import aliased, literal, template
from duckmine.plots.heights import Heights, height_columns, lines_through
from duckmine.plots.panels import CALIBRATION_BINS, FEW_VALUES, MOST_CELLS_ON_A_SIDE, MOST_LEVELS
from duckmine.plots.queries import as_category, bar_spread, coordinate, on_axis, panel_of_row, plot_query, total


class _LastColumn(ColumnName):
    position = LAST


_AMOUNT = "a number or boolean", lambda column: column.is_number or column.is_boolean
Format = Literal["svg", "png"]
Bins = Annotated[int, up_to(1000)]
Clusters = Annotated[int, up_to(MOST_LEVELS["color"])]
Shown = Annotated[int, up_to(200)]
Amount = Annotated[Column, ColumnName(*_AMOUNT)]
Bound = Annotated[Column, _LastColumn(*_AMOUNT)]
Statistic = Literal["sum", "mean"]

_CURVES = {"gains": ("depth", "gain"), "lift": ("depth", "lift"), "pr": ("recall", "precision"), "roc": ("fpr", "tpr")}
_TREE_COLUMNS = {"node": "BIGINT", "parent": "BIGINT", "height": "DOUBLE", "size": "BIGINT", "id": "VARCHAR"}


@sql_function(example="FROM plot_histogram('customers', 'income', by := 'region')")
def plot_histogram(
    call: Call,
    source: Source,
    x: NumberColumn,
    bins: Bins | None = None,
    density: bool = False,
    title: str | None = None,
    format: Format = "svg",
    log_x: bool = False,
    log_y: bool = False,
) -> str:
    """Draws a histogram of `x`, as `image`.

    `bins` cuts the range into that many equal parts; by default they have a round width that suits the number of
    rows. With `density`, the bars of each panel have a total area of 1. With `log_x`, the bins are equal on a
    log axis. `log_y` puts their heights on one.
    """
    query = template("plot_histogram", bins=f"{literal(bins)}::INTEGER")
    return plot_query(call, {"x": on_axis(call, x, "x")}, query, ["low", "high", "n"], required=["x"])


@sql_function(example="FROM plot_box('customers', 'spend', category := 'region')")
def plot_box(
    call: Call,
    source: Source,
    value: NumberColumn,
    category: AnyColumn | None = None,
    title: str | None = None,
    format: Format = "svg",
    log_x: bool = False,
) -> str:
    """Draws a box plot of `value`, with a box for each `category`, as `image`. Its numbers are those of `box_stats`.

    The boxes lie on their sides, and `log_x` draws them on a log axis.
    """
    query = template("plot_box", box_stats=template("box_stats", hinges=template("hinges"), grp="input.grp"))
    columns = ["lower_whisker", "q1", "median", "q3", "upper_whisker", "spots"]
    inputs = {"x": coordinate(call, value), "place": on_axis(call, value, "x")}
    return plot_query(call, inputs, query, columns, level="category", required=["place"])


@sql_function(example="FROM plot_bar('customers', 'region', 'spend', color := 'member')")
def plot_bar(
    call: Call,
    source: Source,
    category: AnyColumn,
    value: Amount | None = None,
    color: AnyColumn | None = None,
    title: str | None = None,
    format: Format = "svg",
    statistic: Statistic = "sum",
    sort: Literal["value", "category"] = "value",
    max_bars: Shown = 30,
    lower: Bound | None = None,
    upper: Bound | None = None,
) -> str:
    """Draws a bar for each `category`, from the greatest `value` down, as `image`. Without `value`, it counts rows.

    Several rows of one category give their 'sum' or 'mean', by `statistic`. Each value of `color` gets a bar of its
    own. `sort := 'category'` keeps the categories in their own order, as suits months. Past `max_bars` categories,
    those with the longest bars are shown, with a note. A mean has a line for its 95% interval. Where each bar is one
    row, `lower` and `upper` can give the line's ends.
    """
    inputs = {"category": as_category(category), "value": coordinate(call, value) if value else "1"}
    if lower or upper:
        if not value:
            raise UserError("lower and upper are the ends of an interval around a value; name its column")
        inputs |= {name: coordinate(call, _bound(call, name, value, "an interval")) for name in ("lower", "upper")}
    spread = bar_spread(call)
    query = template(
        "plot_bar",
        total=total(call),
        spread=aliased(spread),
        spread_names=", ".join(spread),
        is_mean=literal(statistic == "mean"),
        panel=panel_of_row(call),
        most_bars=max_bars,
        order="net DESC," if sort == "value" else "",
    )
    columns = ["place", "name", "total", "n", "categories", *spread]
    return plot_query(call, inputs, query, columns, level="color", required=["value"])


@sql_function(example="FROM plot_heatmap('customers', 'region', 'member', 'spend', statistic := 'mean')")
def plot_heatmap(
    call: Call,
    source: Source,
    x: AnyColumn,
    y: AnyColumn,
    value: Amount | None = None,
    title: str | None = None,
    format: Format = "svg",
    statistic: Statistic = "sum",
) -> str:
    """Draws a cell for each pair of `x` and `y`, shaded by `value`, as `image`. Without `value`, it counts rows.

    Several rows in one cell give their 'sum' or 'mean', by `statistic`. If any cell is negative, those are red and the
    positive ones blue. A cell without rows is empty.
    """

    def too_many(argument: str) -> str:
        problem = f"column {call[argument].name!r} in {argument} has more than {MOST_CELLS_ON_A_SIDE} values"
        return refusal(call, UserError(f"{problem}; filter the rows, or round or merge the values"))

    inputs = {"x": as_category(x), "y": as_category(y), "value": coordinate(call, value) if value else "1"}
    query = template(
        "plot_heatmap", total=total(call), most=MOST_CELLS_ON_A_SIDE, too_wide=too_many("x"), too_tall=too_many("y")
    )
    columns = ["y_place", "x_place", "x_text", "y_text", "total", "n"]
    return plot_query(call, inputs, query, columns, required=["value"])


@sql_function(example="FROM plot_scatter('customers', 'age', 'income', color := 'churned')")
def plot_scatter(
    call: Call,
    source: Source,
    x: NumberColumn,
    y: NumberColumn,
    color: AnyColumn | None = None,
    title: str | None = None,
    format: Format = "svg",
    log_x: bool = False,
    log_y: bool = False,
) -> str:
    """Draws a scatter plot, as `image`. Past 20,000 points it shows their density on a grid.

    `color` gives each category a colour; a number or date with more than 12 values gets a graded scale. `log_x`
    and `log_y` give log axes.
    """
    inputs, key = {"x": on_axis(call, x, "x"), "y": on_axis(call, y, "y"), "shade": "NULL::DOUBLE"}, "grp"
    if color and color.is_numeric:
        inputs["shade"] = coordinate(call, color)
        key = "struct_update(grp, level := if(graded, NULL, grp.level))"
    across, down = (90, 60) if call.by else (190, 110)
    query = template("plot_scatter", key=key, most_points=20_000, across=across, down=down, few=FEW_VALUES)
    columns = ["x", "y", "n", "shade", "graded", "dense", "x_low", "x_step", "y_low", "y_step"]
    return plot_query(call, inputs, query, columns, level="color", required=["x", "y"])


@sql_function(
    example="WITH ages AS (SELECT age, member, avg(visits) AS visits FROM customers GROUP BY ALL)\n"
    "FROM plot_line('ages', 'age', 'visits', color := 'member')"
)
def plot_line(
    call: Call,
    source: Source,
    x: NumberColumn,
    y: Heights,
    color: AnyColumn | None = None,
    title: str | None = None,
    format: Format = "svg",
    lower: NumberColumn | None = None,
    upper: NumberColumn | None = None,
    log_x: bool = False,
    log_y: bool = False,
) -> str:
    """Draws a line for each value of `color`, joined in order of `x` and then of `y`, as `image`.

    `y` may list up to four columns, such as history and forecast, each with a line where it has values. `lower` and
    `upper` add a band, such as a forecast's interval, along the rows that have both. `log_x` and `log_y` give log axes.
    """
    heights = {f"y{number}": on_axis(call, column, "y") for number, column in enumerate(height_columns(call))}
    inputs = {"x": on_axis(call, x, "x"), "y": f"coalesce({', '.join(heights.values())})"}
    query, columns = lines_through(list(heights)), ["line", "x", "y"]
    if lower or upper:
        inputs |= {name: on_axis(call, _bound(call, name, y, "a band"), "y") for name in ("lower", "upper")}
        query, columns = template("plot_band", line=query), [*columns, "lower", "upper"]
    return plot_query(call, inputs | heights, query, columns, level="color", required=["x", "y"])


def _bound(call: Call, name: str, y: Column, what: str) -> Column:
    bound = call[name]
    if bound is None:
        raise UserError(f"{what} needs both lower and upper; name a column for {name} too")
    if (bound.is_temporal or y.is_temporal) and bound.type != y.type:
        raise UserError(f"column {bound.name!r} in {name} is {bound.type}, but {y.name!r} is {y.type}; cast it")
    return bound


@sql_function(
    example="WITH risks AS (SELECT churned, -visits AS risk FROM customers)\n"
    "FROM plot_curve('risks', 'churned', 'risk', kind := 'roc')"
)
def plot_curve(
    call: Call,
    source: Source,
    actual: AnyColumn,
    score: NumberColumn,
    positive: Any = None,
    kind: Literal["gains", "lift", "pr", "roc", "calibration"] = "gains",
    color: AnyColumn | None = None,
    title: str | None = None,
    format: Format = "svg",
) -> str:
    """Draws how well high scores find the rows where `actual` is `positive`, beside what chance gives, as `image`.

    `kind` is 'gains' or 'lift' (as `lift_curve`), 'pr' (as `pr_curve`), 'roc' (as `roc_curve`) or 'calibration' (as
    `calibration_curve`, with each bin's count of rows). Each value of `color`, such as the name of a model, gets its
    own curve.
    """
    if kind == "calibration":
        inputs, bins = calibration(call, actual, score, positive, CALIBRATION_BINS)
        points = f"SELECT grp, predicted AS x, bin AS turn, observed AS y, n FROM ({bins})"
        return plot_query(call, inputs, points, ["x", "turn", "y", "n"], level="color", required=["hit"])
    inputs, thresholds = ranking(call, actual, score, positive, grp="input.grp")
    x, y = _CURVES[kind]
    points = f'SELECT grp, "{x}" AS x, inspected AS turn, "{y}" AS y FROM ({thresholds})'
    query = template("plot_thinned", points=points)
    return plot_query(call, inputs, query, ["x", "turn", "y"], level="color", required=["hit"])


@sql_function(
    example="WITH tree AS (FROM hclust_tree('customers', ['age', 'income'], 'id', standardize := true))\n"
    "FROM plot_dendrogram('tree', k := 4)"
)
def plot_dendrogram(
    call: Call, tree: AnyTable, k: Clusters | None = None, title: str | None = None, format: Format = "svg"
) -> str:
    """Draws `tree`, which holds the result of `hclust_tree`, as `image`. `k` colours that many clusters.

    A tree of more than 80 rows is shown down to its 40 top branches, each with its count of rows.
    """
    inputs = {}
    for name, kind in _TREE_COLUMNS.items():
        column = tree.find(name)
        if column is None or not (column.is_number or name == "id"):
            raise UserError(f"{tree.name!r} lacks a tree's column {name!r}; name the result of hclust_tree")
        inputs[name] = coordinate(call, column) if name == "height" else f"{column.sql}::{kind}"
    query = template("plot_dendrogram", most_leaves=80, branches=40)
    return plot_query(call, inputs, query, list(inputs), required=["node"], cut=False)


@sql_function(
    example="WITH model AS (FROM train('customers', ['age', 'visits', 'region'], 'spend', 'regression_tree'))\n"
    "FROM plot_tree('model')"
)
def plot_tree(
    call: Call,
    model: ModelSource,
    tree: Count = 1,
    max_leaves: Shown = 16,
    title: str | None = None,
    format: Format = "svg",
) -> str:
    """Draws a tree model as `image`, with each node's condition, prediction, class shares and size.

    `tree` picks one tree of a forest or of AdaBoost. Past `max_leaves`, the branches with the fewest rows are folded
    and marked. A model trained with `by` gets a panel for each group.
    """
    return plot_query(by_model_groups(call), model.sent, "FROM __duckmine_input", list(model.sent), cut=False)


@sql_function(
    example="WITH words AS (FROM terms('reviews', 'body', stopwords := true))\n"
    "FROM plot_wordcloud('words', 'word', 'count')"
)
def plot_wordcloud(
    call: Call,
    source: Source,
    word: AnyColumn,
    weight: NumberColumn | None = None,
    max_words: Shown = 100,
    title: str | None = None,
    format: Format = "svg",
) -> str:
    """Draws a cloud of the `max_words` heaviest words, as `image`, with a note of how many there are in all.

    A word's size follows the sum of its `weight`, or without that its count of rows.
    """
    inputs = {"word": f"{word.sql}::VARCHAR", "weight": "1"}
    if weight:
        negative = UserError(f"column {weight.name!r} in weight has a negative value; filter those rows out")
        value = coordinate(call, weight)
        inputs["weight"] = f"if({value} < 0, {refusal(call, negative)}, {value})"
    query = template("plot_wordcloud", most_words=max_words)
    return plot_query(call, inputs, query, ["place", "word", "total", "words"], required=list(inputs))
