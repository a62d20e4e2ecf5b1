"""Correlations of large groups come from matrix products, and must equal those measured pair by pair."""

import numpy as np
import pandas as pd
import pytest


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_large_and_small_groups_equal_numpy_at_any_scale(con, gaps):
    random = np.random.default_rng(0)
    plain = pd.DataFrame(random.normal(size=(30_000, 6)) @ random.normal(size=(6, 6)), columns=list("abcdef"))
    # Where e has a value, d is far from its usual one.
    plain.loc[plain.index % 10 == 0, "d"] += 1e7
    plain = plain.mask(random.random(plain.shape) < gaps)
    plain["e"] = plain.e.where(plain.index % 10 == 0) if gaps else plain.e
    part = np.minimum(np.arange(len(plain)) // 200, 2)
    data = (plain * [1e200, 1e-200, 1, 1, 1, 1]).assign(constant=0.1, part=part)  # noqa: F841
    rows = con.sql("FROM correlations('data', '*', by := 'part')").fetchall()
    assert len(rows) == 3 * 21
    for group, a, b, correlation, n in rows:
        both = plain.assign(constant=0.1)[part == group][[a, b]].dropna()
        assert n == len(both)
        assert correlation == (None if b == "constant" else pytest.approx(np.corrcoef(both.T)[0, 1], abs=1e-10))
