"""Sums of each cluster's rows with no rounding at all, so that no order, split or removal of rows changes a bit.

Each value is cut into limbs on fixed binary grids, so coarse that adding limbs is exact (Demmel and Nguyen,
"Fast reproducible floating-point summation", 2013).
"""

import math
from typing import NamedTuple

import numpy as np

from duckmine.kernels.jit import kernel
from duckmine.kernels.metrics import Space
from duckmine.kernels.vectors import load, splat, store

# Zoomed values stay below 2 ** TOP, where a sum of squares cannot overflow and the fewest squares underflow.
TOP = 450
_LANES = 8


class Frame(NamedTuple):
    """`zoom` is a power of two. Adding and then subtracting `rounders[limb]` rounds to that limb's grid."""

    zoom: float
    rounders: np.ndarray


@kernel
def magnitudes(space: Space) -> tuple[float, float]:
    """The least absolute value that is not 0, and the greatest; both are 0 if all values are."""
    numbers = space.data[space.offsets[0] : space.offsets[-1]] if len(space.offsets) else space.values.reshape(-1)
    # Floats sort as their bits do, and integer comparisons vectorise. Subtracting 1 wraps 0 to the top.
    least, greatest = ~np.uint64(0), np.uint64(0)
    for at in range(len(numbers)):
        bits = np.float64(abs(numbers[at])).view(np.uint64)
        least, greatest = min(least, bits - np.uint64(1)), max(greatest, bits)
    return float(np.uint64(least + np.uint64(1)).view(np.float64)), float(np.uint64(greatest).view(np.float64))


@kernel
def frame_of(least: float, greatest: float, total_weight: float, centers: np.ndarray) -> Frame:
    """For values of those magnitudes, in rows whose whole weights add up to `total_weight`, and for `centers`."""
    for cluster in range(len(centers)):
        for column in range(centers.shape[1]):
            greatest = max(greatest, abs(centers[cluster, column]))
    zoom = math.ldexp(1.0, min(TOP - math.frexp(greatest)[1], 1000))
    limb_bits = 52 - math.frexp(total_weight)[1]
    needed_bits = TOP - math.frexp(max(least * zoom, 2.0**-500))[1] + 53 if least > 0 else 1
    rounders = np.empty((needed_bits + limb_bits - 1) // limb_bits)
    for limb in range(len(rounders)):
        rounders[limb] = math.ldexp(1.5, 52 + TOP - (limb + 1) * limb_bits)
    return Frame(zoom, rounders)


@kernel
def add_rows(
    space: Space,
    weights: np.ndarray,
    frame: Frame,
    rows: np.ndarray,
    clusters: np.ndarray,
    sign: float,
    sums: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Add `rows` to their `clusters` in the (k, limbs, d) `sums`, or with `sign` -1 take them out. -1 is no cluster."""
    values, _, offsets, indices, data = space[1:]
    zoom, rounders = frame
    limbs, width = sums.shape[1:]
    sparse = len(offsets) > 0
    in_vectors = 0 if sparse else width - width % _LANES
    for slot in range(len(rows)):
        row, cluster = rows[slot], clusters[slot]
        if cluster < 0:
            continue
        weight = sign * weights[row]
        sizes[cluster] += weight
        for column in range(0, in_vectors, _LANES):
            rests = load(values, row * width + column) * splat(zoom)
            for limb in range(limbs):
                parts = (rests + splat(rounders[limb])) - splat(rounders[limb])
                at = (cluster * limbs + limb) * width + column
                store(sums, at, load(sums, at) + parts * splat(weight))
                rests = rests - parts
        for at in range(offsets[row] if sparse else in_vectors, offsets[row + 1] if sparse else width):
            column = indices[at] if sparse else at
            rest = (data[at] if sparse else values[row, at]) * zoom
            for limb in range(limbs):
                part = (rest + rounders[limb]) - rounders[limb]
                sums[cluster, limb, column] += part * weight
                rest -= part


@kernel
def move_to_means(centers: np.ndarray, sums: np.ndarray, sizes: np.ndarray, zoom: float, spherical: bool) -> bool:
    """Set the (k, d) `centers` to the means, and say whether any moved. No cluster may be empty.

    Spherical centres have length 1, and stay put if their rows cancel out.
    """
    moved, mean = False, np.empty(centers.shape[1])
    for cluster in range(len(centers)):
        squares = 0.0
        for column in range(len(mean)):
            # Dividing limb by limb makes the mean of copies exactly their value.
            total = 0.0
            for limb in range(sums.shape[1] - 1, -1, -1):
                total += sums[cluster, limb, column] / sizes[cluster]
            mean[column], squares = total, squares + total * total
        unit = math.sqrt(squares) if spherical else zoom
        for column in range(len(mean) if unit > 0 else 0):
            value = mean[column] / unit
            moved |= value != centers[cluster, column]
            centers[cluster, column] = value
    return moved
