"""Every platform gives the same answers, and predicts the same with a model that another has trained.

Each platform leaves its answers in the folder DUCKMINE_TEST_ANSWERS, and compares them with all others there.
"""

import os
import sysconfig
from pathlib import Path

import pytest
from model_cases import SMALL, assert_same_predictions, load_mixed, train
from sweep_calls import Outcome, assert_same

import duckmine
from duckmine.plan.sql import literal

FOLDER = os.environ.get("DUCKMINE_TEST_ANSWERS")
pytestmark = pytest.mark.skipif(not FOLDER, reason="`make platforms` runs this")

EXAMPLES = dict(duckmine.connect().sql("SELECT name, example FROM duckmine_functions()").fetchall())
# Pillow measures letters a little differently on each system, so a cloud has its words in other places.
READINGS = {"plot_wordcloud": "SELECT regexp_extract_all(decode(image), '>([^<]+)</text>', 1) AS words FROM ({})"}
PREDICTED = "SELECT prediction, {shares} FROM predict('{database}.rows', '{database}.model_{method}') ORDER BY id"


def predictions(database, method):
    has_classes = SMALL[method][0] == "kind"
    return PREDICTED.format(shares="probabilities" if has_classes else "NULL", database=database, method=method)


@pytest.fixture(scope="module")
def platforms():
    """A connection that has this platform's answers as `own`, and the names under which it has the others'."""
    Path(FOLDER).mkdir(parents=True, exist_ok=True)
    own = Path(FOLDER, f"{sysconfig.get_platform()}.duckdb")
    own.unlink(missing_ok=True)
    others = sorted(Path(FOLDER).glob("*.duckdb"))
    with duckmine.connect() as con:
        con.execute(f"SET TimeZone = 'UTC'; ATTACH {literal(str(own))} AS own; USE own")
        load_mixed(con, count=3000)
        for number, other in enumerate(others):
            con.execute(f"ATTACH {literal(str(other))} AS other{number} (READ_ONLY)")
        yield con, [f"other{number}" for number in range(len(others))]


def those_with(con, others, table):
    holders = con.execute("SELECT database_name FROM duckdb_tables() WHERE table_name = ?", [table]).fetchall()
    return [other for other in others if (other,) in holders] or pytest.skip("no other platform has answered yet")


def outcome(con, table):
    rows = con.table(table)
    return Outcome(rows.columns, rows.fetchall()).unordered()


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_gives_the_same_answer(platforms, name):
    if name == "embed":
        pytest.importorskip("onnxruntime")
    con, others = platforms
    con.execute(f"CREATE TABLE result_{name} AS {READINGS.get(name, '{}').format(EXAMPLES[name])}")
    for other in those_with(con, others, f"result_{name}"):
        assert_same(outcome(con, f"own.result_{name}"), outcome(con, f"{other}.result_{name}"))


@pytest.mark.parametrize("method", SMALL)
def test_a_model_predicts_the_same_wherever_it_is_trained_or_used(platforms, method):
    con, others = platforms
    con.execute(f"CREATE TABLE model_{method} AS {train(method)}")
    con.execute(f"CREATE TABLE predicted_{method} AS {predictions('own', method)}")
    for other in those_with(con, others, f"predicted_{method}"):
        there = con.table(f"{other}.predicted_{method}").fetchall()
        assert_same_predictions(con.sql(predictions(other, method)).fetchall(), there)
        assert_same_predictions(con.table(f"own.predicted_{method}").fetchall(), there)
