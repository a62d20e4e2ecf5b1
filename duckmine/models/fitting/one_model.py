"""Fits one group's model, on rows in parts wherever they lie. Balancing and self-training serve every classifier."""

from __future__ import annotations

from dataclasses import dataclass, replace
from operator import attrgetter, getitem
from typing import Any, NamedTuple

from duckmine.encode.feature_set import FeatureSet
from duckmine.encode.inputs import LabelSet
from duckmine.models.applying.predictor import Predictor
from duckmine.models.fitting.entities import Entities, entities_of
from duckmine.models.fitting.sample import Sample, Samples, term_hashes
from duckmine.models.inputs.columns import has_target
from duckmine.models.inputs.feature_summary import stacked_summary, summary_of
from duckmine.models.inputs.levels_present import Census, Labelled, census_of, compact, merged, narrowed, places_among
from duckmine.models.inputs.preparation import SPARSE_KINDS, Feature, Preparation
from duckmine.models.inputs.preprocessing import chosen_terms, learn_preprocessing
from duckmine.models.inputs.vocabulary import describe
from duckmine.models.model import Method, Model, all_methods
from duckmine.runtime.errors import TooFewRows, UserError, needs_all_rows
from duckmine.runtime.lazy import np, pa, pc
from duckmine.runtime.parts import Parts

CLASSIFIER_OPTIONS = ("balance", "self_train", "self_train_rounds")


@dataclass
class Recipe:
    """The checked arguments of `train`. `options` has every option of the method, with its default if not given."""

    method: Method
    options: dict[str, Any]
    features: tuple[Feature, ...]
    preprocess: dict[str, Any]
    seed: int
    target: str | None
    has_enum_target: bool = False


def obstacle(recipe: Recipe) -> UserError | None:
    """What keeps this recipe from being trained in passes, if anything."""
    if not recipe.method.works_in_passes:
        others = ", ".join(repr(name) for name, method in all_methods().items() if method.works_in_passes)
        return needs_all_rows(f"method {recipe.method.name!r}", f"use one of {others}")
    if recipe.preprocess.get("impute", "mean") != "mean":
        return needs_all_rows(f"imputing by {recipe.preprocess['impute']!r}", "impute by 'mean'")
    if recipe.options.get("self_train") is not None:
        return needs_all_rows("self_train", "leave it out")
    return None


def fit_model(recipe: Recipe, rows: Labelled) -> Model:
    """Fits a model to rows that are in memory."""
    model = fit_parts(recipe, Parts.of(rows))
    if recipe.options.get("self_train") is None:
        return model
    targets = LabelSet(rows.targets.codes.copy(), rows.targets.levels)
    for _ in range(recipe.options["self_train_rounds"]):
        if not _label_confident_rows(model, rows.features, targets, recipe.options["self_train"]):
            break
        model = fit_parts(recipe, Parts.of(rows._replace(targets=targets)))
    return model


def summarised(model: Model, parts: Parts) -> Model:
    """The model, with the summary of all the rows that it was given. The parts are each `Labelled`."""
    model.preparation.arrays |= summary_of(parts.through(attrgetter("features")), model.preparation).arrays()
    return model


def final_model(recipe: Recipe, rows: Labelled, stack: tuple[int, ...] = ()) -> Model:
    """`fit_model`, for a model that is to be stored. The rows of a stack come member after member."""
    if not stack:
        return summarised(fit_model(recipe, rows), Parts.of(rows))
    summary = stacked_summary(rows.features, recipe.features, stack)  # first, as it often finds the members unlike
    model = fit_prepared(recipe, prepare(recipe, Parts.of(rows), stack))
    model.preparation.arrays |= summary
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


class PreparedRows(NamedTuple):
    """Rows as a method takes them: `given` is a `Sample`, or `Samples`. Only `balance` of the options bears on it."""

    preparation: Preparation
    given: Any
    labels: list[str]
    rows: int
    entities: Entities | None


def fit_parts(recipe: Recipe, parts: Parts) -> Model:
    """For parts that are each `Labelled`."""
    return fit_prepared(recipe, prepare(recipe, parts))


def prepare(recipe: Recipe, parts: Parts, stack: tuple[int, ...] = ()) -> PreparedRows:
    method = recipe.method
    usable = parts.through(_usable, recipe)
    censuses = usable.map(census_of)
    census = merged(censuses)
    if not census.rows or ("impute" in recipe.preprocess and not method.takes_gaps):
        _require_values(recipe, parts, census.rows)
    usable = usable.only([each.rows > 0 for each in censuses])
    terms, idf = chosen_terms(census, recipe.features, recipe.preprocess)
    class_weights = None
    if census.classes and recipe.options["balance"]:
        totals = np.sum(usable.map(_class_totals), axis=0)[census.classes.codes]
        class_weights = totals.sum() / (len(totals) * totals)
    labels = usable.first(_class_names, census.classes.codes) if census.classes else []
    class_ranks = np.argsort(np.argsort(np.array(labels, object))) if recipe.has_enum_target else None
    samples = usable.through(_as_sample, recipe, census._replace(terms=terms), class_weights, class_ranks)
    arrays = describe(_example(samples).features, recipe.features) | idf
    preparation = Preparation(recipe.features, recipe.preprocess, arrays, stack)
    samples = learn_preprocessing(preparation, samples, census)
    given: Any = Samples(samples, _example(samples), census.rows)
    identifiers = given.example.identifiers
    needs_entities = identifiers is not None and (identifiers.given or method.holds_rows_out(recipe.options))
    entities = given.entities = entities_of(given) if needs_entities else None
    if stack:
        given = Samples.of(replace(samples.all_at_once(), stack=stack))
    rows = given.rows
    if not method.works_in_passes:
        given = replace(given.parts.all_at_once(), identifiers=entities and entities.as_given())
        given = _in_value_order(given) if method.needs_order else given
    return PreparedRows(preparation, given, labels, rows, entities)


def fit_prepared(recipe: Recipe, prepared: PreparedRows) -> Model:
    method, (preparation, given, labels, rows, entities) = recipe.method, prepared
    options = {name: value for name, value in recipe.options.items() if name not in CLASSIFIER_OPTIONS}
    parameters = {
        name: _as_stored(array)
        for name, array in method.fit(given, **method.prepared_options(options, preparation)).items()
    }
    if method.task == "clustering":
        labels = [str(cluster) for cluster in range(1, parameters["sizes"].shape[-1] + 1)]
    options = recipe.options
    if entities:
        options = options | {"together": entities.columns}
        parameters["entities"] = np.array([entities.count])
    return Model(method, options, preparation, labels, rows, parameters)


def is_usable(rows: Labelled, recipe: Recipe) -> np.ndarray:
    """Marks the rows that take part in the fit."""
    usable = _has_target(rows, recipe)
    if not recipe.method.takes_gaps and "impute" not in recipe.preprocess:
        usable &= rows.features.complete
    return usable


def _has_target(rows: Labelled, recipe: Recipe) -> np.ndarray:
    return has_target(rows.targets) if recipe.method.has_target else np.ones(len(rows.features), bool)


def _usable(rows: Labelled, recipe: Recipe) -> Labelled:
    """k-means's starting labels become plain numbers."""
    usable = is_usable(rows, recipe)
    if not recipe.method.has_target:
        rows = rows._replace(targets=np.zeros(len(rows.features)) if rows.targets is None else rows.targets.codes)
    return rows if usable.all() else rows.only(usable)


def _count_values(rows: Labelled, recipe: Recipe) -> tuple[list[str], int, np.ndarray]:
    usable = _has_target(rows, recipe)
    return rows.features.names, int(usable.sum()), np.count_nonzero(~np.isnan(rows.features.values[usable]), axis=0)


def _require_values(recipe: Recipe, parts: Parts, usable_rows: int) -> None:
    """Refuse rows of which none is usable, or a column that imputation has nothing to fill from, and name the cause."""
    all_names, counts, present_in_parts = zip(*parts.map(_count_values, recipe), strict=True)
    names, rows, present = all_names[0], sum(counts), np.sum(present_in_parts, axis=0)
    if not rows:
        cause = f"the target {recipe.target!r} has no value"
    elif not present.all():
        cause = f"column {names[present.argmin()]!r} has no value, so leave it out"
    elif usable_rows:
        return
    elif (present == rows).all():
        sparse = [repr(column.name) for column, kind in recipe.features if kind in SPARSE_KINDS]
        cause = f"every row has a missing value in {' or '.join(sparse)}"
    else:
        cause = (
            f"every row has a missing value, most often in column {names[present.argmin()]!r} "
            f"({rows - present.min():,} of {rows:,}), so leave that out or pass preprocess := {{impute: 'median'}}"
        )
    raise TooFewRows(1, 0, f"{cause}: the method")


def _class_totals(rows: Labelled) -> np.ndarray:
    codes, classes = rows.targets.codes, len(rows.targets.levels)
    if rows.weights is None:
        return np.bincount(codes, minlength=classes)
    order = np.argsort(rows.weights)  # for sums in one order
    return np.bincount(codes[order], rows.weights[order], classes)


def _as_sample(
    rows: Labelled, recipe: Recipe, census: Census, class_weights: np.ndarray | None, class_ranks: np.ndarray | None
) -> Sample:
    features = narrowed(rows.features, census.levels, census.terms)
    targets, classes = rows.targets, 0
    weights = np.ones(len(features)) if rows.weights is None else rows.weights
    if census.classes is not None:
        targets = places_among(rows.targets.codes, census.classes.codes, len(rows.targets.levels))
        classes = len(census.classes.codes)
        weights = weights if class_weights is None else weights * class_weights[targets]
    more: dict[str, Any] = {"identifiers": rows.identifiers, "times": rows.times, "class_ranks": class_ranks}
    return Sample(features, targets, weights, classes, recipe.seed, rows.weights, **more)


def _class_names(rows: Labelled, codes: np.ndarray) -> list[str]:
    return rows.targets.levels.take(codes).to_pylist()


def _example(samples: Parts) -> Sample:
    return samples.first(getitem, np.arange(0)) if samples.single is None else samples.single


def _in_value_order(sample: Sample) -> Sample:
    from duckmine.kernels.space.row_order import value_order

    columns = [sample.features.values, sample.targets_by_name]
    if (terms := sample.features.sparse) is not None:
        columns.append(term_hashes(terms) >> 11)  # cut to what a double holds
    return sample[value_order(np.column_stack(columns), sample.seed)]


def _as_stored(array: Any) -> np.ndarray:
    array = np.asarray(array)
    return np.asarray(array, np.float64 if array.dtype.kind == "f" else np.int64, order="C")
