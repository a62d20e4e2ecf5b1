"""Chooses a node's split among the features that it draws."""

from typing import Any

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline
from duckmine.kernels.space.row_order import mix
from duckmine.kernels.trees.rules import LEFT, UNDECIDED, set_cut
from duckmine.kernels.trees.runs import MISSING, POSITION, ZERO
from duckmine.kernels.trees.screening import FEWEST_SCREENED, NEARLY, screen
from duckmine.kernels.trees.sorting import gather_ranks, sort_run
from duckmine.kernels.trees.splits import LevelTable, NodeRows, arrange_levels, best_cut, without_gaps
from duckmine.kernels.trees.state import Growth, Limits, Scratch
from duckmine.kernels.trees.tails import end_of_run, enrol, read_tail, rebuild_run


@borrowing_inline
def choose_split(
    growth: Growth,
    limits: Limits,
    members: np.ndarray,
    runs: np.ndarray,
    weight: float,
    rows: NodeRows,
    table: LevelTable,
    scratch: Scratch,
    draw: np.uint64,
    rule: Any,
) -> tuple[int, int]:
    """Improve on `rule.credit`, and mark each row's side. Returns how many rows go left, and how many are decided."""
    size, left_size, known = len(members), ZERO, ZERO
    has_tails, has_ranks = len(growth.tails.starts) > 0, len(growth.ranks) > 0
    if has_tails:
        enrol(members, scratch.positions)
    swaps = limits.max_features if limits.max_features < len(scratch.drawn) else 0
    for place in range(swaps):
        _swap_in(scratch.drawn, place, draw)
    floor = _screen_drawn(growth, limits, members, rows, scratch, rule.credit) if has_ranks else 0.0
    for tried in range(len(scratch.drawn)):
        if tried >= limits.max_features:
            if left_size:
                break
            _swap_in(scratch.drawn, tried, draw)
            swaps += 1
        feature = scratch.drawn[tried]
        first = 0 if has_tails or has_ranks else feature * growth.rows.shape[1]
        whole, skipped, place = runs[first : first + size], 0, min(tried, limits.max_features - 1)
        if has_ranks:
            if place < tried:
                gather_ranks(growth.ranks, members, scratch.drawn[tried : tried + 1], scratch.ranks[place:])
                _open_window(scratch, place)
            if scratch.windows[place].ceiling < floor * NEARLY:
                continue
            skipped, count = _sort_window(scratch, place, rows, whole)
            whole = whole[:count]
        elif has_tails:
            tail = scratch.spare[: read_tail(growth.tails, feature, scratch.positions, scratch.spare)]
            if len(tail) < (1 if growth.categorical[feature] else limits.min_leaf):
                continue
            count = 0 if growth.categorical[feature] else end_of_run(tail, rows, weight, whole)
            if count:
                skipped, whole = size - count, whole[:count]
            else:
                rebuild_run(growth.tails, feature, tail, scratch.shift, whole)
                for lane in range(len(rows.skipped)):
                    rows.skipped[lane] = 0.0
        present, known_weight = without_gaps(whole, rows, weight)
        run = whole[:present]
        decided = size - (len(whole) - present)
        fewest, most = limits.min_leaf - skipped, min(decided - limits.min_leaf - skipped, present - 1)
        if most < max(fewest, 1) or run[0] >> 32 == run[-1] >> 32 or known_weight <= 0:
            continue
        if growth.categorical[feature]:
            arrange_levels(run, rows, table, known_weight, limits.min_leaf)
            run = table.arranged[:present]
        cut, rule.credit = best_cut(run, rows, known_weight, fewest, most, rule.credit)
        if cut:
            left_size, known, rule.feature, rule.flipped = skipped + cut, decided, feature, False
            set_cut(rule, members, run, cut)
            _mark_skipped(scratch, place, size if len(whole) < size else 0, has_ranks, run[-1] >> 32)
            for index in range(present):
                scratch.side[run[index] & POSITION] = index >= cut
            for entry in whole[present:]:
                scratch.side[entry & POSITION] = UNDECIDED
    for place in range(swaps - 1, -1, -1):
        _swap_in(scratch.drawn, place, draw)
    return left_size, known


@borrowing_inline
def _mark_skipped(scratch: Scratch, place: int, size: int, has_ranks: bool, highest: int) -> None:
    """Rows that a run lacks are left of it, or if they come from ranks, perhaps right of its `highest`."""
    if has_ranks:
        ranks = scratch.ranks[place]
        for position in range(size):
            scratch.side[position] = ranks[position] > np.int32(highest)
    else:
        for position in range(size):
            scratch.side[position] = LEFT


@borrowing_inline
def _swap_in(drawn: np.ndarray, place: int, draw: np.uint64) -> None:
    """One step of a Fisher-Yates shuffle, so that a node pays only for the features it tries. It undoes itself."""
    bits = mix(draw + np.uint64(place) * np.uint64(0x9E3779B97F4A7C15))
    other = place + (np.int64(bits >> np.uint64(32)) * (len(drawn) - place) >> 32)
    drawn[place], drawn[other] = drawn[other], drawn[place]


@borrowing_inline
def _screen_drawn(
    growth: Growth, limits: Limits, members: np.ndarray, rows: NodeRows, scratch: Scratch, floor: float
) -> float:
    """Set the windows of the drawn features, and return a gain that one of them reaches, or else `floor`."""
    gather_ranks(growth.ranks, members, scratch.drawn[: limits.max_features], scratch.ranks)
    heaviest = 0.0
    for position in range(len(members) if limits.min_leaf > 1 else 0):
        heaviest = max(heaviest, rows.own[position].weight)
    light = (limits.min_leaf - 1) * heaviest / NEARLY
    for place in range(limits.max_features):
        _open_window(scratch, place)
        if len(members) >= FEWEST_SCREENED and not growth.categorical[scratch.drawn[place]]:
            ranks, window, skipped = scratch.ranks[place], scratch.windows[place], scratch.skipped[place]
            floor = screen(ranks, len(members), rows, light, floor, scratch.histogram, window, skipped)
    return floor


@borrowing_inline
def _open_window(scratch: Scratch, place: int) -> None:
    window = scratch.windows[place]
    window.ceiling, window.low, window.high = np.inf, 0, MISSING
    for lane in range(scratch.skipped.shape[1]):
        scratch.skipped[place, lane] = 0.0


@borrowing_inline
def _sort_window(scratch: Scratch, place: int, rows: NodeRows, run: np.ndarray) -> tuple[int, int]:
    """Fill the start of `run`, and `rows.skipped`. Returns how many rows are before the window, and how many in it."""
    ranks, window, skipped = scratch.ranks[place], scratch.windows[place], 0
    for position in range(len(run)):
        skipped += ranks[position] < window.low
    for lane in range(len(rows.skipped)):
        rows.skipped[lane] = scratch.skipped[place, lane]
    return skipped, sort_run(ranks, window.low, window.high, scratch.spare, scratch.counts, run)
