"""A function lists `seed` exactly if another seed can change its answer."""

import pytest
from sweep_calls import CASES, TABLES_SQL, assert_same, run

import duckmine

with duckmine.connect() as listing:
    LISTED = listing.sql("SELECT name FROM duckmine_functions() WHERE signature LIKE '%seed :=%'").fetchall()
LISTS_SEED = [name for (name,) in LISTED]
ACCEPTS_SEED = [name for name, case in CASES.items() if "seed" in {each.name for each in case.declaration.parameters}]

# Many pairs of these points are equally far apart, so ties decide their clusters.
GRID = "SELECT range AS id, range % 7 AS x, range // 7 AS y, hash(range) % 9 + x AS amount FROM range(49)"
SHOPS = "SELECT range % 20 AS shop, range // 20 AS day, day % 7 + shop + hash(range) % 9 AS units FROM range(2400)"
WORDS = "SELECT string_agg('w' || hash(range) % 150, ' ') AS body FROM range(1500) GROUP BY range // 10"
MANY = "SELECT range % 50 AS x, hash(range) % 100_000 + 1000 * x AS y FROM range(400_000)"
FOREST = "'grid', ['x', 'y'], 'amount', 'regression_forest', options := {trees: 2}"

CALLS_THAT_DRAW = {
    "backtest": "FROM backtest('shops', 'units', 'day', 7, windows := 1, series := 'shop', seed := $seed)",
    "choose_k": "FROM choose_k('grid', ['x', 'y'], max_k := 3, sample := 20, seed := $seed)",
    "column_profile": f"WITH many AS ({MANY}) FROM column_profile('many', target := 'y', seed := $seed)",
    "cross_validate": "FROM cross_validate('grid', 'x', 'amount', 'linear_regression', folds := 2, seed := $seed)",
    "folds": "FROM folds('grid', seed := $seed)",
    "forecast": "FROM forecast('shops', 'units', 'day', 7, series := 'shop', seed := $seed)",
    "hclust": "FROM hclust('grid', ['x', 'y'], k := 5, seed := $seed)",
    "hclust_tree": "FROM hclust_tree('grid', ['x', 'y'], 'id', seed := $seed)",
    "iforest_score": "FROM iforest_score('grid', ['x', 'y'], trees := 5, seed := $seed)",
    "importance": f"WITH model AS (FROM train({FOREST})) FROM importance('model', reference := 'grid', seed := $seed)",
    "kmeans": "FROM kmeans('grid', ['x', 'y'], k := 5, restarts := 1, seed := $seed)",
    "kmeans_steps": "FROM kmeans_steps('grid', ['x', 'y'], k := 5, restarts := 1, seed := $seed)",
    "kmedoids": "FROM kmedoids('grid', ['x', 'y'], k := 5, seed := $seed)",
    "link_records": "FROM link_records('contacts', ['name', 'town'], 'id', seed := $seed)",
    "near_duplicates": "FROM near_duplicates('contacts', ['name', 'town'], seed := $seed)",
    "orh_score": "FROM orh_score('grid', ['x', 'y'], seed := $seed)",
    "recommend_for": "FROM recommend_for('orders', 'product', 'customer_id', top := 1, seed := $seed)",
    "topics": f"WITH texts AS ({WORDS}) FROM topics('texts', 'body', 5, seed := $seed)",
    "train": f"WITH model AS (FROM train({FOREST}, seed := $seed)) FROM predict('grid', 'model')",
    "tune": "WITH model AS (FROM tune('grid', 'x', 'amount', 'linear_regression', seed := $seed)) FROM trials('model')",
}


@pytest.fixture(scope="module")
def tables():
    with duckmine.connect(config={"threads": 1}) as con:
        con.execute(f"{TABLES_SQL}; CREATE TABLE rows AS FROM base")
        con.execute(f"CREATE TABLE grid AS {GRID}; CREATE TABLE shops AS {SHOPS}")
        for name in ("contacts", "orders"):
            con.execute(f"CREATE TABLE {name} AS FROM duckmine_demo('{name}')")
        yield con


@pytest.mark.parametrize("function", sorted({*LISTS_SEED, *CALLS_THAT_DRAW}))
def test_a_function_that_lists_seed_gives_another_answer_with_another(tables, function):
    def answer(seed):
        return run(tables, CALLS_THAT_DRAW[function].replace("$seed", str(seed)), [function]).unordered().rows

    assert function in LISTS_SEED
    first = answer(0)
    assert first
    assert any(answer(seed) != first for seed in range(1, 6))


@pytest.mark.parametrize("name", [name for name in ACCEPTS_SEED if CASES[name].function not in LISTS_SEED])
def test_any_other_function_accepts_seed_and_gives_the_same_answer(tables, name):
    case = CASES[name]
    plain = run(tables, case.sql(), case.functions)
    seeded = run(tables, case.given(seed="7").sql(), case.functions)
    assert plain.rows
    assert_same(seeded.unordered(), plain.unordered())


def test_a_seed_that_is_not_listed_keeps_its_place_among_the_arguments(tables):
    by_position = "FROM subgroups('base', ['x', 'y'], 'hit', 2, 20, NULL, NULL, NULL, 7, [])"
    by_name = "FROM subgroups('base', ['x', 'y'], 'hit', together := [])"
    assert tables.sql(by_position).fetchall() == tables.sql(by_name).fetchall() != []
