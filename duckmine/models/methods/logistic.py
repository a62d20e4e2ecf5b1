"""Logistic regression by maximum likelihood; with more than two classes, multinomial."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from duckmine.models.fitting.sample import Sample, Samples
from duckmine.models.inputs.preparation import Arrays
from duckmine.models.methods.regression import Design, Regression
from duckmine.models.model import Model
from duckmine.plan.kinds import NonNegative
from duckmine.runtime.errors import TooFewRows
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np
from duckmine.runtime.threads import parallel_blocks

if TYPE_CHECKING:
    from duckmine.kernels.linear.logistic import TermBatch
    from duckmine.kernels.linear.newton import Optimum, Point


def _null_deviance(class_weights: np.ndarray) -> np.ndarray:
    shares = class_weights / class_weights.sum(axis=-1, keepdims=True)
    return -2 * (class_weights * np.log(shares)).sum(axis=-1)


def _standard_errors(basis: np.ndarray, point: Point, outputs: int) -> np.ndarray:
    """Gives the standard errors of `basis` times the coefficients. Its rows are scaled, so that no square overflows."""
    *stack, rank, _ = basis.shape
    covariance = point.solve(np.tile(np.eye(rank * outputs), (*stack, 1, 1)))
    size = np.abs(basis).max(axis=-1, keepdims=True)
    scaled, variances = basis / size, np.empty((*stack, rank, outputs))
    for output in range(outputs):
        variances[..., output] = (scaled @ covariance[..., output::outputs, output::outputs] * scaled).sum(axis=-1)
    return np.sqrt(np.abs(variances)) * size


class _LogisticFit(NamedTuple):
    """`basis` turns the optimum's coefficients, for the terms in `batches`, into those of the terms `kept`."""

    kept: np.ndarray
    basis: np.ndarray
    batches: list[TermBatch]
    optimum: Optimum

    @property
    def aic(self) -> float:
        return 2 * self.optimum.point.loss + 2 * self.optimum.coefficients.size


class _LogisticProblem:
    """Fits any subset of the terms, after making them orthonormal, so that their scales do not matter."""

    def __init__(self, sample: Sample, design: Design, l2: float) -> None:
        from duckmine.kernels.linear.least_squares import LeastSquares

        self.sample, self.design, self.l2 = sample, design, l2
        self.squares = LeastSquares(design.factor(Samples.of(sample)), l2)
        self.class_weights = sample.class_weights()
        self._best: _LogisticFit | None = None  # of the trials of stepwise selection, whose next step starts from it

    def fit(self, wanted: np.ndarray) -> _LogisticFit:
        from duckmine.kernels.linear.logistic import TermBatch, dense_logistic

        sample, design, stack = self.sample, self.design, self.sample.stack
        kept, triangle, *_ = self.squares.reduced(wanted)
        rank, means = triangle.shape[-1], self.squares.means[..., None, :-1]
        basis = np.zeros(triangle.shape)
        basis[..., 0, 0] = 1
        basis[..., 1:, 1:] = np.linalg.inv(triangle[..., 1:, 1:]) * math.sqrt(len(sample) / sample.members)
        basis[..., 1:, :] /= self.squares.units[..., :-1][..., kept][..., 1:, None]
        rotation = np.zeros((*stack, rank, design.width))
        rotation[..., kept[1:]] = basis[..., 1:, :].mT

        room = np.empty(len(sample) * rank)  # one large array is quicker to get than many small ones

        def orthonormal(start: int, stop: int) -> TermBatch:
            batch = sample if stack else sample[start:stop]
            terms = room[start * rank : stop * rank].reshape(*stack, rank, -1)
            np.matmul(rotation, (batch.by_member(design.dense(batch.features)) - means).mT, out=terms)
            terms[..., 0, :] = 1
            return TermBatch(terms, batch.by_member(batch.targets), batch.by_member(batch.weights))

        batches = parallel_blocks(orthonormal, len(sample), len(sample) if stack else design.block)
        start, weighted = np.zeros((*stack, rank, sample.classes - 1)), math.sqrt(self.l2) * basis[..., 1:, :]
        start[..., 0, :] = np.log(self.class_weights[..., 1:] / self.class_weights[..., :1])
        optimum = dense_logistic(batches, weighted.mT @ weighted, start)
        basis[..., :1, :] -= means @ rotation.mT
        return _LogisticFit(kept, basis, batches, optimum)

    def aic_and_rank(self, wanted: np.ndarray) -> tuple[float, int]:
        fit = self.fit(wanted)
        if self._best is None or fit.aic < self._best.aic:
            self._best = fit
        return fit.aic, len(fit.basis)

    def aic_floors(self, wanted: np.ndarray, firsts: np.ndarray, terms: np.ndarray) -> np.ndarray | None:
        from duckmine.kernels.linear.logistic import least_rises

        fit = self._best if self._best and (self._best.kept == wanted).all() else self.fit(wanted)
        if fit.optimum.diverges or (fit.kept != wanted).any():
            return None
        rises = least_rises(fit.batches, fit.optimum, np.split(fit.basis, firsts[1:])[1:])
        return fit.aic + rises - 2 * terms[1:] * (self.sample.classes - 1)


class LogisticRegression(Regression):
    """`figures` are the deviance, the null deviance, and 1 if the classes are separated."""

    name = "logistic_regression"
    task = "classification"

    def fit(self, sample: Sample, stepwise: bool = False, l2: NonNegative = 0.0) -> Arrays:
        if sample.classes < 2:
            raise TooFewRows(2, sample.classes, unit="classes")
        return self.fit_terms(Samples.of(sample), stepwise, l2)

    def fit_factored(self, samples: Samples, design: Design, stepwise: bool, l2: float) -> Arrays:
        from duckmine.kernels.linear.logistic import coupling

        sample = samples.parts.all_at_once()
        width, outputs = design.width + 1, sample.classes - 1
        hessians = (width * outputs) ** 2 * min(68, 4 + len(sample) // design.block)
        require_memory(8 * (len(sample) * width + hessians), f"fitting {width:,} terms", "use fewer rows or levels")
        problem = _LogisticProblem(sample, design, l2)
        included = np.ones(width, bool)
        if stepwise:  # AIC needs the rows as they were observed: weights would make a few of them count as many
            observed = replace(sample, weights=np.ones(len(sample)))
            plain = problem if (sample.weights == 1).all() else _LogisticProblem(observed, design, l2)
            included = design.backward(plain.aic_and_rank, plain.aic_floors)
        kept, basis, _, (coefficients, point, diverges) = problem.fit(included)
        estimates, errors = np.full((2, *sample.stack, width, outputs), np.nan)
        estimates[..., kept, :], deviance = basis @ coefficients, 2 * point.loss
        if l2:
            weighted = math.sqrt(l2) * estimates[..., kept, :][..., 1:, :]
            deviance -= (weighted * (weighted @ coupling(outputs))).sum(axis=(-2, -1))
        else:
            errors[..., kept, :] = _standard_errors(basis, point, outputs)
        return {
            "estimates": estimates,
            "std_errors": errors,
            "included": np.broadcast_to(included, estimates.shape[:-1]),
            "means": problem.squares.means[..., :-1],
            "deviations": problem.squares.norms[..., :-1] / math.sqrt(samples.rows),
            "figures": np.array([deviance, _null_deviance(problem.class_weights), diverges & (l2 == 0)]).T,
        }

    def figures(self, sample: Sample, scores: np.ndarray) -> Arrays:
        from duckmine.kernels.linear.logistic import log_loss

        deviance = 2 * log_loss(scores, sample.targets, sample.weights)[0]
        return {"figures": np.array([deviance, _null_deviance(sample.class_weights()), 0])}

    def p_values(self, model: Model, statistics: np.ndarray) -> np.ndarray:
        from scipy.special import ndtr

        return 2 * ndtr(-np.abs(statistics))

    def summary(self, model: Model) -> dict[str, Any]:
        (deviance, null_deviance, separation), rank = model["figures"].T, self.rank(model)
        return {
            "deviance": deviance,
            "null_deviance": null_deviance,
            "r2": 1 - deviance / null_deviance,
            "df_residual": model.rows * (len(model.labels) - 1) - rank,
            "aic": deviance + 2 * rank,
            "bic": deviance + math.log(model.rows) * rank,
            "separation": separation,
        }
