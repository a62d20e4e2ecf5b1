"""Turns the features' texts into the values and cells that the kernels compare."""

from __future__ import annotations

from typing import TYPE_CHECKING

from duckmine.plan.matching import TRUTH
from duckmine.records.plain_forms import PlainForms, folded, plain_forms, votes_for_month_first
from duckmine.runtime.lazy import np, pa, pc
from duckmine.runtime.threads import parallel_map
from duckmine.text.strings import bytes_of

if TYPE_CHECKING:
    from duckmine.kernels.records.values import FieldValues


def joined(parts: tuple[pa.Array, ...]) -> pa.Array:
    """One feature of all lists, end to end. If one has only `true` and `false`, `Yes` and 1 are true in the other."""
    column = pa.concat_arrays(parts)
    truths = pa.array(["false", "true"], column.type)
    if not any(0 < pc.is_in(part, truths).true_count == len(part) - part.null_count for part in parts):
        return column
    places = pc.index_in(folded(column.fill_null("")), pa.array(list(TRUTH), column.type))
    return pc.coalesce(truths.take([int(each) for each in TRUTH.values()]).take(places), column)


def coded_fields(columns: list[pa.Array], list_of_row: np.ndarray) -> tuple[FieldValues, np.ndarray]:
    """All values, and the value or -1 of each row and feature. The rows of one list put day and month in one order."""
    from duckmine.kernels.records.edits import spellings_of
    from duckmine.kernels.records.values import FieldValues

    coded = parallel_map(lambda column: _coded_column(column, list_of_row), columns)
    forms = [each for each, _ in coded]
    sizes = [len(each.texts) for each in forms]
    cells = np.empty((len(list_of_row), len(columns)), np.int32)
    for feature, ((_, codes), first) in enumerate(zip(coded, np.cumsum([0, *sizes]), strict=False)):
        cells[:, feature] = np.where(codes < 0, -1, codes + first)

    texts = pa.concat_arrays([each.texts for each in forms])
    words = pc.split_pattern(texts, " ")
    spelled = pa.concat_arrays([pc.replace_substring(texts, " ", ""), words.flatten()]).dictionary_encode()
    spellings = np.array(spelled.indices)
    data, byte_offsets = bytes_of(spelled.dictionary)
    letters = np.frombuffer(data[: byte_offsets[-1]].tobytes().decode().encode("utf-32-le"), np.uint32).copy()
    offsets = np.append(0, pc.utf8_length(spelled.dictionary).to_numpy().cumsum())
    values = FieldValues(
        features=np.repeat(np.arange(len(columns), dtype=np.int32), sizes),
        whole=spellings[: len(texts)],
        word_offsets=words.offsets.to_numpy().astype(np.int64),
        words=spellings[len(texts) :],
        numbers=np.concatenate([each.numbers for each in forms]),
        days=np.concatenate([each.days for each in forms]),
        spellings=spellings_of(letters, offsets),
    )
    return values, cells


def _coded_column(column: pa.Array, list_of_row: np.ndarray) -> tuple[PlainForms, np.ndarray]:
    """The distinct plain forms in sorted order, and each row's place among them, or -1."""
    written = column.fill_null("").dictionary_encode()
    codes = written.indices.to_numpy()
    texts = folded(written.dictionary)
    forms = plain_forms(texts)
    votes = votes_for_month_first(texts) if not np.isnan(forms.numbers).all() else np.zeros(len(texts))
    if (votes > 0).any():
        codes = codes + len(texts) * (np.bincount(list_of_row, votes[codes]) > 0)[list_of_row]
        others = plain_forms(texts, is_month_first=True)
        forms = PlainForms(
            pa.concat_arrays([forms.texts, others.texts]),
            np.append(forms.numbers, others.numbers),
            np.append(forms.days, others.days),
        )
    # A date is told from a number with the same digits, so that neither depends on which of them came first.
    ranks = pc.rank(forms.texts, tiebreaker="dense").to_numpy().astype(np.int64)
    ranks = 3 * ranks + np.isnan(forms.days) + np.isnan(forms.numbers)
    is_used = (np.bincount(codes, minlength=len(ranks)) > 0) & (pc.binary_length(forms.texts).to_numpy() > 0)
    used = np.flatnonzero(is_used)
    _, firsts, places = np.unique(ranks[used], return_index=True, return_inverse=True)
    place_of_form = np.full(len(ranks), -1, np.int32)
    place_of_form[used] = places
    kept = used[firsts]
    return PlainForms(forms.texts.take(kept), forms.numbers[kept], forms.days[kept]), place_of_form[codes]
