"""A sample as boosting takes it: its bytes, the means of its large categories, and the rows to hold out."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

from duckmine.kernels.boosting import defaults, folding
from duckmine.kernels.boosting.level_sets import with_level_runs
from duckmine.models.boosting.binning import Columns, columns_of, large_categories, survey_of
from duckmine.models.fitting.sample import Samples
from duckmine.models.inputs.vocabulary import level_counts_of
from duckmine.models.methods.stored_trees import MOST_CLASSES
from duckmine.runtime.errors import TooFewRows, UserError
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np

_FOLDS_OF_A_LARGE_TABLE = 10  # of which only the first is held out
_LATEST_SHARE = 0.2
_LEAST_EARLIER_SHARE = 0.25


class Folds(NamedTuple):
    """A row of weights for each fold. The model's trees learn from the last row of `learned`, which may be extra."""

    held_out: np.ndarray
    learned: np.ndarray


class BinnedSample:
    """All that does not depend on the options, so that candidates can share it."""

    def __init__(self, samples: Samples) -> None:
        self.classes, self.seed, self.rows = samples.example.classes, samples.example.seed, samples.rows
        if self.classes > MOST_CLASSES:
            raise UserError(f"the target has {self.classes:,} classes, over a tree's {MOST_CLASSES:,}; merge some")
        self.outputs = self.classes if self.classes > 2 else 1
        self._entities = samples.entities
        features = samples.example.features
        self._is_one_category = features.sparse is None and features.categorical.tolist() == [True]
        self.survey = survey = survey_of(samples)
        self.is_spread: np.ndarray | bool = False
        if len(survey.counts) and not self._entities:
            self.is_spread = folding.stand_for_many(survey.hashes, survey.counts, defaults.FOLDS, self._is_one_category)

        self._large = large_categories(samples.example)
        levels = level_counts_of(features)[self._large]
        require_memory(16 * self.rows * self.outputs * len(levels), "the means of large categories", "leave some out")
        means = [self._means(codes, count) for codes, count in zip(survey.codes.T, levels, strict=True)]
        self.level_means = np.hstack([np.zeros((self.outputs, 0)), *(of_levels for of_levels, _ in means)])

        total = survey.counts.sum() if len(survey.counts) else self.rows
        most_bins = defaults.most_bins(int(min(max(total, self.rows), 2**40)))
        self.columns = columns_of(samples, survey.hashes, [of_rows for _, of_rows in means], most_bins)
        self.width = len(features.names) + (0 if features.sparse is None else features.sparse.shape[1])

    @cached_property
    def with_level_runs(self) -> Columns | None:
        """The `columns`, and behind them those of `level_sets.py`. A row's mean comes from other rows and is noisy, so
        the means of a category whose levels are nearly all common serve no output here.
        """
        binned, edges, features = self.columns
        rows = np.where(self.is_spread, self.survey.counts if np.any(self.is_spread) else 1, np.ones(self.rows))
        runs = with_level_runs(binned, self._large, self.survey.codes, rows)
        if runs is None:
            return None
        runs.binned.outputs[: len(features)][np.isin(features, runs.covered)] = self.outputs
        return Columns(runs.binned, np.append(edges, runs.levels), np.append(features, runs.features))

    @cached_property
    def places(self) -> np.ndarray:
        """Each row's place in a shuffle."""
        survey = self.survey
        return folding.places_of(
            survey.hashes, survey.targets, survey.weights, bool(self.classes), not self._is_one_category
        )

    @cached_property
    def _places_in_folds(self) -> np.ndarray:
        if not self._entities:
            return self.places
        hashes = self._entities.hashes(self.survey.hashes, self.seed)
        return folding.places_of_entities(hashes, self.survey.targets if self.classes else None)

    def _means(self, codes: np.ndarray, levels: int) -> tuple[np.ndarray, np.ndarray]:
        targets, weights = self.survey.targets, self.survey.weights
        responses = (targets == each for each in range(self.classes)) if self.classes > 2 else [targets]
        places = self._places_in_folds, self.places
        found = [folding.level_means(codes, levels, each, weights, *places, self.is_spread) for each in responses]
        of_levels, of_rows = map(np.array, zip(*found, strict=True))
        return of_levels, of_rows

    @property
    def can_hold_out(self) -> bool:
        return self.places.max() + 1 >= defaults.FOLDS or bool(np.any(self.is_spread))

    def folds(self, fifths: int) -> Folds:
        """So many fifths of the rows are held out in turn. With 0, one tenth is, which the model can do without."""
        places, weights = self._places_in_folds, self.survey.weights
        parts = defaults.FOLDS if fifths else _FOLDS_OF_A_LARGE_TABLE
        if self._entities:
            parts = min(parts, int(places.max()) + 1)
            if parts < 2:
                raise TooFewRows(2, parts, "holding rows out together", "sets of rows")
        count = min(max(fifths, 1), parts)
        held_out = np.array([folding.held_out(places, weights, self.is_spread, fold, parts) for fold in range(count)])
        if (split := self._split_in_time()) is None:
            return Folds(held_out, np.vstack([weights - held_out, weights]) if fifths else weights - held_out)
        are_earlier, are_latest = split
        latest, earlier = held_out * are_latest, (weights - held_out) * are_earlier
        if not (self._entities and latest.any(axis=1).all() and earlier.any(axis=1).all()):
            latest, earlier = (weights * are_latest)[None], weights * are_earlier
        return Folds(latest, np.vstack([earlier, weights]))

    def _split_in_time(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The rows to learn from, and the latest ones. None with no times, or if they would leave too few rows."""
        times, is_known = self.survey.times.T
        if not len(times):
            return None
        start = np.quantile(times, 1 - _LATEST_SHARE, method="higher")
        are_earlier = is_known < start
        return (are_earlier, times >= start) if are_earlier.mean() >= _LEAST_EARLIER_SHARE else None
