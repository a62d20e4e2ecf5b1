"""Pieces for writing a model as SQL that any database can run: CASE, IN, comparisons and arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import NamedTuple

from duckmine.runtime.errors import UserError

MOST_CHARACTERS = 2_000_000
_TERMS_IN_A_ROW = 32


class Formula(NamedTuple):
    """`scores` are a model's long parts. The rest is written from them, or from names that a view gives them.

    `prediction` gives a number, or for a model with labels `choice(index)`. A classifier has a probability each.
    """

    scores: Sequence[str]
    prediction: Callable[[Sequence[str]], str] = itemgetter(0)
    probabilities: Callable[[Sequence[str]], Sequence[str]] = list


class SqlInput(NamedTuple):
    """SQL for one of a model's inputs, which is NULL for a missing value: a DOUBLE, or a category with `levels`.

    Those are SQL too, for what `sql` gives at each level. In a query, which unlike an expression can have
    columns of its own, `name` makes such a column of an expression and gives its name.
    """

    sql: str
    levels: list[str] | None = None
    name: Callable[[str], str] | None = None
    longest_list: int | None = None

    def is_among(self, levels: Sequence[str]) -> str:
        """Gives SQL for whether a category has one of those levels, in lists of at most `longest_list`."""
        length = self.longest_list or len(levels) or 1
        lists = [", ".join(levels[start : start + length]) for start in range(0, len(levels), length)]
        tests = [f"{self.sql} IN ({listed})" for listed in lists or ["NULL"]]
        return tests[0] if len(tests) == 1 else f"({any_of(tests)})"

    def derived(self, sql: str) -> SqlInput:
        """A number that is worked out from the inputs, and only once if it can be named."""
        return SqlInput(self.name(sql) if self.name else sql, None, self.name)


class TooLarge(UserError):
    """A model's SQL would be longer than a database takes, or plans in good time."""


def too_large(detail: str, remedy: str = "a smaller one") -> TooLarge:
    return TooLarge(f"the model is too large for SQL ({detail}); use predict, or train {remedy}")


def require_short(characters: int, most: int = MOST_CHARACTERS) -> None:
    if characters > most:
        raise too_large(f"over {most:,} characters")


def number(value: float) -> str:
    """A finite DOUBLE, exactly. The exponent keeps it from being read as a DECIMAL."""
    text = repr(float(value))
    text += "" if "e" in text else "e0"
    return f"({text})" if text.startswith("-") else text


def choice(index: int) -> str:
    """The prediction of a model's label at `index`, as a marker for `filled`. SQL itself never holds a NUL."""
    return f"\0{int(index)}\0"


def filled(sql: str, labels: Sequence[str] = (), greatest: str = "greatest", least: str = "least") -> str:
    """With the markers replaced by those labels, and by those names of functions."""
    parts, functions = sql.split("\0"), {"greatest": greatest, "least": least}
    parts[1::2] = [labels[int(marker)] if marker.isdigit() else functions[marker] for marker in parts[1::2]]
    return "".join(parts)


def total(terms: Sequence[str]) -> str:
    """A sum, in brackets. A long one is nested, since databases limit an expression's depth."""
    while len(terms) > _TERMS_IN_A_ROW:
        terms = [total(terms[start : start + _TERMS_IN_A_ROW]) for start in range(0, len(terms), _TERMS_IN_A_ROW)]
    return f"({' + '.join(terms) or number(0)})"


def any_of(conditions: list[str]) -> str:
    """Halving keeps the expression shallow."""
    half = len(conditions) // 2
    return f"({any_of(conditions[:half])} OR {any_of(conditions[half:])})" if half > 4 else " OR ".join(conditions)


def greatest(values: Sequence[str]) -> str:
    return values[0] if len(values) == 1 else f"\0greatest\0({', '.join(values)})"


def best_of(scores: Sequence[str], first: int = 0) -> str:
    """The choice of the highest score, or of the first among equals. No score may be NULL.

    Halving writes each of k scores log k times, where `CASE greatest(...) WHEN` has DuckDB bind each k times.
    """
    if len(scores) == 1:
        return choice(first)
    left, right = scores[: len(scores) // 2], scores[len(scores) // 2 :]
    winners = f"THEN {best_of(left, first)} ELSE {best_of(right, first + len(left))}"
    return f"CASE WHEN {greatest(left)} >= {greatest(right)} {winners} END"


def softmax(scores: Sequence[str]) -> list[str]:
    """Probabilities in proportion to exp(score). Exponents are bounded, as some databases refuse to overflow."""
    if len(scores) * sum(map(len, scores)) > 10 * MOST_CHARACTERS:
        raise too_large(f"{len(scores)} classes")

    def odds(other: str, own: str) -> str:
        return f"exp(\0least\0({greatest([f'{other} - {own}', number(-600)])}, {number(600)}))"

    return [
        f"({number(1)} / {total([number(1) if i == j else odds(other, own) for j, other in enumerate(scores)])})"
        for i, own in enumerate(scores)
    ]
