"""Least squares through a triangular factor of each batch of rows (Demmel et al., 2012: tall and skinny QR).

All of it also serves a stack, whose arrays have a first axis of members.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import inline, kernel
from duckmine.runtime.stacks import alike, with_member_axis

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

    @property
    def stack(self) -> tuple[int, ...]:
        return self.origin.shape[:-1]

    def about(self, origin: np.ndarray | float) -> np.ndarray:
        triangle = self.triangle.copy()
        triangle[..., 0, 1:] += triangle[..., 0, :1] * (self.origin - origin)
        return triangle


@kernel
def _shifted(terms: np.ndarray, targets: np.ndarray, origin: np.ndarray, rows: np.ndarray) -> None:
    members, count, width = terms.shape
    for member in range(members):
        for row in range(count):
            rows[member, row, 0] = 1.0
            rows[member, row, width + 1] = targets[member, row] - origin[member, width]
            for column in range(width):
                rows[member, row, column + 1] = terms[member, row, column] - origin[member, column]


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
def _absorb(rows: np.ndarray, triangles: np.ndarray) -> None:
    for member, triangle in enumerate(triangles):
        for row in range(rows.shape[1]):
            for column in range(len(triangle)):
                _rotate(triangle[column], rows[member, row], column)


def _triangle(rows: np.ndarray) -> np.ndarray:
    """The R of `rows`, which it may overwrite."""
    stack, (count, width) = rows.shape[:-2], rows.shape[-2:]
    triangle = np.zeros((*stack, width, width))
    if count * width < _WORTH_LAPACK:
        _absorb(*with_member_axis(stack, rows, triangle))
    else:
        triangle[..., :count, :] = np.linalg.qr(rows, "r")
    return triangle


def factor_of(terms: np.ndarray, targets: np.ndarray) -> Factor:
    """The step for one batch of (n, p) terms; the target is the factor's last column."""
    stack = targets.shape[:-1]
    origin = np.concatenate([terms[..., 0, :], targets[..., :1]], axis=-1)
    rows = np.empty((*targets.shape, terms.shape[-1] + 2))
    _shifted(*with_member_axis(stack, terms, targets, origin, rows))
    if not stack and len(rows) >= _WORTH_CROSS_PRODUCTS:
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
def _keep_independent(works: np.ndarray, negligible: np.ndarray, kept: np.ndarray) -> None:
    """Rotate the `kept` columns of each triangle into a triangle again, from the left, and unmark the aliased."""
    for member, work in enumerate(works):
        rank = 0
        for column in range(kept.shape[1]):
            if kept[member, column]:
                for row in range(rank + 1, column + 1):
                    _rotate(work[rank], work[row], column)
                kept[member, column] = abs(work[rank, column]) > negligible[member, column]
                rank += kept[member, column]


@inline
def _subtract(values: np.ndarray, factor: float, others: np.ndarray) -> None:
    for at in range(len(values)):
        values[at] -= factor * others[at]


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
            first = row
            for later in range(column + 1, len(kept)):
                if kept[later]:
                    first += 1
                    _subtract(own[first:], work[row, later], solved[later, first:])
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


@kernel
def _solve(
    works: np.ndarray,
    kept: np.ndarray,
    units: np.ndarray,
    unpenalized: np.ndarray,
    estimates: np.ndarray,
    errors: np.ndarray,
    residuals: np.ndarray,
) -> None:
    for member in range(len(works)):
        _substitute(works[member], kept[member], units[member], estimates[member], errors[member])
        residuals[member] = _residual(unpenalized[member], estimates[member])


class Reduced(NamedTuple):
    """A problem on the `kept` columns, each divided by its unit: `triangle @ estimates = right`."""

    kept: np.ndarray
    triangle: np.ndarray
    right: np.ndarray
    residual: np.ndarray

    def rises(self, firsts: np.ndarray) -> np.ndarray:
        """For each run of columns that begins at one of `firsts`: the norm that the residual gains without it."""
        inverse = np.linalg.inv(self.triangle)
        # Without a run, the fit loses what `right` has in the span of the run's rows of the inverse.
        spans = (np.linalg.qr(rows.T).Q for rows in np.split(inverse, firsts[1:]))
        return np.array([np.linalg.norm(self.right @ span) for span in spans])


class LeastSquares:
    """The intercept, p terms and the target, with a ridge penalty `l2` on the terms.

    `means` and `norms` are those of the terms and the target, the norms after centring.
    """

    def __init__(self, factor: Factor, l2: float) -> None:
        self.stack = factor.stack
        self.unpenalized = triangle = factor.about(0.0)
        self.means = triangle[..., 0, 1:] / triangle[..., 0, :1]
        self.norms = np.hypot.reduce(triangle[..., 1:, 1:], axis=-2, initial=0.0)
        self.units = np.ones(triangle.shape[:-1])
        self.units[..., 1:] = self.norms
        if l2:
            penalty = np.broadcast_to(math.sqrt(l2) * np.eye(triangle.shape[-1]), triangle.shape)
            triangle = _triangle(np.concatenate([triangle, penalty[..., 1:-1, :]], axis=-2))
            self.units[..., 1:-1] = np.hypot(self.norms[..., :-1], math.sqrt(l2))
        self.units[self.units == 0] = 1
        self._scaled = triangle / self.units[..., None, :]
        self._negligible = np.maximum(_ALIASED, _ROUNDING * np.abs(self._scaled[..., 0, :]))

    def _independent(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        work, kept = self._scaled.copy(), np.empty((*self.stack, len(wanted)), bool)
        kept[:] = wanted
        _keep_independent(*with_member_axis(self.stack, work, self._negligible, kept))
        return work, kept

    def reduced(self, wanted: np.ndarray) -> Reduced:
        """`wanted` marks which of the intercept and the terms take part."""
        work, kept = self._independent(wanted)
        kept = alike(kept, self.stack)
        rank = np.count_nonzero(kept)
        residual = np.hypot.reduce(work[..., rank:, -1], axis=-1, initial=0.0)
        return Reduced(kept, work[..., :rank, :-1][..., kept], work[..., :rank, -1], residual)

    def solve(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The estimates (NaN if aliased or unwanted), their standard errors over sigma, and the residual's norm."""
        work, kept = self._independent(wanted)
        results = np.empty(kept.shape), np.empty(kept.shape), np.empty(self.stack)
        _solve(*with_member_axis(self.stack, work, kept, self.units, self.unpenalized, *results))
        return results
