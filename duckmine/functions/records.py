"""Which rows are the same person or thing."""

from __future__ import annotations

from copy import copy
from typing import Annotated, Any

from duckmine.declare import (
    Call,
    Columns,
    Groups,
    Ids,
    Like,
    Number,
    Reference,
    np,
    row_function,
    summary_function,
)
from duckmine.plan.call import LEADING
from duckmine.plan.signatures import kind_of
from duckmine.plan.sql import literal, template
from duckmine.records.fields import Fields
from duckmine.records.linking import find_links, find_record_groups
from duckmine.text.duplicates import find_duplicates

Threshold = Annotated[float, Number("a number above 0 and at most 1", lambda value: 0 < value <= 1)]
_second_list = copy(kind_of(Reference))
_second_list.position = LEADING  # as the usual job is to link two lists
SecondList = Annotated[Any, _second_list]


def _with_reasons(call: Call, columns: dict[str, str]) -> dict[str, str]:
    """The reasons travel as numbers, and SQL words them only for a query that reads them."""
    from duckmine.kernels.records.levels import LEVELS

    reasons = template(
        "link_reasons",
        features=literal([column.name for column in call["features"].columns]),
        names=literal([level.name for level in LEVELS]),
    )
    return {name: columns[name] for name in ("id", "match", "probability")} | {"reasons": reasons}


@summary_function(
    returns={
        "id": Like("id"),
        "match": Like("id", learned=True),
        "probability": "DOUBLE",
        "levels": "INTEGER[]",
        "weights": "FLOAT[]",
    },
    example="FROM link_records('contacts', ['name', 'street', 'town', 'born'], 'id') ORDER BY probability, id LIMIT 3",
    finish=_with_reasons,
)
def link_records(
    features: Fields,
    id: Ids,
    groups: Groups,
    seed: int,
    reference: SecondList | None = None,
    threshold: Threshold = 0.5,
    one_to_one: bool = False,
) -> Columns:
    """Finds the pairs of rows that are the same person or thing, as `id`, `match`, `probability` and `reasons`.

    Without `reference`, both rows are in the source, and `match` is the higher id. With it, `match` is an id of that
    table, which needs the same columns. Pairs whose `probability` reaches `threshold` are listed. With `one_to_one`, no
    row is in two pairs. `reasons` has each `feature`, how it `agrees`, and its `weight` in bits: above 0 for a match,
    and below 0 against. The model is Fellegi and Sunter's, and is learned from the rows of both tables.
    """
    lists = [features]
    offsets = groups.offsets
    codes = id.codes
    known_ids = id
    if reference:
        known_ids = reference["id"]
        lists.append(reference["features"])
        offsets = np.append(offsets, offsets[-1] + reference.groups.offsets[1:])
        codes = np.append(codes, known_ids.codes)
    links = find_links(lists, offsets, codes, threshold, one_to_one, seed)
    return {
        "group": links.groups,
        "id": id.text(codes[links.rows]),
        "match": known_ids.text(codes[links.matches]),
        "probability": links.probabilities,
        "levels": links.levels.astype(np.int32),
        "weights": links.weights,
    }


@row_function(
    adds={"duplicate_group": "INTEGER", "similarity": "DOUBLE"},
    example="FROM near_duplicates('contacts', ['name', 'street', 'town', 'born']) ORDER BY duplicate_group, id LIMIT 5",
)
def near_duplicates(features: Fields, groups: Groups, seed: int, threshold: Threshold = 0.5) -> Columns:
    """Finds rows that nearly repeat each other. Adds their `duplicate_group`, and the `similarity` to the best match.

    With two or more features, rows are grouped by the model of `link_records`, and `similarity` and `threshold` are
    probabilities. One feature is a text, and is compared by its runs of three characters, ignoring case. Two texts
    are linked when the Jaccard similarity of those reaches `threshold`, and a group is all that links connect.
    Groups are numbered from 1, largest first. A row with no match gets NULL.
    """
    if len(features.columns) == 1:
        return find_duplicates(features.columns[0].fill_null(""), groups.offsets, threshold)
    return find_record_groups(features, groups.offsets, threshold, seed)
