"""Puts together the result of `column_profile`, for rows in memory or in parts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from duckmine.column_profiles import refusals, suspicions
from duckmine.column_profiles.sample import sample_of
from duckmine.column_profiles.sending import Profiled, ProfiledRows
from duckmine.column_profiles.short_text import median_text, short_text
from duckmine.column_profiles.strength import Judge
from duckmine.column_profiles.tallies import Stretch, ValueTally, digest_of, stretch_of, stretches_in_passes, tally_of
from duckmine.encode.arrow import Columns
from duckmine.encode.categories import leave_out
from duckmine.runtime.job import checkpoint
from duckmine.runtime.parts import Parts
from duckmine.runtime.threads import parallel_map

PROFILE_COLUMNS = {
    "feature": "VARCHAR",
    "type": "VARCHAR",
    "missing": "DOUBLE",
    "distinct": "BIGINT",
    **dict.fromkeys(["min", "median", "max", "commonest"], "VARCHAR"),
    "strength": "DOUBLE",
    "warnings": "VARCHAR[]",
}
_LEAST_ROWS_OF_A_COPY = 10


@dataclass(eq=False)
class _Profile:
    profiled: Profiled
    tally: ValueTally
    is_refused: bool
    warnings: list[str]
    rows_with_its_name: int
    strength: float | None = None
    is_leak: bool = False

    def row(self) -> dict[str, Any]:
        column = self.profiled.column
        tally = self.tally
        row: dict[str, Any] = dict.fromkeys(PROFILE_COLUMNS)
        row["feature"] = column.name
        row["type"] = "ENUM" if column.is_enum else column.short_type
        row["missing"] = (tally.rows - tally.present) / tally.rows
        row["distinct"] = tally.distinct
        row["strength"] = self.strength
        row["warnings"] = [f"{warning[0].upper()}{warning[1:]}." for warning in self.warnings]
        if tally.commonest and (column.is_numeric or column.is_text):
            row["min"] = short_text(column, tally.lowest[0].value)
            row["max"] = short_text(column, tally.highest[0].value)
            row["median"] = median_text(column, tally.middle) if column.is_numeric else None
            is_tie_of_all = tally.commonest.rows == 1 < tally.distinct
            row["commonest"] = None if is_tie_of_all else short_text(column, tally.commonest.value)
        return row


def profile_in_memory(sent: ProfiledRows) -> Columns:
    def profile(column: Profiled) -> _Profile:
        stretch = stretch_of(sent.table, column)
        return _profile_of(column, [stretch], len(sent), int(stretch.counts.sum()))

    return _finished(parallel_map(profile, sent.profiled), Parts.of(sent), sent)


def profile_in_passes(parts: Parts, features: ProfiledRows) -> Columns:
    sent = parts.through(itemgetter("features"))
    rows = sum(sent.map(len))
    columns = stretches_in_passes(sent, features.profiled)
    profiles = [_profile_of(column, stretches, rows, present) for column, present, stretches in columns]
    return _finished(profiles, sent, features)


def _profile_of(profiled: Profiled, stretches: Iterable[Stretch], rows: int, present: int) -> _Profile:
    """With the warnings that the column alone gives rise to."""
    refused: list[str] = []
    marks: dict[str, int] = {}
    named: list[int] = []

    def checked() -> Iterator[Stretch]:
        for stretch in stretches:
            checkpoint()
            named.append(suspicions.rows_with_its_name(profiled.column, stretch))
            if not refused:
                own_marks = suspicions.marks_in(profiled.column, stretch)
                marks.update(own_marks)
                refused.extend(refusals.refusals_of_texts(profiled, stretch, list(own_marks)))
            yield stretch

    tally = tally_of(checked(), rows, present)
    refused = refused or refusals.refusals_of_values(profiled, tally)
    warnings = refused + _suspicions(profiled, tally, {} if refused else marks)
    return _Profile(profiled, tally, bool(refused), warnings, sum(named))


def _suspicions(profiled: Profiled, tally: ValueTally, marks: dict[str, int]) -> list[str]:
    """The first that applies. A column that is listed in `categorical` is meant as it is."""
    column = profiled.column
    if constant := suspicions.constant(profiled, tally):
        return constant
    if profiled.as_it_is:
        return []
    ids = [] if profiled.is_target else suspicions.ids(column, tally)
    return ids or suspicions.missing_marks(column, marks) or suspicions.missing_codes(column, tally)


def _finished(profiles: list[_Profile], parts: Parts, example: ProfiledRows) -> Columns:
    """Adds what takes another look at the rows."""
    if any(column.has_lists for column in example.profiled):
        facts = parts.map(refusals.list_facts)
        for place in facts[0]:
            column = profiles[place].profiled.column
            profiles[place].warnings += refusals.refusals_of_lists(column, [own[place] for own in facts])
    _warn_of_headers(profiles)
    _warn_of_copies([profile for profile in profiles if not profile.profiled.is_target], parts)
    if profiles[-1].profiled.is_target:
        _measure_strengths(profiles[:-1], profiles[-1], parts, example)
    rows = [profile.row() for profile in profiles]
    return {name: [row[name] for row in rows] for name in PROFILE_COLUMNS}


def _warn_of_headers(profiles: list[_Profile]) -> None:
    """One column may hold its own name, as `urban` does. Most of them do only where a header is among the rows."""
    named = [profile for profile in profiles if profile.rows_with_its_name]
    if len(named) > max(len(profiles) / 2, 1) and len({profile.rows_with_its_name for profile in named}) == 1:
        first = named[0]
        first.warnings.insert(0, suspicions.repeated_header(first.profiled.column, first.rows_with_its_name))


def _warn_of_copies(profiles: list[_Profile], parts: Parts) -> None:
    """Only columns whose tallies agree are read again."""

    def outline(profile: _Profile) -> tuple:
        tally = profile.tally
        return tally.present, tally.distinct, tally.commonest, *tally.lowest, *tally.highest

    varying = [each for each in profiles if each.tally.distinct > 1 and each.tally.rows >= _LEAST_ROWS_OF_A_COPY]
    outlines = Counter(map(outline, varying))
    suspects = [profile for profile in varying if outlines[outline(profile)] > 1]
    if not suspects:
        return
    digests = zip(*parts.map(_digests, [profile.profiled for profile in suspects]), strict=True)
    originals: dict[tuple, _Profile] = {}
    for profile, digest in zip(suspects, digests, strict=True):
        original = originals.setdefault(digest, profile)
        if original is not profile:
            column = profile.profiled.column
            copied = original.profiled.column
            profile.warnings.append(f"column {column.name!r} is a copy of {copied.name!r}; {leave_out(column)}")


def _digests(sent: ProfiledRows, columns: list[Profiled]) -> list[bytes]:
    return parallel_map(lambda column: digest_of(sent.table[column.keys]), columns)


def _measure_strengths(features: list[_Profile], target: _Profile, parts: Parts, example: ProfiledRows) -> None:
    if target.is_refused and not refusals.is_amount(target.profiled):
        return  # its classes are not yet what they should be
    ids = [each for each in features if suspicions.is_repeating_id(each.profiled.column, each.tally)]
    entity = max(ids, key=lambda each: each.tally.distinct).profiled if ids else None
    judge = Judge(sample_of(parts, example), target.profiled, entity)
    judgements = parallel_map(judge.judge, [profile.profiled for profile in features])
    for profile, (strength, warnings) in zip(features, judgements, strict=True):
        profile.strength = strength
        profile.is_leak = bool(warnings)
        profile.warnings += warnings
    _warn_of_sequels(features, judge.beyond_chance)


def _warn_of_sequels(features: list[_Profile], beyond_chance: float) -> None:
    """Columns such as the total paid so far leak together, though none of them is near to giving the target away.

    Their names alone would be too little to go by. So one of them must be a leak, or the strongest of all columns.
    """
    sequels = [each for each in features if suspicions.is_named_like_a_sequel(each.profiled.column)]
    others = [each.strength or 0 for each in features if each not in sequels and not each.is_leak]
    bar = max([beyond_chance, *others])
    telling = [each for each in sequels if each.is_leak or (each.strength or 0) > bar]
    if not telling:
        return
    chief = max(telling, key=lambda each: each.strength or 0)
    sequels += [each for each in features if suspicions.is_named_like_a_balance(each.profiled.column)]
    for profile in features:
        if profile in sequels and not profile.is_leak and profile.tally.distinct > 1:
            column = profile.profiled.column
            reason = "is stronger than any that is not" if profile is chief else f"so is {chief.profiled.column.name!r}"
            problem = f"column {column.name!r} is named like something that follows the outcome, and {reason}"
            profile.warnings.append(f"{problem}; if it is known only afterwards, {leave_out(column)}")
