"""Compares the summary of new rows with that of a reference, feature by feature."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from duckmine.encode.arrow import Columns
from duckmine.models.inputs.feature_summary import Levels, Summary
from duckmine.models.inputs.preparation import Preparation
from duckmine.plan.matching import Matcher, Pair
from duckmine.plan.schema import Column
from duckmine.runtime.lazy import np


class Change(NamedTuple):
    """One feature of one group. `new` and `old` are its counts by bin, without the missing values.

    `unseen` counts the new rows whose level the reference lacks, or whose number is far outside its range. Some levels
    are unseen by chance: about as often as a row of the reference is alone in its level (Good and Turing). `singles`
    counts those rows, and `pairs` the reference's levels of two rows.
    """

    group: int
    feature: str
    new: np.ndarray
    old: np.ndarray
    new_rows: int
    old_rows: int
    is_ordered: bool = False
    unseen: float = 0
    singles: int = 0
    pairs: int = 0


def changes_of(
    group: int, new: Summary, old: Summary, preparation: Preparation, pair_of: Callable[[Column], Pair]
) -> Iterator[Change]:
    from duckmine.kernels.drift.stability import pooled

    numbers = iter(zip(new.bins, old.bins, np.broadcast_to(new.outside, len(new.bins)), strict=True))
    rows = new.rows, old.rows
    for (column, kind), size in zip(preparation.features, preparation.arrays["sizes"].tolist(), strict=True):
        if kind in ("number", "vector"):
            names = [column.name] if kind == "number" else [f"{column.name}[{place + 1}]" for place in range(size)]
            for name, (ours, theirs, outside) in zip(names, numbers, strict=False):
                yield Change(group, name, ours, theirs, *rows, is_ordered=True, unseen=outside, singles=1)
        elif kind == "category":
            ours, theirs = _side_by_side(new.levels[column.name], old.levels[column.name], pair_of(column))
            unseen, singles, pairs = ours[theirs == 0].sum(), int((theirs == 1).sum()), int((theirs == 2).sum())
            others = old.levels[column.name].others
            counts = pooled(*_with_unlisted_as_one(ours, theirs, others))
            yield Change(group, column.name, *counts, *rows, False, unseen, singles + others, pairs)
        else:
            pair = pair_of(column)
            of_members = replace(pair, new=pair.new.element) if pair.new.element else None
            counts = _terms(new.levels[column.name], old.levels[column.name], of_members)
            yield Change(group, column.name, *counts, *rows, unseen=np.nan)


def _side_by_side(new: Levels, old: Levels, pair: Pair | None) -> tuple[np.ndarray, np.ndarray]:
    """The counts of the levels of both, in an order that does not tell which sample has a level."""
    known, matched = list(old.counts), Counter[str]()
    matcher = pair and Matcher([pair], [(level,) for level in known])
    for level, count in new.counts.items():
        place = matcher.place((level,)) if matcher and level not in old.counts else -1
        matched[known[place] if place >= 0 else level] += count
    levels = sorted(matched.keys() | old.counts.keys())
    return np.array([matched[level] for level in levels], float), np.array(
        [old.counts[level] for level in levels], float
    )


def _with_unlisted_as_one(ours: np.ndarray, theirs: np.ndarray, others: int) -> tuple[np.ndarray, np.ndarray]:
    """If the reference has `others` rows whose levels it does not list, any new level may be one of those."""
    listed = theirs > 0
    return (
        (np.append(ours[listed], ours[~listed].sum()), np.append(theirs[listed], others)) if others else (ours, theirs)
    )


def _terms(new: Levels, old: Levels, pair: Pair | None) -> tuple[np.ndarray, np.ndarray]:
    """A row's terms are no independent draws, so all of them together count as one."""
    from duckmine.kernels.drift.stability import pooled

    ours, theirs = _with_unlisted_as_one(*_side_by_side(new, old, pair), old.others)
    return pooled(ours * new.present / max(ours.sum(), 1), theirs * old.present / max(theirs.sum(), 1))


def judged(changes: list[Change], new_groups: list[int]) -> Columns:
    """The result of `drift`, with the number of each `group`. Each of the `new_groups` has one row, with no feature."""
    from duckmine.kernels.drift.stability import (
        MOST_BINS,
        has_drifted,
        has_new_levels,
        others_have_drifted,
        psi,
        share_has_changed,
    )

    new, old = np.zeros((2, len(changes), MOST_BINS + 1))
    for index, change in enumerate(changes):
        new[index, : len(change.new)], old[index, : len(change.old)] = change.new, change.old
    groups, new_rows, old_rows, is_ordered, unseen, singles, pairs = (
        np.array([getattr(change, name) for change in changes], float)
        for name in ("group", "new_rows", "old_rows", "is_ordered", "unseen", "singles", "pairs")
    )
    is_empty = new_rows == 0
    new_rows[is_empty] = 1  # which has no value
    new[:, -1], old[:, -1] = (
        (rows - counts.sum(axis=1)).round().clip(0) for rows, counts in ((new_rows, new), (old_rows, old))
    )
    drifted = (
        has_drifted(new, old, is_ordered > 0)
        | others_have_drifted(new, old, is_ordered > 0)
        | is_empty
        | share_has_changed(new[:, -1], new_rows, old[:, -1], old_rows)
        | has_new_levels(np.nan_to_num(unseen), new_rows, singles, pairs, old_rows)
    )
    columns: dict[str, np.ndarray] = {
        "group": groups.astype(np.int32),
        "feature": np.array([change.feature for change in changes], object),
        "psi": psi(new, old),
        "missing": new[:, -1] / new_rows,
        "reference_missing": old[:, -1] / old_rows,
        "unseen": unseen / new_rows,
        "drifted": drifted,
    }
    of_new_groups = {"group": new_groups, "feature": None, "unseen": 1.0, "drifted": True}
    for name, values in columns.items():
        columns[name] = np.append(values, np.full(len(new_groups), of_new_groups.get(name, np.nan), values.dtype))
    order = np.lexsort([-columns["psi"].round(12), columns["group"]])
    return {name: values[order] for name, values in columns.items()}
