"""The plan and step of `sequences`. SQL counts, prunes and numbers the items, and Python mines the rest."""

from __future__ import annotations

from typing import TYPE_CHECKING

from duckmine.declare.steps import Rows, split, whole_step
from duckmine.encode.arrow import Columns, lists
from duckmine.encode.times import DAY, SECOND, TimeInput, TimeSet
from duckmine.plan.call import Call
from duckmine.plan.queries import refusal
from duckmine.plan.side_tables import SideTable
from duckmine.plan.source import GROUP
from duckmine.plan.sql import aliased, literal, template
from duckmine.rules.checks import checked_items
from duckmine.rules.mining import frequent_sql, min_counts_of
from duckmine.rules.shapes import Shape, items_in, present
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import current_job, require_memory
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.parts import Parts
from duckmine.time_series.steps import refuse_dates_as_numbers

if TYPE_CHECKING:
    from duckmine.kernels.sequences.prefix_span import Events

# A line takes some 80 bytes while it is sorted, and a partition can get more than its share.
_BYTES_PER_LINE = 128
_MOST_LINES = 2**28


def plan_sequences(call: Call, columns: dict[str, str]) -> str:
    """`columns` refer to the step's `answers`, and to `answers.items`, the pattern's items in one list."""
    call.check_summary(columns)
    item, sequence, scan = call["item"], call["sequence"], call.source.kept()
    is_own_number = not call.by and sequence.type in {"SMALLINT", "INTEGER", "BIGINT"}
    lines = template(
        "sequence_lines",
        relation=scan.relation,
        group=GROUP if call.by else "0",
        sequence=sequence.sql,
        checked_sequence=present(call, "sequence", sequence),
        ticks=call["time"].ticks(),
        item=items_in(item),
        checked_item=present(call, "item", item.element or item),
        frequent=frequent_sql(call),
        checked=checked_items(call, is_wide=False),
        number="lines.sequence::BIGINT" if is_own_number else "sequences.number",
        numbers="" if is_own_number else "LEFT JOIN __duckmine_sequences sequences USING (group_number, sequence)",
    )
    tables = {
        "items": SideTable.of("__duckmine_items", "group_number", "lines", "baskets", "label", order="number"),
        "limits": SideTable("range(1)", {"max_gap": _gap_in_ticks(call)}),
    }
    answers = _mine.sql(call, "__duckmine_coded", {name: name for name in ("sequence", "ticks", "item")}, tables)
    keys, join = Shape(call).group_keys(f"mined.{GROUP}")
    ctes = f"{scan.ctes},\n{lines}"
    return template("sequence_patterns", ctes=ctes, answers=answers, columns=aliased(columns), keys=keys, key_join=join)


def _gap_in_ticks(call: Call) -> str:
    """A number counts days for a DATE and seconds for a timestamp. An INTERVAL comes as text."""
    gap, column = call["max_gap"], call["time"].column
    if gap is None:
        return "NULL::BIGINT"
    if not isinstance(gap, str):
        unit = (DAY if column.type == "DATE" else SECOND) if column.is_moment else 1
        return f"{int(min(round(gap * unit, 3), 2**62))}::BIGINT"
    if not column.is_moment:
        raise UserError(f"max_gap must be a number, since column {column.name!r} is {column.type}")
    interval = f"try_cast({literal(gap)} AS INTERVAL)"
    has_months = f"datepart('year', {interval}) <> 0 OR datepart('month', {interval}) <> 0"
    problem = UserError(
        f"max_gap must be a time of 0 or more in days or less, as in INTERVAL 30 DAYS, not {gap[:60]!r}"
    )
    ticks = f"try(epoch_us({interval}))"
    return f"CASE WHEN NOT ({has_months}) AND {ticks} >= 0 THEN {ticks} ELSE {refusal(call, problem)} END"


@whole_step(
    {
        GROUP: "INTEGER",
        "labels": "BIGINT[]",
        "steps": "STRUCT(first INTEGER, last INTEGER)[]",
        "count": "BIGINT",
        "sequences": "BIGINT",
        "before_last": "BIGINT",
        "last_alone": "BIGINT",
    }
)
def _mine(call: Call, rows: Rows) -> Columns:
    from duckmine.kernels.sequences.sequential_patterns import frequent_patterns, spelled_out

    groups, lines, sequences, labels = map(np.array, rows.tables["items"].columns)
    max_gap = rows.tables["limits"]["max_gap"]
    min_counts = min_counts_of(call, sequences)
    partitions, spread = _partitions_of(rows, groups, lines, call["time"], max_gap[0].as_py())
    tree = frequent_patterns(partitions, spread, min_counts, call["max_size"] or 2**31, call["max_results"])
    patterns, last_items = spelled_out(tree), tree.items >> 1
    starts = patterns.places[patterns.steps]
    shifts = np.repeat(starts[:-1], np.diff(patterns.steps))
    bounds = [(patterns.places[:-1] - shifts + 1).astype(np.int32), (patterns.places[1:] - shifts).astype(np.int32)]
    return {
        GROUP: groups[last_items],
        "labels": lists(starts, labels[patterns.items]),
        "steps": lists(patterns.steps, pa.StructArray.from_arrays(bounds, ["first", "last"])),
        "count": tree.counts,
        "sequences": sequences[last_items],
        "before_last": np.ma.masked_equal(patterns.before, 0),
        "last_alone": patterns.last,
    }


def _partitions_of(
    rows: Rows, groups: np.ndarray, lines: np.ndarray, time: TimeInput, max_gap: int | None
) -> tuple[Parts, np.ndarray]:
    """Parts of whole sequences, and for each item the number that its group is spread over. Closes `rows`."""
    from duckmine.kernels.rules.partitioned_itemsets import plan_partitions

    capacity = min(current_job().memory_limit // _BYTES_PER_LINE, _MOST_LINES)
    if rows.are_one_part and rows.count <= capacity:
        whole = _index([rows.table()], len(groups), time, max_gap)
        rows.close()
        return Parts.of(whole), np.ones(len(groups), np.int64)
    first, spread = plan_partitions(groups, lines, capacity)
    piles = rows.parts.deal(_split, first, spread)
    partitions = rows.parts.joined([pile.parts for pile in piles.values()])
    rows.close()
    return partitions.derive(_index, len(groups), time, max_gap), spread


def _split(table: pa.Table, first: np.ndarray, spread: np.ndarray) -> dict[int, pa.Table]:
    """By Fibonacci hashing of the sequence, so that each partition gets a fair sample."""
    draws = table["sequence"].to_numpy().view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(33)
    items = table["item"].to_numpy()
    return split(table, first[items] + (draws.astype(np.int64) * spread[items] >> 31))


def _index(shares: list[pa.Table], items: int, time: TimeInput, max_gap: int | None) -> Events:
    from duckmine.kernels.sequences.prefix_span import index_events

    table = pa.concat_tables(shares)
    require_memory(len(table) * _BYTES_PER_LINE / 2, "holding the longest sequences", "split them, as by year")
    ticks = time.checked(table["ticks"])
    if max_gap is not None:
        refuse_dates_as_numbers(TimeSet(ticks, time.column, None))
    return index_events(table["sequence"].to_numpy(), ticks, table["item"].to_numpy(), items, max_gap)
