"""The folds of `cross_validate` and `tune`: at random, in time order, or the user's own."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from duckmine.encode.inputs import LabelSet
from duckmine.encode.together import Identifiers
from duckmine.models.fitting.entities import Entities, copies_in, entities_of
from duckmine.models.fitting.sample import Sample, Samples
from duckmine.models.fitting.times import Times
from duckmine.models.inputs.columns import has_target
from duckmine.models.inputs.levels_present import Labelled
from duckmine.plan.call import Call
from duckmine.runtime.errors import TooFewRows
from duckmine.runtime.lazy import np, pa


class Test(NamedTuple):
    """A fold. Its model learns from all other rows, or only from those that `is_training` marks."""

    repeat: int
    name: str
    is_test: np.ndarray
    is_training: np.ndarray | None = None


def with_entities(rows: Labelled) -> Labelled:
    """The rows with their identifiers as given ones, so that the fit of each fold need not look for them again."""
    assert rows.identifiers is not None
    is_labelled = has_target(rows.targets)
    if rows.identifiers.given or not is_labelled.any():
        return rows
    known = rows if is_labelled.all() else rows.only(is_labelled)
    has_classes = isinstance(known.targets, LabelSet)
    targets, classes = (known.targets.codes, len(known.targets.levels)) if has_classes else (known.targets, 0)
    sample = Sample(known.features, targets, np.ones(len(targets)), classes, 0, identifiers=known.identifiers)
    entities = entities_of(Samples.of(sample)) or copies_in(sample)
    if entities is None:
        return rows._replace(identifiers=Identifiers(np.empty((len(is_labelled), 0)), [], given=True))
    keys = np.full(len(is_labelled), np.nan)
    keys[is_labelled] = entities.keys
    return rows._replace(identifiers=Entities(keys, entities.columns).as_given())


def folds_of(call: Call, rows: Labelled, fingerprints: np.ndarray, repeats: int = 1) -> Iterator[Test]:
    """Yields each fold's held-out rows, for rows from `with_entities`.

    Folds in time order judge a model for the same entities later on, unless the call itself names `together`.
    """
    folds, seed = call["folds"], call["seed"]
    if rows.times is None:
        return _dealt_folds(rows, fingerprints, folds, repeats, seed)
    in_time = _folds_in_time(rows.times, folds)
    if not call.values["together"]:
        return in_time
    both = zip(in_time, _dealt_folds(rows, fingerprints, folds, 1, seed), strict=True)
    return (
        late._replace(is_test=late.is_test & dealt.is_test, is_training=late.is_training & ~dealt.is_test)
        for late, dealt in both
    )


def own_folds(folds: LabelSet) -> Iterator[Test]:
    codes = np.unique(folds.codes)
    if len(codes) < 2:
        raise TooFewRows(2, len(codes), "fold", "values")
    return (Test(1, folds.levels[code].as_py(), folds.codes == code) for code in codes[codes >= 0])


def sets_of(
    keys: np.ndarray, strata: np.ndarray | None, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray]:
    """Rows that share a group and a key are a set. Gives each row's set, and the sets' keys, strata and offsets."""
    groups = np.arange(len(offsets) - 1, dtype=np.uint64)
    coded = pa.array(keys + groups.repeat(np.diff(offsets))).dictionary_encode()  # in order of first appearance
    set_of_row = coded.indices.to_numpy()
    set_offsets = np.append(0, np.maximum.reduceat(set_of_row, offsets[:-1]) + 1)
    last = None
    if strata is not None:  # a set stands in the last of its rows' strata
        last = np.full(set_offsets[-1], -1, strata.dtype)
        np.maximum.at(last, set_of_row, strata)
    return set_of_row, coded.dictionary.to_numpy() - groups.repeat(np.diff(set_offsets)), last, set_offsets


def _dealt_folds(rows: Labelled, fingerprints: np.ndarray, folds: int, repeats: int, seed: int) -> Iterator[Test]:
    from duckmine.kernels.space.splitting import deal, shuffled

    is_labelled = has_target(rows.targets)
    strata: np.ndarray | None = (
        rows.targets.codes if isinstance(rows.targets, LabelSet) else is_labelled.astype(np.int32)
    )
    offsets, set_of_row = np.array([0, len(fingerprints)]), np.arange(len(fingerprints))
    count, unit = int(is_labelled.sum()), "rows"
    if rows.identifiers is not None and rows.identifiers.names:
        hashes = Entities(rows.identifiers.values[:, 0], rows.identifiers.names).hashes(fingerprints)
        set_of_row, fingerprints, strata, offsets = sets_of(hashes, strata, offsets)
        count, unit = len(np.unique(set_of_row[is_labelled])), "sets of rows"
    if count < folds:
        raise TooFewRows(folds, count, f"folds := {folds}", unit)
    for repeat in range(1, repeats + 1):
        dealt = deal(shuffled(fingerprints, strata, offsets, seed, repeat), offsets, folds)[set_of_row]
        yield from (Test(repeat, str(number), dealt == number) for number in range(1, folds + 1))


def _folds_in_time(times: Times, folds: int) -> Iterator[Test]:
    """One more stretch of time than folds, each of about as many rows. The first is only learned from.

    The stretches begin after the first gap, so that every fold has rows to learn from.
    """
    distinct, counts = np.unique(times.values[times.values >= times.is_known.min()], return_counts=True)
    if len(distinct) <= folds:
        has_gap = times.is_known.min() > times.values.min()
        raise TooFewRows(
            folds + 1, len(distinct), f"folds := {folds}", "times" + " after the first gap" * bool(has_gap)
        )
    steps = np.arange(1, folds + 1)
    firsts = (counts.cumsum() - counts).searchsorted(steps * counts.sum() / (folds + 1))
    # Where many rows share a time, each stretch still gets a time of its own.
    firsts = np.minimum(np.maximum.accumulate(firsts - steps), len(distinct) - folds - 1) + steps
    for number, (start, stop) in enumerate(pairwise([*distinct[firsts], np.inf]), 1):
        yield Test(1, str(number), (times.values >= start) & (times.values < stop), times.are_known_before(start))
