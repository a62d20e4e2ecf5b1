"""The survival curve of Kaplan and Meier (1958), with Greenwood's variance on the scale of ln(-ln(survival))."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.runtime.threads import parallel_blocks

_GROUPS_IN_A_BLOCK = 256
_ROUNDING = 1e-12  # fractions this near, as 0.1 + 0.2 and 0.3 are, are one time


class Curves(NamedTuple):
    group: np.ndarray
    time: np.ndarray
    at_risk: np.ndarray
    events: np.ndarray
    survival: np.ndarray
    variance: np.ndarray


def kaplan_meier(
    duration: np.ndarray, event: np.ndarray, rows: np.ndarray, offsets: np.ndarray, level_z: float
) -> dict[str, np.ndarray]:
    """A row for each time of each group, from durations and events in any order, and the `rows` that have each."""
    order = _order_in_groups(duration, offsets)
    whole_numbers = [np.empty(len(order), np.int64) for _ in range(3)]
    fractions = [np.empty(len(order)) for _ in range(3)]
    curves = Curves(whole_numbers[0], fractions[0], *whole_numbers[1:], *fractions[1:])
    count = _fill_curves(duration[order], (rows * event)[order], rows[order], offsets, curves)
    columns = {name: column[:count] for name, column in curves._asdict().items()}
    variance = columns.pop("variance")
    with np.errstate(all="ignore"):  # there is no interval at 0, and none is needed at 1
        log_survival = np.log(columns["survival"])
        spread = np.exp(np.where(variance > 0, level_z * np.sqrt(variance) / -log_survival, 0))
        return columns | {"lower": np.exp(log_survival * spread), "upper": np.exp(log_survival / spread)}


def _order_in_groups(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    order = np.empty(len(values), np.int64)

    def sort_block(first: int, stop: int) -> None:
        for start, end in pairwise(offsets[first : stop + 1].tolist()):
            order[start:end] = start + values[start:end].argsort()

    parallel_blocks(sort_block, len(offsets) - 1, _GROUPS_IN_A_BLOCK)
    return order


@borrowing_inline
def _is_at(duration: float, time: float) -> bool:
    return duration - time <= min(_ROUNDING * time, 0.5)  # whole numbers stay apart


@borrowing_kernel
def _fill_curves(
    duration: np.ndarray, with_event: np.ndarray, rows: np.ndarray, offsets: np.ndarray, curves: Curves
) -> int:
    count = 0
    for group in range(len(offsets) - 1):
        place = offsets[group]
        at_risk = rows[place : offsets[group + 1]].sum()
        survival = 1.0
        variance = 0.0
        while at_risk:
            time = duration[place]
            ended = 0
            events = 0
            while ended < at_risk and _is_at(duration[place], time):
                ended += rows[place]
                events += with_event[place]
                place += 1
            survival *= (at_risk - events) / at_risk
            variance += events / at_risk / (at_risk - events)
            curves.group[count] = group
            curves.time[count] = time
            curves.at_risk[count] = at_risk
            curves.events[count] = events
            curves.survival[count] = survival
            curves.variance[count] = variance
            count += 1
            at_risk -= ended
    return count
