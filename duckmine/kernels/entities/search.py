"""Looks for the entities that a table repeats, in a window of its rows for each column.

Held out apart from the other rows of its entity, a row is known by heart, and the model seems better than it is. That
takes entities whose rows are alike both in some feature and in the target.
"""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import combinations, groupby
from typing import NamedTuple

import numpy as np

from duckmine.kernels.entities.likeness import Blocks, blocks_of, likeness_of, ranks_of
from duckmine.kernels.entities.twins import (
    Clump,
    clumps_of,
    differences_to_nearest,
    sets_of_twins,
    stable_features,
    twin_space,
)
from duckmine.kernels.space.row_order import row_hashes
from duckmine.runtime.threads import map_at_once, threads_worth

_MOST_CLASSES = 8
_ROWS_IN_TRIALS = 1024, 4096
_LARGEST_IN_A_TRIAL = 1 / 40  # of its rows in one set
# A column that is no feature needs less evidence, since holding out by it takes nothing from the model.
_LEAST_Z_OF_OTHERS, _LEAST_Z_OF_TWINS, _LEAST_Z = 3.0, 4.0, 4.5
_LEAST_LIKENESS, _LEAST_OVERALL_LIKENESS = 0.25, 0.08
_LEAST_REPEATED_SHARE = 0.2
_LEAST_GAIN, _LEAST_SCALE = 0.27, 0.3
_STRANGERS = 16
_LEAST_CHANCE = 0.02


class ColumnRoles(NamedTuple):
    """A table's columns are its `features`, then the other columns, then the target and a hash of the features.

    `are_codes` marks the features whose values may name something: categories, and numbers that leave few gaps.
    `are_fine_numbers` marks the numbers that have many values.
    """

    are_fine_numbers: np.ndarray
    are_codes: np.ndarray
    others: int
    has_classes: bool

    @property
    def features(self) -> int:
        return len(self.are_codes)


class Window:
    """Some rows of the table, in an order that depends on their values alone."""

    def __init__(self, table: np.ndarray, layout: ColumnRoles) -> None:
        self.table = table[np.argsort(row_hashes(table, 0))]
        self.layout = layout

    @cached_property
    def responses(self) -> np.ndarray:
        """The target's ranks, or a flag for each common class."""
        targets = self.table[:, -2]
        if not self.layout.has_classes:
            return ranks_of(targets)[:, None]
        classes, counts = np.unique(targets, return_counts=True)
        return 1.0 * (targets[:, None] == classes[np.argsort(-counts, kind="stable")[:_MOST_CLASSES]])

    def distinct(self) -> np.ndarray:
        """Gives the table with one row for each combination of features."""
        return self.table[np.unique(self.table[:, -1], return_index=True)[1]]

    def is_to_be_learned(self, blocks: Blocks, entities: np.ndarray) -> bool:
        """Whether a feature names these entities, as it may name stores, whose effects the model is then to learn.

        An entity that has traits beside its name, and always the same target, leaves nothing to predict. There the
        model is for new ones.
        """
        rows = self.table[blocks.rows]
        is_equal = np.minimum.reduceat(rows, blocks.starts) == np.maximum.reduceat(rows, blocks.starts)
        is_constant = (is_equal[blocks.sizes > 1].mean(axis=0) > 0.5) & (rows != rows[0]).any(axis=0)
        likeness = likeness_of(blocks, self.responses, as_one=True).within[0]
        if is_constant[-2] and is_constant[: self.layout.features].sum() > 1 and likeness > _LEAST_LIKENESS:
            return False
        return any(self._tells(feature, entities) for feature in np.flatnonzero(self.layout.are_codes).tolist())

    def _tells(self, feature: int, entities: np.ndarray) -> bool:
        """Whether nearly all rows that share the feature's value share their entity."""
        rows = np.argsort(self.table[:, feature], kind="stable")
        same_value = np.diff(self.table[rows, feature]) == 0
        same_entity = entities[rows[1:]] == entities[rows[:-1]]
        return bool(same_value.mean() > 0.4 and same_entity[same_value].mean() > 0.9)


Windows = Callable[[int], Window]
"""For each column, rows whose values in it are adjacent."""


def _evidence_of_column(window: Window, column: int) -> float:
    """Above 0 if the column tells entities apart. It grows with their likeness and their size."""
    values, is_feature = window.table[:, column], column < window.layout.features
    blocks = blocks_of(values)
    repeated = blocks.sizes[blocks.sizes > 1]
    if not blocks.are_many or repeated.sum() < _LEAST_REPEATED_SHARE * len(values):
        return 0
    within, overall, z = (each[0] for each in likeness_of(blocks, window.responses, as_one=True))
    if is_feature:
        is_entity = z > _LEAST_Z and within > _LEAST_LIKENESS and overall > _LEAST_OVERALL_LIKENESS
    else:
        is_entity = z > _LEAST_Z_OF_OTHERS and _are_alike_in_a_feature(window, blocks)
    if not is_entity or window.is_to_be_learned(blocks, values):
        return 0
    return within * (repeated * np.log(repeated)).sum() / len(values)


def _are_alike_in_a_feature(window: Window, blocks: Blocks) -> bool:
    ranks = np.column_stack([ranks_of(values) for values in window.table[:, : window.layout.features].T])
    within, _, z = likeness_of(blocks, ranks)
    return bool(((within > _LEAST_LIKENESS) & (z > _LEAST_Z)).any())


def column_of_entities(windows: Windows, layout: ColumnRoles) -> int | None:
    """A column that is no feature comes first, as a feature may be equal on only some of an entity's rows."""
    for columns in (range(layout.features, layout.features + layout.others), range(layout.features)):
        threads = threads_worth(sum(len(windows(column).table) for column in columns))
        evidence = map_at_once(threads, lambda column: _evidence_of_column(windows(column), column), columns)
        if max(evidence, default=0) > 0:
            return columns[evidence.index(max(evidence))]
    return None


def features_of_twins(windows: Windows, layout: ColumnRoles, rows: int) -> dict[int, float]:
    """Gives the `stable_features`, if twins in them have far more alike targets than the nearest strangers do.

    A window keeps twins together only if its own feature is stable, so the window with the clearest clumps is taken.
    """
    numbers = np.flatnonzero(layout.are_fine_numbers).tolist()
    firsts = [feature for _, (feature, *_) in groupby(numbers, windows)]

    def clumps_in(feature: int) -> list[Clump]:
        return clumps_of(windows(feature).distinct()[:, : layout.features], combinations(numbers, 2))

    threads = threads_worth(sum(windows(feature).table.size for feature in firsts))
    best: tuple[list[Clump], int] = [], 0
    for feature, clumps in zip(firsts, map_at_once(threads, clumps_in, firsts), strict=True):
        if clumps and (not best[0] or max(clumps) > max(best[0])):
            best = clumps, feature
    clumps, feature = best
    if not clumps:
        return {}
    window, stable = windows(feature), stable_features(clumps)
    if not _twins_leak(window, stable):
        return {}
    share = len(window.table) / rows
    return stable | {feature: max(stable.get(feature, 1) * share, _LEAST_CHANCE)} if share < 1 else stable


def _twins_leak(window: Window, stable: dict[int, float]) -> bool:
    """Small entities show in a slab of the rows, and large ones in a random sample. Most tables fail a first trial."""
    table, tightest = window.distinct(), min(stable, key=stable.__getitem__)
    order = np.argsort(table[:, tightest], kind="stable")

    def in_a_slab(count: int) -> _Trial:
        middle = order[max(len(order) - count, 0) // 2 :][:count]
        chances = stable | {tightest: stable[tightest] * len(order) / len(middle)}
        return _trial(Window(table[middle], window.layout), chances)

    def in_a_sample(count: int) -> _Trial:
        return _trial(Window(table[:count], window.layout), stable)

    for trial_of in [in_a_slab, in_a_sample] if len(table) > _ROWS_IN_TRIALS[-1] else [in_a_slab]:
        for count in _ROWS_IN_TRIALS:
            trial = trial_of(count)
            if trial.z > _LEAST_Z_OF_TWINS and trial.gain > _LEAST_GAIN:
                return not trial.is_to_be_learned()
            if trial.z < _LEAST_Z_OF_TWINS / 3 or trial.gain < _LEAST_GAIN / 2 or count >= len(table):
                break
    return False


class _Trial(NamedTuple):
    """`gain` is how much less the targets of twins differ than those of near strangers, as a share of the latter."""

    z: float
    gain: float
    is_to_be_learned: Callable[[], bool]


def _trial(window: Window, chances: dict[int, float]) -> _Trial:
    points = twin_space(window.table[:, list(chances)], np.array(list(chances.values())))
    sets = sets_of_twins(points, _LARGEST_IN_A_TRIAL)
    blocks = blocks_of(1.0 * sets)
    if not blocks.are_many:
        return _Trial(0, 0, bool)
    to_twins = differences_to_nearest(points, window.responses, np.arange(len(sets)) % 2 == 0, 1)[:, 0]
    to_strangers = differences_to_nearest(points, window.responses, sets % 2 == 0, _STRANGERS)
    near, far = (each.mean(axis=1) for each in np.hsplit(to_strangers, [_STRANGERS // 4]))
    # As far as strangers differ more when they lie further off, the twins' gain is only that of being near.
    price = max(far.mean() - near.mean(), 0)
    gains = np.bincount(sets, near - to_twins - price)[sets[blocks.rows[blocks.starts]]]
    z = gains.mean() / (gains.std() + 1e-12) * np.sqrt(len(gains))
    # Where even strangers are much alike, a gain counts against a part of all that the target varies.
    scale = max(near.mean(), _LEAST_SCALE * 2 * window.responses.var(axis=0).sum(), 1e-12)
    return _Trial(z, gains.sum() / len(sets) / scale, partial(window.is_to_be_learned, blocks, sets))
