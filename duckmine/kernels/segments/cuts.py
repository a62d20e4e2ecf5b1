"""Round numbers and dates at which to cut a feature."""

import numpy as np

_FEWEST_WINDOWS, _MOST_WINDOWS = 8, 32
_TAILS = np.array([0.002, 0.005, 0.01, 0.02])
_LEAST_IN_A_TAIL = 20
_DIGITS = 17


def windows_of(ordered: np.ndarray) -> np.ndarray:
    """Rising values, with a cut to come between each two: all of the sorted values if few differ, else quantiles."""
    count = len(ordered)
    windows = int(np.clip(np.sqrt(count), _FEWEST_WINDOWS, _MOST_WINDOWS))
    firsts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    if len(firsts) < 2 * windows:
        return np.append(ordered[:1], ordered[firsts])
    tails = _TAILS[_TAILS * count >= _LEAST_IN_A_TAIL]
    shares = np.concatenate([(np.arange(windows) + 0.5) / windows, tails, 1 - tails])
    quantiles = ordered[(shares * (count - 1)).astype(np.int64)]
    # A value that many rows share, such as 0, is set apart from its neighbours.
    below, above = ordered.searchsorted(quantiles) - 1, ordered.searchsorted(quantiles, "right")
    is_common = above - below > max(2 * count / windows, 2)
    neighbours = np.append(below[is_common], above[is_common]).clip(0, count - 1)
    return np.unique(np.append(quantiles, ordered[neighbours]))


def round_numbers(bounds: np.ndarray) -> np.ndarray:
    """The roundest number above each bound and up to the next."""
    lows, highs = bounds[:-1, None], bounds[1:, None]
    first = np.floor(np.log10(np.maximum(np.abs(lows), np.abs(highs))))
    # In turn, multiples of 10, 5, 1, 0.5 and so on, as whole numbers and a power of ten, which keeps them exact.
    exponents = np.clip(first - np.repeat(np.arange(_DIGITS), 2), -307, 307)
    multiples, powers = np.tile([10.0, 5.0], _DIGITS), 10.0 ** np.abs(exponents)
    with np.errstate(over="ignore", invalid="ignore"):
        wholes = np.floor(np.where(exponents < 0, highs * powers, highs / powers) / multiples + 1e-9) * multiples
        return _first_between(np.where(exponents < 0, wholes / powers, wholes * powers), lows, highs) + 0.0


def round_moments(bounds: np.ndarray, unit: int) -> np.ndarray:
    """The same for times in that many microseconds: the start of a year, a month, a day and so on."""
    lows, highs = bounds[:-1, None], bounds[1:, None]
    moments = np.rint(np.clip(highs * unit, -9e18, 9e18)).astype("datetime64[us]")
    starts = [moments.astype(f"datetime64[{each}]").astype(moments.dtype) for each in ("Y", "M", "D", "h", "m", "s")]
    return _first_between(np.hstack(starts).astype(np.int64) / unit, lows, highs)


def _first_between(candidates: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    candidates = np.hstack([candidates, highs])
    return candidates[np.arange(len(lows)), ((candidates > lows) & (candidates <= highs)).argmax(axis=1)]
