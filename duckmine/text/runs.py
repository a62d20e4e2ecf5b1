"""The tokens of a batch of documents, and runs of them: n-grams and phrases."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from duckmine.encode.arrow import lists
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.lazy import np, pa
from duckmine.text.strings import arrow_of, spans_of

if TYPE_CHECKING:
    from duckmine.kernels.text.spans import Spans


@dataclass
class Tokens:
    """Document i is `strings[codes[offsets[i] : offsets[i + 1]]]`. `strings` may hold others too."""

    offsets: np.ndarray
    codes: np.ndarray
    strings: Spans

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + self.codes.nbytes + self.strings.data.nbytes + self.strings.starts.nbytes

    def to_lists(self) -> pa.Array:
        return lists(self.offsets, arrow_of(self.strings, self.codes))

    def recoded(self, new_codes: np.ndarray, strings: Spans) -> Tokens:
        """`new_codes` has the int32 place in `strings` for each old code, or -1 to drop it."""
        from duckmine.kernels.text.counting import recode

        return Tokens(*recode(self.offsets, self.codes, new_codes), strings)

    def compact(self) -> Tokens:
        """Drops the strings that none of the tokens has."""
        from duckmine.kernels.text.counting import used_codes

        used, new_codes = used_codes(self.codes, len(self.strings)), np.empty(len(self.strings), np.int32)
        new_codes[used] = np.arange(len(used))
        return self.recoded(new_codes, self.strings.from_offsets(*self.strings.pack(used)))

    def apart(self, keys: np.ndarray) -> tuple[Tokens, np.ndarray]:
        """Gives the tokens a code for each pair of a token's key and string.

        It also gives a token that has each code.
        """
        from duckmine.kernels.text.vocabulary import Vocabulary

        pairs = Vocabulary(len(keys))
        codes = pairs.add(self.strings.from_pairs(keys, self.codes))
        examples = np.empty(len(pairs), np.int64)
        examples[codes] = np.arange(len(codes))
        return Tokens(self.offsets, codes, self.strings[self.codes[examples]]), examples

    def documents(self) -> np.ndarray:
        """The document of each token."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))


class _WrittenTokens:
    """With the tokens written out, a space after each, any run of them is a span."""

    def __init__(self, tokens: Tokens) -> None:
        self._data, self._places = tokens.strings.pack(tokens.codes, spaces=1)
        self.room = np.repeat(tokens.offsets[1:], np.diff(tokens.offsets)) - np.arange(len(tokens.codes))
        """How many tokens its document has from each one on."""

    def spans(self, starts: np.ndarray, sizes: np.ndarray | int) -> Spans:
        from duckmine.kernels.text.spans import Spans

        checkpoint()
        return Spans(self._data, self._places[starts], self._places[starts + sizes] - 1)


def ngrams(tokens: Tokens, sizes: range) -> Tokens:
    """Each document's runs of tokens of those sizes, shorter runs first. Equal runs get equal codes."""
    from duckmine.kernels.text.vocabulary import Vocabulary

    if sizes == range(1, 2):
        return tokens
    require_memory(40 * len(tokens.codes) * sum(sizes), "the n-grams of one batch of texts", "lower ngrams")
    runs, distinct = _WrittenTokens(tokens), Vocabulary(len(tokens.codes))
    starts = [np.flatnonzero(runs.room >= size) for size in sizes]
    codes = np.concatenate([distinct.add(runs.spans(*each)) for each in zip(starts, sizes, strict=True)])
    order = np.argsort(tokens.documents()[np.concatenate(starts)], kind="stable")
    offsets = np.sum([np.searchsorted(each, tokens.offsets) for each in starts], axis=0)
    return Tokens(offsets, codes[order], distinct.strings)


class Phrases:
    """Lists of several words, each to be made one token."""

    def __init__(self, phrases: list[list[str]]) -> None:
        from duckmine.kernels.text.vocabulary import Vocabulary

        self._sizes = sorted(set(map(len, phrases)))
        self._heads = Vocabulary.of(spans_of([words[0] for words in phrases]))
        self._whole = Vocabulary.of(spans_of([" ".join(words) for words in phrases]))

    def join(self, tokens: Tokens) -> tuple[Spans, np.ndarray]:
        """The new tokens and the documents' offsets. Where they overlap, the first wins, then the longest."""
        runs, longest = _WrittenTokens(tokens), dict[int, int]()
        candidates = np.flatnonzero((self._heads.find(tokens.strings) >= 0)[tokens.codes])
        for size in self._sizes:
            starts = candidates[runs.room[candidates] >= size]
            longest |= dict.fromkeys(starts[self._whole.find(runs.spans(starts, size)) >= 0].tolist(), size)
        sizes = np.ones(len(tokens.codes), np.int64)
        for start, size in sorted(longest.items()):
            if sizes[start]:
                sizes[start], sizes[start + 1 : start + size] = size, 0
        starts = np.flatnonzero(sizes)
        return runs.spans(starts, sizes[starts]), np.searchsorted(starts, tokens.offsets)
