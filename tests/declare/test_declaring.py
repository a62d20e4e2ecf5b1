"""What a function's author can rely on."""

import datetime as dt
import decimal

import pytest

import duckmine
from duckmine.declare import Like, Numbers, Order, macros, np, pa, row_function, summary_function
from duckmine.engine import udf
from duckmine.models.fitting.sample import Samples
from duckmine.models.model import all_methods
from duckmine.plan.call import DECLARATIONS


@pytest.fixture
def declared(con):
    """`declared()` is a connection that has the test's functions, which are forgotten afterwards."""
    registries = [(registry, set(registry)) for registry in (DECLARATIONS, udf.UDFS)]
    yield lambda: duckmine.connect(config={"threads": 4})
    for registry, before in registries:
        for name in set(registry) - before:
            del registry[name]


def test_a_keyword_only_parameter_gets_its_argument(declared):
    @row_function(adds={"times": "DOUBLE"}, example="")
    def scaled(value: Numbers, *, factor: float = 1.0):
        """Multiplies."""
        return {"times": value * factor}

    query = "WITH t AS (FROM range(3)) SELECT list(times) FROM scaled('t', 'range', factor := 2)"
    assert declared().sql(query).fetchall() == [([0, 2, 4],)]


def test_results_may_be_dates_times_lists_and_structs(declared):
    types = {
        "day": "DATE",
        "clock": "TIME",
        "moment": "TIMESTAMP",
        "days": "DATE[]",
        "span": "STRUCT(first DATE, n BIGINT)",
    }

    @summary_function(returns=types, example="")
    def extent(time: Order):
        """Gives the first moment in several ways."""
        days = time.astype("datetime64[D]").tolist()
        span = {"first": days[0], "n": len(days)}
        return {"day": days[:1], "clock": [time[0].item().time()], "moment": time[:1], "days": [days], "span": [span]}

    query = "WITH t(t) AS (VALUES (TIMESTAMP '2024-03-01'), ('1960-02-29 10:30')) FROM extent('t', 't')"
    result = declared().sql(query)
    first, last = dt.date(1960, 2, 29), dt.date(2024, 3, 1)
    moment = dt.datetime(1960, 2, 29, 10, 30)
    assert result.fetchall() == [(first, moment.time(), moment, [first, last], {"first": first, "n": 2})]


@pytest.mark.parametrize(
    "time",
    [
        "n",
        "n::UTINYINT",
        "n / 4",
        "(n / 4)::DECIMAL(9, 2)",
        "DATE '1969-12-01' + n",
        "TIMESTAMP '1969-12-31' + to_hours(n)",
        "TIMESTAMPTZ '2024-03-30 12:00Z' + to_hours(n)",
        "(TIMESTAMP '2024-03-30' + to_hours(n))::TIMESTAMP_S",
    ],
)
def test_rows_come_in_the_order_of_a_column_of_any_type(declared, time):
    @row_function(adds={"place": "BIGINT", "earliest": Like("time")}, example="")
    def placed(time: Order):
        """Numbers the rows."""
        return {"place": np.arange(1, len(time) + 1), "earliest": np.repeat(time[0], len(time))}

    con = declared().execute(f"""SET TimeZone = 'Europe/Berlin'; CREATE TABLE t AS
        SELECT n % 3 AS g, if(n % 50 > 0, {time}, NULL) AS time FROM (SELECT range::INTEGER n FROM range(200))
        ORDER BY hash(n)""")
    expected = """SELECT g, time, if(time IS NULL, NULL, rank() OVER w), if(time IS NULL, NULL, min(time) OVER w)
        FROM t WINDOW w AS (PARTITION BY g ORDER BY time)"""
    found = "FROM placed('t', 'time', by := 'g')"
    assert con.sql(f"({expected}) EXCEPT ALL ({found})").fetchall() == []
    assert con.sql(found).types[3] == con.table("t").types[1]


def test_rows_that_tie_come_in_an_order_of_their_values(declared):
    @row_function(adds={"place": "BIGINT"}, example="")
    def placed(time: Order):
        """Numbers the rows."""
        return {"place": np.arange(len(time))}

    con = declared().execute("CREATE TABLE t AS SELECT range AS id, range % 5 AS time FROM range(9000)")
    con.execute("CREATE TABLE shuffled AS FROM t ORDER BY hash(id)")
    first, second = (con.sql(f"FROM placed('{name}', 'time') ORDER BY id").fetchall() for name in ("t", "shuffled"))
    assert first == second


def sound(value: Numbers):
    """Does nothing."""


def two_orders(first: Order, second: Order):
    """Does nothing."""


def ordered(time: Order):
    """Does nothing."""


def unknown_kind(value: decimal.Decimal):
    """Does nothing."""


def any_number(*values: Numbers):
    """Does nothing."""


@pytest.mark.parametrize(
    ("body", "declaration", "cause"),
    [
        (sound, {"adds": {"x": "UUID"}}, "UUID"),
        (sound, {"adds": {"x": Like("other")}}, "Like names no argument"),
        (sound, {"in_passes": lambda parts, other: None}, "other"),
        (two_orders, {}, "two orders"),
        (ordered, {"in_passes": lambda parts: None}, "parts come in no order"),
        (unknown_kind, {}, "value|Decimal"),
        (any_number, {}, "by name"),
    ],
)
def test_a_declaration_that_cannot_be_honoured_fails_at_once(declared, body, declaration, cause):
    with pytest.raises(TypeError, match=cause):
        row_function(**{"adds": {"x": "DOUBLE"}, "example": ""} | declaration)(body)
    assert body.__name__ not in DECLARATIONS


def test_planning_grows_in_step_with_the_depth_of_stacked_views(con, monkeypatch):
    plans, planned = [], macros._planned
    monkeypatch.setattr(macros, "_planned", lambda call: plans.append(call) or planned(call))
    con.execute("CREATE TABLE v0 AS SELECT range AS x, range % 2 AS y FROM range(30)")
    calls = ["kmeans(2)", "lof_score()", "standardize()", "boxplot_score()", "impute()", "pca()", "iforest_score()"]
    calls += ["hclust(2)", "orh_score()", "silhouette('y')"]
    counts = []
    for depth, call in enumerate(calls):
        stacked = call.replace("(", f"('v{depth}', 'x', ").replace(", )", ")")
        con.execute(f"CREATE VIEW v{depth + 1} AS SELECT x, y FROM {stacked}")
        plans.clear()
        con.execute(f"EXPLAIN FROM v{depth + 1}")
        counts.append(len(plans))
    assert counts == [counts[0] * (depth + 1) for depth in range(len(calls))]


def test_a_source_is_read_in_place_and_only_for_the_columns_in_use(con):
    rows = pa.table({"x": [1.0, 2, 9], "unused": ["a", "b", "c"]})
    con.register("rows", rows)
    plan = con.sql("EXPLAIN FROM choose_k('rows', 'x', 2)").fetchall()[0][1]
    assert "unused" not in plan
    assert "__duckmine_table" not in plan


def test_a_methods_text_option_named_init_leaves_a_feature_of_that_name_alone(con, monkeypatch):
    class Seeded(type(all_methods()["linear_regression"])):
        def fit(self, samples: Samples, init: str = "x"):
            return super().fit(samples)

    monkeypatch.setitem(all_methods(), "linear_regression", Seeded())
    con.execute("CREATE TABLE t AS SELECT range AS x, 2 * x AS y FROM range(9)")
    con.execute("CREATE TABLE m AS FROM train('t', '*', 'y', 'linear_regression', {init: 'x'})")
    assert con.sql("SELECT term FROM coefficients('m') OFFSET 1").fetchall() == [("x",)]
