"""Sequential patterns."""

from __future__ import annotations

from typing import Annotated, Any

from duckmine.declare import AnyColumn, Call, Count, Kind, Number, Source, sql_function
from duckmine.encode.times import Times
from duckmine.rules.shapes import Categorical
from duckmine.sequences.patterns import plan_sequences


class _Gap(Kind):
    def check(self, name: str, value: Any, call: Call) -> float | str:
        number = Number("an INTERVAL, or a number of 0 or more", lambda gap: gap >= 0)
        return value if isinstance(value, str) else number.check(name, value, call)


Gap = Annotated[float | str, _Gap()]
Support = Annotated[
    float,
    Number("a share above 0 and up to 1 (for a number of sequences, use min_count)", lambda share: 0 < share <= 1),
]


@sql_function(
    example="FROM sequences('journeys', 'event', 'user_id', 'day', min_support := 0.1) ORDER BY count DESC, pattern"
)
def sequences(
    call: Call,
    source: Source,
    item: AnyColumn,
    sequence: AnyColumn,
    time: Times,
    min_support: Support = 0.01,
    min_count: Count | None = None,
    max_size: Count | None = None,
    max_gap: Gap | None = None,
    max_results: Count = 10_000_000,
    categorical: Categorical | None = None,
) -> str:
    """Finds what often happens in order. A `pattern` is a list of steps, each a sorted list of the items at one time.

    `size` counts its items, `count` the sequences that hold it, and `support` is their share. Of the sequences that
    hold the steps before the last, `confidence` is the share that go on to the last. `lift` is `confidence` divided by
    the support of the last step alone.

    Other things may happen between steps. `max_gap` bounds the time from one step to the next: an INTERVAL, or a number
    of days for a DATE and of seconds for a timestamp. `item` may be a column of lists. `min_support`, `min_count` and
    `max_results` are as for `itemsets`.
    """
    confidence = "answers.count / answers.before_last::DOUBLE"
    columns = {
        "pattern": "list_transform(answers.steps, lambda step: answers.items[step.first:step.last])",
        "size": "len(answers.labels)::INTEGER",
        "count": "answers.count",
        "support": "answers.count / answers.sequences::DOUBLE",
        "confidence": confidence,
        "lift": f"{confidence} * answers.sequences / answers.last_alone",
    }
    return plan_sequences(call, columns)
