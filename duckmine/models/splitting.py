"""Deals rows into folds by their values, never by their position. Rows come sorted by `groups`."""

from __future__ import annotations

from duckmine.runtime.lazy import np


def _ranks_in_runs(keys: np.ndarray) -> np.ndarray:
    """For sorted keys, each one's place among its equals."""
    positions = np.arange(len(keys))
    return positions - np.maximum.accumulate(np.where(np.append(True, keys[1:] != keys[:-1]), positions, 0))


def _copy_numbers(keys: np.ndarray) -> np.ndarray:
    """Numbers equal keys from 0. Seeing that all differ is far quicker than ordering them."""
    copies, in_order = np.zeros(len(keys)), np.sort(keys)
    if (in_order[1:] == in_order[:-1]).any():
        copies[np.argsort(keys)] = _ranks_in_runs(in_order)
    return copies


def shuffled(fingerprints: np.ndarray, strata: np.ndarray, groups: np.ndarray, seed: int, repeat: int) -> np.ndarray:
    """The rows by group, then by stratum (from -1), and at random within it. Copies of a row draw separately."""
    from duckmine.kernels.row_order import value_order

    copies = _copy_numbers(fingerprints + groups.astype(np.uint64))
    identities = np.column_stack([fingerprints >> 32, fingerprints & 0xFFFFFFFF, copies, np.full(len(copies), repeat)])
    order, cells = value_order(identities, seed), groups.astype(np.int64) * (int(strata.max()) + 2) + strata + 1
    # A stable sort of 16-bit numbers is a radix sort.
    return order[np.argsort(cells.astype(np.min_scalar_type(cells.max()))[order], kind="stable")]


def deal(order: np.ndarray, groups: np.ndarray, folds: int) -> np.ndarray:
    """Each row's fold, from 1. Dealing in turn keeps the folds, and each stratum within them, even."""
    dealt = np.empty(len(order), np.int32)
    dealt[order] = _ranks_in_runs(groups) % folds + 1
    return dealt


def hold_out(order: np.ndarray, groups: np.ndarray, share: float) -> np.ndarray:
    """Marks round(share * n) rows of each group, but one at least on each side, spread evenly along `order`."""
    one_row = 1 / np.bincount(groups)[groups]
    shares = np.clip(share, one_row, 1 - one_row)
    ranks, chosen = _ranks_in_runs(groups), np.empty(len(order), bool)
    chosen[order] = np.floor((ranks + 1) * shares + 0.5 + 1e-9) > np.floor(ranks * shares + 0.5 + 1e-9)
    return chosen
