"""Fits one group's model. Class balancing and self-training are here, for every classifier."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from duckmine.core.feature_set import FeatureSet
from duckmine.core.inputs import LabelSet
from duckmine.models.inputs import has_target
from duckmine.models.method import Method, Sample
from duckmine.models.model import SPARSE_KINDS, Feature, Model
from duckmine.models.predicting import Predictor
from duckmine.models.preprocess import learn
from duckmine.models.vocabulary import compact, renumber
from duckmine.runtime.errors import TooFewRows
from duckmine.runtime.job import checkpoint
from duckmine.runtime.lazy import np, pa, pc

CLASSIFIER_OPTIONS = ("balance", "self_train", "self_train_rounds")


@dataclass
class Recipe:
    """The checked arguments of `train`. `options` has every option of the method, with its default if not given."""

    method: Method
    options: dict[str, Any]
    features: tuple[Feature, ...]
    steps: dict[str, Any]
    seed: int
    target: str | None


def fit_model(recipe: Recipe, features: FeatureSet, targets: Any) -> Model:
    """`targets` are floats with NaN for gaps, or a `LabelSet`; for clustering, starting labels or None."""
    model = _fit_labelled(recipe, features, targets)
    if recipe.options.get("self_train") is None:
        return model
    targets = LabelSet(targets.codes.copy(), targets.levels)
    for _ in range(recipe.options["self_train_rounds"]):
        checkpoint()
        if not _label_confident_rows(model, features, targets, recipe.options["self_train"]):
            break
        model = _fit_labelled(recipe, features, targets)
    return model


def codes_of(model: Model, targets: LabelSet) -> np.ndarray:
    """The code in `targets` of each of the model's classes."""
    return pc.index_in(pa.array(model.labels, targets.levels.type), targets.levels).to_numpy()


def _label_confident_rows(model: Model, features: FeatureSet, targets: LabelSet, threshold: float) -> bool:
    """Give unlabelled rows the class that the model is sure enough of, and say whether there were any."""
    unlabelled = np.flatnonzero(targets.codes < 0)
    answered, probabilities = Predictor([model])(compact(features[unlabelled]), np.zeros(len(unlabelled), np.int64))
    confident = probabilities.max(axis=1) >= threshold
    targets.codes[unlabelled[answered][confident]] = codes_of(model, targets)[probabilities[confident].argmax(axis=1)]
    return bool(confident.any())


def _fit_labelled(recipe: Recipe, features: FeatureSet, targets: Any) -> Model:
    method = recipe.method
    if method.task == "clustering":
        targets = np.zeros(len(features)) if targets is None else targets.codes
    usable = has_target(targets)
    if not method.takes_gaps:
        # Imputation fills every column that has a value.
        fillable = "impute" in recipe.steps and not np.isnan(features.values[usable]).all(axis=0).any()
        usable &= features.complete | fillable
    if not usable.any():
        labelled = features.values[has_target(targets)]
        raise no_usable_rows(recipe, features.names, len(labelled), np.count_nonzero(labelled == labelled, axis=0))
    if not usable.all():
        features, targets = features[usable], targets[usable]
    preparation, features = learn(features, recipe.features, recipe.steps)
    model = Model(method, recipe.options, preparation, [], len(features), {})
    if isinstance(targets, LabelSet):
        used, codes = renumber(targets.codes, len(targets.levels))
        model.labels, targets = targets.levels.take(used).to_pylist(), codes
    weights = np.ones(len(targets))
    if recipe.options.get("balance"):
        weights = class_weights(np.bincount(targets), recipe)[targets]
    sample = Sample(features, targets, weights, len(model.labels), recipe.seed)
    return with_parameters(model, _in_value_order(sample) if method.needs_order else sample)


def no_usable_rows(recipe: Recipe, names: list[str], rows: int, present: np.ndarray) -> TooFewRows:
    """`rows` have a target, and `present` counts those of them that have a value in each column."""
    if not rows:
        return TooFewRows(1, 0, f"the target {recipe.target!r} has no value: the method")
    if (present == rows).all():
        names = [repr(column.name) for column, kind in recipe.features if kind in SPARSE_KINDS]
        return TooFewRows(1, 0, f"every row has a missing value in {' or '.join(names)}: the method")
    worst = present.argmin()
    if not present[worst]:
        return TooFewRows(1, 0, f"column {names[worst]!r} has no value, so leave it out: the method")
    cause = (
        f"every row has a missing value, most often in column {names[worst]!r} ({rows - present[worst]:,} of {rows:,})"
    )
    return TooFewRows(1, 0, f"{cause}, so leave that out or pass preprocess := {{impute: 'median'}}: the method")


def class_weights(counts: np.ndarray, recipe: Recipe) -> np.ndarray:
    """The weight of a row of each class."""
    return counts.sum() / (len(counts) * counts) if recipe.options["balance"] else np.ones(len(counts))


def with_parameters(model: Model, sample: Sample) -> Model:
    own = {name: value for name, value in model.options.items() if name not in CLASSIFIER_OPTIONS}
    model.parameters = {name: _as_stored(array) for name, array in model.method.fit(sample, **own).items()}
    if model.method.task == "clustering":
        model.labels = [str(cluster) for cluster in range(1, len(model["sizes"]) + 1)]
    return model


def _in_value_order(sample: Sample) -> Sample:
    from duckmine.kernels.row_order import row_hashes, value_order

    columns, terms = [sample.features.values, sample.targets], sample.features.sparse
    if terms is not None:
        # A row's terms count as the sum of their hashes, cut to what a double holds.
        sums = np.pad(row_hashes(np.column_stack([terms.indices, terms.data]), 0).cumsum(), (1, 0))
        columns.append(np.diff(sums[terms.indptr]) >> 11)
    return sample[value_order(np.column_stack(columns), sample.seed)]


def _as_stored(array: Any) -> np.ndarray:
    array = np.asarray(array)
    return np.asarray(array, np.float64 if array.dtype.kind == "f" else np.int64, order="C")
