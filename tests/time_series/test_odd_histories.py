"""Histories that once misled the forecast, each beside its known truth."""

import numpy as np
import pytest
from series_cases import DAYS, HOURS, MONTHS, WORKING_DAYS, many


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize(("count", "deviation", "tolerance"), [(24, 0, 1e-6), (24, 2, 9), (60, 5, 12)])
def test_a_step_is_neither_a_season_nor_a_trend_wherever_it_lies(count, deviation, tolerance):
    values = 100 + 100 * (np.arange(count) >= np.arange(1, count - 1)[:, None]) + deviation * noise(count - 2, count)
    assert np.abs(many(values, 12, MONTHS)[0] - 200).max() < tolerance
    assert np.abs(many(300 - values, 12, MONTHS)[0] - 100).max() < tolerance


def test_a_season_goes_on_after_a_step():
    season = 1 + 0.3 * np.sin(np.arange(60) * np.pi / 6)
    values = (100 + 100 * (np.arange(48) >= np.arange(5, 45, 3)[:, None])) * season[:48] + 3 * noise(14, 48)
    assert np.abs(many(values, 12, MONTHS)[0] - 200 * season[48:]).mean() < 8


def test_a_random_walk_on_working_days_goes_on_from_its_last_value():
    values = 1000 + 10 * noise(60, 780).cumsum(axis=1)
    distances = np.abs(many(values, 1, WORKING_DAYS)[0, :, 0] - values[:, -1])
    assert distances.mean() < 1.5


@pytest.mark.parametrize("count", [24, 30, 36])
def test_short_noise_has_hardly_ever_a_season(count):
    bends = np.abs(np.diff(many(100 + 10 * noise(300, count), 12, MONTHS)[0], 2)).max(axis=1)
    assert (bends > 0.5).mean() < 0.05


def test_a_product_that_has_stopped_stays_at_0_and_one_out_of_season_does_not():
    years = 100 + 50 * (np.arange(48) % 12 == 11) + noise(48)
    assert many(np.r_[years, np.zeros(18)], 12, MONTHS).max() == 0
    summers = np.tile([0, 0, 0, 0, 0, 50, 80, 50, 0, 0, 0, 0], 5)[:53]
    assert many(summers, 3, MONTHS)[0, 0] == pytest.approx([50, 80, 50], abs=3)


def test_one_wild_last_value_is_passed_over():
    middle, lower, upper = many(np.c_[100 + 3 * noise(20, 99), np.full(20, 1000)], 1, DAYS)
    assert middle == pytest.approx(100, abs=3)
    assert ((lower < 100) & (upper > 100)).all()


@pytest.mark.parametrize("count", [40, 300])
@pytest.mark.parametrize("options", [", by := 's'", ", series := 's'"])
def test_skewed_noise_is_forecast_at_its_mean(count, options):
    random = np.random.default_rng(0)
    for values in (random.exponential(size=(150, count)), random.lognormal(size=(150, count))):
        assert many(values, 6, MONTHS, options)[0].mean() == pytest.approx(values.mean(), rel=0.07)


@pytest.mark.parametrize(("before", "after"), [(36, 12), (120, 12), (12, 24)])
def test_three_lost_years_do_no_more_harm_than_to_repeating_the_last(before, after):
    lost = np.interp(np.arange(36), [1, 3, 7, 10, 15, 19, 23, 30], [1, 0.05, 0.7, 0.15, 0.2, 0.9, 0.6, 0.97])
    steps = np.arange(before + 36 + after + 12)
    values = 100 * (1 + 0.002 * steps) * np.exp(0.5 * np.sin(steps * np.pi / 6) + 0.02 * noise(20, len(steps)))
    values[:, before : before + 36] *= lost
    errors = many(values[:, :-12], 12, MONTHS)[0] - values[:, -12:]
    assert np.abs(errors).mean() <= np.abs(values[:, -24:-12] - values[:, -12:]).mean()


@pytest.mark.parametrize(
    ("period", "time", "count", "given"),
    [
        (31.4, "i", 400, ""),
        (31.4, DAYS, 400, ""),
        (12.42, HOURS, 700, ""),
        (12.42, MONTHS, 120, ""),
        (5.5, "i", 100, ""),
        (5.5, "i", 100, ", period := 5.5"),
    ],
)
def test_a_period_need_not_be_whole(period, time, count, given):
    truth = 50 + 10 * np.sin(2 * np.pi * np.arange(count + 40) / period + np.arange(10)[:, None])
    found = many(truth[:, :count] + noise(10, count), 40, time, f", by := 's'{given}")[0]
    assert np.abs(found - truth[:, count:]).mean() < 0.5
