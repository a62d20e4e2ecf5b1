import math
from collections import defaultdict

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array, random_array

import duckmine
from duckmine.kernels.compile.sparse_rows import SparseRows
from duckmine.kernels.recommendations import blending
from duckmine.kernels.recommendations.relations import ease, relate
from duckmine.kernels.recommendations.scoring import Weights, best_items, padded_zeros, reasons_for, scores_by

OFFERS = "recommend_for('history', 'item', 'user'{})"


def rows(con, query):
    return con.sql(query).fetchall()


def load_tastes(con, users=600, items=120, tastes=6):
    """`history` and `later`. Users mostly take the items whose number is theirs modulo `tastes`."""
    random = np.random.default_rng(0)
    user = random.integers(users, size=users * 10)
    own = (items // tastes * random.random(len(user)) ** 2).astype(int) * tastes + user % tastes
    item = np.where(random.random(len(user)) < 0.85, own, random.integers(items, size=len(user)))
    lines = pa.table({"user": user, "item": item, "amount": random.integers(1, 9, len(user)) / 10})
    con.from_arrow(lines[users:]).create("history")
    con.from_arrow(lines[:users]).create("drawn")
    con.execute('CREATE TABLE later AS FROM drawn ANTI JOIN history USING ("user", item)')


def ndcg(con, offers, actual="later"):
    query = f"WITH offers AS ({offers}) SELECT ndcg FROM recommendation_metrics('offers', '{actual}', 'item', 'user')"
    return rows(con, query)[0][0]


POPULAR = """
    SELECT "user", item, row_number() OVER (PARTITION BY "user" ORDER BY n DESC, item) AS rank
    FROM (SELECT DISTINCT "user" FROM history)
    CROSS JOIN (SELECT item, count(DISTINCT "user") AS n FROM history GROUP BY item ORDER BY n DESC, item LIMIT 1000)
    ANTI JOIN history USING ("user", item)"""


def test_movielens_reaches_the_best_tuned_peer(con, shared):
    shared("data/movielens.parquet")
    con.execute(
        "CREATE VIEW history AS FROM movielens WHERE NOT is_test; CREATE VIEW later AS FROM movielens WHERE is_test"
    )
    assert ndcg(con, POPULAR) == pytest.approx(0.140, abs=0.001)
    assert ndcg(con, f"FROM {OFFERS.format('')}") >= 0.275


@pytest.mark.parametrize("head", [4096, 20])
def test_it_finds_each_users_taste_inside_and_outside_the_head(con, monkeypatch, head):
    monkeypatch.setattr(blending, "_MOST_IN_HEAD", head)
    load_tastes(con)
    con.execute(f"CREATE TABLE offers AS FROM {OFFERS.format(', top := 5')}")
    assert ndcg(con, "FROM offers") > 2 * ndcg(con, POPULAR)
    assert rows(con, 'SELECT avg((item % 6 = "user" % 6)::INTEGER) > 0.9 FROM offers') == [(True,)]
    assert rows(con, 'SELECT avg((because % 6 = "user" % 6)::INTEGER) > 0.9 FROM offers') == [(True,)]
    assert not rows(con, 'FROM offers SEMI JOIN history USING ("user", item)')
    assert not rows(con, 'SELECT "user", because FROM offers EXCEPT SELECT "user", item FROM history')
    lists = rows(con, 'SELECT list(rank ORDER BY rank), list(score ORDER BY rank) FROM offers GROUP BY "user"')
    assert len(lists) == rows(con, 'SELECT count(DISTINCT "user") FROM history')[0][0]
    assert all(ranks == [1, 2, 3, 4, 5] and scores == sorted(scores, reverse=True) for ranks, scores in lists)


def test_where_tastes_tell_nothing_it_does_as_well_as_popularity(con):
    con.execute("""
        CREATE TABLE drawn AS
        SELECT range % 2000 AS "user", floor(100 * (hash(range) / 2 ^ 64) ^ 3)::INTEGER AS item, range < 4000 AS is_late
        FROM range(16_000);
        CREATE TABLE history AS FROM drawn WHERE NOT is_late;
        CREATE TABLE later AS FROM drawn ANTI JOIN history USING ("user", item)""")
    assert ndcg(con, f"FROM {OFFERS.format('')}") > 0.97 * ndcg(con, POPULAR)


def test_with_time_it_learns_that_what_goes_together_in_one_order_does_not_foretell_the_next(con):
    con.execute("""
        CREATE TABLE lines AS SELECT customer_id AS "user", product AS item, ordered_on FROM duckmine_demo('orders');
        CREATE TABLE history AS FROM lines WHERE ordered_on < '2026-10-01';
        CREATE TABLE later AS FROM lines SEMI JOIN history USING ("user") ANTI JOIN history USING ("user", item)""")
    timeless, timed = (ndcg(con, f"FROM {OFFERS.format(each)}") for each in ("", ", time := 'ordered_on'"))
    assert timeless < 0.98 * ndcg(con, POPULAR) < timed


def test_popular_items_fill_a_short_list_and_have_no_reason(con):
    con.execute("""
        CREATE TABLE history AS SELECT "user", unnest(items) AS item FROM (VALUES
            ('ann', ['tea', 'jam']), ('bob', ['tea', 'jam']), ('cat', ['tea', NULL]), ('dan', ['rope']), (NULL, ['hat'])
        ) v("user", items)""")
    assert rows(con, f'SELECT "user", item, because FROM {OFFERS.format(", top := 1_000_000_000")}') == [
        ("ann", "rope", None),
        ("bob", "rope", None),
        ("cat", "jam", "tea"),
        ("cat", "rope", None),
        ("dan", "tea", None),
        ("dan", "jam", None),
    ]


def test_a_user_who_shares_nothing_gets_the_best_sellers_and_a_robot_spoils_nothing(con):
    load_tastes(con)
    before = ndcg(con, f"FROM {OFFERS.format('')}")
    con.execute("INSERT INTO history VALUES (-1, -1, 1); INSERT INTO history SELECT -2, range, 1 FROM range(1500)")
    con.execute(f"CREATE TABLE offers AS FROM {OFFERS.format('')}")
    assert ndcg(con, "FROM offers") > 0.95 * before
    best_sellers = rows(con, f'SELECT item, NULL FROM ({POPULAR}) WHERE "user" = -1 ORDER BY rank LIMIT 10')
    assert rows(con, 'SELECT item, because FROM offers WHERE "user" = -1') == best_sellers


def test_a_guest_who_has_every_item_spoils_nothing(con, monkeypatch):
    monkeypatch.setattr(blending, "_MOST_IN_HEAD", 256)
    load_tastes(con)
    before = ndcg(con, f"FROM {OFFERS.format('')}")
    con.execute("INSERT INTO history SELECT -1, range, 1 FROM range(20_000)")
    assert ndcg(con, f"FROM {OFFERS.format('')}") > 0.95 * before


def test_of_equally_strong_neighbours_the_walk_keeps_the_first():
    offsets, columns, _ = relate(csr_array(np.ones((2, 1000), np.float32)), 8).walk
    assert sorted(columns[offsets[50] : offsets[51]]) == [*range(50), *range(51, 101)]


def test_long_histories_relate_only_the_items_of_one_piece(monkeypatch):
    monkeypatch.setattr("duckmine.kernels.recommendations.relations._LONGEST_IN_ONE_PIECE", 20)
    owned = np.zeros((2, 40), np.float32)
    owned[0] = 1
    owned[1, [0, 1]] = 1
    offsets, columns, _ = relate(csr_array(owned), 8).walk
    assert set(columns[offsets[0] : offsets[1]]) == {1, *range(4, 40, 4)}
    assert set(columns[offsets[7] : offsets[8]]) == set(range(3, 40, 4)) - {7}


def test_repeats_offer_first_what_a_user_keeps_buying(con):
    load_tastes(con)
    con.execute('INSERT INTO history SELECT DISTINCT "user", "user" * 7 % 120, range + 1 FROM history, range(6)')
    first = f"FROM {OFFERS.format(', top := 1, repeats := true')}"
    assert rows(con, f'SELECT avg((item = "user" * 7 % 120 AND because = item)::INTEGER) > 0.95 {first}') == [(True,)]


def test_a_weight_counts_as_so_many_rows_in_any_unit_and_a_return_undoes_it(con):
    load_tastes(con)
    con.execute("CREATE TABLE copies AS FROM history, range(8) WHERE range < round(10 * amount)")
    weighted = f'SELECT "user", item, rank FROM {OFFERS.format(", weight := $$amount$$")}'
    con.execute("UPDATE history SET amount = round(10 * amount) * 1024")
    assert rows(con, weighted) == rows(con, "SELECT \"user\", item, rank FROM recommend_for('copies', 'item', 'user')")
    con.execute("INSERT INTO history VALUES (-1, 0, 9000), (-1, 0, -9000), (-1, 1, 4000), (-2, 0, 0)")
    offers = rows(con, f'SELECT "user", item, because FROM {OFFERS.format(", weight := $$amount$$")} WHERE "user" < 0')
    assert len(offers) == 20 and all(item != 0 and because != 0 for _, item, because in offers)
    assert all(item % 6 == 1 for user, item, _ in offers[10:15])


def test_row_order_threads_and_groups_change_nothing(con):
    load_tastes(con, users=5000)
    call = ", weight := 'amount', repeats := true, time := 'amount'"
    con.execute("SET threads = 1")
    alone = rows(con, f"FROM {OFFERS.format(call)}")
    con.execute("""
        SET threads = 4;
        CREATE OR REPLACE TABLE history AS
        FROM (SELECT *, 1 AS shop FROM history UNION ALL SELECT "user" - 9, item * 3, amount, 2 FROM later)
        ORDER BY hash("user", item, amount)""")
    assert rows(con, f"SELECT * EXCLUDE (shop) FROM {OFFERS.format(call + ', by := $$shop$$')} WHERE shop = 1") == alone


def test_a_large_catalogue_needs_no_square_of_memory(con, monkeypatch):
    monkeypatch.setattr(blending, "_MOST_IN_HEAD", 256)
    con.execute("""
        SET memory_limit = '200MB';
        CREATE TABLE history AS SELECT range // 2 AS "user", range // 4 * 3 + [0, 1, 0, 2][1 + range % 4] AS item
        FROM range(160_000)""")
    expected = '"user" // 2 * 3 + 2 - "user" % 2'
    query = (
        f"SELECT count(*), bool_and(item = {expected} AND because = item // 3 * 3) FROM {OFFERS.format(', top := 1')}"
    )
    assert rows(con, query) == [(80_000, True)]


def test_columns_keep_their_types(con):
    con.execute("""
        CREATE TABLE history AS
        SELECT DATE '2020-01-01' + (range % 5)::INTEGER AS "user", (range % 7)::DECIMAL(3, 1) AS item FROM range(12)""")
    assert list(map(str, con.sql(f"FROM {OFFERS.format('')}").types)) == [
        "DATE", "DECIMAL(3,1)", "INTEGER", "DOUBLE", "DECIMAL(3,1)"
    ]  # fmt: skip


def test_two_spellings_and_lists_are_refused(con):
    con.execute("CREATE TABLE history AS FROM (VALUES ('a', 'Tea', [1]), ('A', 'tea', [2])) v(\"user\", item, items)")
    with pytest.raises(duckdb.Error, match="'item' spells one level in two ways"):
        rows(con, f"FROM {OFFERS.format('')}")
    listed = OFFERS.format(", categorical := 'item'")
    assert rows(con, f'SELECT "user", item FROM {listed}') == [("A", "Tea"), ("a", "tea")]
    with pytest.raises(duckdb.Error, match=r'unnest\("items"\)'):
        rows(con, "FROM recommend_for('history', 'items', 'user')")


def test_ease_is_a_ridge_regression_of_each_item_on_the_others():
    owned = np.random.default_rng(0).random((400, 300)) < np.linspace(0.9, 0.02, 300)
    gram = owned.T.astype(float) @ owned
    weights = ease(gram.astype(np.float32), 0.5, 0)
    penalty = 0.5 * np.average(gram.diagonal(), weights=gram.diagonal())
    for item in (0, 170, 299):
        others = np.arange(300) != item
        expected = np.linalg.solve(gram[others][:, others] + penalty * np.eye(299), gram[others, item])
        assert weights[others, item] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("items", [160, 1500])
def test_the_walk_keeps_the_strongest_neighbours(items):
    owned = np.random.default_rng(0).random((300, items)) < np.linspace(0.5, 0.01, items)
    relations = relate(csr_array(owned.astype(np.float32)), 16)
    together = (owned.T * owned.sum(axis=1) ** -0.4) @ owned * (1 - np.eye(items))
    offsets, columns, values = relations.walk
    for item in (0, 80, items - 1):
        steps = slice(offsets[item], offsets[item + 1])
        kept = np.sort((values * relations.tilt[columns])[steps])
        expected = np.sort(together[item] * relations.tilt)[-len(kept) :]
        assert kept / kept[-1] == pytest.approx(expected / expected[-1], abs=1e-5)


@given(st.integers(0, 10**6), st.sampled_from([3, 40, 900]), st.integers(1, 12), st.sampled_from([-np.inf, 0.5]))
def test_scoring_equals_the_dense_product(seed, items, top, own):
    """Whole numbers and halves, so that sums are exact and ties are many."""
    random, head = np.random.default_rng(seed), min(items, 19)

    def whole(shape, per_row):
        return random_array(shape, density=min(per_row / items, 0.6), format="csr", rng=random).ceil()

    history, sparse = whole((9, items), 6), whole((items, items), 3)
    history.sort_indices()
    sparse.setdiag(0)
    dense = random.integers(-2, 3, (head, head)) * (1 - np.eye(head))
    popularity = np.sort(random.integers(3, size=items))[::-1].astype(np.float32) / 2
    weights = Weights(padded_zeros(head), SparseRows.of(sparse), popularity, np.full(history.nnz, own, np.float32))
    weights.dense[:, :head] = dense
    found, scores = best_items(SparseRows.of(history), weights, top)
    reasons = reasons_for(SparseRows.of(history), weights, found)
    sums = sum(scores_by(SparseRows.of(history), each, found) for each in (weights.dense, weights.sparse))

    matrix = sparse.toarray() + max(own, 0) * np.eye(items)
    matrix[:head, :head] += dense
    for user, owned in enumerate(history.toarray()):
        expected = owned @ matrix + max(owned.sum(), 1) * popularity
        best = [item for item in np.argsort(-expected, kind="stable") if own > 0 or not owned[item]][:top]
        assert found[user].tolist() == best + [-1] * (top - len(best))
        assert scores[user, : len(best)].tolist() == expected[best].tolist()
        given_by = owned[:, None] * matrix[:, best]
        from_others = given_by.sum(axis=0) - max(own, 0) * owned[best]
        assert sums[user].tolist() == from_others.tolist() + [0] * (top - len(best))
        assert reasons[user, : len(best)].tolist() == np.where(given_by.max(0) > 0, given_by.argmax(0), -1).tolist()


METRICS = "FROM recommendation_metrics('offers', 'taken', 'product', 'who'{})"


@pytest.fixture(scope="module")
def lasting():
    with duckmine.connect() as connection:
        yield connection


@given(
    st.dictionaries(st.integers(0, 4), st.lists(st.integers(0, 7), max_size=6)),
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 7)), min_size=1, max_size=15),
    st.integers(1, 5),
)
def test_metrics_equal_their_definitions(lasting, lists, taken, top):
    lasting.execute('CREATE OR REPLACE TABLE offers ("user" INTEGER, item INTEGER, rank BIGINT)')
    lasting.execute(
        "CREATE OR REPLACE TABLE taken AS SELECT unnest(?) AS who, unnest(?) AS product", list(zip(*taken, strict=True))
    )
    for user, items in lists.items():
        lasting.execute(
            "INSERT INTO offers SELECT ?, unnest(?::INTEGER[]), unnest(range(1, ?))", [user, items, len(items) + 1]
        )
    wanted = defaultdict(set)
    for user, item in taken:
        wanted[user].add(item)
    figures = []
    for user, items in wanted.items():
        shown = lists.get(user, [])[:top]
        ranks = [shown.index(item) + 1 for item in items if item in shown]
        ideal = sum(1 / math.log2(rank + 2) for rank in range(min(top, len(items))))
        figures.append([bool(ranks), len(ranks) / len(items), sum(1 / math.log2(rank + 1) for rank in ranks) / ideal])
    anywhere = {item for items in lists.values() for item in items[:top]}
    coverage = np.mean([item in anywhere for item in {item for _, item in taken}])
    expected = len(wanted), *np.mean(figures, axis=0), coverage
    expected = expected if anywhere else (len(wanted), None, None, None, None)
    assert rows(lasting, METRICS.format(f", {top}")) == [pytest.approx(expected)]


def test_metrics_match_by_value_and_by_group(con):
    con.execute("""
        CREATE TABLE offers AS FROM (VALUES ('a', 7, 'Tea', 1), ('b', 7, 'jam', 1), ('b', 7, 'tea', 3))
        v(shop, basket, item, rank);
        CREATE TABLE taken AS FROM (VALUES ('007', ' TEA'), ('8', 'bun'), (NULL, 'jam')) v(who, product)""")
    by_shop = METRICS.format(", by := 'shop'")
    assert rows(con, by_shop) == [("a", 2, 0.5, 0.5, 0.5, 0.5), ("b", 2, 0.5, 0.5, 0.25, 0.5)]
    con.execute("ALTER TABLE taken ADD shop VARCHAR; UPDATE taken SET shop = if(who = '8', 'c', 'B')")
    assert rows(con, by_shop) == [("B", 1, 1, 1, 0.5, 1), ("c", 1, 0, 0, 0, 0)]


@pytest.mark.parametrize(
    "offers, message",
    [
        ('SELECT 1 AS "user", range AS item, 1 AS rank FROM range(2)', "user '1' has two items at one rank"),
        ('SELECT 1 AS "user", 1 AS item, 0 AS rank', "must count 1, 2, 3"),
        ('SELECT 1 AS "user", 1 AS item', "needs a column 'rank'"),
        ('SELECT 1 AS "user", current_date AS item, 1 AS rank', "'item' is DATE, but INTEGER"),
    ],
)
def test_metrics_refuse_what_is_no_ranking(con, offers, message):
    con.execute(f"CREATE TABLE offers AS {offers}; CREATE TABLE taken AS SELECT 1 AS who, 1 AS product")
    with pytest.raises(duckdb.Error, match=message):
        rows(con, METRICS.format(""))


@pytest.mark.parametrize("kind", ["DOUBLE", "FLOAT"])
def test_weights_that_cancel_but_for_rounding_are_not_liked(con, kind):
    bought = "SELECT range // 3 AS who, range % 11 AS item, 1.0 AS weight FROM range(90)"
    offers = []
    for weights in ("[0.1, 0.2, -0.3]", "[1, 2, -3]"):
        returned = f"SELECT range, 99, unnest({weights}) FROM range(20)"
        con.execute(
            f"CREATE OR REPLACE TABLE t AS SELECT who, item, weight::{kind} weight FROM ({bought} UNION ALL {returned})"
        )
        offers.append(con.sql("FROM recommend_for('t', 'who', 'item', weight := 'weight')").fetchall())
    assert offers[0] == offers[1]


def test_no_recommendations_at_all_get_no_figures(con):
    con.execute(
        "CREATE TABLE took AS SELECT 1 AS who, 2 AS item; CREATE TABLE t AS SELECT *, 1 AS rank FROM took LIMIT 0"
    )
    assert con.sql("FROM recommendation_metrics('t', 'took', 'who', 'item')").fetchall() == [
        (1, None, None, None, None)
    ]
