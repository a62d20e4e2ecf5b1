"""Did it work, and when did it change: experiments, lasting changes in a series, and the impact of an event."""

from __future__ import annotations

from duckmine.declare import AnyColumn, Call, Source, sql_function
from duckmine.encode.together import LOOKED_FOR
from duckmine.experiments.arguments import Control, Covariates, Denominators, Metrics, Shares, Units
from duckmine.experiments.rereading import rereadable
from duckmine.experiments.sums import summing_query
from duckmine.experiments.verdicts import FIGURES, SENT, verdicts
from duckmine.functions.time_series import Level
from duckmine.plan.queries import behind_groups


@sql_function(example="FROM ab_test('trial', ['bought', 'revenue'], 'page')")
def ab_test(
    call: Call,
    source: Source,
    metrics: Metrics,
    variant: AnyColumn,
    control: Control | None = None,
    before: Covariates | None = None,
    per: Denominators | None = None,
    shares: Shares | None = None,
    level: Level = 0.95,
    together: Units = LOOKED_FOR,
) -> str:
    """Compares each `variant` with the `control` in each `metric`, by Welch's test.

    Gives `n`, `control_n`, `mean`, `control_mean`, their `difference` from `lower` to `upper`, the relative `lift` from
    `lift_lower` to `lift_upper`, and the `p_value`. `significant` allows for all the rows of the result. `detectable`
    is the least lift that a test of this size finds four times in five. `split_p` tests the variants' sizes against
    `shares`; below 0.001 the split is broken, and `significant` is NULL. The rows of one person count as one
    observation, and `together` is the column that told them apart.
    """
    ctes, relation = rereadable(source)
    query = summing_query(call, relation, verdicts.sql(call, "arms", SENT))
    return f"WITH {ctes} FROM ({behind_groups(call, query, ['metric', 'variant', *FIGURES], 'place arm')})"
