"""Correlations of pairs of features."""

from duckmine.declare import Columns, Groups, UserError, np, pa, require_memory, summary_function
from duckmine.functions.statistics import NumberFeatures


@summary_function(
    returns={"a": "VARCHAR", "b": "VARCHAR", "correlation": "DOUBLE", "n": "BIGINT"},
    example="FROM correlations('customers', ['age', 'income', 'visits', 'spend'])",
)
def correlations(features: NumberFeatures, groups: Groups) -> Columns:
    """Gives Pearson's `correlation` of each pair of features `a` and `b`, on the `n` rows that have both.

    Each pair comes once, in the order of `features`. The correlation with a constant is NULL.
    """
    from duckmine.kernels.linear.correlation import pair_correlations

    if features.categorical.any():
        raise UserError("categories have no correlation; leave categorical out")
    require_memory(len(features.names) ** 2 * 50 * (1 + len(groups)), "a row for each pair", "use fewer features")
    first, second = np.triu_indices(len(features.names), 1)
    correlation, count = pair_correlations(features.values, groups.offsets, first.copy(), second.copy())
    group, pair = np.indices(count.shape).reshape(2, count.size)
    a, b = (pa.array(features.names).take(columns[pair]) for columns in (first, second))
    return {"a": a, "b": b, "correlation": correlation.ravel(), "n": count.ravel(), "group": group}
