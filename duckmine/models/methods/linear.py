"""Linear regression by least squares."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from duckmine.models.fitting.sample import Sample, Samples
from duckmine.models.inputs.preparation import Arrays
from duckmine.models.methods.regression import Design, Regression
from duckmine.models.model import Model
from duckmine.plan.kinds import NonNegative
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np

if TYPE_CHECKING:
    from duckmine.kernels.linear.least_squares import Factor

# A fit is exact, to rounding, when its residual is this share of the target's spread.
_EXACT = 1e-12
_ROUNDING_MARGIN = 0.99


def finish(factor: Factor, design: Design, rows: int, stepwise: bool, l2: float) -> Arrays:
    """The parameters, from the merged results of `Design.summarize`."""
    from duckmine.kernels.linear.least_squares import LeastSquares

    problem = LeastSquares(factor, l2)

    def aic(residual: Any, rank: Any) -> Any:
        return 2 * rows * np.log(np.maximum(residual, _EXACT)) + 2 * rank

    def aic_and_rank(wanted: np.ndarray) -> tuple[float, int]:
        reduced = problem.reduced(wanted)
        return float(aic(reduced.residual, len(reduced.right))), len(reduced.right)

    def aic_floors(wanted: np.ndarray, firsts: np.ndarray, terms: np.ndarray) -> np.ndarray | None:
        reduced = problem.reduced(wanted)
        if (reduced.kept != wanted).any():
            return None
        rises = _ROUNDING_MARGIN * reduced.rises(firsts)[1:]
        return aic(np.hypot(reduced.residual, rises), len(reduced.right) - terms[1:])

    included = design.backward(aic_and_rank, aic_floors) if stepwise else np.ones(design.width + 1, bool)
    estimates, errors, residual = problem.solve(included)
    if not np.isfinite(residual).all() or np.isinf(estimates[..., 0]).any():
        raise UserError("a coefficient is too large for a DOUBLE; rescale the target or the features")
    freedom = rows - (estimates == estimates).sum(axis=-1)
    sigma = residual / np.sqrt(np.where((freedom > 0) & (l2 == 0), freedom, np.nan))
    return {
        "estimates": estimates[..., None],
        "std_errors": (errors * sigma[..., None])[..., None],
        "included": np.broadcast_to(included, estimates.shape),
        "means": problem.means[..., :-1],
        "deviations": problem.norms[..., :-1] / math.sqrt(rows),
        "figures": np.array([residual, problem.norms[..., -1]]).T,
    }


def _unless_zero(values: np.ndarray) -> np.ndarray:
    return np.where(values == 0, np.nan, values)


class LinearRegression(Regression):
    """`figures` are the norms of the residuals and of the centred target."""

    name = "linear_regression"
    task = "regression"
    works_in_passes = True

    def fit(self, samples: Samples, stepwise: bool = False, l2: NonNegative = 0.0) -> Arrays:
        return self.fit_terms(samples, stepwise, l2)

    def fit_factored(self, samples: Samples, design: Design, stepwise: bool, l2: float) -> Arrays:
        return finish(design.factor(samples), design, samples.rows, stepwise, l2)

    def figures(self, sample: Sample, scores: np.ndarray) -> Arrays:
        deviations = sample.targets - np.array([scores[0], np.full(len(sample), sample.targets.mean())])
        return {"figures": np.hypot.reduce(deviations, axis=1)}

    def p_values(self, model: Model, statistics: np.ndarray) -> np.ndarray:
        from scipy.special import stdtr

        return 2 * stdtr(model.rows - self.rank(model)[..., None], -np.abs(statistics))

    def summary(self, model: Model) -> dict[str, Any]:
        (residual, spread), rows, rank = model["figures"].T, model.rows, self.rank(model)
        freedom = _unless_zero(rows - rank)
        with np.errstate(all="ignore"):
            unexplained = (residual / _unless_zero(spread)) ** 2
            fit = rows * (2 * np.log(residual) - np.log(rows))
            deviance = fit + rows * (1 + np.log(2 * np.pi))
            return {
                "r2": 1 - unexplained,
                "adj_r2": 1 - unexplained * (rows - 1) / freedom,
                "sigma": residual / np.sqrt(freedom),
                "f": (np.divide(1, unexplained) - 1) * freedom / _unless_zero(rank - 1),
                "df_residual": rows - rank,
                "rss": residual**2,
                "aic": deviance + 2 * (rank + 1),
                "bic": deviance + np.log(rows) * (rank + 1),
                "step_aic": fit + 2 * rank,
            }
