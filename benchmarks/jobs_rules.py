"""Itemsets, rules and recommendations."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from benchmarks.harness import Race, job


def load_sparse(con, baskets=1_000_000, items=10_000):
    """Baskets of about 10 Zipf items; a third also hold one of 200 planted patterns of 3 to 6."""
    random = np.random.default_rng(0)
    weights = 1 / np.arange(1, items + 1)
    owners = np.repeat(np.arange(baskets), 1 + random.poisson(8, baskets))
    drawn = random.choice(items, len(owners), p=weights / weights.sum())
    patterns = np.where(np.arange(6) < random.integers(3, 7, (200, 1)), random.integers(items, size=(200, 6)), -1)
    planted = patterns[random.integers(200, size=baskets // 3)]
    rows, places = np.nonzero(planted >= 0)
    lines = np.sort(np.concatenate([owners * items + drawn, rows * 3 * items + planted[rows, places]]))
    store(con, *np.divmod(lines[np.diff(lines, prepend=-1) > 0], items))  # many times quicker than np.unique
    return baskets


def load_dense(con, baskets=10_000, attributes=24):
    """Each basket has one of four skewed values of every attribute, and follows one of three profiles."""
    random = np.random.default_rng(0)
    profiles = random.choice(4, (3, attributes), p=[0.8, 0.1, 0.05, 0.05])[random.integers(3, size=baskets)]
    values = np.where(random.random(profiles.shape) < 0.8, profiles, random.integers(4, size=profiles.shape))
    store(con, np.repeat(np.arange(baskets), attributes), (values + 4 * np.arange(attributes)).ravel())
    return baskets


def store(con, baskets, items):
    con.from_arrow(pa.table({"basket": baskets.astype(np.int32), "item": items.astype(np.int32)})).create("lines")


def fetch_baskets(con):
    """Offsets and items. The peers are spared a sort, since the table is known to be in order of basket."""
    table = con.sql("FROM lines").to_arrow_table()
    baskets, items = table["basket"].to_numpy(), table["item"].to_numpy()
    starts = np.flatnonzero(baskets[1:] != baskets[:-1]) + 1
    return np.concatenate([[0], starts, [len(items)]]).astype(np.int32), items


def rusket_itemsets(con, method, min_count):
    from rusket import _rusket

    offsets, items = fetch_baskets(con)
    counts, starts, found = getattr(_rusket, f"{method}_from_csr")(offsets, items, int(items.max()) + 1, min_count)
    return {"items": pa.ListArray.from_arrays(starts.astype(np.int32), found.astype(np.int32)), "count": counts}


def pyfim_rules(con, min_count):
    import fim

    offsets, items = fetch_baskets(con)
    flat = items.tolist()
    baskets = [flat[start:stop] for start, stop in itertools.pairwise(offsets.tolist())]
    # Mode "o" applies the support to both sides together, as everyone else does.
    rules = fim.fpgrowth(baskets, target="r", supp=-min_count, conf=50, zmin=2, report="acl", mode="o")
    names = ["consequent", "antecedent", "count", "confidence", "lift"]
    return {name: pa.array([rule[place] for rule in rules]) for place, name in enumerate(names)}


def same_rows(con, ours, theirs):
    digest = "SELECT count(*), sum(hash({}, count::BIGINT)) FROM {}"
    return con.sql(digest.format(ours, "ours")).fetchall() == con.sql(digest.format(theirs, "theirs")).fetchall()


def itemsets_race(con, min_count, methods):
    return Race(
        f"FROM itemsets('lines', 'item', 'basket', min_count := {min_count})",
        {f"rusket {method}": partial(rusket_itemsets, con, method, min_count) for method in methods},
        lambda _: same_rows(con, "items", "list_sort(items)"),
    )


def rules_race(con, min_count):
    return Race(
        f"FROM assoc_rules('lines', 'item', 'basket', min_count := {min_count})",
        {"pyfim": partial(pyfim_rules, con, min_count)},
        lambda _: same_rows(con, "antecedent, consequent[1]", "list_sort(antecedent::INTEGER[]), consequent::INTEGER"),
    )


DENSE_SUPPORT = 0.135


@job("itemsets, 1M baskets, 10k items, support 0.001", target=3)
def sparse_itemsets(con):
    # Its Eclat takes several times as long on these.
    return itemsets_race(con, load_sparse(con) // 1000, ["fpgrowth"])


@job("itemsets, dense, 290k results", target=2)
def dense_itemsets(con):
    return itemsets_race(con, round(load_dense(con) * DENSE_SUPPORT), ["eclat", "fpgrowth"])


@job("rules, 1M baskets, 10k items, support 0.001", target=3)
def sparse_rules(con):
    return rules_race(con, load_sparse(con) // 1000)


@job("rules, dense", target=3)
def dense_rules(con):
    return rules_race(con, round(load_dense(con) * DENSE_SUPPORT))


@job("the 1,000 most frequent rules, 1M baskets", target=2)
def most_frequent_rules(con):
    """The peer has no such option, so it is told the count that duckmine has to find."""
    load_sparse(con)
    sql = "FROM assoc_rules('lines', 'item', 'basket', most_frequent := 1000)"
    ((least,),) = con.sql(f"SELECT min(count) {sql}").fetchall()
    return replace(rules_race(con, least), sql=sql)


@job("recommend, 1M baskets x 10,000 rules", target=2)
def recommendations(con):
    load_sparse(con)
    con.execute("""
        CREATE TABLE rules AS FROM assoc_rules('lines', 'item', 'basket', 0.001, min_confidence := 0.1)
        ORDER BY count DESC, antecedent, consequent LIMIT 10000""")
    return Race("FROM recommend('lines', 'item', 'rules', 'basket')", {}, lambda _: True)
