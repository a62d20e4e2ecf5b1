"""The step of `ab_test`, from the sums of each arm to the result's rows.

An *arm* is one variant of one experiment, which is a group of `by`. It comes once for each candidate for the unit.
"""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING

from duckmine.declare.steps import Rows, whole_step
from duckmine.encode.arrow import Columns
from duckmine.experiments.sums import LETTERS, PRODUCTS
from duckmine.experiments.variants import Variants, split_p_values
from duckmine.plan.call import Call
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.lazy import np, pa, pc

if TYPE_CHECKING:
    from duckmine.kernels.experiments.welch import Arms

_BROKEN_SPLIT = 0.001
_BYTES_PER_COMPARISON = 2000

SENT = {
    **{name: name for name in ("arm", "experiment", "level", "candidate", "sums", "origins")},
    **{name: f"{name}::DOUBLE" for name in ("units", "crossing", "rows", "size_squares")},
    "name": "variant::VARCHAR",
}
FIGURES = {
    "n": "BIGINT",
    "control_n": "BIGINT",
    **dict.fromkeys(["mean", "control_mean", "difference", "lower", "upper"], "DOUBLE"),
    **dict.fromkeys(["lift", "lift_lower", "lift_upper", "p_value"], "DOUBLE"),
    "significant": "BOOLEAN",
    "detectable": "DOUBLE",
    "split_p": "DOUBLE",
    "together": "VARCHAR",
}


@whole_step({"arm": "BIGINT", "place": "BIGINT", "metric": "VARCHAR", **FIGURES})
def verdicts(call: Call, rows: Rows) -> Columns:
    from duckmine.kernels.experiments.welch import compared, passes_holm

    metrics = [column.name for column in call["metrics"]]
    comparisons = rows.count * len(metrics)
    require_memory(comparisons * _BYTES_PER_COMPARISON, f"{comparisons:,} comparisons", "use fewer groups or metrics")
    table = _by_their_units(call, rows.table().sort_by("arm"))
    experiments = table["experiment"].to_numpy() - 1
    _, firsts, levels = np.unique(table["level"].to_numpy(), return_index=True, return_inverse=True)
    variants = Variants(call["variant"], table["name"].take(firsts).to_pylist())
    variants.check()
    tested, controls = _pairs(experiments, variants.claims(call["control"])[levels])
    shares = variants.shares(call["shares"])[levels] if call["shares"] else None
    split_p = split_p_values(experiments, table["units"].to_numpy(), shares, len(call["shares"] or ()))

    own = _arms_of(call, table.take(tested))
    control = _arms_of(call, table.take(controls))
    figures = compared(own, control, call["level"])
    arms = tested.repeat(len(metrics))
    places = np.tile(np.arange(len(metrics)), len(tested))
    is_broken = split_p[experiments[arms]] < _BROKEN_SPLIT
    p_values = np.where(is_broken, np.nan, figures["p_value"])
    has_no_verdict = is_broken | np.isnan(figures["lower"])
    return {
        "arm": table["arm"].take(arms),
        "place": places,
        "metric": pa.array(metrics).take(places),
        "n": own.sizes.astype(np.int64),
        "control_n": control.sizes.astype(np.int64),
        **figures,
        "significant": np.ma.array(passes_holm(p_values, 1 - call["level"]), mask=has_no_verdict),
        "split_p": split_p[experiments[arms]],
        "together": pa.array(_unit_names(call), pa.string()).take(table["candidate"].take(arms)),
    }


def _pairs(experiments: np.ndarray, claims: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The arms that are tested, and the control of each. An experiment with no control has none."""
    order = np.lexsort([-claims, experiments])
    controls = order[np.searchsorted(experiments, experiments)]
    tested = np.flatnonzero((claims[controls] > 0) & (controls != np.arange(len(controls))))
    return tested, controls[tested]


def _arms_of(call: Call, table: pa.Table) -> Arms:
    """Each arm's metrics in turn."""
    from duckmine.kernels.experiments.welch import Arms

    sums, origins = (pc.list_flatten(table[name]).fill_null(0).to_numpy() for name in ("sums", "origins"))
    sums = sums.reshape(-1, len(PRODUCTS) + 1)
    products = np.empty((len(sums), len(LETTERS), len(LETTERS)))
    for place, letters in enumerate(PRODUCTS):
        first, second = map(LETTERS.index, letters)
        products[:, first, second] = products[:, second, first] = sums[:, place]
    squares = products.diagonal(axis1=1, axis2=2)
    is_extreme = ~(squares < 1e180) | ((squares < 1e-180) & (products[:, 0] != 0))
    for place in np.flatnonzero(is_extreme.any(axis=1)).tolist():
        metric = call["metrics"][place % len(call["metrics"])]
        raise UserError(f"the values for the metric {metric.name!r} are too large or too small to square; rescale them")
    return Arms(products, sums[:, -1], origins)


def _unit_names(call: Call) -> list[str | None]:
    """By candidate."""
    names = [column.name for column in call["together"].columns]
    return [None, ", ".join(names)] if call["together"].given else [None, *names]


def _by_their_units(call: Call, table: pa.Table) -> pa.Table:
    """The arms of the one candidate that is each experiment's unit."""
    if not call["together"].given and pc.max(table["candidate"]).as_py():
        table = table.filter(_are_chosen(call, table))
    crossed = table.filter(pc.greater(table["crossing"], 0))
    if len(crossed):
        candidate = crossed["candidate"][0]
        count = pc.sum(crossed.filter(pc.equal(crossed["candidate"], candidate))["crossing"]).as_py()
        raise _crossing(call, _unit_names(call)[candidate.as_py()], int(count))
    return table


def _crossing(call: Call, unit: str | None, count: int) -> UserError:
    problem = f"{count:,} {'unit is' if count == 1 else 'units are'} in more than one variant"
    partition = call["together"].columns if call["together"].given else [call.table.column(str(unit), "together")]
    keys = ", ".join(column.sql for column in [*call.by, *partition])
    remedy = f"leave those out with QUALIFY count(DISTINCT {call['variant'].sql}) OVER (PARTITION BY {keys}) = 1"
    if call["together"].given:
        return UserError(f"together is {unit!r}, but {problem}; {remedy}")
    return UserError(f"column {unit!r} seems to name the units, but {problem}; {remedy}, or name others in together")


def _are_chosen(call: Call, table: pa.Table) -> np.ndarray:
    from duckmine.kernels.experiments.assignment import Dealing, unit_among

    experiments, candidates = (table[name].to_numpy() for name in ("experiment", "candidate"))
    units, rows, crossing, squares = (table[name].to_numpy() for name in ("units", "rows", "crossing", "size_squares"))
    starts = np.flatnonzero(np.diff(experiments, prepend=0) | np.diff(candidates, prepend=-1))
    variances = _arms_of(call, table).variances_of_ratios().reshape(len(table), -1)
    spreads = (squares - rows**2 / units) * units / np.maximum(units - 1, 1)
    parts = units, rows, np.ones(len(table), int), crossing, variances, squares, spreads
    dealings = list(map(Dealing, *(np.add.reduceat(part, starts) for part in parts)))
    is_chosen = np.zeros(len(dealings), bool)
    for _, members in groupby(range(len(dealings)), lambda index: experiments[starts[index]]):
        checkpoint()
        own = list(members)
        is_chosen[own[unit_among([dealings[index] for index in own])]] = True
    return is_chosen.repeat(np.diff(starts, append=len(table)))
