"""The argument `reference`: a second table to learn from, whose rows reach a body beside the source's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

from duckmine.encode.groups import Groups, inputs_of, select_from, usable_by_group
from duckmine.encode.inputs import Input
from duckmine.plan.call import LAST, Call
from duckmine.plan.kinds import TableName
from duckmine.plan.queries import read_as_they_are, rows_of_reference
from duckmine.plan.schema import Table
from duckmine.plan.source import GROUP
from duckmine.plan.sql import quote
from duckmine.runtime.lazy import np, pa, pc


@dataclass
class ReferenceRows:
    """Each input's data on the reference's usable rows. Its `groups` are those of the source, in the same order."""

    data: dict[str, Any]
    groups: Groups

    def __getitem__(self, name: str) -> Any:
        return self.data[name]

    def offsets_with(self, groups: Groups) -> np.ndarray:
        """Of these groups and then those, once their rows are put end to end."""
        return np.append(self.groups.offsets, self.groups.offsets[-1] + groups.offsets[1:])


class _ReferenceName(TableName):
    position = LAST
    teaches = True


Reference = Annotated[ReferenceRows, _ReferenceName()]
"""The body then gets only the source's rows of the groups that the reference has."""


def _known_inputs(call: Call) -> dict[str, Input]:
    return {name: known for name, each in inputs_of(call).items() if (known := each.in_reference(call))}


def reference_context(call: Call) -> str:
    """SQL for the context of the call's step."""
    reference: Table | None = call.teacher
    if reference is None:
        return "NULL"
    sent = select_from(_known_inputs(call))
    return rows_of_reference(call, reference, read_as_they_are(sent), {name: quote(name) for name in sent})


def read_with_reference(call: Call, table: pa.Table, context: pa.Array) -> tuple[dict[str, Any], Groups]:
    """As `read_inputs`. The data has the `ReferenceRows` too."""
    inputs, known_inputs, grouped = inputs_of(call), _known_inputs(call), bool(call.by)
    known_table = pa.Table.from_struct_array(context.flatten())
    if grouped:  # a pile has only some of the groups
        known_table = known_table.filter(pc.is_in(known_table[GROUP], pc.unique(table[GROUP])))
    known, known_groups = usable_by_group(known_inputs, known_table, grouped)
    known_groups.require(1, "with missing values left out, reference")
    data, groups = usable_by_group(inputs, table, grouped, known_groups.ids)
    if len(groups) < len(known_groups):
        known, known_groups = usable_by_group(known_inputs, known_table, grouped, groups.ids)
    for name in known if len(groups) else ():
        data[name], known[name] = inputs[name].prepare_beside(
            data[name], groups.offsets, known[name], known_groups.offsets
        )
    return data | {"reference": ReferenceRows(known, known_groups)}, groups
