"""Describing clusters by their features."""

from dataclasses import replace
from typing import Annotated

from duckmine.declare import (
    AnyColumn,
    Call,
    Columns,
    FeatureInput,
    FeatureKind,
    Rows,
    Source,
    UserError,
    sql_function,
    whole_step,
)
from duckmine.encode.categories import refuse_false_category
from duckmine.plan.queries import summary
from duckmine.plan.sql import literal, template
from duckmine.runtime.errors import infinite, sentence
from duckmine.runtime.lazy import pc

# The list position, level and value of each entry, from the columns that a feature of each type sends.
_ENTRIES = {
    "number": "0, NULL::VARCHAR, {first} FROM labelled",
    "vector": "generate_subscripts({first}, 1), NULL::VARCHAR, unnest({first}) FROM labelled",
    "category": "0, {last}::VARCHAR, 1::DOUBLE FROM labelled",
    "sparse": "0, unnest({first}), unnest({last}) FROM labelled",
}
_EXTREME = UserError(
    "the values of column '{}' are too large or too small to square; rescale them or standardize first"
)


@whole_step({"refused": "BOOLEAN"})
def _check_levels(call: Call, rows: Rows) -> Columns:
    counted, features = rows.table(), call["features"]
    for number, column in enumerate(features.columns, 1):
        own = counted.filter(pc.equal(counted["number"], number))
        refuse_false_category(call.source, column, own["level"].combine_chunks(), own["entries"].to_numpy())
    return {"refused": []}


def _true_categories(call: Call, features: FeatureInput) -> str:
    """SQL that is true, unless it refuses a text column that is no category."""
    numbers = [number for number, column in enumerate(features.columns, 1) if column.name in features.suspects]
    if not numbers:
        return "true"
    counts = "SELECT number, level, sum(entries)::BIGINT AS entries FROM moments WHERE level IS NOT NULL GROUP BY ALL"
    sent = {name: name for name in ("number", "level", "entries")}
    refused = _check_levels.sql(call, f"({counts}) WHERE number IN {literal(numbers)}", sent)
    return f"(SELECT count(*) = 0 FROM ({refused}))"


@sql_function(
    example="WITH segments AS (FROM kmeans('customers', ['age', 'income'], k := 4, standardize := true)) "
    "FROM cluster_profile('segments', ['age', 'income', 'region'], 'cluster')"
)
def cluster_profile(
    call: Call, source: Source, features: Annotated[FeatureInput, FeatureKind()], cluster: AnyColumn
) -> str:
    """What sets each `cluster` of `size` rows apart: each `feature`'s `mean` there, beside its `overall` mean.

    `z` is their difference in overall standard deviations. A category has a row for each `level`, whose mean is its
    share, and a MAP has one for each key. A missing category is a level of its own. Other missing values are left
    out, and `n` counts the values behind each mean. Rows with a NULL cluster are left out.
    """
    inputs, entries, present = {"cluster": cluster.sql}, [], []
    for number, column in enumerate(features.columns, 1):
        sent = {f"x{number}_{i}": sql for i, sql in enumerate(replace(features, columns=[column]).select())}
        first, last = min(sent), max(sent)
        entry = _ENTRIES[features.type_of(column) or ""].format(first=first, last=last)
        inputs |= sent
        entries.append(f"SELECT grp, cluster, {number}, {entry}")
        present.append("count(*)" if features.type_of(column) == "category" else f"count({last})")
    query = template(
        "cluster_profile",
        entries=" UNION ALL ".join(entries),
        present=f"[{', '.join(present)}]",
        has_levels=literal([features.type_of(column) in ("category", "sparse") for column in features.columns]),
        true_categories=_true_categories(call, features),
        names=literal([column.name for column in features.columns]),
        infinite=literal(sentence(call.function, infinite("{}"))),
        extreme=literal(sentence(call.function, _EXTREME)),
    )
    columns = ["cluster", "size", "feature", "level", "mean", "overall", "z", "n"]
    return summary(call, inputs, query, columns, "cluster number position level")
