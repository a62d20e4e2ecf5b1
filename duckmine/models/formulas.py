"""Pieces for writing a model as SQL that any database can run: CASE, IN, comparisons and arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from duckmine.runtime.errors import UserError

MOST_CHARACTERS = 2_000_000
_TERMS_IN_A_ROW = 32


class Formula(NamedTuple):
    """`prediction` is a number, or for a model with labels `choice(index)`. A classifier has a probability each."""

    prediction: str
    probabilities: Sequence[str] = ()


def too_large(detail: str) -> UserError:
    return UserError(f"the model is too large for SQL ({detail}); use predict, or train a smaller one")


def number(value: float) -> str:
    """A finite DOUBLE, exactly. The exponent keeps it from being read as a DECIMAL."""
    text = repr(float(value))
    text += "" if "e" in text else "e0"
    return f"({text})" if text.startswith("-") else text


def choice(index: int) -> str:
    """The prediction of a model's label at `index`."""
    return str(int(index))


def total(terms: Sequence[str]) -> str:
    """A sum, in brackets. A long one is nested, since databases limit an expression's depth."""
    while len(terms) > _TERMS_IN_A_ROW:
        terms = [total(terms[start : start + _TERMS_IN_A_ROW]) for start in range(0, len(terms), _TERMS_IN_A_ROW)]
    return f"({' + '.join(terms) or number(0)})"


def greatest(values: Sequence[str]) -> str:
    return values[0] if len(values) == 1 else f"greatest({', '.join(values)})"


def best_of(scores: Sequence[str]) -> str:
    """The choice of the highest score, or of the first among equals. No score may be NULL."""
    if len(scores) == 1:
        return choice(0)
    if len(scores) == 2:
        return f"CASE WHEN {scores[0]} >= {scores[1]} THEN {choice(0)} ELSE {choice(1)} END"
    branches = " ".join(f"WHEN {score} THEN {choice(index)}" for index, score in enumerate(scores[:-1]))
    return f"CASE {greatest(scores)} {branches} ELSE {choice(len(scores) - 1)} END"


def softmax(scores: Sequence[str]) -> list[str]:
    """Probabilities in proportion to exp(score). Exponents are bounded, as some databases refuse to overflow."""
    if len(scores) * sum(map(len, scores)) > 10 * MOST_CHARACTERS:
        raise too_large(f"{len(scores)} classes")

    def odds(other: str, own: str) -> str:
        return f"exp(least(greatest({other} - {own}, {number(-600)}), {number(600)}))"

    return [
        f"({number(1)} / {total([number(1) if i == j else odds(other, own) for j, other in enumerate(scores)])})"
        for i, own in enumerate(scores)
    ]
