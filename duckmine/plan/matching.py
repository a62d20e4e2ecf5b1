"""The rule for "does this column match that one".

DuckDB guesses types file by file, so where two columns meet they are compared by value. Their two types decide how
both are read. A value then stands for the known value that it equals exactly, or else for the only one that reads
the same. If several do, it is refused.

Tables are matched in SQL. A model's levels are matched in Python, which has them, and `model_sql` and live views
spell out what Python finds. `Reading` holds both forms, and no other file decides what matches.
"""

from __future__ import annotations

import math
import re
import struct as binary
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from duckmine.plan.misread_text import DATE, NUMBER
from duckmine.plan.schema import Column, Table, shown
from duckmine.plan.sql import error_sql, error_with, literal, template
from duckmine.runtime.errors import UserError, sentence
from duckmine.runtime.lazy import pa, pc

SPACES = " \t\n\r\xa0\u3000"
TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)
_ISO_DAY = r"^\d{4}-\d\d-\d\d"


def fold(text: str) -> str:
    """The text apart from case, outer spaces and Unicode form. As in SQL, a letter changes case by itself."""
    text = text.strip(SPACES)
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFC", text)
    return "".join((letter.upper() if len(letter.upper()) == 1 else letter).lower()[0] for letter in letters)


def fold_sql(text: str) -> str:
    return f"lower(upper(nfc_normalize(trim({text}, {literal(SPACES)}))))"


def _number(text: str) -> int | float:
    """Whole numbers keep all their digits."""
    number = float(text)
    if math.isnan(number):
        raise ValueError(text)
    return round(Decimal(text)) if number.is_integer() else number


def _moment(text: str) -> datetime:
    """A time with no zone is in UTC, as for SQL's `epoch`."""
    if not re.match(_ISO_DAY, text):
        raise ValueError(text)
    moment = datetime.fromisoformat(text.upper())
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


class Reading(NamedTuple):
    """A way to read folded text. `parse` raises for a text that does not read so; `sql`, of `{0}`, gives NULL."""

    parse: Callable[[str], Any]
    sql: str

    def value(self, text: str) -> Any:
        try:
            return self.parse(fold(text))
        except (ArithmeticError, LookupError, ValueError):
            return None

    def sole_places(self, texts: Sequence[str]) -> dict[Any, int]:
        """The place of the text that each value stands for. A value that several texts read as stands for none."""
        values = list(map(self.value, texts))
        counts = Counter(values)
        return {value: place for place, value in enumerate(values) if value is not None and counts[value] == 1}

    def key(self, text: str) -> str:
        """SQL for a text that is equal where the values are. What does not read so keeps its folded text."""
        return f"coalesce(({self.sql.format(fold_sql(text))})::VARCHAR, {fold_sql(text)}) COLLATE C"


TEXT = Reading(str, "NULL")
BOOLEAN = Reading(TRUTH.__getitem__, "try_cast({0} AS BOOLEAN)")
EXACT_NUMBER = Reading(
    _number,
    "coalesce(if(try_cast({0} AS DOUBLE) % 1 = 0, try_cast({0} AS HUGEINT)::VARCHAR, NULL), "
    "try_cast({0} AS DOUBLE)::VARCHAR)",
)
FLOAT = Reading(lambda text: binary.unpack("f", binary.pack("f", _number(text)))[0], "try_cast({0} AS FLOAT) + 0")
MOMENT = Reading(
    _moment,
    r"CASE WHEN regexp_matches({0}, ':\d\d(\.\d+)?(z|[-+][\d:]+)$') THEN epoch_us(try_cast(upper({0}) AS TIMESTAMPTZ)) "
    r"WHEN regexp_matches({0}, '^\d\d\d\d-\d\d-\d\d') THEN epoch_us(try_cast(upper({0}) AS TIMESTAMP)) END",
)
TIME = Reading(time.fromisoformat, "try_cast({0} AS TIME)")


def own_reading(column: Column) -> Reading:
    if column.is_number and column.type != '"NULL"':
        return FLOAT if column.type == "FLOAT" else EXACT_NUMBER
    if column.is_moment:
        return MOMENT
    return {"BOOLEAN": BOOLEAN, "TIME": TIME}.get(column.type, TEXT)


@dataclass(frozen=True)
class Pair:
    """A column of new values, and the one of known values in `table` that it meets."""

    new: Column
    known: Column
    table: str

    @cached_property
    def reading(self) -> Reading:
        readings = {own_reading(column) for column in (self.new, self.known) if not _can_be_anything(column)}
        if len(readings) > 1 and not readings <= {BOOLEAN, EXACT_NUMBER, FLOAT}:
            raise self.mismatch()
        if TEXT in readings and self.new.type != self.known.type and not self._has_text:
            raise self.mismatch()
        return next((each for each in (FLOAT, EXACT_NUMBER, BOOLEAN, MOMENT, TIME) if each in readings), TEXT)

    @property
    def _has_text(self) -> bool:
        return _can_be_anything(self.new) or _can_be_anything(self.known)

    def mismatch(self) -> UserError:
        return UserError(
            f"column {self.new.name!r} is {self.new.short_type}, but {self.known.short_type} in {self.table}; cast one"
        )

    def ambiguity(self, value: str, first: str, second: str) -> UserError:
        return UserError(
            f"column {self.new.name!r} has the value {value}, which could be {first} or {second} in {self.table}; "
            "spell it as one of them"
        )

    def value(self, column: Column, text: str | None) -> Any:
        """A text of either column, read by value. What does not read so keeps its folded text."""
        if text is None:
            return None
        value = (BOOLEAN if column.is_boolean else self.reading).value(text)
        return fold(text) if value is None else value

    def require_no_refusals(self, known: Sequence[str]) -> None:
        """For SQL that must stand alone, and so cannot refuse a new value as a `Matcher` of these texts might."""
        if self.reading is not TEXT and self.known.is_text and known:
            readable = [text for text in known if self.reading.value(text) is not None]
            if not readable or len(self.reading.sole_places(readable)) < len(readable):
                raise self.mismatch()

    def key(self, column: Column, value: str) -> str:
        """Gives SQL that reads a `value` of either column's type by value."""
        as_number = column.is_boolean and self.reading is not BOOLEAN
        return self.reading.key(f"({value})::INTEGER::VARCHAR" if as_number else column.as_text(value))


def _can_be_anything(column: Column) -> bool:
    return column.is_text or column.type in ('"NULL"', "JSON")


def pair_with(table: Table, column: Column, argument: str) -> Pair:
    """The column, with the one of the same name in another table."""
    pair = Pair(column, table.column(column.name, argument), repr(table.name))
    pair.reading  # noqa: B018
    return pair


Texts = tuple[str | None, ...]


class Matcher:
    """Finds rows of texts among `known` ones. Each row has a text, or None, for each of the `pairs`."""

    def __init__(self, pairs: Sequence[Pair], known: Sequence[Texts]) -> None:
        self._pairs, self._known = pairs, known
        self._exact = {texts: place for place, texts in enumerate(known)}

    @cached_property
    def _by_value(self) -> dict[tuple, list[int]]:
        places = defaultdict(list)
        for place, texts in enumerate(self._known):
            values = (pair.value(pair.known, text) for pair, text in zip(self._pairs, texts, strict=True))
            places[tuple(values)].append(place)
        return dict(places)

    @property
    def is_told_apart_by_value(self) -> bool:
        """Whether no two known rows read the same."""
        return len(self._by_value) == len(self._known)

    def place(self, texts: Texts) -> int:
        """The place in `known` of the row that these texts stand for, or -1."""
        if texts in self._exact:
            return self._exact[texts]
        values = tuple(pair.value(pair.new, text) for pair, text in zip(self._pairs, texts, strict=True))
        places = self._by_value.get(values, [])
        if len(places) > 1:
            raise self._ambiguity(texts, *(self._known[place] for place in places[:2]))
        if not places:
            for index, text in enumerate(texts):
                self._refuse_unreadable(index, text)
        return places[0] if places else -1

    def _ambiguity(self, texts: Texts, first: Texts, second: Texts) -> UserError:
        index = next(index for index in range(len(texts)) if first[index] != second[index])
        return self._pairs[index].ambiguity(*(shown(row[index]) for row in (texts, first, second)))

    @cached_property
    def _is_comparable(self) -> list[bool]:
        """For each pair, whether any known value reads as the new ones do."""
        columns = [{values[index] for values in self._by_value} - {None} for index in range(len(self._pairs))]
        return [not values or not all(isinstance(value, str) for value in values) for values in columns]

    def _refuse_unreadable(self, index: int, text: str | None) -> None:
        """A value that matches nothing is new, unless it only seems so because one of the columns was misread."""
        pair = self._pairs[index]
        if text is None or pair.reading is TEXT:
            return
        if pair.reading.value(text) is None and pair.new.is_text:
            pattern = DATE if pair.reading is MOMENT else NUMBER
            if pc.match_substring_regex(pa.scalar(text), pattern).as_py():
                raise UserError(f"{pair.mismatch()}, as its value {shown(text)} does not read so")
        elif not self._is_comparable[index] and pair.known.is_text:
            raise UserError(f"{pair.mismatch()}, as none of the values there reads as {shown(text)} does")


def matches(function: str, pairs: Sequence[Pair], new: str, known: str, strict: bool = True) -> str:
    """A query for each `new_value` that has a match, with the `known_value` that it stands for.

    `new` and `known` are queries for a column `value`: a struct with a field for each pair, named as its new column.
    If `strict`, a text column is refused when none of its values reads as those of the other column do.
    """

    def keyed(query: str, columns: list[Column]) -> str:
        texts, keys, refusals = [], [], ""
        for pair, column in zip(pairs, columns, strict=True):
            field = f"value.{pair.new.sql}"
            texts.append(column.as_text(field))
            keys.append(pair.key(column, field))
            if strict and column.is_text and pair.reading is not TEXT:
                unreadable = (
                    f"count({field}) OVER () > 0 AND count({pair.reading.sql.format(fold_sql(texts[-1]))}) OVER () = 0"
                )
                refusals += f"WHEN {unreadable} THEN {error_sql(function, pair.mismatch())} "
        checked = f"QUALIFY CASE {refusals} ELSE true END" if refusals else ""
        selected = f"value, [{', '.join(texts)}] AS text, [{', '.join(keys)}] AS key"
        return f"SELECT {selected} FROM (SELECT DISTINCT value FROM ({query})) {checked}"

    name = ", ".join(pair.new.name for pair in pairs)
    return matches_by_key(
        function,
        replace(pairs[0], new=Column(name, "")),
        keyed(new, [pair.new for pair in pairs]),
        keyed(known, [pair.known for pair in pairs]),
    )


def matches_of_values(function: str, pair: Pair, new: str, known: str, strict: bool = True) -> str:
    """Gives what `matches` does, for queries of one plain column."""
    field = pair.new.sql
    new, known = (
        f"SELECT struct_pack({field} := plain) AS value FROM ({query}) given(plain)" for query in (new, known)
    )
    matched = matches(function, [pair], new, known, strict)
    return f"SELECT new_value.{field} AS new_value, known_value.{field} AS known_value FROM ({matched})"


def matches_by_key(function: str, pair: Pair, new: str, known: str) -> str:
    """Gives what `matches` does, for queries of a `value`, its `text` and its `key`."""
    message = sentence(function, pair.ambiguity("\0", "\0", "\0"))
    ambiguous = message.replace("{", "{{").replace("}", "}}").replace("\0", "{}")
    return template("matches", new=new, known=known, ambiguous=literal(ambiguous))


def as_number(function: str, source: Table, pair: Pair) -> str:
    """SQL for the new column, which is in `source`, as a DOUBLE on the scale of the known one."""
    new, known = pair.new, pair.known
    if new.type in ('"NULL"', "JSON"):  # JSON is what a file's column of nulls becomes
        return f"{new.sql}::DOUBLE"
    if known.type == '"NULL"' and new.is_numeric:
        return new.as_double()
    if new.is_text:
        return _text_as_number(function, source, pair)
    if not new.is_numeric or _origin(new) != _origin(known):
        raise pair.mismatch()
    if (new.type == "DATE") == (known.type == "DATE"):
        return new.as_double()
    return f"({new.as_double()}) {'*' if new.type == 'DATE' else '/'} 86400::DOUBLE"


def _origin(column: Column) -> str:
    """What a number counts from."""
    if not column.is_temporal:
        return ""
    return "epoch" if column.is_moment else column.type[:4]


def _text_as_number(function: str, source: Table, pair: Pair) -> str:
    """A blank is a missing value. Any other text must read as the known column's type."""
    known, text = pair.known, f"trim({pair.new.as_text()}, {literal(SPACES)})"
    if known.is_moment:
        number = f"({MOMENT.sql.format(f'lower({text})')}) / {'86400e6' if known.type == 'DATE' else '1e6'}"
    elif known.is_temporal:
        number = f"epoch(try_cast({text} AS {known.type}))"
    else:
        number = f"coalesce(try_cast({text} AS DOUBLE), try_cast({text} AS BOOLEAN)::DOUBLE)"
    if source.is_csv:
        option = "dateformat" if known.is_moment else "decimal_separator = ','"
        remedy = f"use read_csv with nullstr = '\0' if that marks a missing value, or with {option}"
    else:
        remedy = f"make it NULL, as with nullif({pair.new.sql}, '\0'), or cast the column"
    problem = f"column {pair.new.name!r} has the text '\0', but is {known.type} in {pair.table}; {remedy}"
    refusal = error_with(function, UserError(problem), *[pair.new.as_text()] * 2)
    return f"CASE WHEN {text} <> '' THEN coalesce({number}, {refusal}) END"
