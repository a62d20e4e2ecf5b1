"""Models that every later version must still read, with the predictions that they gave.

Run this file to store the cases that have no files yet. It never replaces one.
"""

from pathlib import Path

from model_cases import SMALL, load_mixed, train

import duckmine

FOLDER = Path(__file__).parent / "fixtures" / "models"
CASES = {method: train(method) for method in SMALL} | {
    "median": train("logistic_regression", extra=", {impute: 'median', standardize: true}"),
    "knn": train("linear_regression", extra=", {impute: 'knn', k: 3}"),
    "regression": train("linear_regression", extra=", {impute: 'regression'}"),
    "text": "FROM train('rows', ['body', 'bag', 'pair', 'day'], 'kind', 'naive_bayes', "
    "preprocess := {text: 'body', stem: true, weight: 'tfidf'})",
}


def store_missing(con):
    load_mixed(con, "plain", 120)
    con.sql("""CREATE TABLE rows AS SELECT *, 'Running ' || color || ' boxes ' || z body, MAP {'k' || shop: z} bag,
        [z, x] pair, DATE '2020-01-01' + id::INTEGER AS day FROM plain""")
    queries = {"rows": "SELECT * REPLACE (if(id % 9 = 0, 'teal', color) AS color) FROM rows LIMIT 40"}
    for name, sql in CASES.items():
        predicted = f"predict('{FOLDER}/rows.parquet', '{FOLDER}/{name}.parquet')"
        queries |= {name: sql, f"{name}_predictions": f"SELECT prediction, probabilities FROM {predicted}"}
    for name, sql in queries.items():
        if not (path := FOLDER / f"{name}.parquet").exists():
            con.sql(sql).write_parquet(str(path), compression="zstd")


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    store_missing(duckmine.connect())
