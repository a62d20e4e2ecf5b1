"""Naive Bayes: numbers are Gaussian, categories are counted, and each MAP or text is a multinomial."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, ClassVar

from duckmine.encode.feature_set import FeatureSet
from duckmine.models.fitting.sample import Sample, Samples
from duckmine.models.inputs.preparation import Arrays, require
from duckmine.models.inputs.vocabulary import level_counts_of
from duckmine.models.methods.additive import AdditiveMethod, Summands, first_slots
from duckmine.models.model import Model
from duckmine.plan.kinds import NonNegative
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np, pc

if TYPE_CHECKING:
    from duckmine.kernels.linear.class_moments import ClassMoments

_BLOCK = 65_536
# Without smoothing, this stands in for a probability of 0, as in R's e1071.
_NEVER_SEEN = 0.001
# A class's variance is at least this share of the column's, so that a constant class has a density.
_LEAST_VARIANCE = 1e-9


def _slot_bounds(features: FeatureSet) -> np.ndarray:
    """Where each column's levels begin in the table of counts, then each sparse feature's terms, then the end."""
    first = first_slots(level_counts_of(features))
    if features.terms is None:
        return first
    sizes = pc.value_counts(features.terms["feature"]).field("counts").to_numpy()
    return np.append(first, first[-1] + sizes.cumsum())


def summarize(batch: Sample, bounds: np.ndarray) -> ClassMoments:
    """The step for one batch. `merge_moments` joins the results, and `finish` makes the model of them."""
    from duckmine.kernels.linear.class_moments import ClassMoments, class_moments

    features, columns = batch.features, len(batch.features.names)
    first = np.where(features.categorical, bounds[:columns], -1)
    shape = bounds[-1], batch.members * batch.classes
    moments = class_moments(features.values, first, batch.classes_apart, batch.weights, shape)
    if (sparse := features.sparse) is not None and features.terms is not None:
        for term in sparse.indices[sparse.data < 0][:1]:
            name = features.terms["feature"][term].as_py()
            raise UserError(f"column {name!r} has a negative value, but naive Bayes counts them; use another method")
        rows = np.repeat(np.arange(len(batch)), np.diff(sparse.indptr))
        slots = sparse.indices.astype(np.int64) + bounds[columns]
        np.add.at(
            moments.counts.ravel(), slots * batch.classes + batch.targets[rows], sparse.data * batch.weights[rows]
        )
    if batch.stack:
        return ClassMoments(*(each.reshape(-1, batch.members, batch.classes).swapaxes(0, 1) for each in moments))
    return moments


def _summarize_part(part: Sample, bounds: np.ndarray) -> tuple[ClassMoments, np.ndarray]:
    from duckmine.kernels.linear.class_moments import merge_moments

    cells = int(bounds[-1] + 3 * len(bounds)) * part.classes
    block = max(_BLOCK, cells)
    require_memory(8 * cells * (4 + len(part) // block), "the counts", "use fewer levels, terms or classes")
    return merge_moments(part.in_blocks(lambda batch: summarize(batch, bounds), block)), part.class_weights()


def finish(moments: ClassMoments, class_weights: np.ndarray, bounds: np.ndarray, smoothing: float) -> Arrays:
    """A class with no value in a column takes the column's moments. A constant column gets deviations of 0."""
    from duckmine.kernels.linear.class_moments import pooled

    weight, mean, spread = (each.T[..., None] for each in pooled(moments.weight.T, moments.mean.T, moments.spread.T))
    seen, overall = moments.weight > 0, spread / np.sqrt(np.maximum(weight, 1e-300))
    if ((overall > 0) & (overall <= 1e-300)).any():
        raise OverflowError
    deviations = np.where(seen, moments.spread / np.sqrt(np.maximum(moments.weight, 1e-300)), overall)
    likelihoods = (moments.counts + smoothing) / max(smoothing, 1)
    for start, stop in itertools.pairwise(bounds.tolist()):
        if start < stop:
            own = likelihoods[..., start:stop, :]
            own /= np.maximum(own.sum(axis=-2, keepdims=True), 1e-300)
    return {
        "priors": class_weights / class_weights.sum(axis=-1, keepdims=True),
        "means": np.where(seen, moments.mean, mean),
        "deviations": np.maximum(deviations, overall * _LEAST_VARIANCE**0.5) * (overall > 0),
        "likelihoods": np.where(likelihoods > 0, likelihoods, _NEVER_SEEN),
    }


class NaiveBayes(AdditiveMethod):
    grid: ClassVar = {"smoothing": [0.1, 1, 10]}
    name = "naive_bayes"
    task = "classification"
    takes_gaps = counts_booleans = works_in_passes = True

    def fit(self, samples: Samples, smoothing: NonNegative = 1.0) -> Arrays:
        from duckmine.kernels.linear.class_moments import merge_moments

        bounds = _slot_bounds(samples.example.features)
        moments, class_weights = zip(*samples.parts.map(_summarize_part, bounds), strict=True)
        return finish(merge_moments(moments), np.sum(class_weights, axis=0), bounds, smoothing)

    def check(self, model: Model) -> None:
        counts, classes = model.preparation.level_counts, len(model.labels)
        slots = int(first_slots(counts)[-1]) + len(model.preparation.terms)
        require(model.expect("priors", float, classes) > 0, "a prior is not positive")
        require(np.isfinite(model.expect("means", float, len(counts), classes)), "a mean is not finite")
        require(model.expect("deviations", float, len(counts), classes) >= 0, "a deviation is negative")
        require(model.expect("likelihoods", float, slots, classes) > 0, "a likelihood is not positive")

    def summands(self, model: Model) -> Summands:
        varies = model["deviations"] > 0
        deviations = np.where(varies, model["deviations"], 1)
        weight, offset = varies * 0.5**0.5 / deviations, -np.log(deviations)
        return Summands(True, np.log(model["priors"]), model["means"], weight, offset, np.log(model["likelihoods"]))

    def mean_addends(self, model: Model) -> np.ndarray:
        """Gives each feature's mean addend under the model's own distribution.

        A text is measured against one with no terms.
        """
        summands, priors, counts = self.summands(model), model["priors"], model.preparation.level_counts
        means = np.zeros((*model.stack, len(model.names), len(model.labels)))
        for own in range(len(model.labels)):
            centers, deviations = model["means"][..., own, None], model["deviations"][..., own, None]
            spreads = np.hypot(deviations, centers - summands.center)
            addends = (summands.offset - (spreads * summands.weight) ** 2) * (counts < 0)[:, None]
            means[..., : len(counts), :] += priors[..., own, None, None] * addends
        owners = np.arange(len(counts)).repeat(np.maximum(counts, 0))
        shares = model["likelihoods"][..., : len(owners), :] @ priors[..., None]
        of_levels = shares * summands.table[..., : len(owners), :]
        np.add.at(means.swapaxes(0, -2), owners, of_levels.swapaxes(0, -2))
        return means

    def importance(self, model: Model) -> np.ndarray:
        """The information that an input gives about the class, taking a number's overall spread as Gaussian."""
        priors, likelihoods, first = model["priors"], model["likelihoods"], first_slots(model.preparation.level_counts)
        by_slot = (likelihoods * np.log(likelihoods / (likelihoods @ priors)[:, None])) @ priors
        by_category = np.diff(np.append(0, by_slot.cumsum())[first])
        deviations = np.where(model["deviations"] > 0, model["deviations"], 1)
        shifts = model["means"] - (model["means"] @ priors)[:, None]
        overall = np.hypot.reduce(np.hypot(deviations, shifts) * np.sqrt(priors), axis=1)
        by_number = np.log(overall[:, None] / deviations) @ priors * (model["deviations"][:, 0] > 0)
        return np.maximum(np.append(by_category + by_number, by_slot[first[-1] :]), 0)
