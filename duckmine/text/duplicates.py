"""Near duplicates in one text: texts as sets of character trigrams, and the groups that their links make."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

from duckmine.encode.arrow import Columns
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import checkpoint, current_job, require_memory
from duckmine.runtime.lazy import np, pa, pc
from duckmine.runtime.side_by_side import parallel_groups
from duckmine.runtime.threads import parallel_blocks
from duckmine.text.counts import count_tokens
from duckmine.text.runs import Tokens
from duckmine.text.strings import bytes_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_BLOCK = 4096
_BYTES_IN_A_SEARCH = 200_000
_MOST_BYTES = 2**31 - 1


def find_duplicates(records: pa.Array, offsets: np.ndarray, threshold: float) -> Columns:
    """Rows are linked only within their group of `by`, which starts at its offset. Small groups share a search."""
    bytes_before = np.concatenate([[0], pc.binary_length(records).to_numpy().cumsum()])[offsets[:-1]]
    firsts = np.flatnonzero(np.diff(bytes_before // _BYTES_IN_A_SEARCH, prepend=-1))
    runs = [offsets[first : last + 1] for first, last in pairwise([*firsts, len(offsets) - 1])]

    def search(run: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        group_of_row = np.repeat(np.arange(len(run) - 1), np.diff(run))
        return _search(records[run[0] : run[-1]], group_of_row, threshold)

    found = parallel_groups(search, runs, [run[-1] - run[0] for run in runs])
    numbers, similarities = map(np.concatenate, zip(*found, strict=True))
    is_alone = similarities == 0
    return {
        "duplicate_group": np.ma.array(numbers, mask=is_alone),
        "similarity": np.where(is_alone, np.nan, similarities),
    }


def _search(records: pa.Array, group_of_row: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's duplicate group and best similarity, or zeros. Each distinct text of a group is searched for once."""
    from duckmine.kernels.text.similar_sets import link_similar

    text_of_row, texts = _distinct_texts(records)
    rows = np.flatnonzero(pc.binary_length(texts).to_numpy()[text_of_row] > 0)
    numbers, similarities = np.zeros(len(records), np.int32), np.zeros(len(records))
    if len(rows):
        keys = pa.array(group_of_row[rows].astype(np.int64) << 32 | text_of_row[rows]).dictionary_encode()
        record_of_row, keys = keys.indices.to_numpy(), keys.dictionary.to_numpy()
        groups, texts = keys >> 32, texts.take(keys & 0xFFFFFFFF)
        spare_bytes = _memory_left_by(texts)
        leaders, best = link_similar(_trigram_sets(texts, groups), threshold, spare_bytes)
        copies = np.bincount(record_of_row)
        best[copies > 1] = 1
        numbers[rows] = _numbered(leaders, copies, groups, texts)[record_of_row]
        similarities[rows] = best[record_of_row]
    return numbers, similarities


def _distinct_texts(records: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each row's place among the texts that differ by more than case and spacing; and those texts."""
    written = records.dictionary_encode()

    def fold(start: int, stop: int) -> pa.Array:
        texts = written.dictionary[start:stop]
        if pc.string_is_ascii(texts).false_count:
            texts = pc.utf8_upper(texts)  # upper case has one sigma
        spaced = pc.replace_substring_regex(pc.utf8_lower(texts), r"[\s\pZ]{2,}|[^\S ]|[^\PZ ]", " ")
        return pc.utf8_trim(spaced, " ")

    folded = pa.concat_arrays(parallel_blocks(fold, len(written.dictionary), 8 * _BLOCK)).dictionary_encode()
    return folded.indices.to_numpy()[written.indices.to_numpy()], folded.dictionary


def _memory_left_by(texts: pa.Array) -> int:
    """Refuses a search that does not fit on one thread. What is left over decides how many more can take part."""
    purpose = f"comparing {len(texts):,} distinct texts of {texts.nbytes:,} bytes"
    if texts.nbytes > _MOST_BYTES:
        raise UserError(f"{purpose} is over the limit of 2 GB; use fewer rows")
    needed = 34 * texts.nbytes + 200 * len(texts)
    require_memory(needed, purpose, "split them into smaller groups with by")
    return current_job().memory_limit - needed


def _trigram_sets(texts: pa.Array, groups: np.ndarray) -> csr_array:
    """A row for each text. Groups share no column, so that one search serves them all."""
    from scipy.sparse import csr_array

    from duckmine.kernels.text.spans import Spans
    from duckmine.kernels.text.vocabulary import Vocabulary
    from duckmine.kernels.text.words import find_trigrams

    vocabulary, pairs = Vocabulary(), Vocabulary()
    has_groups = groups.any()
    columns, sizes = [], []
    for start in range(0, len(texts), _BLOCK):
        checkpoint()
        trigrams, offsets = find_trigrams(*bytes_of(texts[start : start + _BLOCK]))
        codes = vocabulary.add(trigrams)
        counts = count_tokens(Tokens(offsets, codes, vocabulary.strings))
        codes = counts.indices
        sizes.append(np.diff(counts.indptr))
        if has_groups:
            codes = pairs.add(Spans.from_pairs(np.repeat(groups[start : start + _BLOCK], sizes[-1]), codes))
        columns.append(codes)
    offsets = np.concatenate([[0], *sizes]).cumsum(dtype=np.int32)
    shape = len(texts), len(pairs if has_groups else vocabulary)
    return csr_array((np.ones(offsets[-1], bool), np.concatenate(columns), offsets), shape)


def _numbered(leaders: np.ndarray, copies: np.ndarray, groups: np.ndarray, texts: pa.Array) -> np.ndarray:
    """Each record's duplicate group: from 1 in each group of `by`, by falling size and then by their first text."""
    sizes = np.bincount(leaders, copies)[leaders]
    linked = np.flatnonzero(sizes > 1)
    keys = pa.table({"group": groups[linked], "size": -sizes[linked], "text": texts.take(linked)})
    in_order = linked[pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy()]
    firsts = in_order[np.sort(np.unique(leaders[in_order], return_index=True)[1])]
    numbers = np.zeros(len(leaders), np.int32)
    numbers[leaders[firsts]] = np.arange(len(firsts)) - np.searchsorted(groups[firsts], groups[firsts]) + 1
    return numbers[leaders]
