"""A model's inputs as plain SQL over the feature columns. Categories match by value, as in `predict`."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from functools import cache
from unicodedata import is_normalized

from duckmine.models.sql.dialects import Dialect
from duckmine.models.sql.formulas import SqlInput, number
from duckmine.plan.matching import BOOLEAN, EXACT_NUMBER, FLOAT, MOMENT, TEXT, TRUTH, fold, own_reading
from duckmine.plan.schema import Column
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np

_LAST_CASED = 0x1E943
_NO_LEVEL = "'inf'::DOUBLE"
_SECONDS = MOMENT._replace(parse=lambda text: (MOMENT.parse(text) - datetime(1970, 1, 1)).total_seconds())


def no_form(dialect: Dialect, what: str) -> UserError:
    return UserError(f"the dialect {dialect.name!r} has no form for {what}; use another dialect, or predict")


def number_input(dialect: Dialect, column: Column, position: int = 0) -> str:
    """A DOUBLE, on the scale of `Column.as_double`, with NULL for NaN. `position` picks a list's member."""
    value = dialect.identifier(column.name)
    if position:
        if dialect.member is None:
            raise no_form(dialect, f"the list {column.name!r}")
        value = dialect.member.format(value, position, position - 1)
    elif column.is_temporal:
        seconds = _seconds(dialect, column)
        return f"({seconds} / {number(86400)})" if column.type == "DATE" else seconds
    elif column.is_boolean and dialect.name == "duckdb":  # the column may be numbers or text by the time this runs
        word = f"nullif(trim({value}::VARCHAR), '')"
        return dialect.not_nan.format(f"coalesce(try_cast({value} AS DOUBLE), {word}::BOOLEAN::DOUBLE)")
    elif column.is_boolean and dialect.truth is None:
        words = " ".join(f"WHEN '{word}' THEN {number(truth)}" for word, truth in TRUTH.items() if word.isalpha())
        return f"CASE {dialect.folded.format(value)} {words} ELSE {dialect.double.format(value)} END"
    elif column.is_boolean and dialect.truth:
        truth = dialect.truth.format(value)
        return f"CASE WHEN {truth} THEN {number(1)} WHEN NOT {truth} THEN {number(0)} END"
    return dialect.not_nan.format(dialect.double.format(value))


def _seconds(dialect: Dialect, column: Column) -> str:
    if dialect.seconds is None or not (column.is_moment or dialect.name in ("duckdb", "postgres")):
        raise no_form(dialect, f"the time in {column.name!r}")
    is_zoned = column.type == "TIMESTAMP WITH TIME ZONE"
    seconds = ((is_zoned and dialect.zoned_seconds) or dialect.seconds).format(dialect.identifier(column.name))
    return dialect.double.format(seconds) if dialect.truth else f"({seconds})"


def category_input(dialect: Dialect, column: Column, levels: Sequence[str], merges: bool = False) -> SqlInput:
    """Levels that differ only in case or outer spaces are told apart by their exact text, unless it `merges` them."""
    reading = own_reading(column)
    if reading is FLOAT:
        return _by_interval(dialect, column, levels)
    values = list(map((_SECONDS if reading is MOMENT else reading).value, levels))
    if reading in (BOOLEAN, EXACT_NUMBER, MOMENT) and all(map(_is_exact, values)):
        sql = _seconds(dialect, column) if reading is MOMENT else _code(dialect, column)
        return SqlInput(sql, [number(value or 0) for value in values])
    if reading is not TEXT and not column.is_integer and dialect.name != "duckdb":
        raise no_form(dialect, f"the levels of {column.name!r}, which are {column.type}")
    return _by_text(dialect, column, levels, merges)


def _code(dialect: Dialect, column: Column) -> str:
    """A category of numbers or booleans as a DOUBLE. In DuckDB it may have become text, in which a word is unseen."""
    if dialect.name != "duckdb":
        return number_input(dialect, column)
    readings = f"try_cast({column.sql} AS DOUBLE)"
    if column.is_boolean:
        readings += f", try_cast(trim({column.sql}::VARCHAR) AS BOOLEAN)::DOUBLE"
    elif not column.is_integer:  # a FLOAT's 0.1 is 0.1 only as text
        readings = f"if(typeof({column.sql}) = 'FLOAT', try_cast({column.sql}::VARCHAR AS DOUBLE), {readings})"
    return dialect.not_nan.format(f"coalesce({readings}, if({column.sql} IS NULL, NULL, {_NO_LEVEL}))")


def _by_interval(dialect: Dialect, column: Column, levels: Sequence[str]) -> SqlInput:
    """A FLOAT's 0.1 may arrive as 0.1 or as 0.10000000149. Each level takes all the doubles that round to it."""
    value, branches = _code(dialect, column), []
    for code, level in enumerate(np.array(levels, np.float32)):
        with np.errstate(over="ignore"):
            beside = np.nextafter(level, np.array([-np.inf, np.inf], np.float32)).astype(float)
        low, high = np.nan_to_num((beside + float(level)) / 2)
        branches.append(f"WHEN {value} > {number(low)} AND {value} < {number(high)} THEN {code}")
    sql = f"CASE {' '.join(branches)} WHEN {value} IS NOT NULL THEN -1 END"
    return SqlInput(sql, [str(code) for code in range(len(levels))])


def _by_text(dialect: Dialect, column: Column, levels: Sequence[str], merges: bool) -> SqlInput:
    """The input is folded text. Databases fold in their own ways, so each folds the levels that are not ASCII."""
    value = dialect.identifier(column.name)
    sole = TEXT.sole_places(levels)
    keys: list[str] = []
    exact_branches = []
    for level in levels:
        if fold(level) not in sole and not merges:
            keys.append(f"' {len(keys)}'")  # no folded text starts with a space
            exact_branches.append(
                f"WHEN {dialect.exact.format(value)} = {dialect.exact.format(dialect.text(level))} THEN {keys[-1]}"
            )
        elif dialect.name == "duckdb" or dialect.translated or (level.isascii() and level.isprintable()):
            keys.append(dialect.text(fold(level)))
        else:
            keys.append(dialect.folded.format(dialect.text(level)))
    folded = _with_letters_folded(dialect, dialect.folded.format(value), set("".join(map(fold, levels))))
    branches = exact_branches + (_other_types(column, levels, keys, folded) if dialect.name == "duckdb" else [])
    return SqlInput(f"CASE {' '.join(branches)} ELSE {folded} END" if branches else f"({folded})", keys)


def _with_letters_folded(dialect: Dialect, text: str, alphabet: set[str]) -> str:
    """Names each letter outside ASCII that folds to one of the `alphabet`, so that no collation has a say."""
    if dialect.translated is None:
        return text
    pairs = {letter: folded for letter, folded in _foldings().items() if folded in alphabet}
    letters = (dialect.text("".join(each)) for each in (pairs, pairs.values()))
    return dialect.translated.format(text, *letters) if pairs else text


@cache
def _foldings() -> dict[str, str]:
    cased = (
        letter for letter in map(chr, range(128, _LAST_CASED + 1)) if letter.swapcase() != letter or letter.istitle()
    )
    return {letter: fold(letter) for letter in cased if fold(letter) != letter and is_normalized("NFC", letter)}


def _other_types(column: Column, levels: Sequence[str], keys: list[str], folded: str) -> list[str]:
    """DuckDB may read tomorrow's column as BOOLEAN, as numbers or as dates. A branch for each that a level reads as."""
    sql_type, text = f"typeof({column.sql})", f"{column.sql}::VARCHAR"
    moment = f"({MOMENT.sql.format(text)}) / 1e6"
    ways = [
        (f"{sql_type} = 'BOOLEAN'", f"try_cast({column.sql} AS DOUBLE)", BOOLEAN),
        (f"{sql_type} SIMILAR TO 'DATE|TIMESTAMP.*'", moment, _SECONDS),
        (f"{sql_type} NOT SIMILAR TO 'VARCHAR|ENUM.*'", f"try_cast({text} AS DOUBLE)", EXACT_NUMBER),
    ]
    branches = []
    for has_type, sql, reading in ways:
        places = reading.sole_places(levels)
        matches = " ".join(f"WHEN {number(value)} THEN {keys[places[value]]}" for value in filter(_is_exact, places))
        if matches:
            branches.append(f"WHEN {has_type} THEN CASE {sql} {matches} WHEN 'nan'::DOUBLE THEN NULL ELSE {folded} END")
    return branches


def _is_exact(value: float | None) -> bool:
    """Whether a DOUBLE tells the value from all others."""
    return value is not None and abs(value) < 2**53
