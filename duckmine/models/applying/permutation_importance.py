"""Permutation importance (Breiman, 2001): how much worse a model does once a feature's values are shuffled."""

from __future__ import annotations

from dataclasses import replace
from itertools import product

from duckmine.encode.arrow import Columns
from duckmine.encode.feature_set import FeatureSet, width_at
from duckmine.models.applying.predictor import Predictor
from duckmine.models.fitting.sample import feature_hashes
from duckmine.models.fitting.validation import regression_loss
from duckmine.models.format.reading import ModelTable
from duckmine.models.inputs.levels_present import compact
from duckmine.models.inputs.new_rows import Reader, possible_features
from duckmine.models.inputs.preparation import SPARSE_KINDS, Feature, Preparation
from duckmine.models.inputs.vocabulary import Lookup, terms_of
from duckmine.models.model import Model
from duckmine.plan.matching import Pair
from duckmine.plan.schema import Column, Table
from duckmine.runtime.errors import TooFewRows, UserError
from duckmine.runtime.job import wait_for_memory
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.side_by_side import parallel_groups

_ROWS_IN_ALL_REPEATS, _LEAST_REPEATS, _MOST_REPEATS = 50_000, 1, 10
_VALUES_IN_ALL_REPEATS = 200_000_000
_COPIES_IN_A_SHUFFLE = 3
_BATCHES = 20  # of rows, whose differences give the standard error


def features_and_targets(reference: Table, model: ModelTable) -> tuple[Feature, ...]:
    """What the reference sends. Planning does not know the target, so every other column goes as it might be read."""
    features = {reference.find(column.name) for column, _ in model.features}
    return (*model.features, *possible_features([column for column in reference.columns if column not in features]))


def _actual(function: str, reference: Table, expected: tuple[Feature, ...], model: Model, rows: pa.Table) -> np.ndarray:
    """The target's values, or the places of its classes among the model's. NaN where it is missing."""
    column = reference.find(model.target or "")
    if column is None:
        raise UserError(f"reference {reference.name!r} lacks the model's target {model.target!r}; add that column")
    target = Feature(column, "category" if model.labels else "number")
    if target not in expected:
        raise UserError(
            f"the target {column.name!r} is {column.short_type} in reference; cast it as it was in training"
        )
    read = Reader(function, reference, expected, Preparation((target,), {}, {})).of_table(rows)
    values = read.values[:, 0]
    if model.labels:
        lookup = Lookup([model.labels], Pair(column, Column(column.name, model.classes.type), "the model"))
        codes = values[~np.isnan(values)].astype(np.int64)
        values[~np.isnan(values)] = lookup.find(read.levels[0], codes, np.zeros(len(codes), np.int64))
        if len(codes) and not (values >= 0).any():
            raise UserError(
                f"no value of {column.name!r} in reference is a class of the model; spell them as in training"
            )
    return values


def _loss(model: Model, actual: np.ndarray, outputs: np.ndarray) -> float:
    """The mean squared error, for classes and clusters that of their shares; or boosting's own loss."""
    if not model.labels:
        own = regression_loss(model, actual, np.ones(len(actual)), outputs[:, 0])
        return float(np.mean((outputs[:, 0] - actual) ** 2)) if own is None else own
    places = np.arange(len(model.labels))
    shares = outputs if model.method.has_target else places == outputs.argmax(axis=1)[:, None]
    return float(((shares - 1.0 * (places == actual[:, None])) ** 2).sum(axis=1).mean())


def _shuffled(features: FeatureSet, feature: Feature, order: np.ndarray) -> FeatureSet:
    name = feature.column.name
    if feature.kind in SPARSE_KINDS:
        from scipy.sparse import hstack

        sparse, own = features.sparse, terms_of(features, feature)
        assert sparse is not None
        return replace(
            features, sparse=hstack([sparse[:, : own.start], sparse[:, own][order], sparse[:, own.stop :]], "csr")
        )
    first = features.names.index(name if feature.kind != "vector" else f"{name}[1]")
    columns, values = slice(first, first + width_at(features.names, first, name)), features.values.copy()
    values[:, columns] = values[order, columns]
    return replace(features, values=values, complete=features.complete & ~np.isnan(values[:, columns]).any(axis=1))


def _repeats(rows: int, features: int) -> int:
    """Shuffling each feature once scores all of them again, so the work grows with the square of their number."""
    affordable = min(_ROWS_IN_ALL_REPEATS // rows, _VALUES_IN_ALL_REPEATS // (rows * features**2))
    return min(max(affordable, _LEAST_REPEATS), _MOST_REPEATS)


def permutation_importance(
    function: str, reference: Table, table: ModelTable, model: Model, rows: pa.Table, seed: int
) -> Columns:
    """On the `rows` of the reference that the model can score. A model with no target is held to its own answers."""
    expected, predictor = features_and_targets(reference, table), Predictor([model], reference)
    features = Reader(function, reference, expected, model.preparation).of_table(rows)
    answered, outputs = predictor(features, np.zeros(len(features), np.int64))
    if model.method.has_target:
        actual = _actual(function, reference, expected, model, rows)[answered]
    else:
        actual = 1.0 * outputs.argmax(axis=1) if model.labels else outputs[:, 0]
    kept = np.flatnonzero(~np.isnan(actual))
    if len(kept) < 2:
        raise TooFewRows(2, len(kept), "reference")
    features = compact(features[np.flatnonzero(answered)[kept]])
    random = np.random.default_rng(seed)
    order = random.permutation(np.lexsort([actual[kept], feature_hashes(features, seed)]))
    features, actual, outputs = features[order], actual[kept][order], outputs[kept][order]

    declared = model.preparation.features
    repeats = _repeats(len(actual), len(declared))
    batches = np.array_split(np.arange(len(actual)), min(_BATCHES, len(actual)))

    def losses_of(outputs: np.ndarray) -> np.ndarray:
        return np.array([_loss(model, actual[rows], outputs[rows]) for rows in batches])

    def losses_after(shuffle: tuple[np.ndarray, Feature]) -> np.ndarray:
        order, feature = shuffle
        wait_for_memory(_COPIES_IN_A_SHUFFLE * (features.values.nbytes + outputs.nbytes))
        answered, found = predictor(_shuffled(features, feature, order), np.zeros(len(actual), np.int64))
        changed = outputs.copy()
        changed[answered] = found
        return losses_of(changed)

    shuffles = list(product([random.permutation(len(actual)) for _ in range(repeats)], declared))
    losses = np.array(parallel_groups(losses_after, shuffles, [len(actual)] * len(shuffles)))
    by_batch = ((losses - losses_of(outputs)) / repeats).reshape(repeats, len(declared), -1).sum(axis=0)
    rises = np.average(by_batch, axis=1, weights=list(map(len, batches)))
    ranked = np.argsort(-(rises / (abs(rises).max() or 1)).round(10), kind="stable")
    return {
        "feature": [declared[index].column.name for index in ranked],
        "importance": rises.clip(0)[ranked] / (rises.clip(0).sum() or 1),
        "loss_increase": rises[ranked],
        "std_error": by_batch.std(axis=1, ddof=1)[ranked] / np.sqrt(len(batches)),
    }
