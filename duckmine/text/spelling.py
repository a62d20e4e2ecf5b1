"""What counts as one word, and as one spelling of it."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property

APOSTROPHES = "'’‘´`ʼ′＇‛"
INVISIBLE = "\xad\u200c\u200d\u200e\u200f\u2060\ufeff"
"""The soft hyphen, joiners and direction marks, which may stand inside a word and are no part of its spelling."""

UNSPACED = (
    (0x0E01, 0x0E4E),  # Thai, less its digits
    (0x0E81, 0x0ECE),  # Lao
    (0x1000, 0x103F),  # Myanmar
    (0x1780, 0x17D3),  # Khmer
    (0x3005, 0x3007),  # Han's marks for repetition, and its zero
    (0x3041, 0x30FF),  # kana
    (0x31F0, 0x31FF),
    (0x3400, 0x9FFF),  # Han
    (0xF900, 0xFAFF),
    (0xFF66, 0xFF9F),  # half-width kana
    (0x20000, 0x323AF),
)
"""The scripts that put no spaces between words."""

UNSPACED_CLASS = "".join(f"{chr(first)}-{chr(last)}" for first, last in UNSPACED)
SPACED_LETTER = rf"(?:[^\PL{UNSPACED_CLASS}]|\pN)"
_WORD_CLASS = r"\pL\pN\pM_"
_PATTERN_PIECE = re.compile(r"\\Q.*?(?:\\E|$)|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]|\\.", re.DOTALL)


@dataclass(frozen=True)
class Spelling:
    """A model of format 1 keeps the rules that its terms were made by, `of_format_1`."""

    language: str
    of_format_1: bool = False

    @property
    def apostrophes(self) -> str:
        return APOSTROPHES[:2] if self.of_format_1 else APOSTROPHES

    @property
    def invisible(self) -> str:
        return "" if self.of_format_1 else INVISIBLE

    @property
    def unspaced(self) -> tuple[tuple[int, int], ...]:
        return () if self.of_format_1 else UNSPACED

    @cached_property
    def _has_dotless_i(self) -> bool:
        return self.language == "turkish" and not self.of_format_1

    @cached_property
    def _invisible(self) -> re.Pattern:
        return re.compile(f"[{self.invisible}]" if self.invisible else "(?!)")

    @cached_property
    def _one_apostrophe(self) -> dict[int, str]:
        return dict.fromkeys(map(ord, self.apostrophes), "'")

    def fold(self, text: str) -> str:
        """Lower case, in NFC. Python lowers the Turkish İ to an i and a second dot."""
        if self._has_dotless_i:
            text = unicodedata.normalize("NFC", text).replace("I", "ı")
        if text.isascii():
            return text.lower()
        return unicodedata.normalize("NFC", self._invisible.sub("", text).lower().replace("i\u0307", "i"))

    def normal_word(self, word: str) -> str:
        word = self.fold(word)
        return word if word.isalnum() and word.isascii() else word.translate(self._one_apostrophe)

    def listed_word(self, word: str) -> str:
        """A word of the user's own list, whose outer spaces are no part of it."""
        return self.normal_word(word if self.of_format_1 else word.strip())

    def search_for(self, pattern: str) -> tuple[str, int]:
        """An RE2 pattern to search for, and the number of its group that is the word. RE2's `\\w` knows only ASCII.

        Nor can its `\\b` be redefined. So for `\\b...\\b`, the character after the match is taken too, and a word in
        which no match starts is passed over whole.
        """
        if self.of_format_1:
            return pattern, 0
        pattern = _PATTERN_PIECE.sub(_in_unicode, pattern)
        boundaries = [piece.span() for piece in _PATTERN_PIECE.finditer(pattern) if piece[0] == r"\b"]
        if boundaries != [(0, 2), (len(pattern) - 2, len(pattern))]:
            return pattern, 0
        return f"({pattern[2:-2]})(?:[^{_WORD_CLASS}]|$)|[{_WORD_CLASS}]+", 1


def _in_unicode(piece: re.Match) -> str:
    """Within a class, `\\W` is written as the other categories of Unicode, less the underscore's."""
    if piece[0].startswith("["):
        members = {r"\w": _WORD_CLASS, r"\W": r"\p{Pd}\p{Ps}\p{Pe}\p{Pi}\p{Pf}\p{Po}\pS\pZ\pC"}
        return re.sub(r"\\.", lambda escape: members.get(escape[0], escape[0]), piece[0])
    return {r"\w": f"[{_WORD_CLASS}]", r"\W": f"[^{_WORD_CLASS}]"}.get(piece[0], piece[0])
