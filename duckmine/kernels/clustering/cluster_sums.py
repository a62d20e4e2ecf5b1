"""Sums of each cluster's rows with no rounding at all, so that no order, split or removal of rows changes a bit.

Each value is cut into limbs on fixed binary grids, so coarse that adding limbs is exact (Demmel and Nguyen,
"Fast reproducible floating-point summation", 2013).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import load, splat, store
from duckmine.kernels.space.metrics import Space

# Zoomed values stay below 2 ** TOP, where a sum of squares cannot overflow and the fewest squares underflow.
TOP = 450
# Adding and then subtracting this rounds to a multiple of 2 ** TOP.
_ROUNDER = 1.5 * 2.0 ** (TOP + 52)


class Frame(NamedTuple):
    """`zoom` is a power of two. Each of the `limbs` has a grid `step` times that of the one before.

    The fields are numbers, or arrays with one for each group.
    """

    zoom: Any
    step: Any
    limbs: Any


@borrowing_kernel
def _extremes(bits: np.ndarray, offsets: np.ndarray, found: np.ndarray) -> None:
    """Floats without their sign sort as their bits do, and integer comparisons vectorise."""
    one = np.uint64(1)
    for group in range(len(offsets) - 1):
        run, least, greatest = bits[offsets[group] : offsets[group + 1]], ~np.uint64(0), np.uint64(0)
        for at in range(len(run)):
            size = run[at] << one >> one
            least, greatest = min(least, size - one), max(greatest, size)  # 0 wraps around to the top
        found[0, group], found[1, group] = least + one, greatest


def magnitudes(space: Space, offsets: np.ndarray) -> np.ndarray:
    """For each group of rows, the least absolute value that is not 0, and the greatest; both are 0 if all are."""
    found, sparse = np.empty((2, len(offsets) - 1)), len(space.offsets) > 0
    numbers, runs = (space.data, space.offsets[offsets]) if sparse else (space.values, offsets * space.values.shape[1])
    _extremes(numbers.ravel().view(np.uint64), runs, found.view(np.uint64))
    return found


def frame_of(least: Any, greatest: Any, total_weight: Any) -> Frame:
    """For values of those magnitudes, in rows whose whole-number weights add up to `total_weight`."""
    zoom = np.ldexp(1.0, np.minimum(TOP - np.frexp(greatest)[1], 1000))
    limb_bits = 52 - np.frexp(total_weight)[1].astype(np.int64)
    needed_bits = np.where(least > 0, TOP + 53 - np.frexp(np.maximum(least * zoom, 2.0**-500))[1], 1)
    return Frame(zoom, np.ldexp(1.0, -limb_bits), -(-needed_bits // limb_bits))


@borrowing_inline
def add_row(space: Space, row: int, weight: float, frame: Frame, sums: np.ndarray, cluster: int) -> None:
    """Add to the (limbs, k, d) `sums`. A negative weight takes the row out."""
    _, k, width = sums.shape
    sparse = len(space.offsets) > 0
    in_vectors = 0 if sparse else width - width % 8
    for column in range(0, in_vectors, 8):
        rests, rounder = load(space.values, row * width + column) * splat(frame.zoom), _ROUNDER
        for limb in range(frame.limbs):
            rounder *= frame.step
            parts, at = (rests + splat(rounder)) - splat(rounder), (limb * k + cluster) * width + column
            store(sums, at, load(sums, at) + parts * splat(weight))
            rests = rests - parts
    for at in range(space.offsets[row] if sparse else in_vectors, space.offsets[row + 1] if sparse else width):
        column = space.indices[at] if sparse else at
        rest, rounder = (space.data[at] if sparse else space.values[row, at]) * frame.zoom, _ROUNDER
        for limb in range(frame.limbs):
            rounder *= frame.step
            part = (rest + rounder) - rounder
            sums[limb, cluster, column] += part * weight
            rest -= part


@borrowing_kernel
def add_labelled_rows(space: Space, labels: np.ndarray, frame: Frame, sums: np.ndarray) -> None:
    for row in range(len(labels)):
        if labels[row] >= 0:
            add_row(space, row, 1.0, frame, sums, labels[row])


@borrowing_kernel
def move_to_means(
    centers: np.ndarray, sums: np.ndarray, sizes: np.ndarray, frame: Frame, spherical: bool, mean: np.ndarray
) -> bool:
    """Set the (k, d) `centers` to the means, and say whether any moved. No cluster may be empty. `mean` is (d,) room.

    Spherical centres have length 1, and stay put if their rows cancel out.
    """
    moved, width = False, centers.shape[1]
    for cluster in range(len(centers)):
        center, size, squares = centers[cluster], sizes[cluster], 0.0
        # Dividing limb by limb makes the mean of copies exactly their value.
        for done in range(frame.limbs):
            limb = sums[frame.limbs - 1 - done, cluster]
            for column in range(width):
                mean[column] = (mean[column] if done else 0.0) + limb[column] / size
        for column in range(width if spherical else 0):
            squares += mean[column] ** 2
        unit = math.sqrt(squares) if spherical else frame.zoom
        for column in range(width if unit > 0 else 0):
            value = mean[column] / unit
            moved |= value != center[column]
            center[column] = value
    return moved
