"""The columns that each round's trees may split on.

Of thousands of columns or terms, few matter at a time. So one round in several searches all of them, and the rounds
after it search only those whose cuts gained most.
"""

import numpy as np

from duckmine.kernels.boosting.bins import Binned

_ROUNDS_IN_A_CYCLE = 10
_KEPT_MERIT = 0.7  # from one cycle to the next


class ColumnShortlists:
    """Each output has a shortlist of `length` columns, if that is not 0 and under half of all. Trees raise `merits`."""

    def __init__(self, binned: Binned, outputs: int, length: int) -> None:
        usable = [np.flatnonzero((binned.outputs < 0) | (binned.outputs == output)) for output in range(outputs)]
        self._all = self._columns = np.array(usable, np.uint32)
        self._length = length if 2 * length < self._all.shape[1] else 0
        self.merits = np.zeros((outputs, len(binned.outputs) if self._length else 0))

    def from_tree(self, tree: int) -> tuple[np.ndarray, float]:
        """Gives each output's rising columns from this tree on, and the number of the tree at which they change."""
        if not self._length:
            return self._all, np.inf
        outputs = len(self._all)
        place = tree % (_ROUNDS_IN_A_CYCLE * outputs)
        if place == 0:
            self.merits *= _KEPT_MERIT
            self._columns = self._all
        elif place == outputs:
            merits = np.take_along_axis(self.merits, self._all, axis=1)
            best = np.argsort(-merits, axis=1, kind="stable")[:, : self._length]
            self._columns = np.take_along_axis(self._all, np.sort(best, axis=1), axis=1)
        return self._columns, tree - place + outputs * (1 if place < outputs else _ROUNDS_IN_A_CYCLE)
