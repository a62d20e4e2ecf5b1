"""The SQL that sums an experiment's rows, and the layout of those sums. See ab_test.sql.

For metric i, a row or a unit has the numerator `y{i}`, the denominator `d{i}` and the covariate `x{i}`.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations_with_replacement

from duckmine.encode.inputs import FingerprintInput
from duckmine.experiments.arguments import Metric, is_an_id, metrics_of
from duckmine.plan.call import Call
from duckmine.plan.queries import finite, group_of_input
from duckmine.plan.schema import Column
from duckmine.plan.sql import aliased, template

# The letters stand for the variables of kernels/experiments/welch.py, in order.
LETTERS = "1ydxh"
PRODUCTS = list(combinations_with_replacement(LETTERS, 2))
"""Each metric's sums are these products, and then the cubes of its numerator."""

# Sums of squares keep enough digits if the variance is at least this share of the squared mean.
_LEAST_SPREAD = 1e-3


def _sum_of(letters: Sequence[str], metric: Metric, index: int, has_denominator: bool) -> str:
    """Without a denominator, each row counts 1. DuckDB works out equal sums once."""
    needs_covariate = bool({"x", "h"} & set(letters))
    if needs_covariate and not metric.before:
        return "0"
    factors = [f"{letter}{index}" for letter in letters if letter in ("ydx" if has_denominator else "yx")]
    if not factors:
        return f"count({'x' if needs_covariate else 'y'}{index})"
    product = " * ".join(factors)
    if needs_covariate and "x" not in letters:
        product = f"if(x{index} IS NULL, NULL, {product})"
    return f"sum({product})"


def _all_sums(metrics: list[Metric], of_units: bool) -> str:
    sums = [
        _sum_of(letters, metric, index, of_units or bool(metric.per))
        for index, metric in enumerate(metrics)
        for letters in [*PRODUCTS, "yyy"]
    ]
    return f"[{', '.join(sums)}]::DOUBLE[]"


def _values(metrics: list[Metric]) -> dict[str, Column]:
    named = {
        f"{letter}{i}": column for i, each in enumerate(metrics) for letter, column in zip("ydx", each, strict=True)
    }
    return {name: column for name, column in named.items() if column}


def _where_complete(metrics: list[Metric], values: dict[str, str]) -> dict[str, str]:
    """A row counts for a metric if it has both its numerator and its denominator."""
    complete = dict(values)
    for index, metric in enumerate(metrics):
        needed = [f"y{index}", f"d{index}"] if metric.per else [f"y{index}"]
        for name in filter(values.get, (f"{letter}{index}" for letter in "ydx")):
            if lacking := " OR ".join(f"{values[other]} IS NULL" for other in needed if other != name):
                complete[name] = f"if({lacking}, NULL, {values[name]})"
    return complete


def _is_sound(name: str) -> str:
    """SQL for whether the quick sums of a value are finite, and have kept their digits."""
    total = f"sum({name})"
    squares = f"sum({name} * {name})"
    has_spread = f"{squares} * count({name}) >= {1 + _LEAST_SPREAD} * {total} * {total}"
    return f"coalesce({squares} = 0 AND {total} = 0 OR {squares} BETWEEN 1e-100 AND 1e100 AND {has_spread}, true)"


def _key(columns: list[Column]) -> str:
    """A hash of the columns. A row that lacks one of them is a unit by itself."""
    [hashed] = FingerprintInput(columns).select()
    return f"CASE WHEN {' AND '.join(f'{each.nan_as_null()} IS NOT NULL' for each in columns)} THEN {hashed} END"


def _keys(call: Call) -> dict[str, str]:
    """One for each candidate for the unit, from 1."""
    together = call["together"]
    candidates = [together.columns] if together.given else [[column] for column in together.columns]
    return {f"key{number}": _key(columns) for number, columns in enumerate(candidates, 1) if columns}


def _candidates(call: Call, keys: list[str]) -> str:
    if call["together"].given or not keys:
        return f"SELECT DISTINCT grp, 1 AS candidate FROM quick WHERE {bool(keys)}"
    is_drawn = {key: f"{key} >> 2 < {key}_limit" for key in keys}
    numbered = list(enumerate(call["together"].columns, 1))
    return template(
        "nested_columns",
        ids=f"{[number for number, column in numbered if is_an_id(column)]}::BIGINT[]",
        texts=f"{[number for number, column in numbered if column.is_text]}::BIGINT[]",
        grp=group_of_input(call),
        count=len(keys),
        counts=f"[{', '.join(f'approx_count_distinct({key})' for key in keys)}]",
        limits=aliased({f"{key}_limit": f"limits[{number}]" for number, key in enumerate(keys, 1)}),
        drawn=f"[{', '.join(f'if({test}, {key}, NULL)' for key, test in is_drawn.items())}]",
        is_drawn=" OR ".join(is_drawn.values()),
    )


def _inputs(call: Call) -> dict[str, str]:
    metrics = metrics_of(call)
    values = {name: column.as_double() for name, column in _values(metrics).items()}
    return {"variant": call["variant"].nan_as_null(), **_where_complete(metrics, values), **_keys(call)}


def summing_query(call: Call, source: str, step: str) -> str:
    """`source` is read several times. `step` reads the CTE `arms`, and says which `arm` each of its rows is for."""
    metrics = metrics_of(call)
    values = _values(metrics)
    keys = list(_keys(call))
    # A ratio's numerator cannot be measured from an origin, since its rows do not count alike.
    origins = {name: f"min({name})" for name in values if name[0] != "d"}
    origins |= {f"y{index}": "0" for index, metric in enumerate(metrics) if metric.per}
    shifted = {f"d{index}": f"if(y{index} IS NULL, NULL, 1::DOUBLE)" for index in range(len(metrics))}
    shifted |= {name: f"{name} - {name}_origin" if name in origins else name for name in values}
    return template(
        "ab_test",
        source=source,
        inputs=aliased({"grp": call.source.group_key(), **_inputs(call)}),
        grp=group_of_input(call),
        quick_sums=_all_sums(metrics, of_units=False),
        is_sound=f"list_bool_and([{', '.join(map(_is_sound, values))}])",
        candidates=_candidates(call, keys),
        may_be_rows=not (call["together"].given and keys),
        cleaned=aliased(_where_complete(metrics, {name: finite(call, c, name) for name, c in values.items()})),
        origins=aliased({f"{name}_origin": sql for name, sql in origins.items()}),
        unit=f"CASE candidate WHEN 0 THEN NULL {' '.join(f'WHEN {n} THEN {key}' for n, key in enumerate(keys, 1))} END",
        shifted=aliased(shifted),
        of_units=aliased({name: f"{'avg' if name[0] == 'x' else 'sum'}({name})" for name in shifted}),
        careful_sums=_all_sums(metrics, of_units=True),
        origin_list=f"[{', '.join(f'y{index}_origin' for index in range(len(metrics)))}]::DOUBLE[]",
        zeros=f"{[0] * len(metrics)}::DOUBLE[]",
        step=step,
    )
