"""Sets a series' changes against a smooth curve with few steps or none.

Lines can follow a slow wave or bending growth only by many cuts, and some of those look sharp by chance.
"""

import numpy as np

from duckmine.kernels.compile.decorators import kernel
from duckmine.kernels.experiments.segmentation import deviance_of, price_of_a_cut
from duckmine.kernels.experiments.stretches import normalise, take_out

_MOST_STEPS = 4
_MOST_DEGREE = 12
_ROWS_FOR_A_DEGREE = 12
# A bend is priced as a cut and a slope, though its lines meet.
_FOR_A_BEND = 6.0


@kernel
def steps_beside_a_curve(times: np.ndarray, values: np.ndarray, steps: np.ndarray, to_beat: float) -> tuple[int, float]:
    """How many of the `steps`, which are rows from the clearest on, the best polynomial needs, and its criterion.

    The count is -1 if none has a criterion below that `to_beat`.
    """
    rows = len(values)
    degrees = min(max(rows // _ROWS_FOR_A_DEGREE, 2), _MOST_DEGREE)
    powers = _orthonormal_powers(2 * (times - times[0]) / (times[-1] - times[0]) - 1, degrees)
    count = min(len(steps), _MOST_STEPS)
    # The steps and the values, less the powers so far.
    columns = np.zeros((count + 1, rows))
    for row in range(rows):
        columns[count, row] = values[row]
        for step in range(count):
            columns[step, row] = row >= steps[step]
    whole = np.array([0, rows])
    best, least = -1, to_beat - _FOR_A_BEND
    for degree in range(degrees + 1):
        for column in columns:
            take_out(column, powers[degree])
        if degree < 2 or (degree > 5 and degree % 2):
            continue
        rests = columns.copy()
        for used in range(count + 1):
            criterion = deviance_of(rests[count], whole)[2] + degree * np.log(rows) + used * price_of_a_cut(rows)
            if criterion < least:
                best = used
                least = criterion
            if used < count:
                normalise(rests[used])
                for later in range(used + 1, count + 1):
                    take_out(rests[later], rests[used])
    return best, least if best >= 0 else to_beat


@kernel
def _orthonormal_powers(places: np.ndarray, degrees: int) -> np.ndarray:
    """By the recurrence of Stieltjes, in which each needs only the two before it."""
    powers = np.ones((degrees + 1, len(places)))
    normalise(powers[0])
    for degree in range(1, degrees + 1):
        for row, place in enumerate(places):
            powers[degree, row] = place * powers[degree - 1, row]
        for earlier in range(max(degree - 2, 0), degree):
            take_out(powers[degree], powers[earlier])
        normalise(powers[degree])
    return powers
