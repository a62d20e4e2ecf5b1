"""The kinds of argument that functions of series share."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

from duckmine.declare.steps import whole_or_in_pieces
from duckmine.encode.feature_set import FeatureSet
from duckmine.encode.features import FeatureKind, feature_type
from duckmine.encode.inputs import ColumnInput, Input, LabelInput, LabelSet, NumberInput
from duckmine.encode.times import SECOND, TimeInput, TimeSet, has_zone
from duckmine.plan.call import LAST, Call, Kind, Parameter
from duckmine.plan.kinds import Builtin, Choice, ColumnNames, Number, wrong
from duckmine.plan.matching import fold
from duckmine.plan.queries import refusal
from duckmine.plan.schema import Column, shown
from duckmine.plan.side_tables import SideTable, SideTables
from duckmine.plan.source import KEPT_SOURCE
from duckmine.plan.sql import aliased, quote, template
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa
from duckmine.time_series.clocks import Zone
from duckmine.time_series.holiday_labels import calendar_of

_MOST_PERIODS = 5
_TIMES_THAT_SHOW_A_STEP = 512
_HIGHEST_LEVEL = 0.999_999


def last(kind: Kind) -> Kind:
    """Put an argument behind `by` and `seed`, so that it moves none of them in a positional call."""
    kind.position = LAST
    return kind


class _ValueInput(NumberInput):
    def usable(self, data: np.ndarray) -> Any:
        return None


class Absences(NamedTuple):
    """A whole table's `lowest` value, its number of `times`, and the `share` of those that its series lack."""

    lowest: float
    share: float
    times: int


@dataclass
class SeriesTimeSet(TimeSet):
    """`clocks` are those of the zone. Under `by`, `of_table` has rising times at which any group has a value."""

    clocks: Zone | None = None
    of_table: np.ndarray | None = None
    absences: Absences | None = None


class _SeriesTimeInput(TimeInput):
    def select(self) -> list[str]:
        return [self.ticks()]

    def read(self, columns: list[pa.ChunkedArray]) -> SeriesTimeSet:
        return SeriesTimeSet(self.checked(columns[0]), self.column, "local" if has_zone(self.column) else None)

    def side_tables(self, call: Call) -> SideTables:
        tables = {"times": self._times_of_table(call)} if call.by else {}
        if call.by and call.arguments.get("absent") is None:
            absences = template("absent_times", rows=self._rows_of_table(call))
            tables["absences"] = SideTable.of(f"({absences})", *Absences._fields)
        return tables | ({"zone": _zone_table(call)} if has_zone(self.column) else {})

    def _rows_of_table(self, call: Call) -> str:
        """A select list and its FROM, for each row's `tick`, `value`, `pool` and `series`."""
        keys = call["series"].select() if call.values.get("series") else []
        sent = {"time.0": self.ticks(), "value.0": call["value"].column.as_double()}
        sent |= {f"series.{index}": sql for index, sql in enumerate(keys)}
        # The plan keeps a copy of the source: of all its columns for a row function, and of what is sent for a summary.
        kept = sent if "prefix" in call.values else {name: f"__duckmine_sent.{quote(name)}" for name in sent}

        def select(columns: dict[str, str], relation: str) -> str:
            tick, value, *labels = columns.values()
            series = f"row({', '.join(labels)})" if labels else "true"
            named = {"tick": tick, "value": value, "pool": call.source.group_key(), "series": series}
            return f"{aliased(named)} FROM {relation}"

        return whole_or_in_pieces(call, lambda: select(kept, KEPT_SOURCE), lambda: select(sent, call.source.sql))

    def _times_of_table(self, call: Call) -> SideTable:
        """All of them where they are to be filled with zeros, and otherwise the latest."""
        every = f"(SELECT {self._rows_of_table(call)})"
        rows = f"SELECT DISTINCT tick FROM {every} WHERE NOT isnan(value) AND tick IS NOT NULL"
        latest = "" if call.arguments.get("absent") == "zero" else f"ORDER BY tick DESC LIMIT {_TIMES_THAT_SHOW_A_STEP}"
        return SideTable.of(f"({rows} {latest})", "tick", order="tick")

    def beside(self, data: SeriesTimeSet, tables: dict[str, pa.Table]) -> SeriesTimeSet:
        if self.column.is_moment and has_zone(self.column):
            since, ahead = (tables["zone"][name].to_numpy() * SECOND for name in ("since", "ahead"))
            data = replace(data, clocks=Zone(since, ahead))
        if "absences" in tables:
            data = replace(data, absences=Absences(**tables["absences"].to_pylist()[0]))
        return replace(data, of_table=self.checked(tables["times"]["tick"])) if "times" in tables else data


def _zone_table(call: Call) -> SideTable:
    problem = UserError("a series of TIMESTAMPTZ follows the Gregorian calendar; SET Calendar = 'gregorian'")

    def ahead_at(second: str) -> str:
        ahead = f"epoch_us(make_timestamptz(({second}) * {SECOND})::TIMESTAMP) // {SECOND} - ({second})"
        return f"if(lower(current_setting('Calendar')) = 'gregorian', {ahead}, {refusal(call, problem)})"

    pieces = {"ahead_at_second": ahead_at("second"), "ahead_a_leap_earlier": ahead_at("since - leap")}
    return SideTable.of(f"({template('zone_offsets', **pieces)})", "since", "ahead", order="since")


class KnownFeatures(FeatureKind):
    """Features that are known ahead. Their options stand beside them."""

    def __init__(self) -> None:
        super().__init__("a number, boolean or text", lambda column: feature_type(column) in {"number", "category"})

    def parameters(self, name: str, default: Any) -> list[Parameter]:
        own, *options = super().parameters(name, default)
        return [replace(own, position=self.position), *(replace(each, position=LAST) for each in options)]

    def check(self, name: str, value: Any, call: Call) -> Any:
        if value == []:
            return None
        features = super().check(name, value, call)
        if (column := call.table.find(str(call.values["value"]))) and column in features.columns:
            raise UserError(f"column {column.name!r} is the value, so it cannot be known ahead; take it out of {name}")
        return features


@dataclass
class KeySet:
    """The values of the columns that tell related series apart."""

    columns: list[LabelSet]

    def __getitem__(self, rows: Any) -> KeySet:
        return KeySet([each[rows] for each in self.columns])

    def labels_at(self, rows: np.ndarray) -> list[tuple[str | None, ...]]:
        """The keys of each of those rows, as text."""
        return list(zip(*(each.text(each.codes[rows]).to_pylist() for each in self.columns), strict=True))


@dataclass
class _SeriesKeyInput(Input):
    columns: list[Column]

    def select(self) -> list[str]:
        return [sql for column in self.columns for sql in LabelInput(column).select()]

    def read(self, columns: list[pa.ChunkedArray]) -> KeySet:
        sent = iter(columns)
        labels = [LabelInput(column) for column in self.columns]
        keys = KeySet([each.read([next(sent) for _ in each.select()]) for each in labels])
        for column, own in zip(self.columns, keys.columns, strict=True):
            _refuse_two_spellings(column, own.levels.to_pylist() if column.is_text else [])
        return keys


def _refuse_two_spellings(column: Column, levels: list[str]) -> None:
    spelling_of: dict[str, str] = {}
    for level in levels:
        if (first := spelling_of.setdefault(fold(level), level)) != level:
            raise UserError(
                f"column {column.name!r} spells one series in two ways, {shown(first)} and {shown(level)}; make them "
                f"one, as with lower(trim(nfc_normalize({column.sql}))), or keep them apart with encode({column.sql})"
            )


class _Keys(ColumnNames):
    def check(self, name: str, value: Any, call: Call) -> Any:
        columns = super().check(name, value, call)
        for column in set(columns) & set(ColumnNames().check("by", call.values["by"] or [], call)):
            raise UserError(f"column {column.name!r} is in both {name} and by; name it in one of them")
        return _SeriesKeyInput(columns) if columns else None


class _Periods(Kind):
    def check(self, name: str, value: Any, call: Call) -> list[float]:
        one = Number("a number of steps (1 for no season), or a list of them", lambda steps: 1 <= steps <= 1e9)
        periods = {one.check(name, each, call) for each in (value if isinstance(value, list) else [value])}
        if len(periods) > _MOST_PERIODS:
            raise UserError(f"{name} lists {len(periods)} periods; give up to {_MOST_PERIODS}")
        return sorted(periods)


class _Country(Kind):
    def check(self, name: str, value: Any, call: Call) -> str:
        if not isinstance(value, str):
            raise wrong(name, "the code of a country or region, such as 'US' or 'DE-BY'", value)
        calendar_of(value, [])
        time = call.table.find(str(call.values["time"]))
        if time and time.is_number:
            raise UserError(f"{name} needs dates, but column {time.name!r} is {time.type}; give dates or timestamps")
        return value


SeriesValues = Annotated[
    "np.ndarray", ColumnInput(_ValueInput, "a number, boolean, date or time", lambda column: column.is_numeric)
]
"""One column as float64. Rows where it is missing come too, as NaN. The parameter must be named `value`."""

SeriesTimes = Annotated[
    SeriesTimeSet,
    ColumnInput(_SeriesTimeInput, "a date, timestamp or integer", lambda column: column.is_number or column.is_moment),
]
Features = Annotated[FeatureSet, last(KnownFeatures())]
Keys = Annotated[KeySet, last(_Keys())]
Holidays = Annotated[str, last(_Country())]
Absent = Annotated[str, last(Choice("zero", "unknown"))]
Totals = Annotated[bool, last(Builtin(bool, "true or false"))]
Periods = Annotated[list[float], _Periods()]
Level = Annotated[
    float, Number(f"a share above 0 and up to {_HIGHEST_LEVEL}, such as 0.9", lambda share: 0 < share <= _HIGHEST_LEVEL)
]
