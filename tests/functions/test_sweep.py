"""Every table function against hard data, types, names, arguments and settings.

Each run takes a share of the long lists. `make sweep` takes them whole.
"""

import itertools
import math
import re
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import pytest
from sweep_calls import (
    CASES,
    COLUMNS,
    LEXICON,
    SETTINGS,
    TABLES,
    TABLES_SQL,
    Outcome,
    assert_same,
    close,
    leaves,
    run,
    share_of,
)

import duckmine
from duckmine.models.model import all_methods
from duckmine.plan.call import REQUIRED
from duckmine.plan.signatures import arguments_of
from duckmine.plan.sql import SQL_FOLDER, literal, quote

pytestmark = pytest.mark.filterwarnings("error")

CENTRED = "SELECT * REPLACE (x - 45 AS x, y - 30 AS y) FROM base"
GAPPY = "SELECT * REPLACE (if(id % 7 = 3, {}, x) AS x) FROM base"


@cache
def connection():
    con = duckmine.connect(config={"threads": 1})
    con.execute(TABLES_SQL)
    return con


def outcome(case, rows="FROM base", select="*", /, **renamed):
    """The case on the rows of that query."""
    con = connection()
    con.execute(f"CREATE OR REPLACE TABLE {quote(renamed.get('rows', 'rows'))} AS {rows}")
    return run(con, case.sql(**renamed), case.functions, select)


@cache
def expected(name, rows="FROM base", grouped=False, select="*"):
    found = outcome(CASES[name].by("$region") if grouped else CASES[name], rows, select)
    assert found.rows, found.refusal
    return found


def for_cases(applies=lambda name: True):
    return pytest.mark.parametrize("name", list(filter(applies, CASES)))


def keeps_rows(name):
    adds_columns = any(parameter.name == "prefix" for parameter in CASES[name].declaration.parameters)
    return adds_columns or CASES[name].function in ("standardize", "impute")


def reads_x(name):
    return "x" in CASES[name].columns


def is_plot(name):
    return name.startswith("plot_")


def draws_rows(name):
    """Its random draws follow the rows' values and types."""
    return bool(re.search("forest|boosting|folds|cross_validate$|tune|trials", name))


def added(name, found):
    """What the function worked out, without the columns that it only passed on."""
    passed_on = [c for c in COLUMNS if c not in ("x", "y") or not name.startswith(("standardize", "impute"))]
    return found.without(*passed_on) if keeps_rows(name) else found


def assert_sound(name, found, count):
    """No row was lost and no NaN made up. An infinity stands only for what can truly be beyond the doubles."""
    unbounded = ["conviction", "statistic", "sse", "value", "numbers", "distance", "centroid_distance", "boxplot_score"]
    assert not any(leaf != leaf for leaf in leaves(added(name, found).without("numbers").rows)), found.rows[:3]
    assert not {math.inf, -math.inf} & set(leaves(added(name, found).without(*unbounded).rows)), found.rows[:3]
    assert found.refusal or not keeps_rows(name) or len(found.rows) == count


@for_cases()
def test_a_row_function_keeps_the_sources_columns_and_no_other_does(name):
    assert (expected(name).columns[: len(COLUMNS)] == COLUMNS) == keeps_rows(name)


@for_cases(lambda name: name != "drift")  # to which it is a warning sign
def test_an_empty_source_gives_an_empty_result(name):
    for case in share_of(CASES[name], [CASES[name], CASES[name].by("$region")], 1):
        found = outcome(case, "FROM base LIMIT 0")
        assert (found.rows, found.refusal) == ([], None) or (is_plot(name) and len(found.rows) == 1)


ALL_NULL = ", ".join(f"if(false, {column}, NULL) AS {column}" for column in COLUMNS[1:])
DEGENERATE = {
    "one row": ("FROM base LIMIT 1", 1),
    "two rows": ("FROM base LIMIT 2", 2),
    "all NULL": (f"SELECT id, {ALL_NULL} FROM base", 48),
    "constant": ("SELECT base.id, one.* EXCLUDE (id) FROM base, (FROM base WHERE id = 1) one", 48),
    "zeros": ("SELECT * REPLACE (0 * x AS x, -0 * y AS y, 0 * amount AS amount) FROM base", 48),
    "x NULL": ("SELECT * REPLACE (NULL::DOUBLE AS x) FROM base", 48),
    "duplicated": ("FROM base UNION ALL FROM base", 96),
    "largest": ("SELECT * REPLACE ((x - 45) * 3.9e306 AS x, (amount - 11) * 1.6e307 AS amount) FROM base", 48),
    "smallest": ("SELECT * REPLACE (x * 5e-324 AS x, y * 5e-324 AS y, amount * 5e-324 AS amount) FROM base", 48),
    "one huge": ("SELECT * REPLACE (if(id = 5, 1e300, x * 1e-30) AS x) FROM base", 48),
}


@for_cases()
def test_degenerate_data_gives_a_sound_answer_or_a_refusal(name, subtests):
    for label in share_of(CASES[name], DEGENERATE, 4):
        with subtests.test(label):
            rows, count = DEGENERATE[label]
            assert_sound(name, outcome(CASES[name], rows), count)


@for_cases()
def test_degenerate_groups_do_not_fail_the_query(name):
    groups = list(DEGENERATE)[:6]
    rows = " UNION ALL ".join(
        f"SELECT * REPLACE ('{label}' AS region) FROM ({DEGENERATE[label][0]})" for label in groups
    )
    found = outcome(CASES[name].by("$region"), f"{rows} UNION ALL SELECT * REPLACE (NULL AS region) FROM base")
    assert found.rows, found.refusal
    assert_sound(name, found, 48 + sum(DEGENERATE[label][1] for label in groups))


@for_cases(reads_x)
def test_nan_is_missing_and_an_infinity_is_refused(name):
    with_nan = outcome(CASES[name], GAPPY.format("'nan'::DOUBLE"))
    assert_same(added(name, with_nan), added(name, expected(name, GAPPY.format("NULL"))))
    assert "column 'x' holds an infinity" in outcome(CASES[name], GAPPY.format("'-inf'::DOUBLE")).refusal


UNITS = [2.0**664, 2.0**-664, 2.0**1018, 2.0**-1018]  # about 1e200, and the ends of the doubles


@for_cases(reads_x)
def test_huge_and_tiny_units_change_only_the_units(name, subtests):
    for unit in share_of(CASES[name], UNITS, 1):

        def in_some_unit(found, plain, unit=unit):
            if not (isinstance(found, float) and isinstance(plain, float)):
                return found == plain
            backs = (found, found / unit, found * unit, found / unit / unit)
            return found in (plain * unit * unit, plain * unit) or any(close(back, plain) for back in backs)

        case = CASES[name].given(eps=literal(12 * unit)) if name == "dbscan" else CASES[name]
        scaled = f"SELECT * REPLACE (x * {literal(unit)} AS x, y * {literal(unit)} AS y) FROM ({CENTRED})"
        with subtests.test(f"{unit:.0e}"):
            found = outcome(case, scaled)
            assert_sound(name, found, 48)
            worded = is_plot(name) or name in ("train", "tree_nodes", "model_sql", "subgroups", "drivers", "drivers-1")
            tied = name in ("hclust_tree", "orh_score")  # the draw among tied merges follows the values
            if not (found.refusal or draws_rows(name) or worded or tied or "reference" in case.arguments):
                assert_same(added(name, found), added(name, expected(name, CENTRED)), in_some_unit)


NUMBER_TYPES = ["UTINYINT", "BIGINT", "HUGEINT", "UHUGEINT", "BIGNUM", "FLOAT", "DECIMAL(4, 1)", "DECIMAL(38, 20)"]


@for_cases(reads_x)
def test_numbers_of_any_type_give_the_same_answer(name, subtests):
    # An explanation quotes each value as its own type writes it, such as 7 or 7.0.
    as_number = "* REPLACE (coalesce(try_cast(value AS DOUBLE)::VARCHAR, value) AS value)"
    select = as_number if name == "explain_predictions" else "*"
    for sql_type in share_of(CASES[name], NUMBER_TYPES, 1):
        with subtests.test(sql_type):
            found = outcome(CASES[name], f"SELECT * REPLACE (x::{sql_type} AS x) FROM base", select)
            assert found.rows, found.refusal
            is_drawn = name in ("folds", "cross_validate", "tune", "trials")  # by the whole row, with its types
            if not (is_drawn or name in ("train", "model_sql") or name.startswith("impute")):
                assert_same(added(name, found), added(name, expected(name, select=select)))


@cache
def extreme_columns():
    """Makes the table `extremes`: the least value, the greatest and NULL of each type that DuckDB has."""
    others = "NULL AS bare_null, ['[1]', '{\"a\": 2}'][1 + kind]::JSON AS json, MAP {'a': nullif(kind, 2)} AS sparse"
    types = "SELECT *, row_number() OVER () - 1 AS kind FROM test_all_types()"
    connection().execute(f"CREATE VIEW extremes AS SELECT *, {others} FROM ({types})")
    return [row[0] for row in connection().execute("DESCRIBE extremes").fetchall() if row[0] != "kind"]


@for_cases()
def test_a_column_of_any_type_in_any_role_gives_an_answer_or_a_refusal(name, subtests):
    case = CASES[name]
    roles = [column for column in [*case.columns, "region"] if column != "y" or "x" not in case.columns]
    pairs = [(role, column) for column in extreme_columns() for role in roles]
    for role, column in share_of(case, pairs, 6):
        rows = f"SELECT base.* REPLACE (extremes.{quote(column)} AS {role}) FROM base JOIN extremes ON id % 3 = kind"
        with subtests.test(f"{column} as {role}"):
            found = outcome(case.by("$region") if role == "region" else case, rows, "COLUMNS(*)::VARCHAR")
            assert found.refusal or not keeps_rows(name) or len(found.rows) == 48


@for_cases(keeps_rows)
def test_columns_of_every_type_pass_through_unchanged(name):
    others = ", ".join(f"extremes.{quote(column)} AS other_{column}" for column in extreme_columns())
    rows, select = f"SELECT base.*, {others} FROM base JOIN extremes ON id % 3 = kind", "COLUMNS('^other_')"
    select = f"{select}::VARCHAR, typeof({select})"
    for case in share_of(CASES[name], [CASES[name], CASES[name].by("$region")], 1):
        assert outcome(case, rows, select).rows == connection().execute(f"SELECT {select} FROM rows").fetchall()


AWKWARD = ["a b", "it's", 'x"y', "select", "größe", "$x", "a.b", "1", "{}", "%s", "\\1", "--", "a\nb", "(,)", " "]
_TEMPLATES = " ".join(path.read_text("utf-8") for path in sorted((SQL_FOLDER / "templates").glob("*.sql")))
_ALIASES = r"\bAS (\w+)|\b(\w+) AS (?:MATERIALIZED )?\(|\b(\w+)\.[\w*]"
_FOUND = {"".join(match) for match in re.findall(_ALIASES, re.sub("--.*", "", _TEMPLATES))}
INNER = sorted({word for word in _FOUND if re.fullmatch(r"[a-z]\w*", word)} | {"reference", "x0", "c0", "rowid"})
INNER = [word for word in INNER if word not in COLUMNS + TABLES + ["base", "extremes"]]


@cache
def results(name):
    """The names of its result's columns, and its inputs', which a group column cannot have."""
    return {column for case in [CASES[name], *CASES[name].inputs.values()] for column in outcome(case).columns}


def _renamed(columns, names):
    return "SELECT " + ", ".join(f"{c} AS {quote(names.get(c, c))}" for c in COLUMNS) + f" FROM {columns}"


@for_cases()
def test_awkward_and_inner_names_work_for_columns_and_tables(name, subtests):
    case, con, plain = CASES[name].by("$region"), connection(), expected(name, grouped=True)
    free = [word for word in AWKWARD + INNER if word not in results(name)]
    old = [*case.columns, "region", *TABLES]
    for start in share_of(CASES[name], range(0, len(free), 3), 2):
        names = dict(zip(old, (free * 2)[start:], strict=False))
        con.execute("BEGIN")
        try:
            con.execute(f"CREATE TABLE {quote(names['clean'])} AS {_renamed('base', names)}")
            con.execute(f"CREATE TABLE {quote(names['lexicon'])} AS {LEXICON}")
            with subtests.test(str(start)):
                found = outcome(case, _renamed("base", names), **names)
                assert len(found.rows) == len(plain.rows), (found.refusal, names)
                if name not in ("train", "tune", "model_sql") and not is_plot(name):
                    numbers = [sorted(v for v in leaves(o.rows) if isinstance(v, float)) for o in (found, plain)]
                    assert numbers[0] == pytest.approx(numbers[1])
        finally:
            con.execute("ROLLBACK")


@for_cases()
def test_inner_names_work_for_group_columns_and_bystanders(name):
    case, plain = CASES[name], expected(name)
    words = [word for word in INNER if word not in results(name)]
    rows = f"SELECT *, {', '.join(f'7 AS {quote(word)}' for word in words)} FROM base"
    grouped = [] if is_plot(name) or "reference" in case.arguments else [case.by(literal(words))]
    for variant in share_of(case, [case, *grouped], 1):
        found = outcome(variant, rows).without(*words)
        assert len(found.rows) == len(plain.rows), found.refusal
        if not draws_rows(name):
            assert_same(found.unordered(), plain.unordered())


@for_cases(lambda name: "source" in CASES[name].arguments)
def test_names_that_duckmine_keeps_for_itself_are_refused(name):
    assert "'__duckmine_row'" in outcome(CASES[name], "SELECT *, 1 AS __duckmine_row FROM base").refusal


WRONG = ["NULL", "0", "-1", "0.5", "1e9", "1e300", "'nan'::DOUBLE", "'inf'::DOUBLE", "(2 ^ 100)::HUGEINT", "true"]
WRONG += ["''", "'nonsense'", "'x'", "'*'", "[]", "[NULL]", "[1, 2]", "['x', 'x']", "[[1]]", "{a: 1}", "MAP {1: 2}"]
WRONG += ["DATE '2020-01-01'", "'\\xFF'::BLOB"]


@for_cases(lambda name: not CASES[name].name or name == "predict-kmeans")
def test_any_argument_gives_an_answer_or_a_refusal(name, subtests):
    case = CASES[name]
    parameters = [p for p in case.declaration.parameters if p.name not in case.declaration.tables]
    pairs = [(parameter, value) for value in WRONG for parameter in parameters]
    for parameter, value in share_of(case, pairs, 6):
        with subtests.test(f"{parameter.name} := {value}"):
            found = outcome(case.given(**{parameter.name: value}))
            assert_sound(name, found, 48)
            if value == "NULL" and parameter.default is REQUIRED:
                assert parameter.name in found.refusal


@for_cases(lambda name: name.startswith("predict"))
def test_any_option_of_a_method_gives_a_model_or_a_refusal(name, subtests):
    case, training = CASES[name], CASES[name].inputs["model"]
    declared = arguments_of(type(all_methods()[case.name]).fit, supplied=("self", "sample", "samples"))
    keys = [("options", key) for key in [*(option.name for option in declared), "balance", "self_train"]]
    keys += [("preprocess", key) for key in ("impute", "standardize", "text")]
    for (argument, key), value in share_of(case, itertools.product(keys, WRONG), 8):
        needed = ", k: 3" * (case.name == "kmeans" and argument == "options" and key != "k")
        changed = training.given(**{argument: f"{{{key}: {value}{needed}}}"})
        with subtests.test(f"{key}: {value}"):
            assert_sound(name, outcome(replace(case, inputs={"model": changed})), 48)


@for_cases()
def test_a_missing_or_unsuitable_table_is_named(name):
    case = CASES[name]
    for table in share_of(case, case.declaration.tables, 1):
        assert outcome(case.given(**{table: "'pg_catalog.pg_am'"})).refusal
        if table in case.arguments and table not in ("reference", "lexicon"):
            assert table in outcome(case.given(**{table: "NULL"})).refusal


@contextmanager
def settings(values):
    connection().execute(";".join(f"SET {name} = {literal(value)}" for name, value in values.items()))
    try:
        yield
    finally:
        connection().execute(";".join(f"RESET {name}" for name in values) + "; SET threads = 1")


@for_cases()
def test_row_order_and_threads_change_nothing(name):
    rows = GAPPY.format("NULL")
    with settings({"threads": 3}):
        shuffled = outcome(CASES[name], f"{rows} ORDER BY hash(id)")
    assert_same(shuffled.unordered(), expected(name, rows).unordered())


@for_cases(lambda name: not is_plot(name))
def test_by_equals_separate_calls(name):
    case = CASES[name]
    together = expected(name, grouped=True)
    place = together.columns.index("region")
    for region in share_of(case, ["north", "nörth"], 1):
        connection().execute(f"CREATE OR REPLACE TABLE part AS FROM base WHERE region = '{region}'")
        part = Outcome(together.columns, [row for row in together.rows if row[place] == region])
        alone = outcome(case, "FROM part", clean="part")
        assert_same(part.without("region").unordered(), alone.without("region").unordered())


@for_cases()
def test_the_connections_settings_change_nothing(name, subtests):
    gaps = "if(id % 7 = 3, NULL, x) AS x, if(id % 11 = 0, NULL, region) AS region, if(id = 4, NULL, color) AS color"
    rows = f"SELECT * REPLACE ({gaps}) FROM base"
    for grouped in share_of(CASES[name], [False, True], 2):
        plain = expected(name, rows, grouped)
        for key in [SETTINGS, *share_of(CASES[name], SETTINGS, 0)]:
            with subtests.test(f"{'all' if key is SETTINGS else key} {grouped}"):
                connection().execute(f"CREATE OR REPLACE TABLE held AS {rows}")
                with settings(SETTINGS if key is SETTINGS else {key: SETTINGS[key]}):
                    assert_same(outcome(CASES[name].by("$region") if grouped else CASES[name], "FROM held"), plain)


def sampled_tables(name):
    return sorted({"rows", "clean"} & set(re.findall(r"\$(\w+)", " ".join(CASES[name].arguments.values()))))


@for_cases(sampled_tables)
def test_a_source_is_read_once(name):
    """Each read of the sample would draw other rows, and a LIMIT tempts DuckDB to read a CTE again for each use."""
    con, reads = connection(), []
    con.create_function("counted", lambda row: reads.append(row) or True, ["INTEGER"], "BOOLEAN", side_effects=True)
    try:
        for case in [CASES[name], CASES[name].by("$region")]:
            con.execute("CREATE OR REPLACE TABLE rows AS FROM base")
            for table, making in case.inputs.items():
                con.execute(f"CREATE OR REPLACE TABLE made_{table} AS {making.sql()}")
            alone = replace(case, inputs={})
            for table in sampled_tables(name):
                sql = alone.sql(**{table: "sampled"}, **{each: f"made_{each}" for each in case.inputs})
                reads.clear()
                con.execute(
                    f"WITH sampled AS (FROM base WHERE counted(id)) FROM ({sql}) ORDER BY 1 LIMIT 1000"
                ).fetchall()
                assert sorted(reads) == list(range(48))
                plan = con.execute(
                    f"EXPLAIN WITH sampled AS (FROM base USING SAMPLE 40 ROWS) FROM ({sql}) ORDER BY 1 LIMIT 1000"
                )
                draws = len(re.findall("reservoir.sample", plan.fetchall()[0][1], re.IGNORECASE))
                assert draws == list(case.arguments.values()).count(f"${table}")  # once for each argument that names it
    finally:
        con.remove_function("counted")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A file in which no value is written as DuckDB would write it."""
    path = tmp_path_factory.mktemp("sweep") / "rows.csv"
    day = "strftime(DATE '2020-01-13' + basket, '%d/%m/%Y')"
    written = f"printf('%.2f', x) AS x, if(hit, 'Yes', 'No') AS hit, {day} AS basket"
    connection().execute(f"COPY (SELECT * REPLACE ({written}) FROM base) TO '{path}'")
    return path


def roles_of_a_flag(case):
    return ["hit"] if "hit" in case.columns else [role for role in ("x", "color") if role in case.columns]


@pytest.mark.parametrize("name, flag_as", [(name, role) for name in CASES for role in roles_of_a_flag(CASES[name])])
def test_a_csv_file_gives_the_answer_of_its_table(name, saved, flag_as):
    con, case, role = connection(), CASES[name], {flag_as: "hit"}
    con.execute(f"CREATE OR REPLACE VIEW file AS FROM '{saved}'")
    assert_same(run(con, case.sql(rows="file", **role), case.functions), outcome(case, "FROM file", **role))
