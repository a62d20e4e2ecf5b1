"""How well a model did on one test fold."""

from __future__ import annotations

from duckmine.runtime.lazy import np


def _norm(values: np.ndarray) -> float:
    """Stays finite where the sum of squares would not."""
    largest = np.abs(values).max()
    return largest * np.sqrt(np.square(values / largest).sum()) if 0 < largest < np.inf else largest


def regression_figures(actual: np.ndarray, predicted: np.ndarray, training_mean: float) -> dict[str, float]:
    if not len(actual):
        return dict.fromkeys(("mae", "mse", "nmse", "r2"), np.nan)
    own_mean = actual[0] + (actual - actual[0]).mean()
    error, naive, spread = (_norm(actual - guess) for guess in (predicted, training_mean, own_mean))
    with np.errstate(over="ignore"):
        return {
            "mae": np.abs(actual - predicted).mean(),
            "mse": error**2 / len(actual),
            "nmse": (error / naive) ** 2 if naive else np.nan,
            "r2": 1 - (error / spread) ** 2 if spread else np.nan,
        }


def _auc(hits: np.ndarray, scores: np.ndarray) -> float:
    """The chance that a hit outscores a miss, with ties counting half."""
    misses = np.sort(scores[~hits])
    beaten = misses.searchsorted(scores[hits], "left") + misses.searchsorted(scores[hits], "right")
    return beaten.mean() / (2 * len(misses)) if hits.any() and len(misses) else np.nan


def classification_figures(
    actual: np.ndarray, known: np.ndarray, probabilities: np.ndarray, positive: int | None
) -> dict[str, float]:
    """`actual` and `positive` are codes, and `known` is the code of each column of `probabilities`.

    Without `positive`, F1 is the mean over the classes that occur or are predicted, and AUC over those that occur.
    """
    if not len(actual):
        return dict.fromkeys(("accuracy", "f1", "auc"), np.nan)
    predicted, f1, auc = known[probabilities.argmax(axis=1)], [], []
    for code in np.union1d(actual, predicted) if positive is None else [positive]:
        hits, claimed = actual == code, predicted == code
        f1.append(2 * (hits & claimed).sum() / (hits.sum() + claimed.sum() or np.nan))
        auc.append(_auc(hits, probabilities[:, known == code].sum(axis=1)))
    if positive is None and len(known) == 2:
        # Near 1 the first class's probabilities tie where the second's still differ; use the second's, as is usual.
        auc = [_auc(actual == known[1], probabilities[:, 1])]
    defined = [value for value in auc if not np.isnan(value)]
    return {
        "accuracy": (actual == predicted).mean(),
        "f1": sum(f1) / len(f1),
        "auc": sum(defined) / len(defined) if defined else np.nan,
    }
