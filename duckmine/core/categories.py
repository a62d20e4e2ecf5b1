"""Numbers that a CSV reader left as text, for a decimal comma or an 'NA', would make poor categories."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from duckmine.core.schema import Column
from duckmine.runtime.errors import CAST_TEXT, UserError
from duckmine.runtime.lazy import pa, pc

if TYPE_CHECKING:
    from duckmine.core.feature_set import FeatureSet

# A code with a leading zero, such as 007, is not a number.
_DIGITS = r"0|[1-9]\d*|\d*([.,'’\pZ]\d{2,3})*[.,]\d+|\d+([.,'’\pZ]\d{3})+"
_NUMBER = rf"^[\s\pZ'(]*[-+−]?[$€£]?\pZ?-?({_DIGITS})([eE][-+]?\d+)?\pZ?[%€$£)-]?[\s\pZ]*$"


def _are_numbers(levels: pa.Array) -> bool:
    """Most are, and the rest are few enough to be marks for gaps, or slips. Codes such as tickets have many more."""
    others = len(levels) - pc.sum(pc.match_substring_regex(levels, _NUMBER)).as_py()
    return others < len(levels) / 2 and others <= max(20, len(levels) / 10)


def refuse_numbers_as_text(features: FeatureSet, unmarked: Iterable[Column]) -> None:
    """Refuse a text column among `unmarked`, those not listed in `categorical`, if its levels are numbers."""
    texts = {column.name for column in unmarked if column.type == "VARCHAR"}
    for name, levels in zip(features.names, features.levels, strict=True):
        if name in texts and levels and _are_numbers(levels):
            raise UserError(f"column {name!r} is text but holds numbers; {CAST_TEXT}, or list it in categorical")
