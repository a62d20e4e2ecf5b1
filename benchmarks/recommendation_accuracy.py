"""`python -m benchmarks.recommendation_accuracy FILE ...` prints NDCG at 10 beside popularity's and implicit's ALS.

Each file has `user`, `item` and the boolean `is_test`. A test row counts unless its user has had the item before.
"""

import click
import pyarrow as pa

import duckmine
from benchmarks.jobs_people import implicit_als, ndcg

POPULAR = """
    SELECT "user", item, row_number() OVER (PARTITION BY "user" ORDER BY users DESC, item) AS rank
    FROM (SELECT DISTINCT "user" FROM history)
    CROSS JOIN (SELECT item, count(DISTINCT "user") AS users FROM history GROUP BY item ORDER BY 2 DESC, 1 LIMIT 500)
    ANTI JOIN history USING ("user", item)"""


@click.command()
@click.argument("files", nargs=-1, required=True)
def main(files):
    print("| file | popularity | implicit's ALS | recommend_for |\n|---|--:|--:|--:|")
    for file in files:
        with duckmine.connect() as con:
            con.execute("SET enable_progress_bar = false")
            con.execute("CREATE TABLE lines AS FROM query_table(?)", [file])
            con.execute("CREATE TABLE history AS FROM lines WHERE NOT is_test")
            con.execute('CREATE TABLE later AS FROM lines ANTI JOIN history USING ("user", item)')
            con.execute(f"CREATE TABLE popular AS {POPULAR}")
            con.from_arrow(pa.table(implicit_als(con))).create("als")
            con.execute("CREATE TABLE ours AS FROM recommend_for('history', 'item', 'user')")
            print(f"| {file} |", " | ".join(f"{ndcg(con, name):.3f}" for name in ("popular", "als", "ours")), "|")


main()
