"""Finds the runs of words that occur together far more often than by chance, or in one part of the text than the rest.

Both are scored by the log-likelihood ratio G²: Dunning, "Accurate Methods for the Statistics of Surprise and
Coincidence" (1993). All documents are one array of word codes, and a run is known by its place there and its size.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from duckmine.kernels.text.spans import Spans
from duckmine.kernels.text.vocabulary import Vocabulary
from duckmine.runtime.job import checkpoint

_ABSORBED = 0.8  # a phrase gives way to a longer one that has this share of its uses


class Words(NamedTuple):
    """A value for each place."""

    codes: np.ndarray
    goes_on: np.ndarray
    """Whether the next word follows in the same clause."""
    can_start: np.ndarray
    can_end: np.ndarray
    has_content: np.ndarray


class Phrase(NamedTuple):
    place: int
    size: int
    uses: int
    score: float


class _CandidatePhrases(NamedTuple):
    """The phrases of one size in one part, in order of number. Phrase i is at `places[offsets[i] : offsets[i + 1]]`."""

    numbers: np.ndarray
    offsets: np.ndarray
    places: np.ndarray
    scores: np.ndarray


def log_likelihood_ratio(both: np.ndarray, first: np.ndarray, second: np.ndarray | int, total: int) -> np.ndarray:
    """G² of two events, from how often each and both occur. It is 0 unless they attract each other."""
    both, first = both.astype(np.float64), first.astype(np.float64)
    cells = both, first - both, second - both, (total - first - second + both).clip(min=0)
    margins = first, total - first, second, total - second
    entropies = sum(xlogy(n, n) for n in cells) - sum(xlogy(n, n) for n in margins) + xlogy(total, total)
    return np.where(both * total > first * second, 2 * entropies, 0)


class WordRuns:
    """Numbers the runs of each size. As in Apriori, a run is counted only if both of its shorter runs are frequent."""

    def __init__(self, words: Words, sizes: range, min_count: int) -> None:
        self._words, self._sizes, self._min_count = words, sizes, min_count
        self._numbers = {1: words.codes}
        self._counts = {1: np.bincount(words.codes)}
        self._is_phrase: dict[int, np.ndarray] = {}
        self._phrase_counts: dict[int, np.ndarray] = {}
        places = np.arange(len(words.codes))
        contents = np.concatenate([[0], words.has_content.cumsum()])
        for size in range(1, sizes[-1] + 1):
            checkpoint()
            if size > 1:
                places = places[:-1][(np.diff(places) == 1) & words.goes_on[places[:-1]]]
                pairs = Spans.from_pairs(self._numbers[size - 1][places], words.codes[places + size - 1])
                self._numbers[size] = np.full(len(words.codes), -1, np.int32)
                self._numbers[size][places] = numbers = Vocabulary(len(places) // 2).add(pairs)
                self._counts[size] = np.bincount(numbers)
            places = places[self._counts[size][self._numbers[size][places]] >= min_count]
            if size in sizes:
                is_whole = words.can_start[places] & words.can_end[places + size - 1]
                phrases = places[is_whole & (contents[places + size] > contents[places])]
                self._is_phrase[size] = np.zeros(len(words.codes), bool)
                self._is_phrase[size][phrases] = True
                self._phrase_counts[size] = np.bincount(self._numbers[size][phrases])

    def best(self, part: slice, top: int, against_rest: bool) -> list[Phrase]:
        """The best phrases in a part, less each that mostly overlaps better ones."""
        found = {size: self._candidates(size, part, against_rest) for size in self._sizes}
        self._absorb(found)
        kept = [np.flatnonzero(each.scores > 0) for each in found.values()]
        sizes = np.repeat(list(found), list(map(len, kept)))
        scores = np.concatenate([each.scores[rows] for each, rows in zip(found.values(), kept, strict=True)])
        indices = np.concatenate(kept)

        is_taken = np.zeros(part.stop - part.start, bool)
        chosen: list[Phrase] = []
        for each in np.lexsort((-sizes, -scores)):
            checkpoint()
            size, index = int(sizes[each]), indices[each]
            places = found[size].places[found[size].offsets[index] : found[size].offsets[index + 1]]
            covered = places[:, None] - part.start + np.arange(size)
            if is_taken[covered].any(axis=1).mean() <= 0.5:
                is_taken[covered] = True
                chosen.append(Phrase(int(places[0]), size, len(places), float(scores[each])))
                if len(chosen) == top:
                    break
        return chosen

    def _candidates(self, size: int, part: slice, against_rest: bool) -> _CandidatePhrases:
        places = np.flatnonzero(self._is_phrase[size][part]) + part.start
        keys = np.sort(self._numbers[size][places].astype(np.int64) << 32 | places)
        starts = np.flatnonzero(np.diff(keys >> 32, prepend=-1))
        numbers, places, offsets = keys[starts] >> 32, keys & 0xFFFFFFFF, np.append(starts, len(keys))
        uses, total = np.diff(offsets), len(self._words.codes)
        if against_rest:
            scores = log_likelihood_ratio(uses, self._phrase_counts[size][numbers], part.stop - part.start, total)
        else:  # a phrase holds together as well as its weakest joint
            first = places[starts]
            halves = [(self._count(first, cut), self._count(first + cut, size - cut)) for cut in range(1, size)]
            scores = np.min([log_likelihood_ratio(uses, *each, total) for each in halves], axis=0)
        return _CandidatePhrases(numbers, offsets, places, scores * (uses >= self._min_count))

    def _count(self, places: np.ndarray, size: int) -> np.ndarray:
        return self._counts[size][self._numbers[size][places]]

    def _absorb(self, found: dict[int, _CandidatePhrases]) -> None:
        """Take the score from a phrase such as "york city", which is hardly ever used but inside "new york city"."""
        for size, short in found.items():
            for longer in range(size + 1, self._sizes[-1] + 1) if len(short.numbers) else ():
                long = found[longer]
                scored = np.flatnonzero(long.scores > 0)
                for shift in range(longer - size + 1):
                    places = long.places[long.offsets[scored]] + shift
                    inner = np.where(self._is_phrase[size][places], self._numbers[size][places], -1)
                    index = np.searchsorted(short.numbers, inner).clip(max=len(short.numbers) - 1)
                    has_most = np.diff(long.offsets)[scored] >= _ABSORBED * np.diff(short.offsets)[index]
                    short.scores[index[(short.numbers[index] == inner) & has_most]] = 0
