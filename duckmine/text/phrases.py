"""Key phrases: which runs of words may be a phrase, and how they were written."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any

from duckmine.plan.call import Call
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np, pa, pc
from duckmine.text.counts import token_blocks
from duckmine.text.options import TextOptions, extra_stopwords
from duckmine.text.sentiment import degree_words, negations
from duckmine.text.spelling import APOSTROPHES, SPACED_LETTER, UNSPACED_CLASS
from duckmine.text.tokens import Tokenizer, TokenKind, tokenizer_for

if TYPE_CHECKING:
    from duckmine.kernels.text.phrases import Phrase, Words

# "wi-fi", "at&t" and "3.5" are one word each. Without spaces, each character is. A line's end and any other mark
# are tokens too, which end a phrase.
_WORD = rf"\d+(?:[.,:/]\d+)+[a-z]*|{SPACED_LETTER}(?:[{APOSTROPHES}&_-]?{SPACED_LETTER}|\pM)*"
_PATTERN = rf"{_WORD}|[{UNSPACED_CLASS}]\pM*|[^\pZ\t]"
_UNSPACED = re.compile(f"[{UNSPACED_CLASS}]")
_CONJUNCTIONS = frozenset(["and", "or", "but", "because", "if", "when", "where", "while"])
_BYTES_FOR_A_WORD = 80


@dataclass
class PhraseRules:
    """`dropped` words are in no phrase. Stop words may stand inside one."""

    options: TextOptions
    dropped: frozenset[str]
    tokenizer: Tokenizer

    @property
    def sizes(self) -> range:
        return self.options.ngrams


class _PhraseKind(TokenKind):
    def check(self, name: str, value: Any, call: Call) -> Any:
        options = TextOptions.from_values(call.values)
        if call.values["label"] is None:
            options = replace(options, ngrams=range(max(options.ngrams[0], 2), options.ngrams.stop))
        if not options.ngrams:
            raise UserError("ngrams must reach 2 unless there is a label; to count single words, use terms")
        dropped = extra_stopwords(call.values["extra_stopwords"], options.spelling)
        return PhraseRules(options, dropped, tokenizer_for(replace(options.words_only(), pattern=_PATTERN)))


_DEFAULTS = {"ngrams": [2, 4], "stopwords": True, "language": "english", "extra_stopwords": None}
Phrasing = Annotated[PhraseRules, _PhraseKind(_DEFAULTS)]


def find_phrases(
    text: pa.Array, part_starts: np.ndarray, rules: PhraseRules, top: int, min_count: int
) -> list[list[tuple[str, Phrase]]]:
    """The best phrases of each part of the texts. Those of several parts set each apart from the others."""
    from duckmine.kernels.text.phrases import WordRuns

    purpose = f"the phrases of {text.nbytes:,} bytes of text"
    require_memory(text.nbytes / 5 * (_BYTES_FOR_A_WORD + 8 * rules.sizes[-1]), purpose, "use fewer rows")
    if pc.match_substring_regex(text, _UNSPACED.pattern).true_count:  # beside such a script, a space is punctuation
        text = pc.replace_substring_regex(text, rf"({_UNSPACED.pattern})\pZ+|\pZ+({_UNSPACED.pattern})", r"\1.\2")
    blocks, terms = token_blocks(rules.tokenizer, text)
    vocabulary = terms.to_pylist()
    lengths = np.concatenate([np.diff(block.offsets) for block in blocks])
    words, offsets = _words(np.concatenate([block.codes for block in blocks]), lengths, vocabulary, rules)

    runs = WordRuns(words, rules.sizes, min_count)
    bounds = [*offsets[part_starts].tolist(), len(words.codes)]
    found = []
    for part in map(slice, bounds, bounds[1:]):
        best = runs.best(part, top, against_rest=len(part_starts) > 1)
        written = [_joined([vocabulary[code] for code in words.codes[each.place :][: each.size]]) for each in best]
        found.append(sorted(zip(written, best, strict=True), key=lambda each: (-each[1].score, each[0])))
    return found


def _words(
    codes: np.ndarray, lengths: np.ndarray, vocabulary: list[str], rules: PhraseRules
) -> tuple[Words, np.ndarray]:
    """The tokens less punctuation, and where each document starts among them."""
    from duckmine.kernels.text.phrases import Words

    def are_among(listed: frozenset[str]) -> np.ndarray:
        return np.array([term in listed for term in vocabulary], bool)[codes]

    is_word = np.array([term[0].isalnum() and term not in rules.dropped for term in vocabulary], bool)[codes]
    starts = np.concatenate([[0], lengths.cumsum()])
    goes_on = np.append(is_word, False)
    goes_on[starts] = False
    places = np.flatnonzero(is_word)
    codes, goes_on = codes[places], goes_on[places + 1]

    language = rules.options.language
    is_negation = are_among(negations(language))
    has_content = ~are_among(rules.options.stopwords) & ~is_negation
    if language == "english":  # "bread and butter" is a phrase, but "late and the parcel" is two clauses
        goes_on &= ~are_among(_CONJUNCTIONS) | np.roll(has_content, -1)
    # A negation reaches over stop words and words of degree: "not a very good idea" is no use of "good idea".
    ends_reach = (has_content & ~are_among(degree_words(language))) | is_negation | ~goes_on
    latest = np.maximum.accumulate(np.where(ends_reach, np.arange(len(codes)), -1))
    is_negated = np.roll((is_negation & goes_on)[latest], 1)
    can_start = (has_content & ~is_negated) | is_negation
    can_end = has_content if language == "english" else has_content | is_negation  # "funktioniert nicht"
    return Words(codes, goes_on, can_start, can_end, has_content), np.searchsorted(places, starts)


def _joined(words: list[str]) -> str:
    text = words[0]
    for before, word in pairwise(words):
        text += word if _UNSPACED.match(before) or _UNSPACED.match(word) else " " + word
    return text
