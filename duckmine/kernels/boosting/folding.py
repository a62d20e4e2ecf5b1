"""Which rows are held out together, and the mean targets of a large category's levels, which must not leak."""

import numpy as np

from duckmine.kernels.space.row_order import row_hashes

# A level's mean is drawn to that of all rows as if by this many more.
_PRIOR_ROWS = 10
_FOLDS_OF_MEANS = 10
_MOST_COPIES_IN_A_SMALL_TABLE = 4
_MOST_CELLS = 25


def places_of(
    hashes: np.ndarray, targets: np.ndarray, weights: np.ndarray, are_classes: bool, may_be_copies: bool
) -> np.ndarray:
    """Each row's place in a shuffle, class after class, that depends on values alone. Copies of a row share one."""
    whole_hashes = row_hashes(np.column_stack([hashes >> 11, targets, weights]), 0)
    order = np.argsort(whole_hashes)
    if are_classes:
        order = order[np.argsort(targets[order].astype(np.int16), kind="stable")]
    is_new = np.append(True, np.diff(whole_hashes[order]) != 0)
    if not is_new.all():
        is_new |= ~_are_copies(hashes[order], is_new) if may_be_copies else True
    places = np.empty(len(order), np.int64)
    places[order] = is_new.cumsum() - 1
    return places


def places_of_entities(hashes: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """Gives each row its entity's place in a shuffle, where the rows of an entity share their hash.

    An entity stands in the last of its rows' classes.
    """
    distinct, entities = np.unique(hashes, return_inverse=True)
    if classes is None:
        return entities
    last = np.zeros(len(distinct), np.int64)
    np.maximum.at(last, entities, classes)
    return np.argsort(np.argsort(last, kind="stable"))[entities]


def _are_copies(hashes: np.ndarray, is_new: np.ndarray) -> np.ndarray:
    """Held out apart, a row that a join has doubled would be known by heart. But where features take few values, equal
    rows are separate observations: those features are then frequent, or occur with another target too.
    """
    _, cells, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    is_frequent = sizes > max(len(hashes) / 100, _MOST_COPIES_IN_A_SMALL_TABLE)
    return ((np.bincount(cells, is_new) == 1) & ~is_frequent)[cells]


def stand_for_many(hashes: np.ndarray, counts: np.ndarray, least: int, are_levels: bool) -> np.ndarray:
    """The rows of a table of counts, which are held out in part, as their copies would be if they were written out.

    Those are the rows of some weight that share their features with another row, whose target would teach the opposite.
    In a table of few cells, they are also those that no other row can speak for.
    """
    _, cells, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    are_cells = (counts % 1 == 0).all() and (are_levels or len(counts) <= _MOST_CELLS)
    return (counts >= least) & ((sizes[cells] > 1) | are_cells)


def held_out(
    places: np.ndarray, weights: np.ndarray, is_spread: np.ndarray | bool, fold: int, folds: int
) -> np.ndarray:
    """Each row's weight in that fold. A row that `is_spread` has a share in all."""
    return weights * np.where(is_spread, 1 / folds, places % folds == fold)


def level_means(
    codes: np.ndarray,
    levels: int,
    response: np.ndarray,
    weights: np.ndarray,
    places: np.ndarray,
    order: np.ndarray,
    is_spread: np.ndarray | bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The mean `response` of each level and of an unseen one; and for each row, its level's in the other folds."""
    rows = np.flatnonzero(~np.isnan(codes))
    rows = rows[np.argsort(order[rows])]  # for sums in one order
    own, weights, response = codes[rows].astype(np.int64), weights[rows], response[rows]
    is_spread = np.broadcast_to(is_spread, len(codes))[rows]
    overall = np.average(response, weights=weights)
    prior = _PRIOR_ROWS * (1 if is_spread.any() else np.median(weights))

    def means_by(weights: np.ndarray) -> np.ndarray:
        excess = np.bincount(own, weights * (response - overall), levels + 1)
        return overall + excess / (np.bincount(own, weights, levels + 1) + prior)

    of_rows = np.full(len(codes), np.nan)
    for fold in range(_FOLDS_OF_MEANS):
        is_in_fold = places[rows] % _FOLDS_OF_MEANS == fold
        others = weights - held_out(places[rows], weights, is_spread, fold, _FOLDS_OF_MEANS)
        of_rows[rows[is_in_fold]] = means_by(others)[own[is_in_fold]]
    return means_by(weights), of_rows
