"""The argument `reference`: a second table to learn from, whose rows reach a body beside the source's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

from duckmine.encode.groups import Groups, inputs_of, select_from, usable_by_group
from duckmine.encode.inputs import Input
from duckmine.plan.call import LAST, Call
from duckmine.plan.kinds import TableName
from duckmine.plan.side_tables import SideTables, matched_by_group
from duckmine.runtime.lazy import np, pa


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


def reference_tables(call: Call) -> SideTables:
    """The side tables of a row or summary function."""
    tables = {name: table for each in inputs_of(call).values() for name, table in each.side_tables(call).items()}
    if call.teacher is None:
        return tables
    return tables | {"reference": matched_by_group(call, call.teacher, select_from(_known_inputs(call)))}


def read_with_reference(call: Call, table: pa.Table, known_table: pa.Table) -> tuple[dict[str, Any], Groups]:
    """Reads the inputs as `read_inputs` does, and adds the `ReferenceRows`."""
    inputs, known_inputs, grouped = inputs_of(call), _known_inputs(call), bool(call.by)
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
