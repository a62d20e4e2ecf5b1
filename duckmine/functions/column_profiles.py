"""A first look at a table."""

from duckmine.column_profiles.profile_rows import PROFILE_COLUMNS, profile_in_memory, profile_in_passes
from duckmine.column_profiles.sending import ProfiledColumns
from duckmine.declare import AnyColumn, Columns, summary_function


@summary_function(
    returns=PROFILE_COLUMNS,
    example="FROM column_profile('customers', target := 'churned')",
    in_passes=profile_in_passes,
    draws=True,
)
def column_profile(features: ProfiledColumns = "*", target: AnyColumn | None = None) -> Columns:  # type: ignore[assignment]
    """Describes each column of a table, and warns of its faults.

    Each `feature` gets its `type`, its share of `missing` values, its number of `distinct` values, and its `min`,
    `median`, `max` and `commonest` value. `warnings` are sentences with remedies. They cover all that `train` would
    refuse, and also constants, copies, ids, and codes such as -999 that may stand for a missing value.

    With `target`, `strength` says how well the column alone predicts it on held-out rows, from 0 to 1. A column that
    nearly gives the target away gets a warning. The target has the last row.
    """
    return profile_in_memory(features)
