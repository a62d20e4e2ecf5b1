"""Brute-force itemsets and rules, and random baskets to try them on."""

from collections import Counter
from fractions import Fraction
from itertools import combinations

import numpy as np
import pyarrow as pa


def random_baskets(seed, count=40, items=8):
    """Few items, so that counts tie often. Baskets may be empty or repeat an item."""
    random = np.random.default_rng(seed)
    weights = random.dirichlet(np.ones(items))
    return [random.choice(items, random.integers(10), p=weights).tolist() for _ in range(count)]


def load_baskets(con, baskets, **others):
    """The table `t`, with a list column `items`."""
    con.register("t", pa.table({"items": pa.array(baskets, pa.list_(pa.int32())), **others}))


def subsets(items):
    return [part for size in range(1, len(items) + 1) for part in combinations(sorted(items), size)]


def brute_itemsets(baskets, min_count, kind="all"):
    counts = Counter(part for basket in baskets for part in subsets(set(basket)))
    frequent = {items: count for items, count in counts.items() if count >= min_count}

    def is_covered(items):
        larger = [count for other, count in frequent.items() if set(other) > set(items)]
        return bool(larger) if kind == "maximal" else frequent[items] in larger

    return {items: count for items, count in frequent.items() if kind == "all" or not is_covered(items)}


def brute_rules(baskets, min_count, min_confidence, max_consequent=1):
    """(antecedent, consequent) -> (count, antecedent count, consequent count)"""
    counts = brute_itemsets(baskets, min_count)
    return {
        (left, right): (count, counts[left], counts[right])
        for items, count in counts.items()
        for right in subsets(items)
        if len(right) <= max_consequent
        and (left := tuple(item for item in items if item not in right))
        and Fraction(count, counts[left]) >= Fraction(str(min_confidence))
    }


def mined_itemsets(con, arguments):
    rows = con.sql(f"SELECT items, count FROM itemsets({arguments})").fetchall()
    found = {tuple(items): count for items, count in rows}
    assert len(found) == len(rows)
    return found


def mined_rules(con, arguments):
    columns = "antecedent, consequent, count, antecedent_count, consequent_count"
    rows = con.sql(f"SELECT {columns} FROM assoc_rules({arguments})").fetchall()
    found = {(tuple(left), tuple(right)): tuple(counts) for left, right, *counts in rows}
    assert len(found) == len(rows)
    return found


def differences(con, left, right):
    """How many rows only one of two queries gives."""
    query = "SELECT count(*) FROM ((FROM a EXCEPT ALL FROM b) UNION ALL (FROM b EXCEPT ALL FROM a))"
    return con.sql(f"WITH a AS MATERIALIZED ({left}), b AS MATERIALIZED ({right}) {query}").fetchall()[0][0]
