"""The columns of a stored model, its arrays' places in them, and its checksum. See docs/model-format.md."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from duckmine.encode.arrow import doubles, one_array
from duckmine.models.inputs.preparation import Arrays, Feature, require
from duckmine.runtime.lazy import np, pa

FORMAT_VERSION = 3
STORED = {
    "format_version": "INTEGER",
    "method": "VARCHAR",
    "target": "VARCHAR",
    "options": "VARCHAR",
    "preprocess": "VARCHAR",
    "training_rows": "BIGINT",
    "layout": "VARCHAR",
    "numbers": "DOUBLE[]",
    "integers": "BIGINT[]",
    "texts": "VARCHAR[]",
    "checksum": "BIGINT",
}
"""The columns that have one type in every model. Planning reads the types of `features` and `classes`."""

HEADER = ("format_version", "method", "target", "options", "preprocess", "training_rows", "layout")
_BLOCK = 65_536
LIST_OF_KIND = {"f": "numbers", "i": "integers", "O": "texts"}


@lru_cache(maxsize=256)
def _checksum_of_header(header: tuple, features: tuple[Feature, ...]) -> int:
    """Gives the checksum of the JSON list up to its last member."""
    return zlib.crc32(json.dumps([*header, [[column.name, kind] for column, kind in features]])[:-1].encode())


def checksums_of(header: Sequence[Any], joined: Arrays, features: tuple[Feature, ...] = ()) -> list[int]:
    """One for each member. Format 1 has its `features` outside its texts."""
    numbers, integers = np.atleast_2d(joined["numbers"], joined["integers"].astype("<i8", copy=False))
    texts = f", {json.dumps(joined['texts'].tolist())}]"
    checksums = [zlib.crc32(texts.encode(), _checksum_of_header(tuple(header), features))] * len(numbers)
    for start in range(0, numbers.shape[1], _BLOCK):
        # Storage need not keep the bit patterns of NaN and zero.
        block = numbers[:, start : start + _BLOCK] + 0.0
        block[np.isnan(block)] = np.nan
        checksums = list(map(zlib.crc32, block.astype("<f8", copy=False), checksums))
    return list(map(zlib.crc32, integers, checksums))


@lru_cache(maxsize=256)
def _layout(shapes: tuple[tuple[str, str, tuple[int, ...]], ...]) -> str:
    return json.dumps({name: [LIST_OF_KIND[kind], *shape] for name, kind, shape in shapes})


def joined_arrays(arrays: Arrays, stack: tuple[int, ...] = ()) -> dict[str, Any]:
    """The columns `layout`, `numbers`, `integers` and `texts`. A stack's numbers and integers have a row a member."""
    parts: dict[str, list] = {"f": [np.empty((*stack, 0))], "i": [], "O": []}
    shapes = []
    for name, array in arrays.items():
        kind = array.dtype.kind
        members = () if kind == "O" else stack
        parts[kind].append(array.reshape(*members, -1))
        shapes.append((name, kind, array.shape[len(members) :]))
    joined = {LIST_OF_KIND[kind]: np.concatenate(each, axis=-1) for kind, each in parts.items()}
    return {"layout": _layout(tuple(shapes))} | joined


def split_arrays(table: pa.Table) -> list[Arrays]:
    """The reverse, for each row of a table that a step has just made, and so needs no checks."""
    joined = {name: Lists(table[name], name) for name in LIST_OF_KIND.values()}
    return [
        {name: joined[column].at(row)[place].reshape(shape) for _, name, column, place, shape in places_in(layout)}
        for row, layout in enumerate(table["layout"].to_pylist())
    ]


@lru_cache(maxsize=256)
def places_in(layout: str) -> list[tuple[str, str, str, slice, tuple[int, ...]]]:
    """For each array: its part of the model, its name, its list, and its place and shape there."""
    places, used = [], dict.fromkeys(LIST_OF_KIND.values(), 0)
    for key, (column, *shape) in json.loads(layout).items():
        require(all(type(length) is int and length >= 0 for length in shape), "layout has a wrong shape")
        start, (part, _, name) = used[column], key.rpartition(".")
        used[column] += math.prod(shape)
        places.append((part, name, column, slice(start, used[column]), tuple(shape)))
    return places


class Lists:
    """A column of lists, as numpy arrays."""

    def __init__(self, column: pa.ChunkedArray, name: str) -> None:
        column = one_array(column)
        self._flat = column.flatten()
        # A data frame turns NaN into NULL.
        require(column.null_count == 0 and (name == "numbers" or self._flat.null_count == 0), f"{name} has a NULL")
        self._values = None if name == "texts" else doubles(self._flat)
        self._starts = np.append(0, column.value_lengths().to_numpy().cumsum())

    def at(self, row: int) -> np.ndarray:
        start, stop = self._starts[row : row + 2].tolist()
        return doubles(self._flat[start:stop]) if self._values is None else self._values[start:stop].copy()

    def at_each(self, rows: np.ndarray) -> np.ndarray:
        """For lists of numbers that are equally long."""
        assert self._values is not None
        start, stop = self._starts[rows[0] : rows[0] + 2]
        return np.lib.stride_tricks.sliding_window_view(self._values, stop - start)[self._starts[rows]]
