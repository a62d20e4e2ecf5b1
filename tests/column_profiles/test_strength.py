"""`strength` on columns whose worth is known, and the warning for one that gives the answer away."""

import numpy as np
import pyarrow as pa
import pytest


def judged(con, target, **columns):
    """Each column's strength, and its warning of a leak."""
    con.register(
        "t", pa.table({"y": target, **{name: pa.array(each, from_pandas=True) for name, each in columns.items()}})
    )
    rows = con.sql("SELECT feature, strength, warnings FROM column_profile('t', target := 'y')").fetchall()
    leaks = {name: warning for name, _, warnings in rows for warning in warnings if "gives the answer away" in warning}
    return {name: strength for name, strength, _ in rows}, leaks


def test_it_is_the_share_that_the_other_rows_of_a_level_explain(con):
    random = np.random.default_rng(0)
    level = random.integers(30, size=150)
    label = np.where(random.random(150) < 0.6, level % 3, random.integers(3, size=150))
    deviations = np.eye(3)[label] - np.eye(3)[label].mean(axis=0)
    others = (level[:, None] == level) & ~np.eye(150, dtype=bool)
    guesses = [others @ deviations / (others.sum(axis=1) + prior)[:, None] for prior in (1, 8, 64)]
    expected = 1 - min(((deviations - guess) ** 2).sum() for guess in guesses) / (deviations**2).sum()
    strengths, _ = judged(con, [f"class {each}" for each in label], x=[f"level {each}" for each in level])
    assert strengths == {"x": pytest.approx(expected, abs=5e-4), "y": None}


def test_shapes_skew_and_missing_targets_do_not_matter(con):
    x, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    amount = pa.array(np.exp(3 * (np.abs(x) + 0.3 * noise)), mask=np.arange(len(x)) % 5 == 0)
    strengths, leaks = judged(con, amount, x=x, size=np.abs(x))
    truth = np.corrcoef(np.abs(x), np.argsort(np.argsort(np.abs(x) + 0.3 * noise)))[0, 1] ** 2
    assert strengths["x"] == pytest.approx(strengths["size"], abs=0.01)
    assert truth - 0.01 < strengths["size"] < truth + 0.06  # the truth is that of a straight line
    assert not leaks


@pytest.mark.parametrize("rows", [60, 3000])
@pytest.mark.parametrize("kind", ["even", "rare", "mostly 0"])
def test_noise_has_no_strength(con, rows, kind):
    random = np.random.default_rng(rows)
    draws = random.random(rows)
    target = {"even": draws < 0.5, "rare": draws < 0.05, "mostly 0": np.where(draws < 0.8, 0, 1 / (1 - draws))}[kind]
    columns = {f"number{each}": random.lognormal(size=rows) * (random.random(rows) < 0.5) for each in range(10)}
    columns |= {
        f"level{each}": [f"l{level}" for level in random.integers(2**each + 1, size=rows)] for each in range(12)
    }
    strengths, leaks = judged(con, target, **columns)
    assert max(strengths[name] for name in columns) < 10 / rows
    assert not leaks


def test_repeated_customers_and_copied_rows_are_held_out_together(con):
    random = np.random.default_rng(0)
    customer = np.repeat(np.arange(400), 30)
    label = (random.random(400) < 0.3)[customer]
    street = [f"street {each}" for each in random.integers(3000, size=400)[customer]]
    for others in ({"customer_id": customer, "spend": random.random(len(label))}, {}):
        strengths, leaks = judged(con, label[:: 1 if others else 5], street=street[:: 1 if others else 5], **others)
        assert strengths["street"] < 0.02
        assert not leaks


def test_columns_that_are_known_only_afterwards_are_named(con):
    random = np.random.default_rng(0)
    risk, amount, *draws = random.normal(size=(5, 20_000))
    defaulted = risk + draws[0] > 1.6
    sometimes = defaulted & (draws[1] > 0.5)
    strengths, leaks = judged(
        con,
        defaulted,
        risk=risk,
        recovered=np.where(sometimes, np.exp(amount), 0),
        settled_on=np.where(sometimes, amount, np.nan),
        next_payment=np.where(defaulted, np.nan, amount),
        status=np.where(sometimes, "collections", np.where(amount > 0, "open", "review")),
        days_late=np.where(defaulted, 90 + np.exp(amount), np.exp(amount)),
        guess=defaulted ^ (draws[2] > 2.2),
    )
    assert "risk" not in leaks and 0.2 < strengths["risk"] < 0.4
    assert leaks["recovered"].count(
        f"is true in {sometimes.sum()} of the {sometimes.sum()} rows where the column is not 0"
    )
    assert "where the column has a value" in leaks["settled_on"]
    assert "where the column is missing" in leaks["next_payment"]
    assert "where the column is 'collections'" in leaks["status"]
    assert "days_late" in leaks
    assert "guess" in leaks


def test_an_amount_is_given_away_by_its_part_or_by_an_absence(con):
    random = np.random.default_rng(0)
    claim = random.lognormal(size=2000) * (random.random(2000) < 0.6)
    _, leaks = judged(con, claim, tax=0.2 * claim + 1e-9, filed=np.where(claim > 0, random.random(2000), np.nan))
    assert set(leaks) == {"tax", "filed"}


def test_the_commonest_of_three_classes_is_given_away_too(con):
    mood = np.random.default_rng(0).choice(["bad", "plain", "good"], 1000, p=[0.7, 0.15, 0.15])
    _, leaks = judged(con, mood, complaint=np.where(mood == "bad", np.arange(1000) % 9, np.nan))
    assert "the target is 'bad' in" in leaks["complaint"]


@pytest.mark.parametrize(("wrong", "is_named"), [(0.04, True), (0.07, False)])
def test_a_guess_is_named_from_19_right_in_20(con, wrong, is_named):
    label, slip = np.random.default_rng(0).random((2, 5000))
    _, leaks = judged(con, label < 0.5, guess=(label < 0.5) ^ (slip < wrong))
    assert ("its strength is 0.8" in leaks.get("guess", "")) == is_named


def test_a_good_predictor_of_even_classes_is_no_leak(con):
    score, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    strengths, leaks = judged(con, score + 0.7 * noise > 0, score=score)
    assert strengths["score"] > 0.4 and not leaks


def test_a_long_table_of_few_distinct_rows(con):
    con.execute("CREATE TABLE t AS SELECT range % 2 = 0 AS x, x <> (range % 10 < 2) AS y FROM range(600_000)")
    assert con.sql("SELECT strength FROM column_profile('t', target := 'y')").fetchall() == [(0.36,), (None,)]


def loans(paid_is_telling):
    """Whether each loan is late, and its columns. None of them is near to giving that away."""
    risk, luck, *noise = np.random.default_rng(0).normal(size=(7, 5000))
    late = 0.5 * risk + luck > 1.5
    paid = np.exp(noise[0] - 1.5 * late * paid_is_telling)
    before = {"risk": risk, "previously_paid": noise[1], "paid_search": noise[2]}
    return late, before | {"paid_total": paid, "LateFees": noise[3], "balance": noise[4]}


@pytest.mark.parametrize(("is_telling", "named"), [(True, {"paid_total", "LateFees", "balance"}), (False, set())])
def test_payments_are_named_together_if_one_is_the_strongest_column(con, is_telling, named):
    late, columns = loans(is_telling)
    assert judged(con, late, **columns)[1] == {}
    rows = con.sql("SELECT feature, unnest(warnings) FROM column_profile('t', target := 'y')").fetchall()
    assert {name for name, warning in rows if "follows the outcome" in warning} == named


def test_a_strong_balance_alone_may_be_known_beforehand(con):
    late, columns = loans(paid_is_telling=True)
    judged(con, late, balance=columns["paid_total"], risk=columns["risk"])
    assert con.sql("SELECT unnest(warnings) FROM column_profile('t', target := 'y')").fetchall() == []


def test_no_strength_is_a_negative_zero(con):
    label = np.arange(4000) % 2 == 0
    strengths, _ = judged(con, label, name=[f"name {each}" for each in np.arange(4000).clip(min=1)])
    assert str(strengths["name"]) == "0.0"
