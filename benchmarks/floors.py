"""Functions that do nothing. Their time is the floor of a call: its planning, and its rows' trip through Python."""

from typing import Annotated

from duckmine.declare import (
    RESULT,
    AnyColumns,
    Call,
    Columns,
    Source,
    Transform,
    np,
    pa,
    row_function,
    sql_function,
    stream_step,
    summary_function,
)
from duckmine.encode.inputs import Input
from duckmine.plan.kinds import FeatureNames
from duckmine.plan.source import Scan


class _UnreadInput(Input):
    """The columns reach Python, which makes no matrix of them."""

    def __init__(self, columns):
        self.columns = columns

    def select(self):
        return [column.sql for column in self.columns]

    def read(self, columns):
        return np.zeros(len(columns[0]), bool)


class _UnreadKind(FeatureNames):
    def check(self, name, value, call):
        return _UnreadInput(super().check(name, value, call))


Unread = Annotated[np.ndarray, _UnreadKind()]


def _adding(name, types):
    """Declares a row function. Gives its query for the source's `kept` columns and the added ones."""
    adds = {f"added{index}": sql_type for index, sql_type in enumerate(types)}

    def body(columns: Unread) -> Columns:
        """Adds zeros."""
        return {added: pa.array(np.zeros(len(columns), _NUMPY_TYPES[sql_type])) for added, sql_type in adds.items()}

    body.__name__ = name
    row_function(adds, example="")(body)
    return lambda source, columns, kept=(): f"SELECT {', '.join([*kept, *adds])} FROM {name}('{source}', {columns})"


_NUMPY_TYPES = {"DOUBLE": np.float64, "INTEGER": np.int32, "BOOLEAN": np.bool_}

adding_an_integer = _adding("add_an_integer", ["INTEGER"])
adding_a_number = _adding("add_a_number", ["DOUBLE"])
adding_a_number_and_a_flag = _adding("add_a_number_and_a_flag", ["DOUBLE", "BOOLEAN"])
adding_two_numbers = _adding("add_two_numbers", ["DOUBLE"] * 2)
adding_ten_numbers = _adding("add_ten_numbers", ["DOUBLE"] * 10)


@summary_function(returns={"rows": "BIGINT"}, example="")
def count_rows(columns: Unread) -> Columns:
    """Gives one row."""
    return {"rows": [len(columns)]}


def summarising(source, columns):
    return f"FROM count_rows('{source}', {columns})"


@stream_step({"zero": "DOUBLE"})
def _zeros(call: Call, _: object) -> Transform:
    return lambda batch: {"zero": pa.array(np.zeros(len(batch)))}


@sql_function(example="", rows=True)
def stream_zeros(call: Call, source: Source, columns: AnyColumns) -> str:
    """Adds `zero` to each batch as it passes."""
    sent = {f"c{index}": column.sql for index, column in enumerate(columns)}
    return f"SELECT * EXCLUDE ({RESULT}), {RESULT}.zero FROM ({_zeros.sql(call, Scan(source.sql), sent)})"


def streaming(source, columns, kept=()):
    """The floor of `predict`, which keeps no rows."""
    return f"SELECT {', '.join([*kept, 'zero'])} FROM stream_zeros('{source}', {columns})"
