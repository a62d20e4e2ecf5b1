"""Deals rows into folds by their values, never by their position."""

from __future__ import annotations

from duckmine.runtime.lazy import np


def _ranks_in_runs(keys: np.ndarray) -> np.ndarray:
    """For sorted keys, each one's place among its equals."""
    positions = np.arange(len(keys))
    return positions - np.maximum.accumulate(np.where(np.append(True, keys[1:] != keys[:-1]), positions, 0))


def _hashed(seed: int, *columns: np.ndarray) -> np.ndarray:
    from duckmine.kernels.row_order import row_hashes

    return row_hashes(np.column_stack(columns).astype(float), seed)


def shuffled(fingerprints: np.ndarray, strata: np.ndarray, groups: np.ndarray, seed: int, repeat: int) -> np.ndarray:
    """The rows by group, then by stratum, and at random within it. Copies of a row draw separately."""
    order = np.argsort(fingerprints)
    copies = np.empty(len(order))
    copies[order] = _ranks_in_runs(fingerprints[order])
    draws = _hashed(seed, fingerprints >> 32, fingerprints & 0xFFFFFFFF, copies, np.full(len(order), repeat))
    order = np.argsort(draws)
    return order[np.argsort((groups.astype(np.int64) << 32)[order] + strata[order], kind="stable")]


def deal(order: np.ndarray, groups: np.ndarray, folds: int) -> np.ndarray:
    """Each row's fold, from 1. Dealing in turn keeps the folds, and each stratum within them, even."""
    dealt = np.empty(len(order), np.int64)
    dealt[order] = _ranks_in_runs(groups[order]) % folds + 1
    return dealt


def hold_out(order: np.ndarray, groups: np.ndarray, share: float) -> np.ndarray:
    """Marks round(share * n) rows of each group, spread evenly along `order`."""
    ranks, chosen = _ranks_in_runs(groups[order]), np.empty(len(order), bool)
    chosen[order] = np.floor((ranks + 1) * share + 0.5 + 1e-9) > np.floor(ranks * share + 0.5 + 1e-9)
    return chosen
