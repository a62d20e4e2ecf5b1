"""Puts the records in blocks of those that have something in common.

A record's tokens are its values, their words, their first letters, and coarse bins of its numbers and dates. Records
that share a rare token form a block. Common tokens form blocks two at a time.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel, kernel
from duckmine.kernels.records.edits import length_of, span_of
from duckmine.kernels.records.values import DistinctRecords, FieldValues, scale_of
from duckmine.kernels.space.row_order import mix
from duckmine.runtime.job import checkpoint
from duckmine.runtime.threads import parallel_blocks, parallel_map

LARGEST_BLOCK = 40
RECORDS_AT_ONCE = 2048
_RARE_TOKENS = 16
_COMMON_TOKENS = 10
_ENOUGH_KEYS = 20
_MOST_KEYS = _ENOUGH_KEYS + _RARE_TOKENS
_FIRST_LETTERS = 4
_LANES = 4


class _BlockTokens(NamedTuple):
    """Value v has `tokens[offsets[v] : offsets[v + 1]]`, each of which `sizes` records may be found by."""

    offsets: np.ndarray
    tokens: np.ndarray
    sizes: np.ndarray
    is_word: np.ndarray
    owners: np.ndarray


class Memberships(NamedTuple):
    """Record r looks in the blocks from `offsets[r]` on. Block b is `records[starts[b] : starts[b] + sizes[b]]`.

    In a block of over `LARGEST_BLOCK`, a record meets only the next one, at `starts[b]`.
    """

    offsets: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray
    records: np.ndarray


def _block_tokens(values: FieldValues, records: DistinctRecords) -> _BlockTokens:
    offsets, hashes, is_word = _token_hashes(values, scale_of(values))
    owners = np.repeat(np.arange(len(values.whole)), np.diff(offsets))
    tokens = np.unique(hashes, return_inverse=True)[1]

    def holders_among(cells: np.ndarray) -> np.ndarray:
        holders = np.bincount(cells.ravel() + 1, minlength=len(values.whole) + 1)[1:]
        return np.bincount(tokens, holders[owners]).astype(np.int64)[tokens]

    everywhere = holders_among(records.cells)
    sizes = holders_among(records.cells[records.first_known :]) if records.first_known else everywhere
    is_shared = (sizes > 0) & (everywhere > sizes) if records.first_known else sizes > 1
    is_whole = np.arange(len(tokens)) == offsets[owners]
    is_useful = is_shared & (is_whole | (everywhere != everywhere[offsets[owners]]))
    offsets = np.append(0, is_useful.cumsum())[offsets]
    return _BlockTokens(offsets, hashes[is_useful], sizes[is_useful], is_word[is_useful], owners[is_useful])


@borrowing_inline
def _hash_of(letters: np.ndarray, start: int) -> np.uint64:
    state = np.uint64(start)
    for letter in letters:
        state = state * np.uint64(0x100000001B3) + np.uint64(letter)
    return mix(state)


@kernel
def _token_hashes(values: FieldValues, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each value's tokens, of which the first is the whole. A word is one token in any feature, so swaps are found."""
    offsets = np.zeros(len(positions) + 1, np.int64)
    hashes = np.empty(3 * len(positions) + len(values.words), np.uint64)
    is_word = np.zeros(len(hashes), np.bool_)
    for value in range(len(positions)):
        end = offsets[value]
        letters = values.spellings.letters[span_of(values.spellings, values.whole[value])]
        words = values.words[values.word_offsets[value] : values.word_offsets[value + 1]]
        own_feature = 2 * values.features[value] + 2
        if np.isnan(positions[value]):
            hashes[end] = _hash_of(letters, 0)
            hashes[end + 1] = _hash_of(letters[:_FIRST_LETTERS], own_feature)
            end += 2
            if len(words) > 2:
                two_words = length_of(values.spellings, words[0]) + length_of(values.spellings, words[1])
                hashes[end] = _hash_of(letters[:two_words], 0)
                end += 1
            for word in words[: len(words) if len(words) > 1 else 0]:
                hashes[end] = _hash_of(values.spellings.letters[span_of(values.spellings, word)], 0)
                is_word[end] = True
                end += 1
        else:
            hashes[end] = _hash_of(letters, own_feature)
            for grid in range(2):  # a fine and a coarse one, whose edges lie apart
                place = np.int64(np.floor(positions[value] * (2 - grid) + grid / 4))
                hashes[end + 1 + grid] = mix(np.uint64(place) + (np.uint64(own_feature + grid) << np.uint64(40)))
            end += 3
        offsets[value + 1] = end
    return offsets, hashes[: offsets[-1]], is_word[: offsets[-1]]


def block_memberships(values: FieldValues, records: DistinctRecords) -> Memberships:
    """A key has a block's hash in its high bits and a record in its low ones, so sorting the keys makes the blocks."""
    tokens = _block_tokens(values, records)
    count = len(records.cells)
    record_bits = count.bit_length()
    keys = np.concatenate(parallel_blocks(_block_keys, count, RECORDS_AT_ONCE, tokens, records.cells, record_bits))
    keys.sort()
    checkpoint()
    return _small_blocks(keys, record_bits, count, records.first_known)


@borrowing_inline
def _keep_rarest(chosen: np.ndarray, count: int, entry: int, tokens: _BlockTokens) -> int:
    """Put an entry of `tokens` among the `count` chosen, which are in order of size. Returns how many they now are."""
    place = count
    while place > 0 and tokens.sizes[chosen[place - 1]] > tokens.sizes[entry]:
        if place < len(chosen):
            chosen[place] = chosen[place - 1]
        place -= 1
    if place < len(chosen):
        chosen[place] = entry
    return min(count + 1, len(chosen))


@kernel
def _block_keys(start: int, stop: int, tokens: _BlockTokens, cells: np.ndarray, record_bits: int) -> np.ndarray:
    keys = np.empty((stop - start) * _MOST_KEYS, np.uint64)
    rare = np.empty(_RARE_TOKENS, np.int64)
    common = np.empty(_COMMON_TOKENS, np.int64)
    end = 0
    for record in range(start, stop):
        first = end
        rare_count = common_count = 0
        all_values = np.uint64(0)
        for value in cells[record]:
            all_values += mix(np.uint64(value + 1))
            for entry in range(tokens.offsets[value], tokens.offsets[value + 1] if value >= 0 else 0):
                if tokens.sizes[entry] <= LARGEST_BLOCK:
                    rare_count = _keep_rarest(rare, rare_count, entry, tokens)
                else:
                    common_count = _keep_rarest(common, common_count, entry, tokens)
        for entry in rare[:rare_count]:
            keys[end] = tokens.tokens[entry]
            end += 1
        for i in range(common_count):
            for j in range(i):
                is_small = tokens.sizes[common[i]] * tokens.sizes[common[j]] < LARGEST_BLOCK * len(cells)
                are_words = tokens.is_word[common[i]] and tokens.is_word[common[j]]
                are_apart = tokens.owners[common[i]] != tokens.owners[common[j]]
                if is_small and (are_apart or are_words) and end - first < _ENOUGH_KEYS:
                    keys[end] = mix(tokens.tokens[common[i]] + tokens.tokens[common[j]])
                    end += 1
        # Where no two features are enough, as with a year, a month and a day, all but one of them may be.
        for value in cells[record, : _RARE_TOKENS if end - first < _ENOUGH_KEYS // 2 else 0]:
            keys[end] = mix(all_values - mix(np.uint64(value + 1)))
            end += 1
        for key in range(first, end):
            keys[key] = keys[key] << np.uint64(record_bits) | np.uint64(record)
    return keys[:end].copy()


def _small_blocks(keys: np.ndarray, record_bits: int, count: int, first_known: int) -> Memberships:
    """Two passes over each lane of whole blocks: one counts each record's blocks, and the other lists them."""
    lowest_keys = np.arange(_LANES, dtype=np.uint64) * np.uint64(2**64 // _LANES)
    edges = np.append(np.searchsorted(keys, lowest_keys), len(keys))
    places = np.zeros((_LANES, count), np.uint32)
    records = np.empty(len(keys), np.int32)

    def walk(blocks: Memberships) -> Memberships:
        def walk_lane(lane: int) -> None:
            _walk_blocks(edges[lane], edges[lane + 1], keys, record_bits, first_known, places[lane], blocks)

        parallel_map(walk_lane, range(_LANES))
        return blocks

    walk(Memberships(np.empty(0, np.int64), np.empty(0, np.uint32), np.empty(0, np.uint8), records))
    offsets = np.append(0, places.sum(axis=0, dtype=np.int64).cumsum())
    next_places = offsets[:-1].astype(np.uint32)
    for own in places:
        counts = own.copy()
        own[:] = next_places
        next_places += counts
    return walk(Memberships(offsets, np.empty(offsets[-1], np.uint32), np.empty(offsets[-1], np.uint8), records))


@borrowing_kernel
def _walk_blocks(
    start: int, end: int, keys: np.ndarray, record_bits: int, first_known: int, places: np.ndarray, blocks: Memberships
) -> None:
    """Moves a record's place on for each block that it looks in, and lists the block there if `blocks` has room."""
    shift = np.uint64(record_bits)
    while start < end:
        stop = known = start
        while stop < end and keys[stop] >> shift == keys[start] >> shift:
            blocks.records[stop] = keys[stop] - (keys[stop] >> shift << shift)
            known += blocks.records[stop] < first_known
            stop += 1
        is_small = stop - known <= LARGEST_BLOCK
        if stop - start > 1 and stop > known and (is_small or not first_known):
            for member in range(start, known if first_known else stop if is_small else stop - 1):
                record = blocks.records[member]
                if len(blocks.starts):
                    blocks.starts[places[record]] = known if is_small else member + 1
                    blocks.sizes[places[record]] = min(stop - known, 255)
                places[record] += 1
        start = stop
