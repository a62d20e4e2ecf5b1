"""Models that every later version must still read, with the predictions that they gave.

Run this file to store the cases that have no files yet. It never replaces one. It also writes `model_sql`'s text for
the databases that CI does not run.
"""

import re
from pathlib import Path

from model_cases import SMALL, load_mixed, train

import duckmine

FOLDER = Path(__file__).parents[1] / "fixtures" / "models"
_NOT_IN_FORMAT_1 = ["regression_boosting", "classification_boosting", "isolation_forest"]
CASES = {method: train(method) for method in SMALL if method not in _NOT_IN_FORMAT_1} | {
    "kmeans": train("kmeans").replace(", 'color'", ""),
    "median": train("logistic_regression", extra=", {impute: 'median', standardize: true}"),
    "knn": train("linear_regression", extra=", {impute: 'knn', k: 3}"),
    "regression": train("linear_regression", extra=", {impute: 'regression'}"),
    "text": "FROM train('rows', ['body', 'bag', 'pair', 'day'], 'kind', 'naive_bayes', "
    "preprocess := {text: 'body', stem: true, weight: 'tfidf'})",
}
CASES |= {f"{name}_2": sql for name, sql in CASES.items()}  # those without a number are of format 1
CASES |= {f"{method}_2": train(method) for method in _NOT_IN_FORMAT_1}
CASES["kmeans_mixed_2"] = train("kmeans", extra=", {log: 'z'}")
CASES["tuned_2"] = (
    "FROM tune('rows', ['x', 'bag', 'day'], 'kind', "
    "grid := {leaves: [2, 3]}, options := {rounds: 5, min_leaf: 5}, categorical := 'day')"
)
CASES["entities_3"] = "FROM train('rows', ['x', 'color'], 'kind', options := {rounds: 4}, together := 'z')"
CASES["weighted_3"] = "FROM train('rows', ['x', 'color'], 'amount', options := {rounds: 4}, weight := 'z')"
CASES["words"] = "FROM train('noted', 'note', 'kind', 'naive_bayes', preprocess := {text: 'note', language: 'turkish'})"
CASES["pattern"] = r"FROM train('noted', 'note', 'kind', 'naive_bayes', preprocess := {text: 'note', pattern: '\w+'})"
NOTES = "SELECT *, ['IŞIK café', '東京に行く ışık', 'ser\xadvice don´t'][1 + z % 3] AS note FROM '{}/rows.parquet'"

DIALECT_FOLDER = FOLDER.parent / "dialects"
# The values of x in training, further ones in the new rows, and the arguments of `train`.
DIALECT_CASES = {
    "floats": ("[0.1, 0.2, 0.7]::FLOAT[]", "[0.3, NULL]", "'y', 'linear_regression', categorical := 'x'"),
    "list": ("[[1, 5], [2, 3], [4, 4]]::DOUBLE[][]", "[[9, 1]]", "'y', 'linear_regression'"),
    "nan": ("[1, 2, 3]::DOUBLE[]", "['nan'::DOUBLE, NULL]", "'y', 'regression_tree', {min_split: 2}"),
    "cases": ("['a', 'A', 'b']", "['B ', 'á', NULL]", "'y', 'linear_regression', categorical := 'x'"),
    "spellings": ("['東京', 'Émile', 'a\\''${x}']", "[' 東京', 'ÉMILE', 'Emile']", "'y', 'linear_regression'"),
    "spaces": ("['north', 'ÉCOLE', 'it']", "[e'north\\r', e'\\tNorth', 'north\xa0', 'IT']", "'y', 'linear_regression'"),
    "instants": (
        "['2024-01-01 00:00Z', '2024-01-01 05:00Z', '2024-07-01 12:00Z']::TIMESTAMPTZ[]",
        "['2024-01-01 01:00Z'::TIMESTAMPTZ]",
        "'y', 'regression_tree', {min_split: 2}",
    ),
    "booleans": ("[true, false, false]", "[NULL]", "'hit', 'naive_bayes'"),
    "days": ("['2020-01-01', '2020-02-01', '1960-03-01']::DATE[]", "[NULL]", "'y', 'linear_regression'"),
}


def load_dialect_case(con, name):
    """The model `m`, and the table `new`."""
    known, further, arguments = DIALECT_CASES[name]
    con.execute(f"""
        CREATE OR REPLACE TABLE t AS
            SELECT range id, ({known})[1 + id % 3] x, 4 ^ (id % 3) y, id % 3 = 0 hit FROM range(6);
        CREATE OR REPLACE TABLE m AS FROM train('t', 'x', {arguments});
        CREATE OR REPLACE TABLE new AS SELECT id, x FROM t;
        INSERT INTO new SELECT 9 + row_number() OVER (), x FROM unnest({further}) u(x)""")


def dialect_text(con, dialect):
    """Numbers are cut to 9 digits, and the tiniest to 0, as processors differ in the last."""
    lines = []
    for name in DIALECT_CASES:
        load_dialect_case(con, name)
        if (name, dialect) != ("list", "mysql"):
            [(sql,)] = con.execute("FROM model_sql('m', ?)", [dialect]).fetchall()
            lines.append(
                f"-- {name}\n" + re.sub(r"\d+\.\d+e-?\d+", lambda n: f"{round(float(n[0]), 12):.9g}", sql) + "\n"
            )
    return "".join(lines)


def store_missing(con):
    load_mixed(con, "plain", 120)
    con.sql("""CREATE TABLE rows AS SELECT *, 'Running ' || color || ' boxes ' || z body, MAP {'k' || shop: z} bag,
        [z, x] pair, DATE '2020-01-01' + id::INTEGER AS day FROM plain""")
    queries = {"rows": "SELECT * REPLACE (if(id % 9 = 0, 'teal', color) AS color) FROM rows LIMIT 40"}
    con.sql(f"CREATE VIEW noted AS {NOTES.format(FOLDER)}")
    for name, sql in CASES.items():
        predicted = f"predict('noted', '{FOLDER}/{name}.parquet')"
        queries |= {name: sql, f"{name}_predictions": f"SELECT prediction, probabilities FROM {predicted}"}
    for name, sql in queries.items():
        if not (path := FOLDER / f"{name}.parquet").exists():
            con.sql(sql).write_parquet(str(path), compression="zstd")


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    store_missing(duckmine.connect())
    for dialect in ("mysql", "spark", "clickhouse"):
        (DIALECT_FOLDER / f"{dialect}.sql").write_text(dialect_text(duckmine.connect(), dialect), "utf-8")
