"""Orders and random draws that depend on the rows' values, never on their position."""

import numpy as np

from duckmine.kernels.compile.decorators import inline, kernel


@inline
def mix(bits: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser: every input bit affects every output bit."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def row_hashes(values: np.ndarray, seed: int) -> np.ndarray:
    """A random-looking uint64 for each row of the (n, d) float64 `values`; equal rows get equal hashes."""
    hashes = np.empty(len(values), np.uint64)
    start = mix(np.uint64(seed) + np.uint64(0x9E3779B97F4A7C15))
    for row in range(len(values)):
        bits = start
        for value in values[row]:
            # Adding zero turns -0.0 into 0.0, and all NaNs count as one.
            bits = mix(bits + np.float64(value + 0.0 if value == value else np.inf).view(np.uint64))
        hashes[row] = bits
    return hashes


def value_order(values: np.ndarray, seed: int = 0) -> np.ndarray:
    """A shuffle of the rows that is the same however they arrived. Equal rows end up side by side."""
    return np.argsort(row_hashes(values, seed))
