"""The defaults on real tables, in the races that the other files set on generated ones."""

import math
from dataclasses import replace
from functools import partial

from benchmarks.harness import DATA, Race, shared_job
from benchmarks.jobs_clustering import scikit_kmeans, sse
from benchmarks.jobs_customers import lifetime_race
from benchmarks.jobs_people import recommending_race, topics_race
from benchmarks.jobs_records import linking_race
from benchmarks.jobs_rules import rules_race


def load(con, name, file, select="*"):
    con.read_parquet(str(DATA / file)).select(select).create(name)


@shared_job("kmeans, 53,940 diamonds x 7, k 8", target=2)
def diamonds(con):
    """The peer makes one start, and duckmine several. The features are standardized beforehand."""
    features = ["carat", "depth", "table", "target", "x", "y", "z"]
    scaled = [
        f'("{name}" - avg("{name}") OVER ()) / stddev("{name}") OVER () AS x{place}'
        for place, name in enumerate(features)
    ]
    load(con, "points", "tables/diamonds.parquet", f"row_number() OVER () AS id, {', '.join(scaled)}")
    return Race(
        "SELECT cluster FROM kmeans('points', '*', k := 8, exclude := 'id')",
        {"scikit-learn, float32": partial(scikit_kmeans, con, 8, random_state=0)},
        lambda _: sse(con, "ours") < 1.01 * sse(con, "theirs"),
    )


@shared_job("assoc_rules, 88,162 retail baskets", target=2)
def retail(con):
    load(con, "lines", "retail.parquet")
    [(baskets,)] = con.sql("SELECT count(DISTINCT basket) FROM lines").fetchall()
    return replace(rules_race(con, math.ceil(0.01 * baskets)), sql="FROM assoc_rules('lines', 'item', 'basket')")


@shared_job("recommend_for, 671 users of MovieLens", target=1)
def movies(con):
    load(con, "ratings", "movielens.parquet")
    con.execute("CREATE TABLE history AS FROM ratings WHERE NOT is_test")
    con.execute("CREATE TABLE later AS FROM ratings WHERE is_test")
    return recommending_race(con)


@shared_job("topics, 1,809 BBC articles, k 5", target=2)
def news(con):
    load(con, "documents", "bbc.parquet", "id, category AS subject, text AS body")
    return topics_race(con, 5)


@shared_job("link_records, 25,546 historical figures", target=2)
def figures(con):
    renamed = "truth AS person, dob AS born, birth_place AS town, occupation AS job"
    load(con, "people", "linking/figures.parquet", f"* RENAME ({renamed})")
    return linking_race(con)


@shared_job("lifetime_value, 23,570 customers of CDNOW", target=10)
def cdnow(con):
    """The paper fits the first 39 weeks."""
    load(con, "purchases", "cdnow.parquet")
    con.execute("DELETE FROM purchases WHERE day > '1997-09-30'")
    return lifetime_race(con)
