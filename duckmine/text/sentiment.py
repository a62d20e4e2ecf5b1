"""Sentiment from a lexicon of scored words.

After Hutto and Gilbert, "VADER: A Parsimonious Rule-based Model for Sentiment Analysis of Social Media Text" (2014),
whose words and word lists are the built-in ones. Unlike there, negation stops at the end of its clause.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from statistics import fmean

from duckmine.runtime.lazy import np, pa
from duckmine.text.emoji import EMOJI
from duckmine.text.markup import ADDRESS
from duckmine.text.options import TextOptions
from duckmine.text.runs import Tokens
from duckmine.text.spelling import APOSTROPHES, SPACED_LETTER, UNSPACED_CLASS, Spelling
from duckmine.text.strings import arrow_of
from duckmine.text.tokens import tokenizer_for

_EMOTICON = r"[:;=][-']?(?:[()/|\[\]]|[dp]\b)|</?3\b"
_WORD = rf"{SPACED_LETTER}(?:[{APOSTROPHES}]?{SPACED_LETTER}|\pM)*"
# Links, addresses and @names are single tokens that score nothing, whatever words they hold.
# Where words have no spaces, each character is a token, and a lexicon's words match as phrases.
_PATTERN = rf"{ADDRESS}|{_EMOTICON}|{_WORD}|[{UNSPACED_CLASS}]\pM*|[^\s\-{APOSTROPHES}\"]"
_FACE = re.compile(rf"{_EMOTICON}|[^\w\s]+", re.IGNORECASE)

_PLAIN, _A_FACE, _SIGN_OFF, _NEGATION, _STRONGER, _WEAKER = range(6)
_PAUSE, _CONTRAST, _SENTENCE_END, _EXCLAMATION = range(6, 10)
_PUNCTUATION = dict.fromkeys(",;:()—–", _PAUSE) | dict.fromkeys(".?…", _SENTENCE_END) | {"!": _EXCLAMATION}
_NEGATIONS = {
    "dutch": "niet geen nooit niets zonder",
    "english": "no hardly barely scarcely",
    "french": "ne pas jamais aucun aucune rien sans ni",
    "german": "nicht kein keine keinen keinem keiner keines nie niemals nichts ohne",
    "italian": "non mai nessun nessuno nessuna niente senza né",
    "portuguese": "não nunca jamais nenhum nenhuma nada sem nem",
    "spanish": "no nunca jamás ningún ninguno ninguna nada sin ni",
}
_NOT_NEGATIONS = ("not only", "no doubt", "without doubt", "without a doubt", "can't wait", "cannot wait")
_POLITE = (
    *("please", "pls", "plz", "kindly", "dear", "would like", "i'd like", "we'd like"),
    *(f"{word} help" for word in ("please", "pls", "plz", "you", "u", "someone", "anyone", "need", "some")),
    *("help me", "help us", "help please", "would appreciate", "i'd appreciate", "would be appreciated"),
    *("would be grateful", "thanks in advance", "thank you in advance", "best regards", "kind regards", "warm regards"),
    "best wishes",
)
_THANKS = ("thanks", "thank you", "thx", "cheers", "sincerely")

_NEGATION_REACH = 3
_NEGATED = -0.74  # VADER's: "not good" is milder than "bad"
_TOP_SCORE = 4  # of VADER's scale, for which its squashing constant was chosen
_SQUASH = 15


@cache
def built_in_lexicon() -> dict[str, float]:
    """VADER's words and common emoticons, and our own scores for emoji, whose names mislead: "broken heart"."""
    from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

    vader = SentimentIntensityAnalyzer()
    usable = re.compile(rf"[a-z][a-z0-9' -]+|{_EMOTICON}", re.IGNORECASE)
    words = [(word, score) for word, score in vader.lexicon.items() if usable.fullmatch(word)]
    emoji = [(character, score) for score, characters in EMOJI.items() for character in characters]
    return _means((Spelling("english").normal_word(word), score) for word, score in words + emoji)


def own_lexicon(entries: list[tuple[str, float]], spelling: Spelling) -> dict[str, float]:
    """A user's lexicon on the built-in one's scale, so that its units do not matter."""
    largest = max((abs(score) for _, score in entries), default=0) or 1
    return _means(
        (spelling.listed_word(word).replace("\ufe0f", ""), score / largest * _TOP_SCORE) for word, score in entries
    )


def _means(pairs: Iterable[tuple[str, float]]) -> dict[str, float]:
    scores = defaultdict(list)
    for word, score in pairs:
        scores[word].append(score)
    return {word: fmean(values) for word, values in scores.items()}


def _roles(language: str) -> dict[str, int]:
    roles = dict(_PUNCTUATION)
    if language == "english":
        from vaderSentiment.vaderSentiment import BOOSTER_DICT, NEGATE

        roles |= {word: _STRONGER if change > 0 else _WEAKER for word, change in BOOSTER_DICT.items()}
        roles |= dict.fromkeys(NEGATE, _NEGATION) | dict.fromkeys(_NOT_NEGATIONS, _PLAIN) | {"but": _CONTRAST}
    return roles | dict.fromkeys(_NEGATIONS.get(language, "").split(), _NEGATION)


def negations(language: str) -> frozenset[str]:
    return frozenset(word for word, role in _roles(language).items() if role == _NEGATION)


def degree_words(language: str) -> frozenset[str]:
    return frozenset(word for word, role in _roles(language).items() if role in (_STRONGER, _WEAKER))


class Scorer:
    """Stop words score nothing but still negate, and stems serve only for words that the lexicon lacks."""

    def __init__(self, options: TextOptions, lexicon: dict[str, float] | None) -> None:
        """The built-in lexicon, which None stands for, knows the formulas of asking and of signing off."""
        self._options, self._roles = options, _roles(options.language)
        if lexicon is None:
            words = built_in_lexicon()
            lexicon = words | dict.fromkeys(_POLITE, 0) | {"thank you": words["thank"]}
            self._roles |= dict.fromkeys(_THANKS, _SIGN_OFF)
        self._scores = lexicon
        self._stem_scores = (
            _means(zip(options.stems(list(lexicon)), lexicon.values(), strict=True)) if options.stem else {}
        )
        # A phrase that is its own synonym comes out as one token.
        entries = (entry for entry in (*self._roles, *lexicon) if len(entry) > 1)
        phrases = sorted((entry, entry) for entry in entries if not (entry.isalnum() and entry.isascii()))
        synonyms = tuple(dict([*phrases, *options.synonyms]).items())
        pattern = options.pattern or _PATTERN
        self._tokenizer = tokenizer_for(replace(options.words_only(), synonyms=synonyms, pattern=pattern))

    def score(self, text: pa.Array) -> np.ndarray:
        """Scores each text from -1 to 1."""
        tokens = self._tokenizer.terms(text).compact()
        words = arrow_of(tokens.strings).to_pylist()
        scores = np.array(list(map(self._score_of, words, self._options.stems(words))), float)[tokens.codes]
        roles = np.array(list(map(self._role_of, words)), np.int8)[tokens.codes]
        documents = tokens.documents()
        sums = np.bincount(documents, _in_context(scores, roles, tokens), len(text))
        exclamations = np.bincount(documents[roles == _EXCLAMATION], minlength=len(text))
        # Rounding lets scores that cancel give exactly 0.
        totals = sums.round(12) * (1 + 0.1 * np.minimum(exclamations, 4)) + 0.0
        return totals / np.sqrt(totals**2 + _SQUASH)

    def _role_of(self, word: str) -> int:
        return self._roles.get(word, _A_FACE if _FACE.fullmatch(word) else _PLAIN)

    def _score_of(self, word: str, stem: str) -> float:
        return 0 if word in self._options.stopwords else self._scores.get(word, self._stem_scores.get(stem, 0))


def _latest(marked: np.ndarray) -> np.ndarray:
    """For each position, the last marked one up to and including it, or -1."""
    return np.maximum.accumulate(np.where(marked, np.arange(len(marked)), -1))


def _signs_off(roles: np.ndarray, opens: np.ndarray, tokens: Tokens) -> np.ndarray:
    """Thanks that end a text, as a clause of their own and with no exclamation mark."""
    documents = tokens.documents()
    is_said = ~np.isin(roles, (_PAUSE, _SENTENCE_END))
    last_said = _latest(is_said)[tokens.offsets[1:][documents] - 1]
    follows_a_clause = ~opens & np.roll(roles >= _PAUSE, 1)
    return (roles == _SIGN_OFF) & follows_a_clause & (last_said == np.arange(len(roles)))


def _in_context(scores: np.ndarray, roles: np.ndarray, tokens: Tokens) -> np.ndarray:
    """Each token's score after the words of degree, negation and contrast around it."""
    positions = np.arange(len(scores))
    opens = positions == np.repeat(tokens.offsets[:-1], np.diff(tokens.offsets))
    clause_start = _latest(opens | (roles >= _PAUSE))
    sentence = np.cumsum(opens | (roles >= _SENTENCE_END))

    before = np.where(opens, _PLAIN, np.roll(roles, 1))
    scores = scores * np.select([before == _STRONGER, before == _WEAKER], [1.2, 0.8], 1)

    negation = _latest(roles == _NEGATION)
    negated = (negation >= clause_start) & (negation < positions) & (positions - negation <= _NEGATION_REACH)
    negated &= roles != _A_FACE  # "not working :(" is no happier for its "not"
    scores[negated] *= _NEGATED
    scores[negation[negated & (scores != 0)]] = 0  # "no" has a score of its own, but not in "no problem"

    scores[_signs_off(roles, opens, tokens)] = 0

    contrast = _latest(roles == _CONTRAST)
    after_but = (contrast >= 0) & (sentence[contrast] == sentence)
    has_but = np.isin(sentence, sentence[roles == _CONTRAST])
    return scores * np.select([after_but, has_but], [1.5, 0.5], 1)
