"""How new rows differ from those that came before."""

from __future__ import annotations

from duckmine.declare import Call, Source, sql_function
from duckmine.models.applying.drift_step import DriftFeatures, TableOrModel, plan_drift


@sql_function(
    example="WITH north AS (FROM customers WHERE region = 'north')\n"
    "FROM drift('north', 'customers', ['age', 'income', 'region'])"
)
def drift(call: Call, source: Source, reference: TableOrModel, features: DriftFeatures = "*") -> str:
    """Says how far each `feature` has changed since the `reference`, with the largest change first.

    `reference` is a table, or a model, which stands for its training table. `features` are by default the model's, or
    the reference's columns. `psi` is the population stability index: under 0.1 is little change, and over 0.25 much.
    `missing` and `reference_missing` are the shares of rows with no value. `unseen` is the share with a level that the
    reference lacks, or a number far outside its range. `drifted` marks a change in any of these that is both large and
    too large for chance.

    In an empty source every feature has drifted. Under `by`, a group that the reference lacks has one row, which is
    `drifted` and has no `feature`.
    """
    return plan_drift(call)
