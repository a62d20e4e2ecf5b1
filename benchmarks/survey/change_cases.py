"""The survey's cases for series, segments, experiments and customers."""

from benchmarks.survey.axes import MAIN_AXES, Case, call

_STEPS = "WITH steps AS (SELECT *, rank() OVER (PARTITION BY part ORDER BY id) AS step FROM query_table('rows')) "


def _series(key):
    """Five days for each row, so that a small group makes a series. It ends on day 0, and is `known` until day -12."""
    return (
        f"SELECT *, 1 - row_number() OVER (PARTITION BY {key} ORDER BY id, copy) AS step, "
        "DATE '2026-01-01' + step::INTEGER AS day, "
        "y + hash(id, copy) % 100 / 20 + 3 * (step % 7 = 0)::INTEGER AS amount, "
        "if(step <= -12, amount, NULL) AS known FROM rows, range(5) copies(copy)"
    )


def _of_series(function, arguments):
    case = Case(f"FROM {function}('given', {arguments}$by)", _series("part"))
    return case.at(100, rows=2_000, columns=20, groups=200, levels=100).without("list", "ties")


def _of_related_series(function, arguments):
    """Each level is a series."""
    case = Case(f"FROM {function}('given', 'amount', 'day', {arguments}, series := 'kind')", _series("kind"))
    return case.at(rows=2_000, levels=500).only("rows", "levels")


_MANY_CHANGES = f"SELECT step, amount + hash(step // 100) % 50 AS stepped FROM ({_series('part')})"
SERIES_CASES = {
    "forecast": Case(_STEPS + "FROM forecast('steps', 'y', 'step', $argument$by)").at(argument=12),
    "forecast with features": _of_series("forecast", "'known', 'step', 12, features := $features").without("groups"),
    # A short series would refuse a skewed feature's next values as far from those that it has seen.
    "forecast with promotions": _of_series("forecast", "'known', 'step', 12, features := 'flag'").only("groups"),
    "forecast with holidays": _of_series("forecast", "'amount', 'day', 12, holidays := 'US'").at(rows=200),
    "forecast of related series": _of_related_series("forecast", "12, totals := true"),
    "backtest": _of_series("backtest", "'amount', 'step', 2, windows := $argument").at(argument=3),
    "backtest with features": _of_series("backtest", "'amount', 'step', 2, features := $features").at(groups=50),
    "backtest of related series": _of_related_series("backtest", "2"),
    "seasonal_score": Case(_STEPS + "FROM seasonal_score('steps', 'y', 'step'$by)"),
    "seasonal_score with features": _of_series("seasonal_score", "'amount', 'step', features := $features"),
    "change_points": _of_series("change_points", "'amount', 'step'"),
    "change_points of many": Case("FROM change_points('given', 'stepped', 'step')", _MANY_CHANGES).at(rows=2_000),
    "impact": _of_series("impact", "'amount', 'step', -$argument").at(argument=10),
    "impact with controls": _of_series("impact", "'amount', 'step', -10, $numbers").at(groups=50),
}

# Shops and products have about eight rows each. Every shop echoes its region, and its rows come from two days.
_TWO_CATEGORIES = (
    "SELECT y + 3 * (number % 4 = 0)::INTEGER AS amount, flag, 'region' || number % 4 AS region, "
    "'shop' || number AS shop, 'product' || hash(-id) % size AS product, 2 * number + id % 2 AS visit "
    "FROM (SELECT *, count(*) OVER () // 8 AS size, hash(id) % size::UBIGINT AS number FROM rows)"
)
_SEGMENTS = {"subgroups": "'amount'", "drivers": "'amount', 'flag'"}
SEGMENT_CASES = {
    **{
        name: call(name, f"$features, {arguments}, top := $argument").at(200, argument=20, groups=100).without("list")
        for name, arguments in {"subgroups": "'flag'", "drivers": "'y', 'flag'"}.items()
    },
    **{
        f"{name} of large categories": Case(
            f"FROM {name}('given', ['region', 'shop', 'product'], {arguments})", _TWO_CATEGORIES
        ).at(rows=40_000)
        for name, arguments in _SEGMENTS.items()
    },
    "drivers of a ratio": call("drivers", "$features, 'y', 'flag', per := 'skewed'")
    .at(200, groups=100)
    .only(*MAIN_AXES),
    "drivers of one feature": call("drivers", "'kind', 'y', 'flag'").only("rows", "levels"),
}

_VISITS = "SELECT * EXCLUDE (id), id // 3 AS user_id, hash(id // 3) % 2 = 0 AS is_new FROM rows"
EXPERIMENT_CASES = {
    "ab_test": call("ab_test", "$numbers, 'odd'").at(columns=20, groups=1_000).without("list"),
    "ab_test of many variants": Case(
        "FROM ab_test('given', 'y', 'arm', 'control')", "SELECT y, if(odd, kind, 'control') AS arm FROM rows"
    )
    .at(levels=1_000)
    .only("levels"),
    "ab_test of users": Case(
        "FROM ab_test('given', $numbers, 'is_new', before := 'guess', per := 'chance'$by)", _VISITS
    )
    .at(columns=20, groups=1_000)
    .only(*MAIN_AXES),
}

# Each row is a customer, who buys a few times within `$argument` days.
_PURCHASES = (
    "SELECT id, part, skewed * (1 + hash(id, copy) % 3) AS amount, "
    "DATE '2000-01-01' + (hash(id) % $argument + hash(copy, id) % $argument // 4)::INTEGER AS day "
    "FROM rows, range(9) copies(copy) WHERE copy <= tied"
)
CUSTOMER_CASES = {
    "lifetime_value": Case("FROM lifetime_value('given', 'id', 'day', 'amount', INTERVAL 90 DAY$by)", _PURCHASES).at(
        rows=10_000, argument=700, groups=10
    ),
    "survival_curve": call("survival_curve", "'skewed', 'flag'"),
}

CHANGE_CASES = {**SERIES_CASES, **SEGMENT_CASES, **EXPERIMENT_CASES, **CUSTOMER_CASES}
