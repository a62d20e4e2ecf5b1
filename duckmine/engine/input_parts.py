"""Reads a call's inputs from tables in parts, with the codes, terms and scaling of all the parts together."""

from __future__ import annotations

from operator import itemgetter
from typing import Any

from duckmine.encode.groups import inputs_of, raw_columns, usable_rows
from duckmine.encode.inputs import Input
from duckmine.plan.call import Call
from duckmine.plan.source import ROW
from duckmine.runtime.errors import TooFewRows
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.parts import Parts, Work

Data = dict[str, Any]
"""Each input's data on some usable rows, by its argument's name. With `ROW`, if the function adds columns."""


def read_in_parts(call: Call, tables: Parts) -> tuple[Parts, Data]:
    """Parts of `Data`, none of them empty. Also such data with no rows, for its names, levels and scaling."""
    inputs = inputs_of(call)
    vocabulary = tables.first(_vocabulary, inputs)
    if len(vocabulary):  # plain numbers have none, which saves a pass
        found = pa.concat_tables(tables.map(_vocabulary, inputs), promote_options="permissive")
        vocabulary = _vocabulary(found, inputs)
    parts = tables.derive(_decode, inputs, vocabulary)
    has_rows = parts.map(_has_rows)
    if not any(has_rows):
        raise TooFewRows(1, 0, "with missing values left out, the method")
    parts = parts.only(has_rows)
    preparations = {name: each.preparation(parts.through(itemgetter(name))) for name, each in inputs.items()}
    example = parts.through(_some_rows, np.arange(0)).first(_prepared, preparations)
    return parts.through(_prepared, preparations), example


def _vocabulary(table: pa.Table, inputs: dict[str, Input]) -> pa.Table:
    """Columns of different lengths are padded with NULL."""
    columns = {
        f"{name}.{index}": column
        for name, each in inputs.items()
        for index, column in enumerate(each.vocabulary(raw_columns(table, name)))
    }
    longest = max(map(len, columns.values()))
    padded = {n: pa.chunked_array([*c.chunks, pa.nulls(longest - len(c), c.type)]) for n, c in columns.items()}
    return pa.table(padded).take(np.arange(longest))  # a copy, as a slice would travel with its whole column


def _decode(table: pa.Table, inputs: dict[str, Input], vocabulary: pa.Table) -> Data:
    """Reading the vocabulary behind the rows gives every part the same codes."""
    both = pa.concat_tables([table.select(vocabulary.column_names), vocabulary], promote_options="permissive")
    data = {name: each.read(raw_columns(both, name))[: len(table)] for name, each in inputs.items()}
    if ROW in table.column_names:
        data[ROW] = table[ROW].to_numpy()
    usable = usable_rows(inputs, data)
    return data if usable is None else _some_rows(data, usable)


def _some_rows(data: Data, rows: np.ndarray) -> Data:
    return {name: values[rows] for name, values in data.items()}


def _has_rows(data: Data) -> bool:
    return all(map(len, data.values()))


def _prepared(data: Data, preparations: dict[str, Work]) -> Data:
    return data | {name: prepare(data[name]) for name, prepare in preparations.items()}
