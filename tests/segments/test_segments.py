"""`subgroups` and `drivers`."""

from itertools import combinations

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import duckmine

CON = duckmine.connect(config={"threads": 3})
FEATURES = "['region', 'age', 'device', 'income', 'shop']"
PLANTED = ["region=north", "age<30"]


def people(count, seed=0):
    """A generator, the columns, and which rows are in the planted segment: 3% of them."""
    random = np.random.default_rng(seed)
    columns = {
        "region": random.choice(["north", "east", "south", "west"], count, p=[0.15, 0.45, 0.2, 0.2]),
        "age": random.integers(18, 80, count),
        "device": random.choice(["phone", "desk"], count),
        "income": random.lognormal(10, 1, count),
        "shop": random.choice([f"shop {letter}" for letter in "abcdefghijklmnopqrst"], count),
        "later": random.random(count) < 0.4,
    }
    return random, columns, (columns["region"] == "north") & (columns["age"] < 30)


def rows_of(call, table=None):
    if table is not None:
        CON.register("t", table)
    return CON.sql(f"FROM {call}").to_arrow_table().to_pylist()


def conditions(call, table=None):
    return [row["conditions"] for row in rows_of(call, table)]


def test_a_planted_subgroup_comes_first_and_brings_no_echoes():
    random, columns, planted = people(40_000)
    chances = 0.1 + 0.25 * planted + 0.05 * (columns["shop"] == "shop c")
    table = pa.table(columns | {"y": random.random(40_000) < chances, "z": random.lognormal(planted)})
    assert conditions(f"subgroups('t', {FEATURES}, 'y')", table) == [PLANTED, ["shop=shop c"]]
    assert conditions(f"subgroups('t', {FEATURES}, 'z', max_size := 4)") == [PLANTED]
    assert conditions(f"subgroups('t', {FEATURES}, 'y', max_size := 1, top := 1)") == [["region=north"]]


def test_ranges_three_conditions_and_pairs_that_show_nothing_alone():
    random, columns, planted = people(20_000)
    age, is_phone = columns["age"], columns["device"] == "phone"
    targets = {"range": (age >= 35) & (age < 50), "three": planted & is_phone, "either": is_phone ^ (age < 49)}
    table = pa.table(columns | {name: flags + random.normal(size=20_000) for name, flags in targets.items()})
    assert conditions(f"subgroups('t', {FEATURES}, 'range')", table) == [["age>=35", "age<50"]]
    assert conditions(f"subgroups('t', {FEATURES}, 'three', max_size := 3)") == [[*PLANTED, "device=phone"]]
    assert sorted(conditions(f"subgroups('t', {FEATURES}, 'either')")) == [
        ["age<49", "device=desk"],
        ["age>=49", "device=phone"],
    ]


@given(st.integers(0, 1000))
def test_the_best_subgroup_is_that_of_brute_force(seed):
    random = np.random.default_rng(seed)
    codes = random.integers(4, size=(3, 2000))
    y = random.normal(size=2000) + 3 * ((codes[0] == seed % 4) & (codes[1 + seed % 2] <= seed % 3))
    masks = [codes[0] == level for level in range(4)]
    masks += [test(own, level) for own in codes[1:] for level in range(4) for test in (np.equal, np.less, np.greater)]
    pairs = [mask for mask in masks + [a & b for a, b in combinations(masks, 2)] if 0 < mask.sum() < 2000]
    best = max((y[mask].mean() - y[~mask].mean()) / y.std() * np.sqrt(mask.sum() * (~mask).mean()) for mask in pairs)
    table = pa.table({"a": codes[0], "b": codes[1], "c": codes[2], "y": y})
    assert rows_of("subgroups('t', ['*'], 'y', categorical := ['a'])", table)[0]["quality"] == pytest.approx(best)


@pytest.mark.parametrize(
    ("column", "text"),
    [
        ("['x''); DROP TABLE t; --', 'b\"c'][1 + (k < 70)::INTEGER]", "x'); DROP TABLE t; --"),
        ("['on', 'off'][1 + (k < 70)::INTEGER]::ENUM('on', 'off')", "=on"),
        ("k >= 70", "=true"),
        ("(k >= 70)::INTEGER * 3", "=3"),
        ("if(k >= 70, NULL, 'a')", " is missing"),
        ("CASE WHEN k < 70 THEN k WHEN k < 80 THEN 'nan'::DOUBLE END", " is missing"),
        ("if(k < 5, 'nan'::DOUBLE, k // 10 / 10)", ">=0.7"),
        ("(k // 10 / 10)::FLOAT", ">=0.7"),
        ("(-(k // 10) * 2.5)::DECIMAL(4, 1)", "<-15"),
        ("k // 10 * 1e-7", ">=7e-07"),
        ("DATE '2024-03-01' + (k // 2 - 35)::INTEGER", ">=2024-03-01"),
        ("TIMESTAMP '2024-03-01 12:00' + to_minutes(k // 2 - 35)", ">=2024-03-01 12:00:00"),
        ("TIMESTAMPTZ '2024-03-01 00:00Z' + to_hours(k // 2 - 35)", ">=2024-03-01 UTC"),
        ("TIME '09:00' + to_minutes(k // 2 - 35)", ">=09:00:00"),
        ("to_minutes(k // 10 + 3)", ">=600"),
    ],
)
def test_a_filter_selects_its_subgroup_whatever_the_type(column, text):
    keys = "SELECT range % 100 AS k FROM range(2000)"
    CON.execute(f'CREATE OR REPLACE TABLE typed AS SELECT {column} AS "a ""b", k >= 70 AS y FROM ({keys})')
    (found,) = rows_of("subgroups('typed', ['*'], 'y')")
    assert found["conditions"][0].startswith('a "b') and found["conditions"][0].endswith(text)
    assert (found["size"], found["mean"], found["overall"]) == (600, 1, pytest.approx(0.3))
    assert CON.sql(f"SELECT count(*), min(y) FROM typed WHERE {found['filter']}").fetchall() == [(600, True)]


@pytest.mark.parametrize(
    "call", ["subgroups('t', ['shop', 'product'], 'y')", "drivers('t', ['shop', 'product'], 'y', 'later')"]
)
def test_pairs_are_found_among_thousands_of_levels(call):
    random = np.random.default_rng(0)
    shop, product = random.integers(3000, size=(2, 40_000))
    # Each pair has 100 rows, and its shop and its product have 100 ordinary ones each.
    shop[:400] = np.tile([7, 2999], 200)
    product[200:600] = np.tile([1234, 0], 200)
    later = random.random(40_000) < 0.5
    y = random.normal(size=40_000)
    y[200:400] += np.tile([40, 30], 100) * (later[200:400] | call.startswith("subgroups"))
    table = pa.table({"shop": [f"s{each}" for each in shop], "product": [f"p{each}" for each in product]})
    table = table.append_column("y", [y]).append_column("later", [later])
    assert conditions(call, table) == [["shop=s7", "product=p1234"], ["shop=s2999", "product=p0"]]


def test_many_levels_that_echo_one_finding_hide_no_weaker_one():
    random = np.random.default_rng(0)
    shop = random.integers(400, size=40_000)
    y = random.normal(size=40_000) + 4 * (shop < 100) + 3 * (shop == 334)
    regions = np.where(shop < 100, "north", "south")
    table = pa.table({"region": regions, "shop": [f"s{each}" for each in shop], "y": y})
    assert conditions("subgroups('t', ['region', 'shop'], 'y')", table) == [["region=north"], ["shop=s334"]]


def test_a_wide_table():
    random = np.random.default_rng(0)
    values = random.integers(10, size=(300, 3000))
    y = random.normal(size=3000) + 2 * ((values[7] < 3) & (values[290] >= 6))
    table = pa.table({f"x{index}": column for index, column in enumerate(values)} | {"y": y})
    assert conditions("subgroups('t', ['*'], 'y')", table) == [["x7<3", "x290>=6"]]


@pytest.mark.parametrize("noise", ["normal", "lognormal", "rare"])
def test_noise_gives_no_finding(noise):
    random, columns, _ = people(20_000)
    y = {"normal": random.normal, "lognormal": lambda size: random.lognormal(0, 2, size)}.get(noise)
    y = y(size=20_000) if y else random.random(20_000) < 0.02
    table = pa.table(columns | {"y": y, "part": np.arange(20_000) // 4000 + np.arange(20_000) // 19_000})
    for options in ("", ", by := 'part'"):
        assert not rows_of(f"subgroups('t', {FEATURES}, 'y', max_size := 3{options})", table)
        for statistic in ("mean", "sum"):
            assert not rows_of(f"drivers('t', {FEATURES}, 'y', 'later', '{statistic}'{options})")
    assert not any(row["stands_out"] for row in rows_of(f"drivers('t', {FEATURES}, 'y', 'later', max_size := 1)"))


@pytest.mark.parametrize("statistic", ["mean", "sum"])
@pytest.mark.parametrize("effect", ["rate", "mix"])
def test_the_planted_driver_is_the_only_one_though_everything_grew(statistic, effect):
    random, columns, planted = people(40_000)
    is_hit, is_phone = planted & columns["later"], columns["device"] == "phone"
    y = random.gamma(4, 5, 40_000) * (1 + 0.2 * columns["later"]) * (1 + is_phone) * (1 + planted)
    table = pa.table(columns | {"y": y * (1 - 0.5 * is_hit) if effect == "rate" else y})
    table = table.filter(~is_hit | (random.random(40_000) < (1 if effect == "rate" else 0.3)))
    (found,) = rows_of(f"drivers('t', {FEATURES}, 'y', 'later', '{statistic}')", table)
    assert found["conditions"] == PLANTED
    assert found[f"{effect}_effect"] < 0
    aggregate = {"mean": "avg", "sum": "sum"}[statistic]
    sides = (
        f"SELECT count(*), {aggregate}(y) FROM t GROUP BY {found['filter']}, later ORDER BY {found['filter']}, later"
    )
    (_, rest_before), (_, rest_after), before, after = CON.sql(sides).fetchall()
    names = ["size_before", "value_before", "size_after", "value_after", "rest_before", "rest_after"]
    assert [found[name] for name in names] == pytest.approx([*before, *after, rest_before, rest_after])


ROWS = st.tuples(
    st.sampled_from(["a", "b", "c", None]), st.none() | st.floats(0, 9), st.integers(-50, 50), st.booleans()
)


@given(st.lists(ROWS, max_size=40), st.sampled_from(["mean", "sum"]))
def test_the_parts_of_a_feature_add_up_to_the_whole_change(rows, statistic):
    rows = [*rows, ("a", 1.0, 3, False), ("a", 1.0, 7, True)]
    table = pa.table(list(map(list, zip(*rows, strict=True))), ["level", "number", "y", "later"])
    before, after = (getattr(np, statistic)([y for *_, y, later in rows if later == side]) for side in (False, True))
    together = rows_of(f"drivers('t', ['*'], 'y', 'later', '{statistic}', max_size := 1)", table)
    for feature in ("level", "number"):
        own = [row for row in together if row["conditions"][0].startswith(feature)]
        assert sum(row["size_before"] + row["size_after"] for row in own) == len(rows)
        assert sum(row["contribution"] for row in own) == pytest.approx(after - before)
        assert len(rows_of(f"drivers('t', '{feature}', 'y', 'later', '{statistic}')")) == len(own)


def test_simpsons_paradox_is_all_mix():
    sizes = {("desk", False): 800, ("phone", False): 200, ("desk", True): 400, ("phone", True): 600}
    device, later = zip(*(key for key, size in sizes.items() for _ in range(size)), strict=True)
    y = [index % (2 if each == "desk" else 10) == 0 for index, each in enumerate(device)]
    found = rows_of("drivers('t', ['*'], 'y', 'later')", pa.table({"device": device, "later": later, "y": y}))
    effects = {row["conditions"][0]: (row["mix_effect"], row["rate_effect"], row["stands_out"]) for row in found}
    assert effects == {
        "device=desk": (pytest.approx(-0.064), 0, False),
        "device=phone": (pytest.approx(-0.096), 0, True),
    }


def test_the_date_is_no_driver():
    random, columns, _ = people(5000)
    day = np.sort(random.integers(60, size=5000))
    table = pa.table(
        columns | {"day": day, "month": np.where(day < 31, "may", "june"), "later": day >= 31, "y": day >= 0}
    )
    assert not rows_of("drivers('t', ['*'], 'y', 'later', 'sum')", table)


@pytest.mark.parametrize(
    ("after", "message"),
    [("true", "row where 'later' is false"), ("range", "other than 0 and 1"), ("0.5", "a boolean")],
)
def test_after_must_tell_two_sides_apart(after, message):
    CON.execute(f"CREATE OR REPLACE TABLE sides AS SELECT range % 2 AS x, range AS y, {after} AS later FROM range(9)")
    with pytest.raises(duckdb.Error, match=message):
        rows_of("drivers('sides', 'x', 'y', 'later')")
