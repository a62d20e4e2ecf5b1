"""Deals rows into folds by their values, never by their position. Group g is rows `offsets[g] : offsets[g + 1]`."""

import numpy as np

from duckmine.kernels.compile.decorators import inline, kernel
from duckmine.kernels.space.row_order import mix


@inline
def _draw(fingerprint: np.uint64, copy: int, seed: int, repeat: int) -> np.uint64:
    bits = mix(np.uint64(seed) + np.uint64(0x9E3779B97F4A7C15))
    for part in (np.int64(fingerprint >> 32), np.int64(fingerprint & 0xFFFFFFFF), np.int64(copy), repeat):
        bits = mix(bits + np.float64(part).view(np.uint64))
    return bits


@kernel
def _fill_keys(
    keys: np.ndarray, fingerprints: np.ndarray, copies: np.ndarray, seed: int, repeat: int, bits: int
) -> None:
    """Each row's draw, with the row's number in place of its low `bits`."""
    for row in range(len(keys)):
        keys[row] = _draw(fingerprints[row], copies[row], seed, repeat) >> bits << bits | np.uint64(row)


@kernel
def _settle(keys: np.ndarray, fingerprints: np.ndarray, copies: np.ndarray, seed: int, repeat: int, bits: int) -> bool:
    """Order the few sorted keys that differ only in their low `bits` by their whole draws, and keep only those bits.

    Returns whether any draws were equal.
    """
    first, tied, previous = 0, False, np.uint64(0)
    for place in range(len(keys)):
        high, row = keys[place] >> bits, keys[place] & np.uint64((1 << bits) - 1)
        first, previous, at = first if high == previous else place, high, place
        while at > first:
            own = _draw(fingerprints[row], copies[row], seed, repeat)
            other = _draw(fingerprints[keys[at - 1]], copies[keys[at - 1]], seed, repeat)
            tied |= own == other
            if own >= other:
                break
            keys[at], at = keys[at - 1], at - 1
        keys[at] = row
    return tied


@kernel
def _number_copies(order: np.ndarray, fingerprints: np.ndarray, offsets: np.ndarray, copies: np.ndarray) -> None:
    """Number the equal rows of a group from 0. They are side by side in `order`, which is sorted by group."""
    for group in range(len(offsets) - 1):
        for place in range(offsets[group] + 1, offsets[group + 1]):
            if fingerprints[order[place]] == fingerprints[order[place - 1]]:
                copies[order[place]] = copies[order[place - 1]] + 1


@kernel
def _sorted_by(order: np.ndarray, codes: np.ndarray, count: int) -> np.ndarray:
    """A stable counting sort of the rows by their `codes`, which are from -1 to `count` - 1."""
    places, result = np.zeros(count + 2, np.int64), np.empty_like(order)
    for code in codes:
        places[code + 2] += 1
    for code in range(count):
        places[code + 1] += places[code]
    for row in order:
        result[places[codes[row] + 1]] = row
        places[codes[row] + 1] += 1
    return result


def shuffled(
    fingerprints: np.ndarray, strata: np.ndarray | None, offsets: np.ndarray, seed: int, repeat: int
) -> np.ndarray:
    """The rows by group, then by int32 stratum (from -1), and at random within it. Copies of a row draw separately.

    Sorting keys that hold their rows' numbers is several times quicker than `argsort`.
    """
    keys, copies, groups = np.empty_like(fingerprints), np.zeros(len(fingerprints), np.uint32), len(offsets) - 1
    draws = fingerprints, copies, seed, repeat, len(keys).bit_length()

    def draw_order() -> tuple[np.ndarray, bool]:
        _fill_keys(keys, *draws)
        keys.sort()
        tied, order = _settle(keys, *draws), keys.view(np.int64)
        if strata is not None:
            order = _sorted_by(order, strata, int(strata.max()) + 1)
        if groups > 1:
            order = _sorted_by(order, np.arange(groups, dtype=np.int32).repeat(np.diff(offsets)), groups)
        return order, tied

    order, tied = draw_order()
    if tied:
        _number_copies(order, fingerprints, offsets, copies)
        order, _ = draw_order()
    return order


@kernel
def deal(order: np.ndarray, offsets: np.ndarray, folds: int) -> np.ndarray:
    """Each row's fold, from 1. Dealing in turn keeps the folds, and each stratum within them, even."""
    dealt = np.empty(len(order), np.int32)
    for group in range(len(offsets) - 1):
        fold = 0
        for row in order[offsets[group] : offsets[group + 1]]:
            dealt[row] = fold = fold + 1 if fold < folds else 1
    return dealt


@kernel
def hold_out(order: np.ndarray, offsets: np.ndarray, share: float) -> np.ndarray:
    """1 for round(share * n) rows of each group, but one at least on each side, spread evenly along `order`."""
    chosen = np.empty(len(order), np.int32)
    for group in range(len(offsets) - 1):
        rows = order[offsets[group] : offsets[group + 1]]
        own_share, taken = min(max(share, 1 / len(rows)), 1 - 1 / len(rows)), 0
        for rank, row in enumerate(rows):
            due = int((rank + 1) * own_share + 0.5 + 1e-9)
            chosen[row], taken = due - taken, due
    return chosen
