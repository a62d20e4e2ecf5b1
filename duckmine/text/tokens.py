"""From Arrow text to tokens: words, then synonyms, stop words, stems and n-grams."""

from __future__ import annotations

import threading
from copy import copy
from typing import TYPE_CHECKING, Annotated, Any
from weakref import WeakValueDictionary

from duckmine.core.kinds import TRAILING, Kind, Parameter
from duckmine.runtime.forking import in_forked_child
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.lazy import np, pa, pc
from duckmine.text.options import TOKEN_DEFAULTS, TextOptions, fold, normal_word
from duckmine.text.runs import Tokens, join_phrases, ngrams

if TYPE_CHECKING:
    from duckmine.core.call import Call
    from duckmine.kernels.text.vocabulary import Spans, Vocabulary

# Past this many bytes of distinct spellings the memo starts afresh, so that memory stays flat.
_MEMO_BYTES = 8_000_000
_PIECE_BYTES = 2_000_000


def _bytes_of(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """A padded copy of the strings' bytes, and their offsets. NULL is empty."""
    from duckmine.kernels.text.vocabulary import PADDING

    if strings.type != pa.large_string() or strings.null_count:
        strings = strings.cast(pa.large_string()).fill_null("")
    _, offset_buffer, data = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(strings) + 1, 8 * strings.offset)
    used = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    return np.concatenate([used, np.zeros(PADDING, np.uint8)]), offsets - offsets[0]


def spans_of(strings: pa.Array) -> Spans:
    from duckmine.kernels.text.vocabulary import Spans

    return Spans.from_offsets(*_bytes_of(strings))


def strings_of(vocabulary: Vocabulary) -> pa.Array:
    offsets, data = pa.py_buffer(vocabulary.offsets), pa.py_buffer(vocabulary.data)
    return pa.LargeStringArray.from_buffers(vocabulary.size, offsets, data)


def _pieces(text: pa.Array) -> list[pa.Array]:
    """Long documents go a few at a time, which bounds the working memory and lets Ctrl-C in."""
    if len(text) <= 1 or text.nbytes <= _PIECE_BYTES:
        return [text]
    return _pieces(text[: len(text) // 2]) + _pieces(text[len(text) // 2 :])


def _split(text: pa.Array, pattern: str | None) -> tuple[Spans, np.ndarray]:
    """The words, or the non-empty matches of an RE2 pattern, and the index of each document's first."""
    from duckmine.kernels.text.vocabulary import Spans
    from duckmine.kernels.text.words import find_words

    checkpoint()
    require_memory(12 * text.nbytes, f"splitting {text.nbytes:,} bytes of text", "cut it into shorter texts")
    if pattern is None:
        return find_words(*_bytes_of(text))
    # Arrow cannot extract all matches, but it can wrap each in the byte 255, which UTF-8 never holds.
    folded = pa.array([fold(document or "") for document in text.to_pylist()], pa.large_string())
    data, offsets = _bytes_of(pc.replace_substring_regex(folded, pattern, b"\xff\\0\xff"))
    bounds = np.flatnonzero(data == 255).reshape(-1, 2) + np.array([1, 0])
    bounds = bounds[bounds[:, 0] < bounds[:, 1]]
    return Spans(data, bounds), np.searchsorted(bounds[:, 0], offsets)


class _Memo:
    """What became of each spelling seen so far, so that it is lowered and stemmed once. Term -1 is a stop word."""

    def __init__(self, options: TextOptions, synonyms: dict[str, str]) -> None:
        from duckmine.kernels.text.vocabulary import Vocabulary

        self.options, self.synonyms = options, synonyms
        self.spellings, self.terms = Vocabulary(), Vocabulary()
        self.words = pa.array([], pa.large_string())
        self.term_of_spelling = np.empty(0, np.int32)
        self.lock = threading.Lock()

    def number(self, spans: Spans) -> np.ndarray:
        """The number of each spelling. Only new ones wait for the lock."""
        with self.lock:
            known = copy(self.spellings)
        codes = known.find(spans)
        new = np.flatnonzero(codes < 0)
        with self.lock:
            codes[new] = self.spellings.add(spans.take(new))
            self._learn(strings_of(self.spellings)[len(self.words) :].to_pylist())
        return codes

    def words_and_terms(self, offsets: np.ndarray, codes: np.ndarray) -> tuple[Tokens, Tokens]:
        with self.lock:
            all_words, all_terms, term_of_spelling = self.words, strings_of(self.terms), self.term_of_spelling
        words, terms = Tokens(offsets, codes, all_words), Tokens(offsets, term_of_spelling.take(codes), all_terms)
        kept = terms.codes >= 0
        return (words, terms) if kept.all() else (words.keep(kept), terms.keep(kept))

    def _learn(self, spellings: list[str]) -> None:
        if spellings:
            words = [self.synonyms.get(word, word) for word in map(normal_word, spellings)]
            terms = self.terms.add(spans_of(pa.array(self.options.stems(words), pa.large_string())))
            terms[[word in self.options.stopwords for word in words]] = -1
            self.term_of_spelling = np.concatenate([self.term_of_spelling, terms])
            self.words = pa.concat_arrays([self.words, pa.array(words, pa.large_string())])


class Tokenizer:
    """Splits batches of text, on any number of threads. NULL has no tokens."""

    def __init__(self, options: TextOptions) -> None:
        self.options = options
        self._memo = _Memo(options, dict(options.synonyms))
        self._phrases: list[list[str]] = []
        if options.synonyms:
            self._plain = Tokenizer(TextOptions.from_values({"pattern": options.pattern}))
            keys = self._plain.terms(pa.array(list(self._memo.synonyms))).to_lists().to_pylist()
            for words, (_, synonym) in zip(keys, options.synonyms, strict=True):
                if len(words) > 1:
                    self._phrases.append(words)
                    self._memo.synonyms.setdefault(" ".join(words), synonym)

    def terms(self, text: pa.Array) -> Tokens:
        """The final tokens. No string is in `strings` twice."""
        return self._terms(self._unigrams(text)[1])

    def words_and_terms(self, text: pa.Array) -> tuple[Tokens, Tokens]:
        """The same tokens before and after stemming."""
        words, terms = self._unigrams(text)
        return ngrams(words, self.options.ngrams), self._terms(terms)

    def _terms(self, unigrams: Tokens) -> Tokens:
        from duckmine.kernels.text.vocabulary import Vocabulary

        runs = ngrams(unigrams, self.options.ngrams)
        if runs is unigrams:
            return runs
        distinct = Vocabulary(len(runs.strings))
        return Tokens(runs.offsets, distinct.add(spans_of(runs.strings))[runs.codes], strings_of(distinct))

    def _unigrams(self, text: pa.Array) -> tuple[Tokens, Tokens]:
        if self._memo.words.nbytes > _MEMO_BYTES:
            self._memo = _Memo(self.options, self._memo.synonyms)
        memo = self._memo
        if self._phrases:
            joined = join_phrases(self._plain.terms(text).compact(), self._phrases)
            return memo.words_and_terms(joined.offsets, memo.number(spans_of(joined.strings))[joined.codes])
        codes, lengths = [], []
        for piece in _pieces(text):
            spans, offsets = _split(piece, self.options.pattern)
            codes.append(memo.number(spans))
            lengths.append(np.diff(offsets))
        return memo.words_and_terms(np.cumsum(np.concatenate([[0], *lengths])), np.concatenate(codes))


_in_use: WeakValueDictionary[TextOptions, Tokenizer] = WeakValueDictionary()
in_forked_child(_in_use.clear)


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
