"""From Arrow text to tokens: words, then synonyms, stop words, stems and n-grams."""

from __future__ import annotations

import threading
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any
from weakref import WeakValueDictionary

from duckmine.core.kinds import TRAILING, Kind, Parameter
from duckmine.core.text_options import TOKEN_DEFAULTS, TextOptions, fold, normal_word
from duckmine.core.text_runs import Tokens, join_phrases, ngrams
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.lazy import np, pa, pc

if TYPE_CHECKING:
    from duckmine.core.call import Call
    from duckmine.kernels.vocabulary import Spans, Vocabulary

# Past this many bytes of distinct spellings the memo starts afresh, so that memory stays flat.
_MEMO_BYTES = 8_000_000


def _bytes_of(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """A padded copy of the strings' bytes, and their offsets. NULL is empty."""
    from duckmine.kernels.vocabulary import PADDING

    strings = strings.cast(pa.large_string()).fill_null("")
    _, offset_buffer, data = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(strings) + 1, 8 * strings.offset)
    used = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    return np.concatenate([used, np.zeros(PADDING, np.uint8)]), offsets - offsets[0]


def spans_of(strings: pa.Array) -> Spans:
    from duckmine.kernels.vocabulary import Spans

    data, offsets = _bytes_of(strings)
    return Spans(data, offsets[:-1], offsets[1:])


def strings_of(vocabulary: Vocabulary) -> pa.Array:
    offsets, data = pa.py_buffer(vocabulary.offsets), pa.py_buffer(vocabulary.data)
    return pa.LargeStringArray.from_buffers(vocabulary.size, offsets, data)


def _find_matches(text: pa.Array, pattern: str) -> tuple[Spans, np.ndarray]:
    """The non-empty matches of an RE2 pattern, and the index of each document's first.

    Arrow cannot extract all matches, but it can wrap each in the byte 255, which UTF-8 never holds.
    """
    from duckmine.kernels.vocabulary import Spans

    data, offsets = _bytes_of(pc.replace_substring_regex(text, pattern, b"\xff\\0\xff"))
    marks = np.flatnonzero(data == 255)
    starts, stops = marks[::2] + 1, marks[1::2]
    filled = starts < stops
    return Spans(data, starts[filled], stops[filled]), np.searchsorted(starts[filled], offsets)


def _in_normal_form(tokens: Tokens) -> Tokens:
    return replace(tokens, strings=pa.array(map(normal_word, tokens.strings.to_pylist()), pa.large_string()))


class _Memo:
    """What became of each spelling seen so far, so that it is lowered and stemmed once. -1 is a stop word."""

    def __init__(self, options: TextOptions, synonyms: dict[str, str]) -> None:
        from duckmine.kernels.vocabulary import Vocabulary

        self.options, self.synonyms = options, synonyms
        self.spellings, self.terms = Vocabulary(), Vocabulary()
        self.words = pa.array([], pa.large_string())
        self.term_of_spelling = np.empty(0, np.int32)

    def learn(self, spellings: Spans) -> np.ndarray:
        """The spellings' numbers, which index `words` and `term_of_spelling`."""
        numbers = self.spellings.add(spellings)
        if new := strings_of(self.spellings)[len(self.words) :].to_pylist():
            words = [self.synonyms.get(word, word) for word in map(normal_word, new)]
            term_numbers = self.terms.add(spans_of(pa.array(self.options.stems(words), pa.large_string())))
            term_numbers[[word in self.options.stopwords for word in words]] = -1
            self.term_of_spelling = np.concatenate([self.term_of_spelling, term_numbers])
            self.words = pa.concat_arrays([self.words, pa.array(words, pa.large_string())])
        return numbers


class Tokenizer:
    """Splits batches of text, on any number of threads. NULL has no tokens."""

    def __init__(self, options: TextOptions) -> None:
        self.options = options
        self._synonyms = dict(options.synonyms)
        self._phrases: list[list[str]] = []
        if options.synonyms:
            keys = _in_normal_form(self._spellings(pa.array(list(self._synonyms)))).to_lists().to_pylist()
            for words, (_, synonym) in zip(keys, options.synonyms, strict=True):
                if len(words) > 1:
                    self._phrases.append(words)
                    self._synonyms.setdefault(" ".join(words), synonym)
        self._memo = _Memo(options, self._synonyms)
        self._lock = threading.Lock()

    def terms(self, text: pa.Array) -> Tokens:
        _, terms = self._unigrams(text)
        return ngrams(terms, self.options.ngrams)

    def words_and_terms(self, text: pa.Array) -> tuple[Tokens, Tokens]:
        """The same tokens before and after stemming."""
        words, terms = self._unigrams(text)
        return ngrams(words, self.options.ngrams), ngrams(terms, self.options.ngrams)

    def _spellings(self, text: pa.Array) -> Tokens:
        """The words as they are written, each spelling once in `strings`."""
        from duckmine.kernels.vocabulary import Vocabulary
        from duckmine.kernels.words import find_words

        checkpoint()
        require_memory(12 * text.nbytes, f"splitting {len(text):,} texts at a time", "split them into shorter texts")
        if self.options.pattern is None:
            spans, offsets = find_words(*_bytes_of(text))
        else:
            folded = pa.array([fold(document or "") for document in text.to_pylist()], pa.large_string())
            spans, offsets = _find_matches(folded, self.options.pattern)
        spellings = Vocabulary(len(spans.starts) // 4)
        return Tokens(offsets, spellings.add(spans), strings_of(spellings))

    def _unigrams(self, text: pa.Array) -> tuple[Tokens, Tokens]:
        """Words and terms. Only the batch's distinct spellings wait for the memo's lock."""
        spellings = self._spellings(text)
        if self._phrases:
            spellings = join_phrases(_in_normal_form(spellings), self._phrases)
        with self._lock:
            if self._memo.words.nbytes > _MEMO_BYTES:
                self._memo = _Memo(self.options, self._synonyms)
            numbers = self._memo.learn(spans_of(spellings.strings))
            all_words, all_terms = self._memo.words, strings_of(self._memo.terms)
            term_numbers = self._memo.term_of_spelling[numbers]
        words = replace(spellings, strings=all_words.take(numbers))
        if self.options.stopwords:
            words = words.keep((term_numbers >= 0)[words.codes])
        return words, replace(words, strings=all_terms.take(np.maximum(term_numbers, 0)))


_in_use: WeakValueDictionary[TextOptions, Tokenizer] = WeakValueDictionary()


def tokenizer_for(options: TextOptions) -> Tokenizer:
    """A tokenizer that shares its memo with the other passes over the text, for as long as one holds it."""
    return _in_use.setdefault(options, Tokenizer(options))


class _TokenKind(Kind):
    position = TRAILING

    def parameters(self, name: str, default: Any) -> list[Parameter]:
        return [Parameter(option, value, self.position) for option, value in TOKEN_DEFAULTS.items()]

    def check(self, name: str, value: Any, call: Call) -> Tokenizer:
        return tokenizer_for(TextOptions.from_values(call.values))


Tokenizing = Annotated[Tokenizer, _TokenKind()]
"""Brings the SQL parameters `stem`, `stopwords`, `language`, `ngrams`, `synonyms` and `pattern`."""
