"""The tokens of a batch of documents, and runs of them: n-grams and phrases."""

from __future__ import annotations

from dataclasses import dataclass

from duckmine.core.arrow import lists
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.lazy import np, pa, pc


@dataclass
class Tokens:
    """Document i is `strings[codes[offsets[i] : offsets[i + 1]]]`. `strings` may hold others too."""

    offsets: np.ndarray
    codes: np.ndarray
    strings: pa.Array

    def to_lists(self) -> pa.Array:
        return lists(self.offsets, self.strings.take(self.codes))

    def keep(self, kept: np.ndarray) -> Tokens:
        positions = np.flatnonzero(kept)
        return Tokens(np.searchsorted(positions, self.offsets), self.codes[positions], self.strings)

    def used(self) -> np.ndarray:
        """The codes that occur."""
        return np.flatnonzero(np.bincount(self.codes) > 0)

    def compact(self) -> Tokens:
        """The same tokens, with only their own strings."""
        used, new_codes = self.used(), np.empty(len(self.strings), np.int32)
        new_codes[used] = np.arange(len(used))
        return Tokens(self.offsets, new_codes[self.codes], self.strings.take(used))

    def documents(self) -> np.ndarray:
        """The document of each token."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def runs(self, starts: np.ndarray, size: int) -> tuple[np.ndarray, pa.Array]:
        """Those of `starts` where `size` tokens of one document begin, and the tokens joined by spaces."""
        checkpoint()
        starts = starts[starts + size <= self.offsets[np.searchsorted(self.offsets, starts, "right")]]
        members = (self.strings.take(self.codes[starts + step]) for step in range(size))
        return starts, pc.binary_join_element_wise(*members, pa.scalar(" ", self.strings.type))


def ngrams(tokens: Tokens, sizes: range) -> Tokens:
    """Each document's runs of tokens of those sizes, shorter runs first."""
    if sizes == range(1, 2):
        return tokens
    require_memory(40 * len(tokens.codes) * sum(sizes), "the n-grams of one batch of texts", "lower ngrams")
    starts, runs = zip(*(tokens.runs(np.arange(len(tokens.codes)), size) for size in sizes), strict=True)
    documents = tokens.documents()[np.concatenate(starts)]
    order = np.argsort(documents, kind="stable").astype(np.int32)
    return Tokens(np.searchsorted(documents[order], np.arange(len(tokens.offsets))), order, pa.concat_arrays(runs))


def join_phrases(tokens: Tokens, phrases: list[list[str]]) -> Tokens:
    """Make one token of each occurrence of a phrase. Where they overlap, the first wins, and then the longest."""
    heads, joined = (pa.array([" ".join(words[:size]) for words in phrases], pa.large_string()) for size in (1, None))
    candidates = np.flatnonzero(pc.is_in(tokens.strings, heads).to_numpy(zero_copy_only=False)[tokens.codes])
    longest: dict[int, tuple[int, int]] = {}
    for size in sorted(set(map(len, phrases))):
        starts, runs = tokens.runs(candidates, size)
        found = pc.index_in(runs, joined).fill_null(-1).to_numpy()
        longest |= {start: (size, phrase) for start, phrase in zip(starts[found >= 0], found[found >= 0], strict=True)}
    codes, kept = tokens.codes.copy(), np.ones(len(tokens.codes), bool)
    for start, (size, phrase) in sorted(longest.items()):
        if kept[start]:
            codes[start] = len(tokens.strings) + phrase
            kept[start + 1 : start + size] = False
    return Tokens(tokens.offsets, codes, pa.concat_arrays([tokens.strings, joined])).keep(kept)
