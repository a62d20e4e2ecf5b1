"""Where nothing is there to find, little is found, and intervals hold as often as they say."""

import pytest
from null_data import METRICS, ab_errors, load_series, null_series, share_of_totals_that_hold_zero, share_with_changes

KINDS = list(null_series(1, 10))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("share, repeats", [(0.5, 1), (0.1, 1), (0.5, 2)])
def test_two_equal_variants_seldom_differ(con, metric, share, repeats):
    false_alarms, coverage = ab_errors(con, metric, share, repeats, runs=300, people=600)
    assert false_alarms < 0.08
    assert false_alarms > 0.02 or share < 0.5  # a small arm of a skewed metric errs on the safe side
    assert coverage > 0.91


@pytest.mark.parametrize("kind", KINDS)
def test_noise_seasons_growth_and_spikes_are_no_changes(con, kind):
    wanders = kind in ("a drift beneath noise", "a random walk")
    assert share_with_changes(con, null_series(150, 365)[kind]) <= (0.1 if wanders else 0.05)


@pytest.mark.parametrize("kind", KINDS)
def test_the_interval_of_a_total_holds_no_effect_nine_times_in_ten(con, kind):
    load_series(con, null_series(120, 134)[kind])
    least = 0.75 if kind == "spikes" else 0.82  # a spike falls in one total in four, and is then its effect
    assert least <= share_of_totals_that_hold_zero(con, "DATE '2021-05-01'") <= 0.98
