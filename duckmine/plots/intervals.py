"""The intervals of bars."""

from scipy.special import ndtri, stdtrit

from duckmine.plan.call import Call
from duckmine.plots.canvas import numbers
from duckmine.plots.style import label
from duckmine.runtime.lazy import np, pa, pc

_UPPER_TAIL = 0.975


def with_intervals(call: Call, marks: pa.Table) -> tuple[pa.Table, list[str]]:
    """The bars with the ends `low` and `high`, which may be missing or infinite, and the notes that explain them."""
    if call["lower"]:
        return marks, [f"Each line runs from {label(call['lower'].name)} to {label(call['upper'].name)}."]
    low = high = np.full(len(marks), np.nan)
    notes = []
    if call["statistic"] == "mean" and pc.max(marks["n"]).as_py() > 1:
        low, high = _of_shares(marks) if pc.all(marks["is_share"]).as_py() else _of_means(marks)
        notes.append("Each line is the 95% interval of a mean.")
        if np.isinf(high).any():
            notes.append("A dotted one is for a single row, which sets no limit.")
    return marks.append_column("low", [low]).append_column("high", [high]), notes


def _of_means(marks: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Student's interval. Values that are never negative have no negative mean."""
    means, deviations, counts, least = numbers(marks, "total", "deviation", "n", "least")
    margins = np.where(counts > 1, stdtrit(counts - 1, _UPPER_TAIL) * deviations / np.sqrt(counts), np.inf)
    return np.maximum(means - margins, 0 if least.min() >= 0 else -np.inf), means + margins


def _of_shares(marks: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's interval (1927), which is wide for none out of four too."""
    shares, counts = numbers(marks, "total", "n")
    prior = ndtri(_UPPER_TAIL) ** 2 / counts
    middles = (shares + prior / 2) / (1 + prior)
    margins = np.sqrt(prior * shares * (1 - shares) + prior**2 / 4) / (1 + prior)
    return np.maximum(middles - margins, 0), np.minimum(middles + margins, 1)
