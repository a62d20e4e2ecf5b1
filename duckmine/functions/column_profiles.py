"""A first look at a table."""

from duckmine.column_profiles.profile_rows import PROFILE_COLUMNS, profile_in_memory, profile_in_passes
from duckmine.column_profiles.sending import ProfiledColumns
from duckmine.declare import AnyColumn, Columns, summary_function


@summary_function(
    returns=PROFILE_COLUMNS,
    example="FROM column_profile('customers', target := 'churned')",
    in_passes=profile_in_passes,
)
def column_profile(features: ProfiledColumns = "*", target: AnyColumn | None = None) -> Columns:  # type: ignore[assignment]
    """Each `feature`: its `type`, `missing` share, `distinct` values, `min`, `median`, `max` and `commonest` value.

    `warnings` are sentences with remedies. They give all that `train` would refuse, and also constants, copies, ids,
    and codes such as -999 that may stand for a missing value. With `target`, `strength` is how well the column alone
    predicts it on held-out rows, from 0 to 1, and a column that nearly gives it away gets a warning. The target has
    the last row.
    """
    return profile_in_memory(features)
