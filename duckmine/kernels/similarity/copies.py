"""The nearest rows where points have many copies, all of which a search would visit to settle their ties.

Of tied rows the lower comes first. So a point's first k + 1 copies are the only ones that can be a neighbour, and every
later copy has the same neighbours as the last of those.
"""

import numpy as np

from duckmine.kernels.similarity.neighbors import Neighbors, search_in
from duckmine.kernels.space.metrics import Space, as_space
from duckmine.kernels.space.search_space import distinct_points

_FEW_SPARE_COPIES = 16


def nearest_rows(space: Space, offsets: np.ndarray, k: int, has_new_rows: bool) -> Neighbors:
    """Finds the neighbours that `search_in(space, offsets, has_new_rows).nearest(k)` would."""
    point_of_row = distinct_points(space, offsets).point_of_row
    copies = np.bincount(point_of_row)
    if copies.max() <= k + _FEW_SPARE_COPIES:
        return search_in(space, offsets, has_new_rows).nearest(k)

    by_point, rows = np.argsort(point_of_row, kind="stable"), np.arange(len(point_of_row))
    last_searched = (copies.cumsum() - copies + k).repeat(copies)
    stand_ins = np.empty_like(rows)
    stand_ins[by_point] = by_point[np.minimum(rows, last_searched)]
    searched = np.flatnonzero(stand_ins == rows)
    fewer = as_space(space.matrix[searched], space.metric, space.categorical)
    found = search_in(fewer, searched.searchsorted(offsets), has_new_rows).nearest(k)

    first_query = offsets[len(offsets) // 2] if has_new_rows else 0
    places = searched.searchsorted(stand_ins[first_query:]) - searched.searchsorted(first_query)
    return Neighbors(np.append(searched, -1).astype(np.int32)[found.rows[places]], found.distances[places])
