"""Describing clusters by their features."""

from collections import defaultdict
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
    split,
    sql_function,
    whole_step,
)
from duckmine.encode.categories import refuse_false_category
from duckmine.plan.queries import summary
from duckmine.plan.sql import literal, template
from duckmine.runtime.errors import infinite, sentence

# The number, list position, level and value of each entry, from what features of each type send.
_ENTRIES = {
    "number": "{number}, 0, NULL::VARCHAR, {last} FROM labelled",
    "vector": "{number}, generate_subscripts({first}, 1), NULL::VARCHAR, unnest({first}) FROM labelled",
    "category": "{number}, 0, {last}, 1::DOUBLE FROM labelled",
    "sparse": "{number}, 0, unnest({first}), unnest({last}) FROM labelled",
}
# A scan for each feature is quickest, but DuckDB plans many of those in quadratic time.
_MOST_SCANS_OF_A_TYPE = 16
_EXTREME = UserError(
    "the values of column '{}' are too large or too small to square; rescale them or standardize first"
)


@whole_step({"refused": "BOOLEAN"})
def _check_levels(call: Call, rows: Rows) -> Columns:
    counted = rows.table().sort_by("level")  # so that an error names the same levels every time
    for number, own in sorted(split(counted, counted["number"].to_numpy()).items()):
        column = call["features"].columns[number - 1]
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


def _fewer_scans(kind: str, scans: list[dict[str, str]]) -> list[dict[str, str]]:
    if kind not in ("number", "category") or len(scans) <= _MOST_SCANS_OF_A_TYPE:
        return scans
    return [{part: f"unnest([{', '.join(scan[part] for scan in scans)}])" for part in ("number", "last")}]


@sql_function(
    example="WITH segments AS (FROM kmeans('customers', ['age', 'income'], k := 4, standardize := true)) "
    "FROM cluster_profile('segments', ['age', 'income', 'region'], 'cluster')"
)
def cluster_profile(
    call: Call, source: Source, features: Annotated[FeatureInput, FeatureKind()], cluster: AnyColumn
) -> str:
    """Shows what sets each `cluster` apart: each `feature`'s `mean` there, beside its `overall` mean.

    `z` is their difference in overall standard deviations, and `size` counts the cluster's rows. A category has a row
    for each `level`, whose mean is its share, and a MAP has one for each key. A missing category is a level of its own.
    Other missing values are left out, and `n` counts the values behind each mean. Rows with a NULL cluster are left
    out.
    """
    inputs, present, places = {"cluster": cluster.sql}, ["count(*)"], []
    scans: dict[str, list[dict[str, str]]] = defaultdict(list)
    for number, column in enumerate(features.columns, 1):
        sent = {f"x{number}_{i}": sql for i, sql in enumerate(features.only([column]).select())}
        kind, last = features.type_of(column) or "", max(sent)
        if kind == "vector":  # an ARRAY would be copied for each of its entries
            sent[last] += "::DOUBLE[]"
        inputs |= sent
        scans[kind].append(
            {"number": str(number), "first": min(sent), "last": last + "::VARCHAR" * (kind == "category")}
        )
        if kind == "sparse":
            present.append(f"count({last})")
        places.append({"category": 1, "sparse": len(present)}.get(kind))
    entries = [
        f"SELECT grp, cluster, {_ENTRIES[kind].format(**scan)}"
        for kind, own in scans.items()
        for scan in _fewer_scans(kind, own)
    ]
    query = template(
        "cluster_profile",
        entries=" UNION ALL ".join(entries),
        present=f"[{', '.join(present)}]",
        places_in_present=f"{literal(places)}::INTEGER[]",
        true_categories=_true_categories(call, features),
        names=literal([column.name for column in features.columns]),
        infinite=literal(sentence(call.function, infinite("{}"))),
        extreme=literal(sentence(call.function, _EXTREME)),
    )
    columns = ["cluster", "size", "feature", "level", "mean", "overall", "z", "n"]
    return summary(call, inputs, query, columns, "cluster number position level")
