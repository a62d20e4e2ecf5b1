"""Trains on rows that do not fit in memory, in passes over their parts. Steps and their arguments can be pickled."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from duckmine.core.feature_set import FeatureSet
from duckmine.core.inputs import LabelSet
from duckmine.core.parts import InputParts, Parts
from duckmine.models.inputs import has_target
from duckmine.models.method import Sample, all_methods, needs_all_rows
from duckmine.models.model import SPARSE_KINDS, Model, Preparation
from duckmine.models.preprocess import Replay
from duckmine.models.training import Recipe, class_weights, no_usable_rows, with_parameters
from duckmine.models.vocabulary import Recoder, describe
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa, pc
from duckmine.text.counts import Weighting


def _usable(data: dict[str, Any], recipe: Recipe) -> tuple[FeatureSet, Any]:
    features = data["features"]
    targets = data.get("target", np.zeros(len(features)))
    usable = has_target(targets) | (recipe.method.task == "clustering")
    if not recipe.method.takes_gaps and "impute" not in recipe.steps:
        usable &= features.complete
    return (features, targets) if usable.all() else (features[usable], targets[usable])


def _tally(codes: np.ndarray, levels: pa.Array) -> np.ndarray:
    return np.bincount(codes[codes >= 0].astype(np.int64), minlength=len(levels))


class _Census(NamedTuple):
    """How many usable rows have each class, each level of each column (or a value, for a number), and each term."""

    rows: int
    classes: Any
    columns: list[np.ndarray]
    terms: pa.Table | None


def _census(data: dict[str, Any], recipe: Recipe) -> _Census:
    features, targets = _usable(data, recipe)
    columns = [
        np.array([np.count_nonzero(values == values)]) if levels is None else _tally(values, levels)
        for values, levels in zip(features.values.T, features.levels, strict=True)
    ]
    terms = features.terms
    if features.sparse is not None and terms is not None:
        documents = np.bincount(features.sparse.indices, minlength=len(terms))
        terms = terms.append_column("documents", pa.array(documents)).filter(documents > 0)
    classes = _tally(targets.codes, targets.levels) if isinstance(targets, LabelSet) else 0
    return _Census(len(features), classes, columns, terms)


def _present(data: dict[str, Any]) -> tuple[int, np.ndarray]:
    values = data["features"].values
    labelled = values[has_target(data["target"])] if "target" in data else values
    return len(labelled), np.count_nonzero(labelled == labelled, axis=0)


def _merged(parts: list[_Census]) -> _Census:
    rows, classes, columns, tables = zip(*parts, strict=True)
    terms = None
    if tables[0] is not None:
        terms = pa.concat_tables(tables).group_by(["feature", "key"]).aggregate([("documents", "sum")]).sort_by("key")
    return _Census(sum(rows), sum(classes), [np.sum(each, axis=0) for each in zip(*columns, strict=True)], terms)


def _known(example: FeatureSet, census: _Census, recipe: Recipe) -> tuple[Preparation, FeatureSet]:
    """What `preprocess.learn` finds before it imputes and scales, and no rows with those levels and terms."""
    levels = [
        None if known is None else known.filter(count > 0)
        for known, count in zip(example.levels, census.columns, strict=True)
    ]
    example, tables, idf = replace(example, levels=levels), [], []
    for column, kind in recipe.features:
        if kind in SPARSE_KINDS and census.terms is not None:
            own = census.terms.filter(pc.field("feature") == column.name)
            kept, weights = np.arange(len(own)), np.ones(len(own))
            if kind == "text":
                kept, weights = Weighting.from_values(recipe.steps).choose(own["documents_sum"].to_numpy(), census.rows)
            tables.append(own.select(["feature", "key"]).take(kept))
            idf.append(weights)
    if tables:
        from scipy.sparse import csr_array

        example.terms = pa.concat_tables(tables)
        example.sparse = csr_array((0, len(example.terms)))
    arrays = {"idf": np.concatenate(idf)} if "text" in recipe.steps else {}
    return Preparation(recipe.features, recipe.steps, describe(example, recipe.features) | arrays), example


@dataclass
class _Sampler:
    """Makes a part's rows into a `Sample`. `codes` renumbers the classes; `replay` is None if there are no steps."""

    recipe: Recipe
    example: Sample
    recode: Recoder
    replay: Replay | None
    codes: np.ndarray | None
    class_weights: np.ndarray

    def __call__(self, data: dict[str, Any], step: Callable[..., Any], *arguments: Any) -> Any:
        features, targets = _usable(data, self.recipe)
        only, weights = np.zeros(len(features), np.int64), np.ones(len(features))
        if self.replay or self.recode.lookups:
            features = self.recode(features, only)
        if self.replay:
            features = self.replay(features, only)
        if self.codes is not None:
            targets = self.codes[targets.codes]
            weights = self.class_weights[targets] if self.example.classes else weights
        features = replace(features, levels=self.example.features.levels, terms=self.example.features.terms)
        return step(replace(self.example, features=features, targets=targets, weights=weights), *arguments)


@dataclass
class SampleInParts(Sample):
    """Its own arrays have no rows."""

    parts: InputParts
    sampler: _Sampler
    rows: int
    in_memory = False

    def __len__(self) -> int:
        return self.rows

    def map(self, step: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [
            result for results in self.parts.map(self.sampler, _unless_empty, step, arguments) for result in results
        ]

    def derive(self, step: Callable[..., Any]) -> Parts:
        """A pass whose results are kept as parts. Here `step` may get a sample with no rows."""
        return self.parts.derive(self.sampler, step)

    @property
    def example(self) -> Sample:
        return self.sampler.example


def _unless_empty(sample: Sample, step: Callable[..., Any], arguments: tuple) -> list[Any]:
    return [step(sample, *arguments)] if len(sample) else []


def _on_values(sample: Sample, step: Callable[..., Any], *arguments: Any) -> Any:
    return step(sample.features.values, *arguments)


def _learn_steps(sample: SampleInParts, preparation: Preparation, census: _Census) -> None:
    """Add means and scales to `preparation`, and have the sample's rows pass through each step once it is known."""
    from duckmine.kernels.scaling import measure_in_passes

    steps, arrays, is_number = preparation.steps, preparation.arrays, preparation.level_counts < 0
    if "impute" in steps and len(is_number):
        means = measure_in_passes(partial(sample.map, _on_values))[0][0]
        modes = np.array([count[count > 0].argmax() if count.any() else np.nan for count in census.columns])
        arrays["fill"] = np.where(is_number & ~np.isnan(modes), means, modes)[None]
    elif "impute" in steps:
        arrays["fill"] = np.zeros((1, 0))
    sample.sampler.replay = Replay([preparation])
    if steps.get("standardize"):
        center, scale = measure_in_passes(partial(sample.map, _on_values)) if len(is_number) else np.zeros((2, 1, 0))
        arrays["center"] = np.where(is_number & np.isfinite(center[0]), center[0], 0)
        arrays["scale"] = np.where(is_number, scale[0], 1)
        sample.sampler.replay = Replay([preparation])


def obstacle(recipe: Recipe) -> UserError | None:
    """What keeps this recipe from being trained in passes, if anything."""
    if not recipe.method.works_in_passes:
        others = ", ".join(repr(name) for name, method in all_methods().items() if method.works_in_passes)
        return needs_all_rows(f"method {recipe.method.name!r}", f"use one of {others}")
    if recipe.steps.get("impute", "mean") != "mean":
        return needs_all_rows(f"imputing by {recipe.steps['impute']!r}", "impute by 'mean'")
    if recipe.options.get("self_train") is not None:
        return needs_all_rows("self_train", "leave it out")
    return None


def fit_in_passes(recipe: Recipe, parts: InputParts) -> Model:
    """The model that `fit_model` would give."""
    if refusal := obstacle(recipe):
        raise refusal
    census = _merged(parts.map(_census, recipe))
    example, target = parts.example["features"], parts.example.get("target")
    empty = np.array([not count.any() for count in census.columns], bool) & (not recipe.method.takes_gaps)
    if not census.rows or empty.any():
        rows, present = zip(*parts.map(_present), strict=True)
        raise no_usable_rows(recipe, example.names, sum(rows), np.sum(present, axis=0))
    preparation, example = _known(example, census, recipe)
    model, codes = Model(recipe.method, recipe.options, preparation, [], census.rows, {}), None
    if isinstance(target, LabelSet):
        codes = np.append(np.cumsum(census.classes > 0) - 1, -1)
    weights = np.ones(0)
    if recipe.method.task == "classification":
        model.labels = parts.example["target"].levels.filter(census.classes > 0).to_pylist()
        weights = class_weights(census.classes[census.classes > 0], recipe)
    blank = example, np.zeros(0), np.zeros(0), len(model.labels), recipe.seed
    sampler = _Sampler(recipe, Sample(*blank), Recoder([preparation]), None, codes, weights)
    sample = SampleInParts(*blank, parts, sampler, census.rows)
    if recipe.steps:
        _learn_steps(sample, preparation, census)
    return with_parameters(model, sample)
