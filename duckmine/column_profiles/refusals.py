"""What `train` would refuse in a column, found by running its own checks on the column's distinct values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from duckmine.column_profiles.sending import Profiled, ProfiledRows
from duckmine.column_profiles.tallies import Stretch, ValueTally
from duckmine.encode.categories import (
    AS_IT_IS,
    leave_out,
    refuse_false_category,
    refuse_misread_text,
    refuse_two_spellings,
)
from duckmine.encode.features import FeatureInput, feature_type
from duckmine.models.inputs.columns import ModelInput, target_input
from duckmine.models.methods.stored_trees import MOST_CLASSES
from duckmine.plan.misread_text import in_a_cte
from duckmine.plan.quantities import quantities
from duckmine.plan.schema import Column, Table
from duckmine.plan.sql import literal
from duckmine.runtime.errors import UserError, infinite
from duckmine.runtime.lazy import np, pa, pc

# For a file, the checks would advise options of read_csv. Those of several columns cannot be pasted side by side.
_NO_FILE = Table("", "")
_MOST_SORTED = 10_000


def _refusal(check: Callable[..., Any], *arguments: Any) -> list[str]:
    try:
        check(*arguments)
    except UserError as error:
        return [str(error)]
    return []


def is_amount(target: Profiled) -> bool:
    """Whether `train` would predict it as a number."""
    return target.column.is_numeric and not (target.column.is_boolean or target.as_it_is)


def refusals_of_texts(profiled: Profiled, stretch: Stretch, marks: list[str]) -> list[str]:
    """Also what would be refused next, once the `marks` for missing values are NULL."""
    column = profiled.column
    levels = stretch.texts
    counts = stretch.counts
    if levels is None or profiled.as_it_is or not column.is_text or not len(levels):
        return []
    if len(levels) <= _MOST_SORTED:  # as `train` has them, so that both show the same values
        order = pc.sort_indices(levels).to_numpy()
        levels = levels.take(order)
        counts = counts[order]
    refused = _refusals_of_levels(profiled, levels, counts)
    if refused or not 0 < len(marks) < len(levels):
        return refused
    is_value = ~pc.is_in(levels, pa.array(marks)).to_numpy(zero_copy_only=False)
    levels = levels.filter(is_value)
    misread = _refusal(refuse_misread_text, _NO_FILE, column, levels, marks)
    return misread or _refusals_of_levels(profiled, levels, counts[is_value])


def _refusals_of_levels(profiled: Profiled, levels: pa.Array, counts: np.ndarray) -> list[str]:
    """`train` takes repeated amounts with a unit as categories. Converting them also mends their spellings."""
    column = profiled.column
    if with_unit := quantities(column, levels, counts):
        return _refusal(refuse_misread_text, _NO_FILE, column, levels) or [f"{with_unit}, {AS_IT_IS}"]
    if profiled.is_target:
        return _refusal(refuse_misread_text, _NO_FILE, column, levels) or _refusal(refuse_two_spellings, column, levels)
    return _refusal(refuse_false_category, _NO_FILE, column, levels, counts, ModelInput.for_free_text)


def refusals_of_values(profiled: Profiled, tally: ValueTally) -> list[str]:
    """Those that follow from the type, the extremes and the count of values."""
    column = profiled.column
    if not profiled.is_target and feature_type(column) is None:
        return [f"column {column.name!r} is {column.short_type}, which no model takes; cast it, or {leave_out(column)}"]
    if not column.is_numeric or profiled.as_it_is or column.is_boolean:
        too_many = (
            f"the target {column.name!r} has {tally.distinct:,} classes, over a tree's {MOST_CLASSES:,}; merge some"
        )
        return [too_many] if profiled.is_target and tally.distinct > MOST_CLASSES else []
    extremes = np.array([each.value for each in tally.lowest + tally.highest], np.float64)
    if np.isinf(extremes).any():
        return [_infinity(column, f"if(isinf({column.sql}), NULL, {column.sql})")]
    if not profiled.is_target or not len(extremes):
        return []
    target = target_input(column, "regression", is_categorical=False, is_guessed=True)
    return _refusal(lambda: target.prepare(target.read([pa.chunked_array([extremes])]), np.array([0, len(extremes)])))


def _infinity(column: Column, without: str) -> str:
    return f"{infinite(column.name)}: {in_a_cte(column, without)}"


def list_facts(sent: ProfiledRows) -> dict[int, tuple[pa.Array, bool]]:
    """For each column of lists, by its place: a list of each length, and whether any holds an infinity."""
    facts = {}
    for profiled in (each for each in sent.profiled if each.has_lists):
        lists = sent.table[profiled.lists]
        has_infinity = bool(pc.any(pc.is_inf(pc.list_flatten(lists))).as_py())
        examples = (
            lists[:0] if profiled.column.is_sparse else FeatureInput([profiled.column], []).vocabulary([lists])[0]
        )
        facts[profiled.place] = examples.combine_chunks(), has_infinity
    return facts


def refusals_of_lists(column: Column, facts: list[tuple[pa.Array, bool]]) -> list[str]:
    """From the `list_facts` of every part."""
    if any(has_infinity for _, has_infinity in facts):
        numbers = f"map_values({column.sql})" if column.is_sparse else column.sql
        return [_infinity(column, f"if(list_bool_or([isinf(x) FOR x IN {numbers}]), NULL, {column.sql})")]
    if column.is_sparse:
        return []
    examples = pa.chunked_array([examples for examples, _ in facts])
    return [
        f"{problem}, or pass exclude := [{literal(column.name)}]"
        for problem in _refusal(FeatureInput([column], []).read, [examples])
    ]
