"""Fits gradient-boosted trees to a sample: from its passes to the arrays of a model."""

from __future__ import annotations

from typing import Any

from duckmine.kernels.boosting import defaults, losses, storing
from duckmine.kernels.boosting.sequence import BoostingProblem, Sequence, bytes_of_sequence, joined
from duckmine.kernels.boosting.state import Nodes, TreeSettings
from duckmine.kernels.boosting.stopping import Fitted, Validation
from duckmine.models.boosting.binned_sample import BinnedSample
from duckmine.models.fitting.sample import Samples
from duckmine.models.inputs.preparation import Arrays
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import current_job, require_memory
from duckmine.runtime.lazy import np

_KINDS = {"squared": losses.SQUARED, "absolute": losses.PINBALL, "quantile": losses.PINBALL, "poisson": losses.POISSON}


def _loss_of(sample: BinnedSample, name: str, quantile: float) -> losses.Loss:
    if sample.classes > 1:
        return losses.Loss(losses.LOGISTIC if sample.classes == 2 else losses.SOFTMAX)
    if name == "poisson" and not sample.survey.targets.min() >= 0 < sample.survey.targets.max():
        raise UserError("the loss 'poisson' needs a target of 0 or more that is not always 0; use another loss")
    return losses.Loss(_KINDS[name], quantile)


def fit_boosting(
    samples: Samples, rounds: int | None, given: dict[str, Any], loss_name: str, quantile: float
) -> Arrays:
    """`given` has the `TreeSettings` that the user chose."""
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
    problem = BoostingProblem(
        binned=sample.columns.binned,
        loss=loss,
        targets=targets.astype(float),
        weights=np.zeros(0) if (weights == 1).all() else weights / typical,
        start=start,
        draws=draws.astype(np.uint64),
        fineness=losses.fineness_of(loss, targets),
    )
    usual_weight = float(np.median(weights)) if len(problem.weights) else 1.0
    a_row = min(usual_weight, 1.0) if rounds or np.any(sample.is_spread) else usual_weight

    def completed(default: TreeSettings) -> TreeSettings:
        if np.any(sample.is_spread):  # a row that stands for many is too much to leave out, and needs no smoothing
            default = default._replace(row_share=1.0, smoothing=0.0)
        chosen = default._replace(min_leaf=default.min_leaf * a_row, l2=default.l2 * a_row)._replace(**given)
        return chosen._replace(min_leaf=chosen.min_leaf / typical, l2=chosen.l2 / typical)

    columns = sample.with_level_runs or sample.columns
    if rounds is None and sample.can_hold_out:
        candidates = dict.fromkeys(map(completed, defaults.candidates(sample.rows, problem.cells * sample.outputs)))
        grown, figures = _stopped(sample, problem, list(candidates), typical, "learning_rate" not in given)
    else:
        settings = completed(defaults.with_rounds(np.sort(weights).sum() / a_row))
        grown = _grown(sample, problem._replace(binned=columns.binned), settings, rounds or 1)
        figures = np.array([1, rounds or 1, settings.learning_rate, np.nan])
    if loss.kind in (losses.SQUARED, losses.PINBALL):
        grown.nodes["value"] *= unit
    with np.errstate(over="ignore"):
        figures[-1] *= np.float64(unit) ** 2 if loss.kind == losses.SQUARED else unit * (1 + (loss_name == "absolute"))
    arrays = {"gains": storing.gains_of(grown, columns.features, sample.width), "figures": figures}
    grown, baseline, level_means = _in_order_of_classes(grown, baseline, sample, samples.example.class_ranks)
    if len(sample.survey.counts):
        arrays["covers"] = np.maximum(grown.nodes["weight"], 0).astype(np.float32)  # its last digits depend on threads
    trees = storing.as_trees(grown, *columns)
    grains, grain = storing.in_grains(trees)
    return trees._replace(values=grains * grain)._asdict() | {"baseline": baseline, "level_means": level_means} | arrays


def _in_order_of_classes(
    grown: Nodes, baseline: np.ndarray, sample: BinnedSample, class_ranks: np.ndarray | None
) -> tuple[Nodes, np.ndarray, np.ndarray]:
    """The trees output after output, with their baselines and level means. They were grown in order of rank."""
    ranks = np.arange(sample.outputs) if class_ranks is None or sample.outputs == 1 else class_ranks
    if class_ranks is not None and class_ranks.tolist() == [1, 0]:
        grown.nodes["value"] *= -1
        baseline = -baseline
    return storing.by_output(grown, np.argsort(ranks)), baseline[ranks], sample.level_means[ranks]


def _grown(sample: BinnedSample, problem: BoostingProblem, settings: TreeSettings, rounds: int) -> Nodes:
    """Grows one sequence on all rows."""
    require_memory(bytes_of_sequence(problem, settings), "boosting", "use fewer rows, features or leaves")
    require_memory(400 * rounds * sample.outputs, f"a model of {rounds:,} rounds", "lower rounds")
    sequence = Sequence(problem, settings, problem.weights, sample.seed, current_job().threads)
    sequence.grow_to(rounds, settings.learning_rate)
    return sequence.trees(rounds)


def _stopped(
    sample: BinnedSample,
    problem: BoostingProblem,
    candidates: list[TreeSettings],
    typical: float,
    may_hasten: bool,
) -> tuple[Nodes, np.ndarray]:
    """The trees of the blend, and its `FIGURES`, of which the rounds and the rate are those of its largest part.

    Any two sets of a large category's levels fit noise well, so only one more candidate splits them so.
    """
    folds = sample.folds(defaults.held_out_folds(sample.rows, problem.cells * sample.outputs))
    validation = Validation(problem, folds.held_out / typical, folds.learned / typical)
    trials = [(problem.binned, settings) for settings in candidates]
    if sample.with_level_runs:
        trials.append((sample.with_level_runs.binned, candidates[0]))
    fitted: list[Fitted] = []
    for number, (binned, settings) in enumerate(trials):
        rival = min(fitted, key=lambda each: each.loss, default=None)
        fitted.append(validation.fit(binned, settings, sample.seed + number * len(folds.learned), may_hasten, rival))

    shares, loss = validation.blend(fitted)
    sequences = []
    for share, candidate in zip(shares, fitted, strict=True):
        if share:
            candidate.trees.nodes["value"] *= share
            candidate.trees.cuts["gain"] *= share
            sequences.append(candidate.trees)
    largest = fitted[shares.argmax()]
    return joined(sequences), np.array([len(sequences), largest.rounds, largest.settings.learning_rate, loss])
