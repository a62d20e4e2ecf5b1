"""The options that all text functions share, and a model's `preprocess` too."""

from __future__ import annotations

import runpy
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Literal

from duckmine.plan.call import Kind
from duckmine.plan.kinds import Choice, Number, kind_of_builtin, wrong
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import pa, pc
from duckmine.text.spelling import Spelling

if TYPE_CHECKING:
    from duckmine.plan.call import Call

TOKEN_DEFAULTS: dict[str, Any] = {
    "stem": False,
    "stopwords": False,
    "language": "english",
    "ngrams": 1,
    "synonyms": None,
    "pattern": None,
    "extra_stopwords": None,
}
_LONGEST_NGRAM = 20
# Stop words that lose their vowel and join the next word, as in "c'est" and "l'ho".
_ELISIONS = {
    "french": ["c'", "d'", "j'", "l'", "m'", "n'", "qu'", "s'", "t'"],
    "italian": ["all'", "anch'", "c'", "com'", "d'", "dall'", "dell'", "dov'", "l'", "nell'", "sull'", "un'"],
}
NO_CALL: Any = None


FORMAT_1_WORDS = "format_1_words"
"""A key that the reader of models adds to the `preprocess` of format 1."""


@dataclass(frozen=True)
class TextOptions:
    """Checked options. `ngrams` holds the sizes, and the words are in their normal form."""

    stem: bool
    stopwords: frozenset[str]
    language: str
    ngrams: range
    synonyms: tuple[tuple[str, str], ...]
    pattern: str | None
    spelling: Spelling
    drops_numbers: bool = False
    """Whether words without a letter, and lone ASCII letters, count as stop words."""
    drops_markup: bool = False
    """Whether tags, links and @names do."""

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> TextOptions:
        """Reads the options from values as JSON gives them.

        A missing key takes its default, and other keys are ignored.
        """
        values = {**TOKEN_DEFAULTS, **values}
        stem = kind_of_builtin(bool).check("stem", values["stem"], NO_CALL)
        languages = sorted({*_stemmer_languages(), "chinese", "korean"})
        language = Choice(*languages).check("language", values["language"], NO_CALL)
        if stem and language not in _stemmer_languages():
            raise UserError(f"there is no stemmer for the language {language!r}; leave stem out")
        spelling = Spelling(language, values.get(FORMAT_1_WORDS, False))
        stopwords = _stopwords(values["stopwords"], spelling) | extra_stopwords(values["extra_stopwords"], spelling)
        ngrams, synonyms = _ngram_sizes(values["ngrams"]), _synonyms(values["synonyms"], spelling)
        return cls(stem, stopwords, language, ngrams, synonyms, _pattern(values["pattern"]), spelling)

    @property
    def word_rules(self) -> str:
        """Names what other packages add to the terms. Their next release may stem or drop other words."""
        rules = [f"PyStemmer {_stemmer_version()}"] if self.stem else []
        if self.stopwords:
            rules.append(f"the stop words {zlib.crc32(' '.join(sorted(self.stopwords)).encode()):08x} of bm25s")
        return " and ".join(rules)

    def require_word_rules(self, stored: str) -> None:
        if stored != self.word_rules:
            raise UserError(
                f"the model's terms were made with {stored}, but here is {self.word_rules}; "
                "install the version that it was trained with, or train it again"
            )

    def words_only(self) -> TextOptions:
        """Keeps only the options up to and including the synonyms."""
        return replace(
            self, stem=False, stopwords=frozenset(), ngrams=range(1, 2), drops_numbers=False, drops_markup=False
        )

    def drops(self, word: str) -> bool:
        if self.drops_numbers and (not any(map(str.isalpha, word)) or (len(word) == 1 and word.isascii())):
            return True
        return word in self.stopwords

    def stems(self, words: list[str]) -> list[str]:
        """The words' Snowball stems, or the words themselves without `stem`."""
        import Stemmer

        return Stemmer.Stemmer(self.language, 0).stemWords(words) if self.stem else words


@cache
def _stemmer_version() -> str:
    """Snowball changes its stems only in a minor release."""
    from importlib.metadata import version

    return ".".join(version("PyStemmer").split(".")[:2])


def _stemmer_languages() -> list[str]:
    import Stemmer

    return Stemmer.algorithms()


def _stopwords(value: Any, spelling: Spelling) -> frozenset[str]:
    if isinstance(value, bool):
        return _built_in_stopwords(spelling) if value else frozenset()
    return _listed_words("stopwords", "true, false or a list of words", value, spelling)


def extra_stopwords(value: Any, spelling: Spelling) -> frozenset[str]:
    return _listed_words("extra_stopwords", "a list of words", [] if value is None else value, spelling)


def _listed_words(name: str, expected: str, value: Any, spelling: Spelling) -> frozenset[str]:
    if not isinstance(value, list) or not all(isinstance(word, str | None) for word in value):
        raise wrong(name, expected, value)
    return frozenset(spelling.listed_word(word) for word in value if word)


@cache
def _built_in_stopwords(spelling: Spelling) -> frozenset[str]:
    """NLTK's lists, as bm25s ships them. Importing that package would also import its search engine.

    The lists expect words to be split at the apostrophe, so the contractions are added here.
    """
    from importlib.metadata import distribution

    language = spelling.language
    lists = runpy.run_path(str(distribution("bm25s").locate_file("bm25s/stopwords.py")))
    if language in {"english", "porter"}:
        words = lists["STOPWORDS_EN_PLUS"]
        endings = ("", "'d", "'ll", "'m", "'re", "'s", "'ve")
        return frozenset(word + ending for word in (*words, "can't", "cannot") for ending in endings)
    if words := lists.get("STOPWORDS_" + language.removesuffix("_porter").upper()):
        return frozenset(
            start + spelling.normal_word(word) for word in words for start in ("", *_ELISIONS.get(language, ()))
        )
    raise UserError(f"there are no built-in stop words for the language {language!r}; pass a list as stopwords")


def _ngram_sizes(value: Any) -> range:
    expected = f"a whole number from 1 to {_LONGEST_NGRAM}, or a list of the least and the greatest size"
    size = Number(expected, lambda size: 1 <= size <= _LONGEST_NGRAM, whole=True)
    sizes = [int(size.check("ngrams", each, NO_CALL)) for each in (value if isinstance(value, list) else [1, value])]
    if len(sizes) not in (1, 2) or sizes[0] > sizes[-1]:
        raise wrong("ngrams", expected, value)
    return range(sizes[0], sizes[-1] + 1)


def _synonyms(value: Any, spelling: Spelling) -> tuple[tuple[str, str], ...]:
    if value is None:
        return ()
    if not isinstance(value, dict) or not all(isinstance(word, str) and word for word in value.values()):
        raise wrong("synonyms", "a MAP from word to word, such as MAP {'chair': 'seat'}", value)
    return tuple({spelling.listed_word(word): spelling.listed_word(synonym) for word, synonym in value.items()}.items())


def _pattern(value: Any) -> str | None:
    return None if value is None else _valid_pattern(kind_of_builtin(str).check("pattern", value, NO_CALL))


@lru_cache(maxsize=32)  # a class such as \pL takes milliseconds to compile
def _valid_pattern(pattern: str) -> str:
    if not pattern or r"\C" in pattern.replace(r"\\", ""):
        raise wrong("pattern", "a regular expression that matches whole characters", pattern)
    try:
        pc.replace_substring_regex(pa.array([""]), pattern, "")
    except pa.ArrowInvalid as error:
        reason = str(error).removeprefix("Invalid regular expression: ")[:80]
        raise UserError(f"pattern is not valid ({reason}); write it as for DuckDB's regexp functions") from None
    return pattern


class _DocumentLimit(Kind):
    """As in scikit-learn, an int counts documents and a float is a share of them."""

    def check(self, name: str, value: Any, call: Call) -> int | float:
        if type(value) is float and 0 <= value <= 1:
            return value
        expected = "a count of documents, or a share of them such as 0.5"
        return Number(expected, lambda count: count >= 0, whole=True).check(name, value, call)


DocumentLimit = Annotated[int | float, _DocumentLimit()]
Weight = Literal["binary", "count", "tfidf"]
