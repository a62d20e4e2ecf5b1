"""Logistic regression by maximum likelihood; with more than two classes, multinomial."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from duckmine.models.model import Model
from duckmine.models.preparation import Arrays
from duckmine.models.regression import Design, Regression
from duckmine.models.sample import Sample, Samples
from duckmine.plan.kinds import NonNegative
from duckmine.runtime.errors import TooFewRows
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np
from duckmine.runtime.threads import parallel_blocks

if TYPE_CHECKING:
    from duckmine.kernels.linear.logistic import Batch
    from duckmine.kernels.linear.newton import Optimum


def _null_deviance(class_weights: np.ndarray) -> float:
    return -2 * float(class_weights @ np.log(class_weights / class_weights.sum()))


class _Fit(NamedTuple):
    """`basis` turns the optimum's coefficients, for the terms in `batches`, into those of the terms `kept`."""

    kept: np.ndarray
    basis: np.ndarray
    batches: list[Batch]
    optimum: Optimum

    @property
    def aic(self) -> float:
        return 2 * self.optimum.point.loss + 2 * self.optimum.coefficients.size


class _Problem:
    """Fits any subset of the terms, after making them orthonormal, so that their scales do not matter."""

    def __init__(self, sample: Sample, design: Design, l2: float) -> None:
        from duckmine.kernels.linear.least_squares import LeastSquares

        self.sample, self.design, self.l2 = sample, design, l2
        self.squares = LeastSquares(design.factor(Samples.of(sample)), l2)
        self.class_weights = np.bincount(sample.targets, sample.weights)

    def fit(self, wanted: np.ndarray) -> _Fit:
        from duckmine.kernels.linear.logistic import Batch, dense_logistic

        kept, triangle, *_ = self.squares.reduced(wanted)
        basis = np.eye(len(triangle))
        basis[1:, 1:] = np.linalg.inv(triangle[1:, 1:]) * math.sqrt(len(self.sample))
        basis[1:] /= self.squares.units[:-1][kept][1:, None]
        means, rotation = self.squares.means[:-1], np.zeros((len(basis), self.design.width))
        rotation[:, kept[1:]] = basis[1:].T

        room = np.empty(len(self.sample) * len(basis))  # one large array is quicker to get than many small ones

        def orthonormal(start: int, stop: int) -> Batch:
            batch = self.sample[start:stop]
            terms = room[start * len(basis) : stop * len(basis)].reshape(len(basis), -1)
            np.dot(rotation, (self.design.dense(batch.features) - means).T, out=terms)
            terms[0] = 1
            return Batch(terms, batch.targets, batch.weights)

        batches = parallel_blocks(orthonormal, len(self.sample), self.design.block)
        start, weighted = np.zeros((len(basis), self.sample.classes - 1)), math.sqrt(self.l2) * basis[1:]
        start[0] = np.log(self.class_weights[1:] / self.class_weights[0])
        optimum = dense_logistic(batches, weighted.T @ weighted, start)
        basis[0] -= rotation @ means
        return _Fit(kept, basis, batches, optimum)

    def aic_and_rank(self, wanted: np.ndarray) -> tuple[float, int]:
        fit = self.fit(wanted)
        return fit.aic, len(fit.basis)

    def aic_floors(self, wanted: np.ndarray, owners: np.ndarray) -> np.ndarray:
        from duckmine.kernels.linear.logistic import least_rises

        fit, (_, firsts, terms) = self.fit(wanted), np.unique(owners[wanted], return_index=True, return_counts=True)
        if fit.optimum.diverges or (fit.kept != wanted).any():  # an aliased term could stand in for a dropped one
            return np.full(len(firsts) - 1, -np.inf)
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

        sample = samples.parts.whole
        width, outputs = design.width + 1, sample.classes - 1
        hessians = (width * outputs) ** 2 * min(68, 4 + len(sample) // design.block)
        require_memory(8 * (len(sample) * width + hessians), f"fitting {width:,} terms", "use fewer rows or levels")
        problem = _Problem(sample, design, l2)
        included = np.ones(width, bool)
        if stepwise:  # AIC needs the rows as they were observed: weights would make a few of them count as many
            observed = replace(sample, weights=np.ones(len(sample)))
            plain = problem if (sample.weights == 1).all() else _Problem(observed, design, l2)
            included = design.backward(plain.aic_and_rank, plain.aic_floors)
        kept, basis, _, (coefficients, point, diverges) = problem.fit(included)
        estimates, errors = np.full((2, width, outputs), np.nan)
        estimates[kept], deviance = basis @ coefficients, 2 * point.loss
        if l2:
            weighted = math.sqrt(l2) * estimates[kept][1:]
            deviance -= float(np.vdot(weighted, weighted @ coupling(outputs)))
        else:
            covariance, size = point.solve(np.eye(coefficients.size)), np.abs(basis).max(axis=1, keepdims=True)
            for output in range(outputs):
                variances = (basis / size @ covariance[output::outputs, output::outputs] * (basis / size)).sum(axis=1)
                errors[kept, output] = np.sqrt(np.abs(variances)) * size[:, 0]
        return {
            "estimates": estimates,
            "std_errors": errors,
            "included": included,
            "means": problem.squares.means[:-1],
            "deviations": problem.squares.norms[:-1] / math.sqrt(len(sample)),
            "figures": np.array([deviance, _null_deviance(problem.class_weights), diverges and not l2]),
        }

    def figures(self, sample: Sample, scores: np.ndarray) -> Arrays:
        from duckmine.kernels.linear.logistic import log_loss

        deviance = 2 * log_loss(scores, sample.targets, sample.weights)[0]
        return {"figures": np.array([deviance, _null_deviance(np.bincount(sample.targets, sample.weights)), 0])}

    def p_values(self, model: Model, statistics: np.ndarray) -> np.ndarray:
        from scipy.special import ndtr

        return 2 * ndtr(-np.abs(statistics))

    def summary(self, model: Model) -> dict[str, float]:
        (deviance, null_deviance, separation), rank = model["figures"], self.rank(model)
        return {
            "deviance": deviance,
            "null_deviance": null_deviance,
            "r2": 1 - deviance / null_deviance,
            "df_residual": model.rows * (len(model.labels) - 1) - rank,
            "aic": deviance + 2 * rank,
            "bic": deviance + math.log(model.rows) * rank,
            "separation": separation,
        }
