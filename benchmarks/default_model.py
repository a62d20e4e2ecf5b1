"""`python -m benchmarks.default_model FOLDER` judges `train`'s defaults on one thread, against recorded figures.

The folder has a Parquet file for each table, with `target` and `is_test`, and a `peers.csv` of losses and times.
"""

import sys
import time
from pathlib import Path
from statistics import geometric_mean

import duckmine

LOSSES = {"log_loss": "-avg(ln(probabilities[target::VARCHAR]))", "rmse": "sqrt(avg((prediction - target) ^ 2))"}


def loss_and_seconds(con, path, metric):
    con.execute("CREATE OR REPLACE TABLE rows AS FROM read_parquet(?)", [str(path)])
    con.execute("CREATE OR REPLACE VIEW training AS SELECT * EXCLUDE (is_test) FROM rows WHERE NOT is_test")
    listed = [name for name, kind, *_ in con.sql("DESCRIBE training").fetchall() if kind == "VARCHAR"]
    listed += ["target"] * (metric == "log_loss")
    for _ in range(2):  # the first compiles
        start = time.process_time()
        con.execute(
            "CREATE OR REPLACE TABLE model AS FROM train('training', '*', 'target', categorical := ?)", [listed]
        )
    seconds = time.process_time() - start
    return con.sql(f"SELECT {LOSSES[metric]} FROM predict('rows', 'model') WHERE is_test").fetchall()[0][0], seconds


def main(folder):
    con = duckmine.connect(config={"threads": 1}).execute("SET enable_progress_bar = false")
    query = """SELECT name, metric, catboost.loss, lightgbm.loss, catboost.cpu_seconds
        FROM (FROM read_csv($1) WHERE peer = 'catboost') catboost
        JOIN (FROM read_csv($1) WHERE peer = 'lightgbm') lightgbm USING (name, metric) ORDER BY name"""
    print("| table | loss over CatBoost's | over LightGBM's | seconds | over CatBoost's |\n|---|--:|--:|--:|--:|")
    ratios = []
    for name, metric, catboost, lightgbm, their_seconds in con.execute(query, [str(folder / "peers.csv")]).fetchall():
        loss, seconds = loss_and_seconds(con, folder / f"{name}.parquet", metric)
        ratios.append((loss / catboost, loss / lightgbm, seconds, seconds / their_seconds))
        print("| {} | {:.3f} | {:.3f} | {:.2f} | {:.2f} |".format(name, *ratios[-1]))
    print(
        "| geometric mean | {:.3f} | {:.3f} | {:.2f} | {:.2f} |".format(*map(geometric_mean, zip(*ratios, strict=True)))
    )


main(Path(sys.argv[1]))
