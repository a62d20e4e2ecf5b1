"""Least squares through a triangular factor of each batch of rows (Demmel et al., 2012: tall and skinny QR)."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import inline, kernel

# A column is aliased when this share of it is left unexplained by those before it, as in R's lm.
_ALIASED = 1e-7
_ROUNDING = 1e-14
# Cross-products are several times faster than QR, but square the condition number.
_WELL_CONDITIONED = 0.03
_WORTH_CROSS_PRODUCTS = 256
_WORTH_LAPACK = 1000


class Factor(NamedTuple):
    """`triangle` is the (q + 1, q + 1) R of `[1, columns - origin]`. The shift keeps large means from cancelling."""

    origin: np.ndarray
    triangle: np.ndarray

    def about(self, origin: np.ndarray | float) -> np.ndarray:
        triangle = self.triangle.copy()
        triangle[0, 1:] += triangle[0, 0] * (self.origin - origin)
        return triangle


@kernel
def _shifted(terms: np.ndarray, targets: np.ndarray, origin: np.ndarray, rows: np.ndarray) -> None:
    width = terms.shape[1]
    for row in range(len(terms)):
        rows[row, 0], rows[row, width + 1] = 1.0, targets[row] - origin[width]
        for column in range(width):
            rows[row, column + 1] = terms[row, column] - origin[column]


@inline
def _rotate(above: np.ndarray, below: np.ndarray, column: int) -> None:
    """A Givens rotation of two rows that are 0 before `column`, which makes `below` 0 there too."""
    if below[column] != 0:
        length = math.hypot(above[column], below[column])
        cosine, sine = above[column] / length, below[column] / length
        for other in range(column, len(above)):
            first, second = above[other], below[other]
            above[other], below[other] = cosine * first + sine * second, cosine * second - sine * first
        below[column] = 0.0


@kernel
def _absorb(rows: np.ndarray, triangle: np.ndarray) -> None:
    for row in range(len(rows)):
        for column in range(len(triangle)):
            _rotate(triangle[column], rows[row], column)


def _triangle(rows: np.ndarray) -> np.ndarray:
    """The R of `rows`, which it may overwrite."""
    triangle = np.zeros((rows.shape[1], rows.shape[1]))
    if rows.size < _WORTH_LAPACK:
        _absorb(rows, triangle)
    else:
        triangle[: len(rows)] = np.linalg.qr(rows, "r")
    return triangle


def factor_of(terms: np.ndarray, targets: np.ndarray) -> Factor:
    """The step for one batch of (n, p) terms; the target is the factor's last column."""
    origin, rows = np.concatenate([terms[0], targets[:1]]), np.empty((len(terms), terms.shape[1] + 2))
    _shifted(terms, targets, origin, rows)
    if len(rows) >= _WORTH_CROSS_PRODUCTS:
        with suppress(np.linalg.LinAlgError), np.errstate(over="ignore", invalid="ignore"):
            products = np.dot(rows.T, rows)  # `@` would keep the GIL for a small result
            triangle, norms = np.linalg.cholesky(products, upper=True), np.sqrt(products.diagonal())
            if ((triangle.diagonal() > _WELL_CONDITIONED * norms) & (norms > 1e-100)).all():
                return Factor(origin, triangle)
    return Factor(origin, _triangle(rows))


def merge_factors(parts: Sequence[Factor]) -> Factor:
    origin = parts[0].origin
    return parts[0] if len(parts) == 1 else Factor(origin, _triangle(np.vstack([part.about(origin) for part in parts])))


@kernel
def _keep_independent(work: np.ndarray, wanted: np.ndarray, negligible: np.ndarray, kept: np.ndarray) -> int:
    """Rotate the wanted columns of a triangle into a triangle again, from the left, skipping the aliased."""
    rank = 0
    for column in range(len(wanted)):
        if wanted[column]:
            for row in range(rank + 1, column + 1):
                _rotate(work[rank], work[row], column)
            kept[column] = abs(work[rank, column]) > negligible[column]
            rank += kept[column]
    return rank


@kernel
def _substitute(
    work: np.ndarray, kept: np.ndarray, units: np.ndarray, estimates: np.ndarray, errors: np.ndarray
) -> None:
    """Solve the result of `_keep_independent` from the bottom up, for the target and for the identity beside it."""
    rank = 0
    for column in range(len(kept)):
        rank += kept[column]
    solved, row = np.zeros((len(kept), rank + 1)), rank
    for column in range(len(kept) - 1, -1, -1):
        estimates[column] = errors[column] = np.nan
        if kept[column]:
            row -= 1
            own, squares = solved[column], 0.0
            own[row], own[rank] = 1.0, work[row, -1]
            for later in range(column + 1, len(kept)):
                for at in range(row + 1, rank + 1):
                    own[at] -= work[row, later] * solved[later, at]
            for at in range(row, rank + 1):
                own[at] /= work[row, column]
                squares += own[at] ** 2 if at < rank else 0.0
            estimates[column], errors[column] = (
                own[rank] * units[-1] / units[column],
                math.sqrt(squares) / units[column],
            )


@kernel
def _residual(triangle: np.ndarray, estimates: np.ndarray) -> float:
    norm = 0.0
    for row in range(1, len(triangle)):
        left = triangle[row, -1]
        for column in range(1, len(estimates)):
            left -= triangle[row, column] * estimates[column] if estimates[column] == estimates[column] else 0.0
        norm = math.hypot(norm, left)
    return norm


class Reduced(NamedTuple):
    """A problem on the `kept` columns, each divided by its unit: `triangle @ estimates = right`."""

    kept: np.ndarray
    triangle: np.ndarray
    right: np.ndarray
    residual: float


class LeastSquares:
    """The intercept, p terms and the target, with a ridge penalty `l2` on the terms.

    `means` and `norms` are those of the terms and the target, the norms after centring.
    """

    def __init__(self, factor: Factor, l2: float) -> None:
        self.unpenalized = triangle = factor.about(0.0)
        self.means, self.norms = triangle[0, 1:] / triangle[0, 0], np.hypot.reduce(triangle[1:, 1:], initial=0.0)
        self.units = np.ones(len(triangle))
        self.units[1:] = self.norms
        if l2:
            triangle = _triangle(np.vstack([triangle, math.sqrt(l2) * np.eye(len(triangle))[1:-1]]))
            self.units[1:-1] = np.hypot(self.norms[:-1], math.sqrt(l2))
        self.units[self.units == 0] = 1
        self._scaled = triangle / self.units
        self._negligible = np.maximum(_ALIASED, _ROUNDING * np.abs(self._scaled[0]))

    def reduced(self, wanted: np.ndarray) -> Reduced:
        """`wanted` marks which of the intercept and the terms take part."""
        work, kept = self._scaled.copy(), np.zeros(len(wanted), bool)
        rank = _keep_independent(work, wanted, self._negligible, kept)
        return Reduced(kept, work[:rank, :-1][:, kept], work[:rank, -1], math.hypot(*work[rank:, -1]))

    def solve(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """The estimates (NaN if aliased or unwanted), their standard errors over sigma, and the residual's norm."""
        work, kept, (estimates, errors) = self._scaled.copy(), np.zeros(len(wanted), bool), np.empty((2, len(wanted)))
        _keep_independent(work, wanted, self._negligible, kept)
        _substitute(work, kept, self.units, estimates, errors)
        return estimates, errors, _residual(self.unpenalized, estimates)
