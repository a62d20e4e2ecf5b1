"""The levels at which two values can agree, and what is assumed of each before any table is seen."""

from typing import NamedTuple

import numpy as np


class AgreementLevel(NamedTuple):
    """`among_matches` is the share of true matches at this level.

    Strangers reach it `ways` times as often as they have what the two values share: see `comparing.py`.
    """

    name: str
    among_matches: float
    ways: float


_UNORDERED = [
    AgreementLevel("missing", 0, 1),
    AgreementLevel("exact", 0.7, 1),
    AgreementLevel("reordered", 0.02, 0.3),
    AgreementLevel("swapped", 0.02, 0.3),
    AgreementLevel("typo", 0.1, 1),
    AgreementLevel("abbreviated", 0.04, 1),
    AgreementLevel("cut short", 0.03, 0.5),
    AgreementLevel("contained", 0.02, 1),
    AgreementLevel("similar", 0.02, 3),
    AgreementLevel("most words", 0.015, 1),
    AgreementLevel("some words", 0.005, 1),
    AgreementLevel("few words", 0.002, 1),
    AgreementLevel("initial", 0.003, 0.06),
    AgreementLevel("day and month exchanged", 0.03, 1),
    AgreementLevel("same day of the month", 0.005, 10),
    AgreementLevel("different", 0, 1),
]
_NEAR = [
    AgreementLevel("within an hour", 0.02, 0.002),
    AgreementLevel("within 1 day", 0.05, 0.04),
    AgreementLevel("within 3 days", 0.04, 0.07),
    AgreementLevel("within 6 days", 0.02, 0.11),
    AgreementLevel("within 13 days", 0.01, 0.26),
    AgreementLevel("within 26 days", 0.005, 0.5),
    AgreementLevel("within 0.01%", 0.02, 0.001),
    AgreementLevel("within 0.1%", 0.03, 0.01),
    AgreementLevel("within 1%", 0.04, 0.09),
    AgreementLevel("within 3%", 0.02, 0.2),
    AgreementLevel("within 10%", 0.01, 0.7),
]
LEVELS = _UNORDERED + _NEAR + _NEAR
"""Between two lists, a near level has a twin for when the reference's value is the lower, as fees go only one way."""

(
    MISSING,
    EXACT,
    REORDERED,
    SWAPPED,
    TYPO,
    ABBREVIATED,
    CUT_SHORT,
    CONTAINED,
    SIMILAR,
    MOST_WORDS,
    SOME_WORDS,
    FEW_WORDS,
    INITIAL,
    DAY_AND_MONTH,
    SAME_DAY,
    DIFFERENT,
) = range(len(_UNORDERED))

DAYS_APART = np.array([1 / 24, 1, 3, 6, 13, 26])
SHARES_APART = np.array([0.0001, 0.001, 0.01, 0.03, 0.1])
FIRST_NEAR_DATE = len(_UNORDERED)
FIRST_NEAR_NUMBER = FIRST_NEAR_DATE + len(DAYS_APART)
TO_LOWER_TWIN = len(_NEAR)

AMONG_MATCHES = np.array([level.among_matches for level in LEVELS])
WAYS = np.array([level.ways for level in LEVELS], np.float64)
