"""Says which cuts of a series are changes, and of what kind.

A cut is no change if a smooth curve runs through it as well as two lines do, as with compound growth or a slow wave.
Nor is it one unless it stands out from the noise around it, which may be larger there or slower than the fit assumed.
Nor is a jump of a kind that the series keeps making and undoing, as with promotions or paydays.
"""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel, kernel
from duckmine.kernels.experiments.curves import steps_beside_a_curve
from duckmine.kernels.experiments.segmentation import (
    LEAST_VARIANCE,
    MOST_PHI,
    fill_fitted,
    price_of_a_cut,
    segmented,
)
from duckmine.kernels.experiments.stretches import Errors, dot, fitted_line, shapes_of, whitened

# The figures of a change, which lie at its first place. A slope is that of the values, or of their logarithms.
SCORE, IS_TREND, LEVEL_BEFORE, LEVEL_AFTER, SLOPE_BEFORE, SLOPE_AFTER = range(6)
FIGURES = 6

# In variances: by how much two lines must beat a curve, and a step beside a bend must beat the bend alone.
_SHARPER = 6.0
_BOTH = 12.0
_AS_NOISY = 1.25
# A swing has so many like it, on average one in `_SWING_SPACING` times the shortest change.
_MANY_SWINGS = 10
_SWING_SPACING = 12
_BEYOND_SWINGS = 2
_ABRUPT = 4  # times the usual move
_NEAR = 30  # rows to each side


@kernel
def fill_changes(
    values: np.ndarray,
    starts: np.ndarray,
    shortest: np.ndarray,
    figures: np.ndarray,
    trends: np.ndarray,
    criteria: np.ndarray,
    cuts: np.ndarray,
) -> None:
    """Fills in each series' changes as `figures`, its lines as `trends`, their criterion, and the count of cuts."""
    for series in range(len(criteria)):
        own = values[starts[series] : starts[series + 1]]
        steps = np.flatnonzero(own == own)
        if len(steps) < 2 * shortest[series]:
            continue
        times = steps.astype(np.float64)
        known = own[steps]
        bounds, errors, criteria[series] = segmented(times, known, shortest[series])
        cuts[series] = len(bounds) - 2
        fitted = np.empty(len(known))
        slopes = fill_fitted(times, known, bounds, errors, fitted)
        places = starts[series] + steps
        for row, place in enumerate(places):
            trends[place] = fitted[row]
        if len(bounds) > 2:
            # Each line that is fitted makes the errors seem less persistent than they are.
            bias = (2 * len(bounds) + slopes) * (1 + errors.phi) / len(known) * errors.phi
            phi = min(errors.phi + bias, MOST_PHI)
            noise = _noise_of(known - fitted, bounds, phi)
            for cut in range(1, len(bounds) - 1):
                _judge_cut(times, known, noise, bounds, cut, shortest[series], phi, errors, places, figures)
            _drop_swings(known, shortest[series], places, figures)
            criteria[series] = _drop_those_of_a_curve(times, known, criteria[series], places, figures)


@kernel
def _drop_those_of_a_curve(
    times: np.ndarray, values: np.ndarray, criterion: float, places: np.ndarray, figures: np.ndarray
) -> float:
    """Gives the criterion of the better account."""
    changed = [row for row, place in enumerate(places) if figures[place, SCORE] > 0]
    if not changed:
        return criterion
    ranked = sorted([(-figures[places[row], SCORE], row) for row in changed if not figures[places[row], IS_TREND]])
    steps = np.array([row for _, row in ranked], np.int64)
    needed, criterion = steps_beside_a_curve(times, values, steps, criterion)
    for row in changed:
        if needed >= 0 and row not in steps[:needed]:
            _forget(figures[places[row]])
    return criterion


@kernel
def _noise_of(rest: np.ndarray, bounds: np.ndarray, phi: float) -> np.ndarray:
    """The errors less their persistence, enlarged for what was fitted and for any slower swings that they have."""
    noise = np.empty(len(rest))
    for cut in range(len(bounds) - 1):
        for row, value in enumerate(whitened(rest[bounds[cut] : bounds[cut + 1]], phi)):
            noise[bounds[cut] + row] = value
    width = max(int(np.sqrt(len(rest) / (len(bounds) - 1))), 2)
    running = squares = 0.0
    for row in range(len(noise)):
        running += noise[row] - (noise[row - width] if row >= width else 0.0)
        squares += running * running / width
    swings = max(squares / (dot(noise, noise) + 1e-300), 1.0)
    return noise * np.sqrt(swings * len(rest) / max(len(rest) - 2 * len(bounds), 1))


@borrowing_kernel
def _mean_square(values: np.ndarray) -> float:
    return dot(values, values) / len(values)


@borrowing_kernel
def _variance_at(noise: np.ndarray, start: int, split: int, stop: int) -> float:
    """The most of four: of the series, of the two stretches, of those as in Welch's test, and of the rows nearby."""
    share_before = (split - start) / (stop - start)
    before = _mean_square(noise[start:split])
    after = _mean_square(noise[split:stop])
    pooled = share_before * before + (1 - share_before) * after
    as_welch = (1 - share_before) * before + share_before * after
    near = _mean_square(noise[max(split - _NEAR, 0) : split + _NEAR])
    return max(_mean_square(noise), pooled, as_welch, near, LEAST_VARIANCE)


@kernel
def _judge_cut(
    times: np.ndarray,
    values: np.ndarray,
    noise: np.ndarray,
    bounds: np.ndarray,
    cut: int,
    shortest: int,
    phi: float,
    fitted_errors: Errors,
    places: np.ndarray,
    figures: np.ndarray,
) -> None:
    start, split, stop = bounds[cut - 1 : cut + 2]
    errors = Errors(phi, _variance_at(noise, start, split, stop), fitted_errors.slope_price)
    apart = fitted_line(times, values, start, split, errors).cost + fitted_line(times, values, split, stop, errors).cost
    saving = fitted_line(times, values, start, stop, errors).cost - apart
    shapes = shapes_of(times[start:stop], values[start:stop], split - start, shortest, phi)
    is_level = shapes.step < shapes.bend or shapes.bend - shapes.both > _BOTH * errors.variance
    own = shapes.bend
    if is_level:
        own = min(shapes.step, shapes.both + errors.slope_price * errors.variance)
    else:
        split = start + shapes.bend_row
    # The search is apt to cut too often where the errors wander, or are larger than elsewhere.
    doubt = max(1 + phi, min(errors.variance / fitted_errors.variance / _AS_NOISY, 2.0))
    needed = price_of_a_cut(len(values)) * doubt
    if not is_level:
        fitted_errors = Errors(fitted_errors.phi, fitted_errors.variance, 0.0)
    before = fitted_line(times, values, start, split, fitted_errors)
    after = fitted_line(times, values, split, stop, fitted_errors)
    is_a_lone_step = len(bounds) == 3 and before.slope == after.slope == 0
    if saving < needed or (shapes.curve - own) / errors.variance < (-_SHARPER if is_a_lone_step else _SHARPER):
        return
    level_before = before.first + before.slope * (times[split] - times[start])
    change = figures[places[split]]
    change[SCORE] = np.sqrt(saving)
    change[IS_TREND] = not is_level
    change[LEVEL_BEFORE] = level_before
    change[LEVEL_AFTER] = after.first
    change[SLOPE_BEFORE] = before.slope
    change[SLOPE_AFTER] = after.slope


@borrowing_kernel
def _forget(change: np.ndarray) -> None:
    for figure in range(FIGURES):
        change[figure] = 0


@kernel
def _drop_swings(values: np.ndarray, shortest: int, places: np.ndarray, figures: np.ndarray) -> None:
    """In a series that has swings, only a jump that is clearly larger than all of them is a change."""
    jumps = np.zeros(len(places))
    largest = 0.0
    for row, place in enumerate(places):
        jump = (figures[place, LEVEL_AFTER] - figures[place, LEVEL_BEFORE]) * (1 - figures[place, IS_TREND])
        jumps[row] = abs(jump)
        if jump and _is_a_swing(values, row, jump, shortest):
            largest = max(largest, abs(jump))
    for row, place in enumerate(places):
        if 0 < jumps[row] < _BEYOND_SWINGS * largest:
            _forget(figures[place])


@kernel
def _is_a_swing(values: np.ndarray, split: int, jump: float, shortest: int) -> bool:
    """Whether abrupt moves of at least half that jump are frequent, and add up to twice the values' span of 1."""
    moves = (values[1:] - values[:-1]) * np.sign(jump)
    sizes = np.abs(moves)
    usual = sizes.mean()
    for side in (sizes[split - shortest : split - 1], sizes[split : split + shortest - 1]):
        usual = max(usual, (side.sum() - side.max()) / (len(side) - 1))  # the largest may be the next swing
    count = total = 0.0
    for move in moves:
        if move > max(abs(jump) / 2, _ABRUPT * usual):
            count += 1
            total += move
    are_many = count >= max(_MANY_SWINGS, len(values) / (_SWING_SPACING * shortest))
    return abs(jump) > _ABRUPT * usual and are_many and total > 2
