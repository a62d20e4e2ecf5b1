"""From Arrow text to tokens: words, then synonyms, stop words, stems and n-grams."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any
from weakref import WeakValueDictionary

from duckmine.plan.call import LAST, TRAILING, Kind, Parameter
from duckmine.runtime.forking import in_forked_child
from duckmine.runtime.job import checkpoint, current_job, require_memory
from duckmine.runtime.lazy import np, pa, pc
from duckmine.text.markup import without_markup
from duckmine.text.options import TOKEN_DEFAULTS, TextOptions
from duckmine.text.runs import Phrases, Tokens, ngrams
from duckmine.text.strings import arrow_of, bytes_of, spans_of

if TYPE_CHECKING:
    from duckmine.kernels.text.spans import Spans
    from duckmine.plan.call import Call

# Past this many bytes of distinct spellings the memo starts afresh, so that memory stays flat.
_MEMO_BYTES = 8_000_000
_PIECE_BYTES = 2_000_000
_WAITING_SHARE = 16  # of memory_limit


def _pieces(text: pa.Array) -> list[pa.Array]:
    """Long documents go a few at a time, which bounds the working memory and lets Ctrl-C in."""
    if len(text) <= 1 or text.nbytes <= _PIECE_BYTES:
        return [text]
    return _pieces(text[: len(text) // 2]) + _pieces(text[len(text) // 2 :])


def _split(text: pa.Array, options: TextOptions) -> tuple[Spans, np.ndarray]:
    """The words, or the non-empty matches of an RE2 pattern, and the index of each document's first."""
    from duckmine.kernels.text.spans import Spans
    from duckmine.kernels.text.words import find_words

    checkpoint()
    require_memory(12 * text.nbytes, f"splitting {text.nbytes:,} bytes of text", "cut it into shorter texts")
    spelling = options.spelling
    if options.pattern is None:
        return find_words(*bytes_of(text), spelling.apostrophes, spelling.invisible, spelling.unspaced)
    pattern, group = spelling.search_for(options.pattern)
    # Arrow cannot extract all matches, but it can wrap each in the byte 255, which UTF-8 never holds.
    folded = pa.array([spelling.fold(document or "") for document in text.to_pylist()], pa.large_string())
    data, offsets = bytes_of(pc.replace_substring_regex(folded, pattern, b"\xff\\%d\xff" % group))
    marks = np.flatnonzero(data == 255)
    matches = Spans(data, marks[::2] + 1, marks[1::2])
    matches = matches[matches.starts < matches.stops]
    return matches, np.searchsorted(matches.starts, offsets)


class _Memo:
    """What became of each spelling seen so far, so that it is lowered and stemmed once. -1 marks a stop word."""

    def __init__(self, options: TextOptions, synonyms: dict[str, str]) -> None:
        from duckmine.kernels.text.vocabulary import Vocabulary

        self.options, self.synonyms = options, synonyms
        self.spellings, self._words, self._terms = Vocabulary(), Vocabulary(), Vocabulary()
        self._word_and_term = np.empty((2, 0), np.int32)
        self._lock = threading.Lock()

    def number(self, spans: Spans) -> np.ndarray:
        """The number of each spelling. The search for known ones needs no lock."""
        codes = self.spellings.find(spans)
        new = np.flatnonzero(codes < 0)
        with self._lock:
            codes[new] = self.spellings.add(spans[new])
            self._learn(arrow_of(self.spellings.strings[self._word_and_term.shape[1] :]).to_pylist())
        return codes

    def words(self, offsets: np.ndarray, spellings: np.ndarray) -> Tokens:
        from duckmine.kernels.text.counting import recode

        return Tokens(*recode(offsets, spellings, self._word_and_term[0]), self._words.strings)

    def terms(self, offsets: np.ndarray, spellings: np.ndarray) -> Tokens:
        from duckmine.kernels.text.counting import recode

        return Tokens(*recode(offsets, spellings, self._word_and_term[1]), self._terms.strings)

    def _learn(self, spellings: list[str]) -> None:
        if spellings:
            words = [self.synonyms.get(word, word) for word in map(self.options.spelling.normal_word, spellings)]
            numbers = np.stack([self._words.add(spans_of(words)), self._terms.add(spans_of(self.options.stems(words)))])
            numbers[:, list(map(self.options.drops, words))] = -1
            self._word_and_term = np.hstack([self._word_and_term, numbers])


class _Waiting:
    """The tokens of batches that a second pass will ask for. Those that find no room are made again."""

    def __init__(self) -> None:
        self._batches: dict[tuple, tuple[pa.Array, Tokens]] = {}
        self._size = 0
        self._lock = threading.Lock()

    def put(self, text: pa.Array, tokens: Tokens) -> None:
        key, room = self._key(text), current_job().memory_limit // _WAITING_SHARE
        with self._lock:
            self._pop(key)
            self._batches[key] = text, tokens
            self._size += text.nbytes + tokens.nbytes
            while self._size > room:
                self._pop(next(iter(self._batches)))

    def take(self, text: pa.Array) -> Tokens | None:
        with self._lock:
            found = self._pop(self._key(text))
        return found[1] if found and found[0].equals(text) else None

    def _pop(self, key: tuple) -> tuple[pa.Array, Tokens] | None:
        if found := self._batches.pop(key, None):
            self._size -= found[0].nbytes + found[1].nbytes
        return found

    @staticmethod
    def _key(text: pa.Array) -> tuple:
        """Quick to find, and different for nearly all batches."""
        return text.nbytes, hash(text[0].as_py()), hash(text[-1].as_py())


class Tokenizer:
    """Splits batches of text, on any number of threads. NULL has no tokens."""

    def __init__(self, options: TextOptions) -> None:
        self.options = options
        self._memo = _Memo(options, dict(options.synonyms))
        self._phrases: Phrases | None = None
        self._waiting = _Waiting()
        if options.synonyms:
            self._plain = Tokenizer(replace(options.words_only(), synonyms=()))
            keys = self._plain.terms(pa.array(list(self._memo.synonyms))).to_lists().to_pylist()
            for words, (_, synonym) in zip(keys, options.synonyms, strict=True):
                if len(words) > 1:
                    self._memo.synonyms.setdefault(" ".join(words), synonym)
            if phrases := [words for words in keys if len(words) > 1]:
                self._phrases = Phrases(phrases)

    def terms(self, text: pa.Array) -> Tokens:
        """The final tokens. No string is in `strings` twice."""
        memo, offsets, spellings = self._spellings(text)
        return ngrams(memo.terms(offsets, spellings), self.options.ngrams)

    def first_pass(self, text: pa.Array) -> Tokens:
        """The final tokens, compact. They wait for `last_pass`."""
        tokens = self.terms(text).compact()
        self._waiting.put(text, tokens)
        return tokens

    def last_pass(self, text: pa.Array) -> Tokens:
        """Gives the text's final tokens, whether or not there was a first pass."""
        return self._waiting.take(text) or self.terms(text).compact()

    def words_and_terms(self, text: pa.Array) -> tuple[Tokens, Tokens]:
        """Gives the text's tokens before and after stemming.

        Each code of the first goes with one code of the second.
        """
        memo, offsets, spellings = self._spellings(text)
        words = ngrams(memo.words(offsets, spellings), self.options.ngrams)
        if not self.options.stem:
            return words, words
        terms = ngrams(memo.terms(offsets, spellings), self.options.ngrams)
        # A token with a space in it is stemmed as one word, and a run with the same spelling as several.
        return words.apart(terms.codes)[0] if self.options.ngrams[-1] > 1 else words, terms

    def _spellings(self, text: pa.Array) -> tuple[_Memo, np.ndarray, np.ndarray]:
        """A memo, each document's offset, and the memo's number for each token."""
        if self._memo.spellings.nbytes > _MEMO_BYTES:
            self._memo = _Memo(self.options, self._memo.synonyms)
        memo, codes, lengths = self._memo, [], []
        for piece in _pieces(without_markup(text) if self.options.drops_markup else text):
            if self._phrases:
                spans, offsets = self._phrases.join(self._plain.terms(piece).compact())
            else:
                spans, offsets = _split(piece, self.options)
            codes.append(memo.number(spans))
            lengths.append(np.diff(offsets))
        return memo, np.cumsum(np.concatenate([[0], *lengths])), np.concatenate(codes)


_in_use: WeakValueDictionary[TextOptions, Tokenizer] = WeakValueDictionary()
in_forked_child(_in_use.clear)


def tokenizer_for(options: TextOptions) -> Tokenizer:
    """A tokenizer that shares its memo with other passes and calls, for as long as one holds it."""
    return _in_use.get(options) or _in_use.setdefault(options, Tokenizer(options))


class TokenKind(Kind):
    """Brings a SQL parameter for each of the `defaults`."""

    position = TRAILING

    def __init__(self, defaults: Mapping[str, Any]) -> None:
        self.defaults = defaults

    def parameters(self, name: str, default: Any) -> list[Parameter]:
        return [
            Parameter(option, value, LAST if option == "extra_stopwords" else self.position)
            for option, value in self.defaults.items()
        ]

    def check(self, name: str, value: Any, call: Call) -> Tokenizer:
        options = TextOptions.from_values(call.values)
        return tokenizer_for(replace(options, drops_markup=call.values["stopwords"] is True and not options.pattern))


Tokenizing = Annotated[Tokenizer, TokenKind(TOKEN_DEFAULTS)]
"""Brings `stem`, `stopwords`, `language`, `ngrams`, `synonyms`, `pattern` and `extra_stopwords`."""
