"""A call's inputs in parts, for methods that work in passes when the rows do not fit in memory.

A pass is `inputs.map(step, *arguments)`. Steps, their arguments and their results can be pickled, so that the parts
may as well lie on other machines.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Any, Protocol

from duckmine.core.arrow import Columns, to_batch
from duckmine.core.call import Call
from duckmine.core.groups import inputs_of, raw_columns, usable_rows
from duckmine.core.inputs import Input
from duckmine.core.rows import ROW, Rows
from duckmine.core.spilling import SpillFile
from duckmine.runtime.errors import TooFewRows
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.threads import parallel_map

Step = Callable[..., Any]


class Parts(Protocol):
    """Values that are too large to hold together."""

    def map(self, step: Step, *arguments: Any) -> list[Any]:
        """`step(value, *arguments)` for every value, in a fixed order."""

    def derive(self, step: Step, *arguments: Any) -> Parts:
        """The same, with the results kept as parts."""

    def only(self, wanted: list[bool]) -> Parts:
        """The parts that are marked. Those past the end of `wanted` are not."""

    def __iter__(self) -> Iterator[Any]: ...


@dataclass
class PartsOnDisk:
    readers: list[Callable[[], Any]]

    @classmethod
    def of_rows(cls, rows: Rows) -> PartsOnDisk:
        return cls([chunk.table for chunk in rows.chunks()])

    def map(self, step: Step, *arguments: Any) -> list[Any]:
        return parallel_map(lambda read: step(read(), *arguments), self.readers)

    def derive(self, step: Step, *arguments: Any) -> PartsOnDisk:
        file = SpillFile()
        return PartsOnDisk(self.map(lambda value: file.write(step(value, *arguments)).read))

    def only(self, wanted: list[bool]) -> PartsOnDisk:
        return PartsOnDisk(list(compress(self.readers, wanted)))

    def __iter__(self) -> Iterator[Any]:
        return (read() for read in self.readers)


@dataclass
class _Chunk:
    """Each input's data on some usable rows, and their `numbers` if the function adds columns."""

    data: dict[str, Any]
    count: int
    numbers: np.ndarray | None


class InputParts:
    """Every input's data, in parts that share their category codes, terms and scaling, as if read together.

    `example` is such data with no rows, for its names, levels and scaling. `count` is that of the usable rows.
    """

    def __init__(self, call: Call, tables: Parts) -> None:
        inputs = inputs_of(call)
        vocabulary = tables.only([True]).map(_vocabulary, inputs)[0]
        if len(vocabulary):  # plain numbers have none, which saves a pass
            found = pa.concat_tables(tables.map(_vocabulary, inputs), promote_options="permissive")
            vocabulary = _vocabulary(found, inputs)
        chunks = tables.derive(_decode, inputs, vocabulary)
        counts = chunks.map(_count)
        self._chunks, self.count = chunks.only([count > 0 for count in counts]), sum(counts)
        self._preparations: dict[str, Step] = {}
        if not self.count:
            raise TooFewRows(1, 0, "with missing values left out, the method")
        self._preparations = {name: each.preparation(_OneInput(self, name)) for name, each in inputs.items()}
        self.example = self._chunks.only([True]).map(_no_rows, self._preparations)[0]

    def map(self, step: Step, *arguments: Any) -> list[Any]:
        """`step(data, *arguments)` for each part that has usable rows, where `data` is by argument name."""
        return self._chunks.map(_run, self._preparations, step, arguments)

    def derive(self, step: Step, *arguments: Any) -> Parts:
        """The same, with the results kept as parts, for work that many passes would repeat."""
        return self._chunks.derive(_run, self._preparations, step, arguments)

    def answers(self, answer: Callable[[dict[str, Any]], Columns], types: dict[str, str]) -> Iterator[pa.Table]:
        """A last pass, in which `answer(data)` gives a value for each row. The tables carry `ROW`."""
        return iter(self._chunks.derive(_answer, self._preparations, answer, types))


@dataclass
class _OneInput:
    parts: InputParts
    name: str

    def __call__(self, step: Step, *arguments: Any) -> list[Any]:
        return self.parts.map(_on_input, self.name, step, arguments)


def _on_input(data: dict[str, Any], name: str, step: Step, arguments: tuple) -> Any:
    return step(data[name], *arguments)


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


def _decode(table: pa.Table, inputs: dict[str, Input], vocabulary: pa.Table) -> _Chunk:
    """Reading the vocabulary behind the rows gives every part the same codes."""
    both = pa.concat_tables([table.select(vocabulary.column_names), vocabulary], promote_options="permissive")
    data = {name: each.read(raw_columns(both, name))[: len(table)] for name, each in inputs.items()}
    rows, numbers = usable_rows(inputs, data), table[ROW].to_numpy() if ROW in table.column_names else None
    if rows is None:
        return _Chunk(data, len(table), numbers)
    return _Chunk({name: data[name][rows] for name in data}, len(rows), None if numbers is None else numbers[rows])


def _count(chunk: _Chunk) -> int:
    return chunk.count


def _run(chunk: _Chunk, preparations: dict[str, Step], step: Step, arguments: tuple) -> Any:
    return step(chunk.data | {name: prepare(chunk.data[name]) for name, prepare in preparations.items()}, *arguments)


def _no_rows(chunk: _Chunk, preparations: dict[str, Step]) -> dict[str, Any]:
    return {name: prepare(chunk.data[name][np.arange(0)]) for name, prepare in preparations.items()}


def _answer(chunk: _Chunk, preparations: dict[str, Step], answer: Step, types: dict[str, str]) -> pa.Table:
    columns = _run(chunk, preparations, answer, ())
    return pa.table(to_batch({**columns, ROW: chunk.numbers}, {ROW: "BIGINT", **types}))
