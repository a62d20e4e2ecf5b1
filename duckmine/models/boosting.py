"""Fits gradient-boosted trees to a sample: from its passes to the arrays of a model."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from duckmine.kernels.boosting import defaults, folding, losses, storing
from duckmine.kernels.boosting.sequence import Problem, Sequence, bytes_of_sequence, joined
from duckmine.kernels.boosting.state import Nodes, Settings
from duckmine.kernels.boosting.stopping import Fitted, Validation
from duckmine.models.binning import columns_of, large_categories, survey_of
from duckmine.models.preparation import Arrays
from duckmine.models.sample import Samples
from duckmine.models.stored_trees import MOST_CLASSES
from duckmine.models.vocabulary import level_counts_of
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import current_job, require_memory
from duckmine.runtime.lazy import np

_FOLDS_OF_A_LARGE_TABLE = 10  # of which only the first is held out
_KINDS = {"squared": losses.SQUARED, "absolute": losses.PINBALL, "quantile": losses.PINBALL, "poisson": losses.POISSON}


class BinnedSample:
    """All that does not depend on the options, so that candidates can share it."""

    def __init__(self, samples: Samples) -> None:
        self.classes, self.seed, self.rows = samples.example.classes, samples.example.seed, samples.rows
        if self.classes > MOST_CLASSES:
            raise UserError(f"the target has {self.classes:,} classes, over a tree's {MOST_CLASSES:,}; merge some")
        self.outputs = self.classes if self.classes > 2 else 1
        features = samples.example.features
        self._is_one_category = features.sparse is None and features.categorical.tolist() == [True]
        self.survey = survey = survey_of(samples)
        self.is_spread = bool(len(survey.counts)) and folding.stand_for_many(
            survey.hashes, survey.counts, defaults.FOLDS
        )
        levels = level_counts_of(features)[large_categories(samples.example)]
        require_memory(16 * self.rows * self.outputs * len(levels), "the means of large categories", "leave some out")
        means = [self._means(codes, count) for codes, count in zip(survey.codes.T, levels, strict=True)]
        self.level_means = np.hstack([np.zeros((self.outputs, 0)), *(of_levels for of_levels, _ in means)])
        total = survey.counts.sum() if len(survey.counts) else self.rows
        most_bins = defaults.most_bins(int(min(max(total, self.rows), 2**40)))
        self.columns = columns_of(samples, survey.hashes, [of_rows for _, of_rows in means], most_bins)
        self.width = len(features.names) + (0 if features.sparse is None else features.sparse.shape[1])

    @cached_property
    def places(self) -> np.ndarray:
        targets, weights, _, hashes, _ = self.survey
        return folding.places_of(hashes, targets, weights, bool(self.classes), not self._is_one_category)

    def _means(self, codes: np.ndarray, levels: int) -> tuple[np.ndarray, np.ndarray]:
        targets, weights = self.survey.targets, self.survey.weights
        responses = (targets == each for each in range(self.classes)) if self.classes > 2 else [targets]
        found = [folding.level_means(codes, levels, each, weights, self.places, self.is_spread) for each in responses]
        of_levels, of_rows = map(np.array, zip(*found, strict=True))
        return of_levels, of_rows

    def held_out(self, folds: int, count: int) -> np.ndarray:
        """The weights of the first `count` folds."""
        return np.array(
            [folding.held_out(self.places, self.survey.weights, self.is_spread, f, folds) for f in range(count)]
        )


def _loss_of(sample: BinnedSample, name: str, quantile: float) -> losses.Loss:
    if sample.classes > 1:
        return losses.Loss(losses.LOGISTIC if sample.classes == 2 else losses.SOFTMAX)
    if name == "poisson" and not sample.survey.targets.min() >= 0 < sample.survey.targets.max():
        raise UserError("the loss 'poisson' needs a target of 0 or more that is not always 0; use another loss")
    return losses.Loss(_KINDS[name], quantile)


def fit_boosting(
    samples: Samples, rounds: int | None, given: dict[str, Any], loss_name: str, quantile: float
) -> Arrays:
    """`given` has the `Settings` that the user chose."""
    sample = samples.shared(BinnedSample)
    loss, targets, weights = _loss_of(sample, loss_name, quantile), sample.survey.targets, sample.survey.weights
    baseline, unit = losses.start_of(loss, targets, weights, sample.classes * (sample.classes > 1))
    start = baseline
    if loss.kind == losses.POISSON:
        targets, start = targets / unit, np.zeros(1)
    elif loss.kind in (losses.SQUARED, losses.PINBALL):
        targets, start = (targets - baseline) / unit, np.zeros(1)
    # The kernels hold gradients in float32, so weights are brought near 1, and what is counted in them too.
    typical = 2.0 ** np.round(np.log2(weights.max()))
    draws = sample.places if rounds is None or given.get("row_share", 1) < 1 else np.zeros(0)
    problem = Problem(
        binned=sample.columns.binned,
        loss=loss,
        targets=targets.astype(float),
        weights=np.zeros(0) if (weights == 1).all() else weights / typical,
        start=start,
        draws=draws.astype(np.uint64),
    )
    usual_weight = float(np.median(weights)) if len(problem.weights) else 1.0
    a_row = min(usual_weight, 1.0) if rounds or np.any(sample.is_spread) else usual_weight

    def completed(default: Settings) -> Settings:
        if np.any(sample.is_spread):  # a row that stands for many is too much to leave out
            default = default._replace(row_share=1.0)
        chosen = default._replace(min_leaf=default.min_leaf * a_row, l2=default.l2 * a_row)._replace(**given)
        return chosen._replace(min_leaf=chosen.min_leaf / typical, l2=chosen.l2 / typical)

    if rounds is None and sample.places.max() + 1 >= defaults.FOLDS:
        candidates = list(
            dict.fromkeys(map(completed, defaults.candidates(sample.rows, problem.cells * sample.outputs)))
        )
        grown, figures = _stopped(sample, problem, candidates, typical, "learning_rate" not in given)
    else:
        grown, figures = _grown(
            sample, problem, completed(defaults.with_rounds(np.sort(weights).sum() / a_row)), rounds or 1
        )
    if loss.kind in (losses.SQUARED, losses.PINBALL):
        grown.nodes["value"] *= unit
    grown.nodes["value"] += 0.0  # no step is -0
    with np.errstate(over="ignore"):
        figures[-1] *= np.float64(unit) ** 2 if loss.kind == losses.SQUARED else unit * (1 + (loss_name == "absolute"))
    columns = sample.columns
    return storing.as_trees(storing.by_output(grown, sample.outputs), *columns)._asdict() | {
        "baseline": baseline,
        "level_means": sample.level_means,
        "gains": storing.gains_of(grown, columns.features, sample.width),
        "figures": figures,
    }


def _grown(sample: BinnedSample, problem: Problem, settings: Settings, rounds: int) -> tuple[Nodes, np.ndarray]:
    require_memory(bytes_of_sequence(problem, settings), "boosting", "use fewer rows, features or leaves")
    require_memory(400 * rounds * sample.outputs, f"a model of {rounds:,} rounds", "lower rounds")
    sequence = Sequence(problem, settings, problem.weights, sample.seed, current_job().threads)
    sequence.grow_to(rounds, settings.learning_rate)
    return sequence.trees(rounds), np.array([1, rounds, settings.learning_rate, np.nan])


def _stopped(
    sample: BinnedSample, problem: Problem, candidates: list[Settings], typical: float, may_hasten: bool
) -> tuple[Nodes, np.ndarray]:
    """The trees of the blend, and its `FIGURES`, of which the rounds and the rate are those of its largest part."""
    has_folds = defaults.has_folds(sample.rows, problem.cells * sample.outputs)
    held_out = (
        sample.held_out(defaults.FOLDS, defaults.FOLDS) if has_folds else sample.held_out(_FOLDS_OF_A_LARGE_TABLE, 1)
    )
    validation = Validation(problem, held_out / typical)
    fitted: list[Fitted] = []
    for number, settings in enumerate(candidates):
        rival = min(fitted, key=lambda each: each.loss, default=None)
        fitted.append(validation.fit(settings, sample.seed + number * defaults.FOLDS, may_hasten, rival))
    shares, loss = validation.blend(fitted)
    sequences = []
    for share, candidate in zip(shares, fitted, strict=True):
        for trees in candidate.trees if share else ():
            trees.nodes["value"] *= share / len(candidate.trees)
            trees.cuts["gain"] *= share
            sequences.append(trees)
    largest = fitted[shares.argmax()]
    return joined(sequences), np.array([len(sequences), largest.rounds, largest.settings.learning_rate, loss])
