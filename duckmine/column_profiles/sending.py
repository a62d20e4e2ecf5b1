"""Sends columns of any type to be profiled. Each travels as keys: numbers that are equal where its values are."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple

from duckmine.encode.features import FeatureInput, FeatureKind, feature_type
from duckmine.encode.inputs import FingerprintInput, Input
from duckmine.plan.call import Call
from duckmine.plan.kinds import ColumnName, Natural, as_names
from duckmine.plan.schema import Column
from duckmine.plan.signatures import kind_of
from duckmine.runtime.lazy import np, pa

ROW_HASH = "row"
_EXACT_KEYS = {"INTEGER", "BIGINT", "UBIGINT"}
_LONG_INTEGERS = {"HUGEINT", "UHUGEINT", "BIGNUM"}


class Profiled(NamedTuple):
    """A column, with its `place` in the result. It is taken `as_it_is` if `categorical` lists it."""

    place: int
    column: Column
    as_it_is: bool
    is_target: bool

    @property
    def keys(self) -> str:
        """The name under which its keys are sent."""
        return f"{self.place} keys"

    @property
    def texts(self) -> str:
        return f"{self.place} texts"

    @property
    def has_texts(self) -> bool:
        """Numbers and times are their own keys. The values of lists and structs are too long to show."""
        return self.column.is_text or (self.is_target and not self.column.is_numeric)

    @property
    def lists(self) -> str:
        return f"{self.place} lists"

    @property
    def has_lists(self) -> bool:
        """Whether it holds lists or MAPs of numbers, which `train` looks into."""
        return not self.is_target and (feature_type(self.column) == "vector" or self.column.is_sparse)

    def select(self) -> dict[str, str]:
        sent = {self.keys: _keys_sql(self.column)}
        if self.has_texts:
            sent[self.texts] = f"{self.column.sql}::VARCHAR"
        if self.has_lists:
            sent[self.lists] = FeatureInput([self.column], []).select()[-1]
        return sent


def _keys_sql(column: Column) -> str:
    if column.type in _EXACT_KEYS:
        return column.sql
    if column.type in _LONG_INTEGERS:
        return f"try_cast({column.sql} AS DOUBLE)"
    if column.is_boolean:
        return f"{column.sql}::TINYINT"
    if column.is_integer:
        return f"{column.sql}::BIGINT"
    if column.is_numeric:
        return column.as_double()
    value = f"{column.sql}::VARCHAR COLLATE C" if column.is_text else column.sql
    return f"CASE WHEN {column.sql} IS NOT NULL THEN hash({value}) END"


@dataclass
class ProfiledRows:
    """Some rows of what was sent for the `profiled` columns. With a target, the table also has `ROW_HASH`."""

    table: pa.Table
    profiled: list[Profiled]

    def __getitem__(self, rows: np.ndarray | slice) -> ProfiledRows:
        return replace(self, table=self.table[rows] if isinstance(rows, slice) else self.table.take(rows))

    def __len__(self) -> int:
        return len(self.table)


@dataclass
class _ProfileInput(Input):
    profiled: list[Profiled]
    row_hash: str | None

    @cached_property
    def _sent(self) -> dict[str, str]:
        sent = {name: sql for each in self.profiled for name, sql in each.select().items()}
        return sent | {ROW_HASH: self.row_hash} if self.row_hash else sent

    def select(self) -> list[str]:
        return list(self._sent.values())

    def read(self, columns: list[pa.ChunkedArray]) -> ProfiledRows:
        return ProfiledRows(pa.table(columns, list(self._sent)), self.profiled)


class _ProfileKind(FeatureKind):
    """The target comes last, since `train` may refuse it too."""

    def check(self, name: str, value: Any, call: Call) -> Any:
        names = as_names(name, "*" if value is None else value)
        targets = [] if call.values["target"] is None else [ColumnName().check("target", call.values["target"], call)]
        features = super().check(name, names + [target.name for target in targets], call)
        columns = [column for column in features.columns if column not in targets] + targets
        profiled = [Profiled(place, c, features.is_listed(c), c in targets) for place, c in enumerate(columns)]
        return _ProfileInput(profiled, _row_hash(call) if targets else None)


def _row_hash(call: Call) -> str:
    (whole_row,) = FingerprintInput(call.table.columns).select()
    seed = kind_of(Natural).check("seed", call.values["seed"], call)
    return f"hash({whole_row}, {seed})"


ProfiledColumns = Annotated[ProfiledRows, _ProfileKind(test=lambda _: True)]
