"""Trees as SQL in each database, where rounding and nesting could go wrong."""

import numpy as np
import pytest
from model_cases import load
from test_model_sql import assert_equals_predict  # noqa: F401

FULL = {"classification_tree": "{min_split: 2, cp: 0, max_depth: 999}", "adaboost": "{max_depth: 999}"}


@pytest.mark.parametrize("method", FULL)
def test_a_deep_tree_on_adjacent_doubles(con, assert_equals_predict, method):  # noqa: F811
    lows = np.random.default_rng(0).normal(size=100) * 10.0 ** np.repeat([-9, 0, 3, 20], 25)
    load(con, "pairs", id=np.arange(201), x=[*lows, *np.nextafter(lows, np.inf), np.nan], y=np.arange(201) // 100 % 2)
    con.execute(f"CREATE TABLE m AS FROM train('pairs', 'x', 'y', '{method}', {FULL[method]})")
    assert con.sql("SELECT bool_and(prediction = y) FROM predict('pairs', 'm') WHERE id < 200").fetchall() == [(True,)]
    assert_equals_predict("pairs")
