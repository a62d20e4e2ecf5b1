"""The rule for "is this text column really a category".

Numbers or dates that a reader left as text, ids, free text, and levels that are spelled in two ways all make
categories that give wrong answers. Each is refused, with one of its values and the remedy.
"""

from __future__ import annotations

from collections.abc import Sequence

from duckmine.plan.matching import fold
from duckmine.plan.misread_text import misreading
from duckmine.plan.quantities import quantities
from duckmine.plan.schema import Column, Table, shown
from duckmine.plan.sql import literal
from duckmine.plan.text_shapes import of_spread_rows
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa, pc

AS_IT_IS = "or list it in categorical to take it as it is"
TO_TERMS = "make terms of it with vectorize"

# With fewer levels than these a table is too small to tell, or the texts are a fixed choice of answers.
_LEAST_IDS = 30
_LEAST_TEXTS = 21
_WORDS_IN_A_TEXT = 7
_WORDS_IN_A_UNIQUE_TEXT = 4
_MOST_TEXTS_READ = 4096


def leave_out(column: Column) -> str:
    return f"leave it out, as with exclude := [{literal(column.name)}]"


def refuse_false_category(
    table: Table, column: Column, levels: pa.Array, counts: np.ndarray, for_free_text: str = TO_TERMS
) -> None:
    """`counts` are the rows of each level. `for_free_text` is the remedy that the calling function has for that."""
    levels, counts = levels.filter(counts > 0), counts[counts > 0]
    if not len(levels):
        return
    refuse_misread_text(table, column, levels)
    _refuse_ids_and_free_text(column, levels, counts, for_free_text)
    refuse_two_spellings(column, levels)


def refuse_misread_text(table: Table, column: Column, levels: pa.Array, known_marks: Sequence[str] = ()) -> None:
    if column.type == "VARCHAR" and (problem := misreading(table, column, levels, known_marks)):
        raise UserError(f"{problem}, {AS_IT_IS}")


def _refuse_ids_and_free_text(column: Column, levels: pa.Array, counts: np.ndarray, for_free_text: str) -> None:
    alone = np.count_nonzero(counts == 1)
    is_unique = alone >= _LEAST_IDS and alone > counts.sum() / 2
    if is_unique and (problem := quantities(column, levels, counts)):
        raise UserError(f"{problem}, {AS_IT_IS}")
    if _is_free_text(levels, counts, _WORDS_IN_A_UNIQUE_TEXT if is_unique else _WORDS_IN_A_TEXT):
        example = shown(levels[counts.argmax()].as_py())
        remedies = f"{for_free_text.replace('{}', literal(column.name))}, {leave_out(column)}, {AS_IT_IS}"
        raise UserError(f"column {column.name!r} is free text, such as {example}; {remedies}")
    if is_unique:
        example = shown(levels[counts.argmin()].as_py())
        raise UserError(
            f"column {column.name!r} is no category, as most rows have a level of their own, such as {example}; "
            f"{leave_out(column)}, {AS_IT_IS}"
        )


def _is_free_text(levels: pa.Array, counts: np.ndarray, least_words: int) -> bool:
    """Words are counted last, since their pattern takes milliseconds to compile."""
    if len(levels) < _LEAST_TEXTS:
        return False
    if len(levels) > _MOST_TEXTS_READ:
        levels, counts = of_spread_rows(levels, counts, _MOST_TEXTS_READ)
    if pc.mean(pc.match_substring_regex(levels, r"[^!-~]")).as_py() <= 0.5:  # a UUID has many parts too, but no spaces
        return False
    words = pc.count_substring_regex(levels, r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{2}|[\pL\pM\pN'’]+")
    return bool(np.average(words.to_numpy(), weights=counts) >= least_words)


def refuse_two_spellings(column: Column, levels: pa.Array) -> None:
    spelling_of: dict[str, str] = {}
    for level in levels.to_pylist():
        first = spelling_of.setdefault(fold(level), level)
        if first != level:
            has_line_ends = pc.any(pc.match_substring_regex(levels, r"^\pZ*[\t\n\r]|[\t\n\r]\pZ*$")).as_py()
            raise two_spellings(column, shown(first), shown(level), has_line_ends)


def two_spellings(column: Column, first: str, second: str, has_line_ends: bool = False) -> UserError:
    """`trim` takes off spaces, but not tabs and line ends."""
    text = f"nfc_normalize({'item' if column.element else column.sql})"
    trimmed = rf"regexp_replace({text}, '^[\s\pZ]+|[\s\pZ]+$', '', 'g')" if has_line_ends else f"trim({text})"
    value = f"[lower({trimmed}) FOR item IN {column.sql}]" if column.element else f"lower({trimmed})"
    return UserError(
        f"column {column.name!r} spells one level in two ways, {first} and {second}; "
        f"make them one, as with SELECT * REPLACE ({value} AS {column.sql}), {AS_IT_IS}"
    )
