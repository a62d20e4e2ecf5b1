"""Reads a call's inputs, splits them by group, and runs a function's body on each group or on all at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any

from duckmine.encode.arrow import Columns, to_batch
from duckmine.encode.inputs import Input
from duckmine.plan.call import Call
from duckmine.plan.signatures import arguments_for
from duckmine.plan.source import GROUP
from duckmine.runtime.errors import TooFewRows
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.side_by_side import parallel_groups


@dataclass
class Groups:
    """A body with a parameter `groups` gets all groups in one call: group g is `offsets[g] : offsets[g + 1]`.

    No group is empty. A row function masks the rows of groups that are too small, or makes them NaN. A summary
    function adds a column `group` of indices. `positions` are the rows' places in the collected table.
    """

    offsets: np.ndarray
    ids: np.ndarray
    positions: np.ndarray | None
    grouped: bool

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    def require(self, needed: int, reason: str = "the method") -> np.ndarray:
        """Which groups have `needed` rows. Without `by`, too few is an error."""
        if not self.grouped and self.offsets[-1] < needed:
            raise TooFewRows(needed, int(self.offsets[-1]), reason)
        return self.sizes >= needed


def inputs_of(call: Call) -> dict[str, Input]:
    return {name: value for name, value in call.arguments.items() if isinstance(value, Input)}


def select_inputs(call: Call) -> dict[str, str]:
    """The SQL for every column that the call's inputs need."""
    return select_from(inputs_of(call))


def select_from(inputs: dict[str, Input]) -> dict[str, str]:
    return {f"{name}.{i}": sql for name, each in inputs.items() for i, sql in enumerate(each.select())}


def raw_columns(table: pa.Table, name: str) -> list[pa.ChunkedArray]:
    """What `select_inputs` has sent for one input."""
    places = (table.schema.get_field_index(f"{name}.{number}") for number in count())
    return [table.column(place) for place in takewhile(lambda place: place >= 0, places)]


def usable_rows(inputs: dict[str, Input], data: dict[str, Any]) -> np.ndarray | None:
    """The rows that every input can use; None for all."""
    masks = [mask for name, each in inputs.items() if (mask := each.usable(data[name])) is not None]
    return None if all(mask.all() for mask in masks) else np.flatnonzero(np.logical_and.reduce(masks))


def read_inputs(call: Call, table: pa.Table) -> tuple[dict[str, Any], Groups]:
    """Each input's data on the usable rows, sorted by group and then in any order that an input asks for."""
    inputs = inputs_of(call)
    data, groups = usable_by_group(inputs, table, bool(call.by))
    groups.require(1, "with missing values left out, the method")
    return {name: inputs[name].prepare(values, groups.offsets) for name, values in data.items()}, groups


def usable_by_group(
    inputs: dict[str, Input], table: pa.Table, grouped: bool, wanted: np.ndarray | None = None
) -> tuple[dict[str, Any], Groups]:
    """Gives each input's usable rows, sorted by group and not yet prepared.

    If `wanted` lists the numbers of some groups, it has no others.
    """
    data = {name: each.read(raw_columns(table, name)) for name, each in inputs.items()}
    positions = usable_rows(inputs, data)
    if wanted is not None:
        is_wanted = np.isin(table[GROUP].to_numpy() if grouped else np.zeros(len(table), int), wanted)
        positions = np.flatnonzero(is_wanted) if positions is None else positions[is_wanted[positions]]
    usable = slice(None) if positions is None else positions
    keys = [key[usable] for name, each in inputs.items() for key in each.sort_keys(data[name])]
    sizes = np.array([len(table) if positions is None else len(positions)])
    if grouped:
        group_of_row = table[GROUP].to_numpy()
        sizes = np.bincount(group_of_row[usable])
        keys.append(group_of_row[usable].astype(np.min_scalar_type(len(sizes))))  # 16 bits get a radix sort
    if keys:
        order = np.lexsort(keys)
        positions = order if positions is None else positions[order]
    ids = np.flatnonzero(sizes)
    groups = Groups(np.concatenate([[0], np.cumsum(sizes[ids])]), ids, positions, grouped)
    return data if positions is None else {name: values[positions] for name, values in data.items()}, groups


def run_body(
    body: Callable[..., Columns], call: Call, data: dict[str, Any], groups: Groups, types: Mapping[str, str]
) -> tuple[pa.Table, np.ndarray | None]:
    """The body's results for the groups in turn, and the group index of each result row if the body gives it."""
    arguments = arguments_for(body, call, data | {"groups": groups})
    if "groups" in arguments and len(groups):
        columns = body(**arguments)
        return pa.table(to_batch(columns, types)), columns.get("group")
    inputs = inputs_of(call)
    nothing = to_batch({name: [] for name in types}, types)

    def answer(index: int) -> pa.RecordBatch:
        rows = slice(groups.offsets[index], groups.offsets[index + 1])
        part = {name: inputs[name].group(data[name], index, rows) for name in data} if call.by else {}
        try:
            return to_batch(body(**arguments | part), types)
        except TooFewRows:
            if not call.by:
                raise
        return nothing

    batches = parallel_groups(answer, range(len(groups)), groups.sizes)
    group_of_answer = np.repeat(np.arange(len(groups)), np.array(list(map(len, batches)), int))
    return pa.Table.from_batches(list(filter(len, batches)) or [nothing]), group_of_answer
