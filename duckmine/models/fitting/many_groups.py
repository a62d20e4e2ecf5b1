"""Fits a model for each group. Small groups with as many rows, and the same classes and levels, go in cohorts."""

from __future__ import annotations

import math
from functools import partial

from duckmine.encode.inputs import LabelSet
from duckmine.models.fitting.one_model import Recipe, final_model, is_usable
from duckmine.models.inputs.levels_present import Labelled
from duckmine.models.inputs.preprocessing import serves_stacks
from duckmine.models.model import Model
from duckmine.runtime.cohorts import cohorts_by, in_cohorts
from duckmine.runtime.errors import TooFewRows
from duckmine.runtime.lazy import np
from duckmine.runtime.side_by_side import parallel_groups
from duckmine.runtime.threads import parallel_map

# Beyond these, the fit of one group costs more than the Python around it.
_MOST_ROWS, _MOST_INPUTS = 255, 256
# A cohort's rows, and its members' matrices of all pairs of coefficients, stay in the cache.
_ROWS_IN_COHORT, _PAIRS_IN_COHORT = 2**14, 2**19


def fit_groups(recipe: Recipe, rows: Labelled, offsets: np.ndarray) -> list[tuple[np.ndarray, Model]]:
    """Models, each with the groups that it is for. A group with too few rows has none."""
    cohorts = _cohorts(recipe, rows, offsets)
    is_alone = np.ones(len(offsets) - 1, bool)
    for members in cohorts:
        is_alone[members] = False
    alone = np.flatnonzero(is_alone)
    fit = partial(in_cohorts, partial(_fit, recipe, rows, offsets))
    fitted = parallel_map(fit, cohorts) + parallel_groups(fit, list(alone[:, None]), np.diff(offsets)[alone])
    return [(members, model) for done in fitted for members, model in done if model]


def _fit(recipe: Recipe, rows: Labelled, offsets: np.ndarray, members: np.ndarray) -> Model | None:
    start, stop = offsets[members[0] : members[0] + 2]
    try:
        if len(members) == 1:
            return final_model(recipe, rows.only(slice(start, stop)))
        own_rows = offsets[members, None] + np.arange(stop - start)
        return final_model(recipe, rows.only(own_rows.ravel()), members.shape)
    except TooFewRows:
        return None


def _takes_stacks(recipe: Recipe) -> bool:
    learns_more = recipe.options.get("balance") or recipe.options.get("self_train")
    return recipe.method.takes_stacks and serves_stacks(recipe.preprocess) and not learns_more


def _cohorts(recipe: Recipe, rows: Labelled, offsets: np.ndarray) -> list[np.ndarray]:
    """Each has two groups or more."""
    features, sizes = rows.features, np.diff(offsets)
    columns = zip(features.values.T, features.levels, strict=True)
    categories = [LabelSet(codes, levels) for codes, levels in columns if levels]
    targets = [rows.targets] if isinstance(rows.targets, LabelSet) else []
    inputs = len(features.names) + sum(len(each.levels) for each in categories)
    classes = len(rows.targets.levels) if targets else 1
    if (
        not _takes_stacks(recipe)
        or rows.identifiers is not None
        or features.sparse is not None
        or inputs + classes > _MOST_INPUTS
    ):
        return []

    # The fit sees the usable rows, and the summary sees all.
    usable, group_of_row = is_usable(rows, recipe), np.arange(len(sizes)).repeat(sizes)
    traits = [sizes, np.add.reduceat(usable, offsets[:-1], dtype=np.int64)]
    traits += [_levels_present(each, group_of_row, usable) for each in categories + targets]
    for each in categories:  # a group whose fit lacks one of its levels goes alone
        in_fit, in_all = (_levels_present(each, group_of_row, rows) for rows in (usable, np.ones_like(usable)))
        traits.append(np.where((in_fit == in_all).all(axis=1), -1, np.arange(len(sizes))))
    pairs = ((inputs + 2) * max(classes, 1)) ** 2
    cohorts = []
    for members in cohorts_by(np.column_stack(traits)):
        size = sizes[members[0]]
        most = min(_ROWS_IN_COHORT // size, _PAIRS_IN_COHORT // pairs)
        if size <= _MOST_ROWS and most > 1:
            cohorts += np.array_split(members, math.ceil(len(members) / most))
    return [members for members in cohorts if len(members) > 1]


def _levels_present(column: LabelSet, group_of_row: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """For each group, a bit for each level that its `counted` rows have."""
    counted = counted & (column.codes >= 0)
    present = np.zeros((group_of_row[-1] + 1, len(column.levels)), bool)
    present[group_of_row[counted], column.codes[counted].astype(np.int64)] = True
    return np.packbits(present, axis=1)
