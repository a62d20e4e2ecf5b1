"""The classes of pairs before anything is learned: matches, and the kinds of relatives that look like them.

Each kind of relatives has features that tell them apart, in which they agree only by chance. What they share of the
other features is learned.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.records import levels
from duckmine.kernels.records.mixture import CHANCE
from duckmine.kernels.records.values import Commonness, FieldValues

_MATCHES_LEFT_TO_CHANCE = 0.04
# For each match, the pairs that agree in all but the date of birth and are two people, as a father and his son are.
_USUAL_NAMESAKES = 0.005
_MOST_ALIKE_NAMES = 0.1
_MOST_MEASURES = 3
_WORDS_OF_A_DESCRIPTION = 8
_DAYS_OF_EVENTS = 6 * 365
# Even in a feature that tells them apart, relatives may share a surname, or the day on which the rent is paid.
_KIN_LEVELS = {levels.SOME_WORDS: 0.15, levels.FEW_WORDS: 0.05, levels.SAME_DAY: 0.15}
# The branches of one business differ in their address, but may have its name with a word more or less.
_BRANCH_LEVELS = [levels.CUT_SHORT, levels.CONTAINED, levels.MOST_WORDS]
_BRANCHES_AT_A_LEVEL = 0.02


class PairClass(NamedTuple):
    """`m` is by feature and level. `pairs` is how many a table has, for each match, until it shows otherwise.

    A class that looks like matches with errors, or like people who moved, is believed only if it has `least_pairs`
    for each match, and is otherwise taken to have `usual_pairs`. In the features `like_matches` it agrees just as
    matches do, and learns nothing of its own. `shuns` are the features in which it agrees less than by chance.
    """

    m: np.ndarray
    pairs: float = 0.3
    least_pairs: float = 0
    usual_pairs: float = 0
    like_matches: np.ndarray | None = None
    shuns: np.ndarray | bool = False


class PairClasses(NamedTuple):
    """The first is that of matches. `anchors` are the features in which most of those must agree."""

    classes: list[PairClass]
    anchors: np.ndarray


def pair_classes(values: FieldValues, counts: Commonness, name_hints: np.ndarray, has_two_lists: bool) -> PairClasses:
    """The name is the feature of words with the highest hint, or the first of those."""
    width = len(name_hints)

    def share_of(is_so: np.ndarray) -> np.ndarray:
        return np.bincount(values.features, counts.holders * is_so, width) / counts.totals

    filled = share_of(np.ones(len(values.whole)))
    is_date = share_of(~np.isnan(values.days)) > filled / 2
    is_number = (share_of(~np.isnan(values.numbers)) > filled / 2) & ~is_date
    has_letters = values.spellings.letters[values.spellings.offsets[values.whole]] > ord("9")
    # The chance that two things agree in a feature.
    coincidence = share_of(counts.holders - 1) / counts.totals + (filled == 0)
    is_words = (share_of(has_letters) > filled / 2) & (coincidence < _MOST_ALIKE_NAMES)
    is_name = is_words & (np.arange(width) == np.argmax(np.where(is_words, name_hints, -1)))
    is_description = ~is_name & (share_of(np.diff(values.word_offsets)) > _WORDS_OF_A_DESCRIPTION * filled)
    # A name and a description, with at most a price. Such things have no branches, and their names are worded freely.
    is_catalogue = is_description.any() and np.count_nonzero(~is_description) < 3
    # Elsewhere a description differs between the rows of one thing too, and so does not tell relatives apart.
    others = np.flatnonzero(~is_name & (~is_description | is_catalogue))
    telling_count = (len(others) + is_name.sum()) // 2
    is_telling = np.isin(np.arange(width), others[np.argsort(coincidence[others], kind="stable")][:telling_count])
    is_recent = _are_recent(values, is_date)
    is_event = is_recent & _has_amounts(values, is_number)
    is_birth = is_date & ~is_recent
    is_personal = is_name | is_event | is_birth

    matches = np.tile(levels.AMONG_MATCHES, (width, 1))
    matches[:, CHANCE] = _MATCHES_LEFT_TO_CHANCE
    # Within a few years, most dates are two digits apart.
    matches[is_event, levels.SIMILAR] = 0
    matches[is_event, levels.SAME_DAY] = 0
    classes = [PairClass(matches, 1)]
    if is_personal.any():
        family = _relatives(is_personal, 0.95)
        classes.append(PairClass(family, like_matches=~is_personal, shuns=is_name))
        housemates = _relatives(is_personal, np.where(is_words, 0.6, 0.9))
        neighbours = _relatives(is_personal, np.where(is_telling, 0.3, 0.8))
        townsfolk = _relatives(is_personal, np.where(is_telling, 0.05, 0.5))
        if is_telling.any() and not is_catalogue:
            for branches in neighbours, townsfolk:
                branches[np.ix_(is_name, _BRANCH_LEVELS)] += _BRANCHES_AT_A_LEVEL
        classes += [PairClass(each) for each in (housemates, neighbours, townsfolk)]
    namesakes = _relatives(is_date | is_telling, np.where(is_name, 0.9, 0.5))
    classes.append(PairClass(namesakes, least_pairs=0.5))
    if is_birth.any():
        generations = _relatives(is_birth, 0.95)
        classes.append(PairClass(generations, least_pairs=0.5, usual_pairs=_USUAL_NAMESAKES, like_matches=~is_birth))
    if is_event.any():
        regular_payments = _relatives(is_date, 0.95)
        classes.append(PairClass(regular_payments, 1, like_matches=~is_date))
        other_payments = _relatives(is_date, np.where(is_name, 0.9, 0.3))
        classes.append(PairClass(other_payments, 1))
    if not (has_two_lists or is_name.any()):
        measures = np.flatnonzero(is_number & is_telling)[:_MOST_MEASURES]
        classes += [PairClass(_lookalikes(is_number, measure), least_pairs=0.5) for measure in measures]
    return PairClasses(classes, is_name | is_event)


def _relatives(tells_apart: np.ndarray, shared: float | np.ndarray) -> np.ndarray:
    m = levels.AMONG_MATCHES * np.where(tells_apart, 0, shared)[:, None]
    m[:, CHANCE] = np.where(tells_apart, 0.8, 1 - shared)
    for level, share in _KIN_LEVELS.items():
        m[:, level] += share * m[:, CHANCE]
    return m


def _lookalikes(is_number: np.ndarray, measure: int) -> np.ndarray:
    """Where nothing has a name, rows are near in all their measures by nature, but equal in this one only by chance."""
    m = _relatives(np.zeros(len(is_number), bool), 0.7)
    m[is_number, levels.FIRST_NEAR_NUMBER :] = 0.1
    m[measure, levels.EXACT] = 0
    return m


def _are_recent(values: FieldValues, is_date: np.ndarray) -> np.ndarray:
    """Whether each feature has dates that lie within a few years, unlike dates of birth."""
    is_recent = is_date.copy()
    for feature in np.flatnonzero(is_date):
        days = np.sort(values.days[(values.features == feature) & ~np.isnan(values.days)])
        is_recent[feature] = days[3 * len(days) // 4] - days[len(days) // 4] < _DAYS_OF_EVENTS
    return is_recent


def _has_amounts(values: FieldValues, is_number: np.ndarray) -> bool:
    """Unlike codes, amounts have fractions or differ in size."""
    for feature in np.flatnonzero(is_number):
        numbers = np.abs(values.numbers[(values.features == feature) & ~np.isnan(values.numbers)])
        if (numbers % 1 > 0).any() or numbers.max() > 10 * numbers.min() or len(numbers) == 1:
            return True
    return False
