"""The argument `preprocess`: steps that are learned from training rows, and replayed on any rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from duckmine.encode.feature_set import FeatureSet
from duckmine.models.fitting.sample import Sample
from duckmine.models.inputs.imputing import IMPUTE_METHODS, Imputer, check_imputation, learn_imputation
from duckmine.models.inputs.levels_present import Census
from duckmine.models.inputs.preparation import SPARSE_KINDS, Arrays, Feature, Preparation, expect, require
from duckmine.plan.kinds import Choice, Count, as_names, wrong
from duckmine.plan.signatures import kind_of
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa, pc
from duckmine.runtime.parts import Parts
from duckmine.runtime.stacks import equal_offsets
from duckmine.text.counts import TEXT_KEYS, Weighting
from duckmine.text.options import NO_CALL, TextOptions

_KEYS = ("log", "impute", "k", "standardize", "text", *TEXT_KEYS)


def as_struct(name: str, value: Any, keys: Sequence[str], owner: str) -> dict[str, Any]:
    """A struct argument with its keys in lower case and its NULL members left out."""
    if not isinstance(value, dict | None):
        raise wrong(name, "a struct, such as {name: value}", value)
    members = {key.lower(): member for key, member in (value or {}).items()}
    for key in sorted(members.keys() - set(keys)):
        raise UserError(f"{name} has the unknown key {key!r}; {owner} takes {', '.join(keys)}")
    return {key: member for key, member in members.items() if member is not None}


def checked_preprocess(value: Any) -> dict[str, Any]:
    preprocess = as_struct("preprocess", value, _KEYS, "it")
    if "impute" in preprocess:
        preprocess["impute"] = Choice(*IMPUTE_METHODS).check("impute", preprocess["impute"], NO_CALL)
    if preprocess.get("impute") == "knn":
        preprocess["k"] = kind_of(Count).check("k", preprocess.get("k", 10), NO_CALL)
    elif "k" in preprocess:
        raise UserError("preprocess has k, which goes with impute: 'knn'; add that or leave k out")
    kind_of(bool).check("standardize", preprocess.get("standardize", False), NO_CALL)
    if "log" in preprocess:
        preprocess["log"] = as_names("log", preprocess["log"])
    if "text" in preprocess:
        preprocess["text"] = as_names("text", preprocess["text"])
        if not preprocess["text"]:
            raise wrong("text", "a column name, or a list of them", [])
        TextOptions.from_values(preprocess)  # both only for their checks
        Weighting.from_values(preprocess)
    elif stray := preprocess.keys() & set(TEXT_KEYS):
        raise UserError(f"preprocess has {min(stray)}, which goes with text; name the column, as in {{text: 'body'}}")
    return preprocess


def serves_stacks(preprocess: dict[str, Any]) -> bool:
    return preprocess.keys() <= {"log", "standardize"}


def chosen_terms(
    census: Census, features: tuple[Feature, ...], preprocess: dict[str, Any]
) -> tuple[pa.Table | None, Arrays]:
    """The terms that are neither too rare nor too common, and for a text their `idf`. A MAP keeps all its keys."""
    if census.terms is None:
        return None, {}
    tables, all_idf = [], []
    for column, kind in (feature for feature in features if feature.kind in SPARSE_KINDS):
        own = census.terms.filter(pc.equal(census.terms["feature"], column.name))
        kept, idf = np.arange(len(own)), np.ones(len(own))
        if kind == "text":
            kept, idf = Weighting.from_values(preprocess).choose(own["documents"].to_numpy(), census.rows)
        tables.append(own.select(["feature", "key"]).take(kept))
        all_idf.append(idf)
    return pa.concat_tables(tables), {"idf": np.concatenate(all_idf)} if "text" in preprocess else {}


def learn_preprocessing(preparation: Preparation, samples: Parts, census: Census) -> Parts:
    """Add the fills and scales to `preparation`, and give the samples once they are prepared."""
    from duckmine.kernels.space import scaling

    preprocess, arrays = preparation.preprocess, preparation.arrays
    if not preprocess:
        return samples
    is_number = preparation.level_counts < 0

    def measure(parts: Parts) -> Any:
        values = parts.through(attrgetter("features.values"))
        return scaling.measure_parts(values) if len(is_number) else np.zeros((2, 1, 0))

    logged = samples.through(_logged, preparation.logged) if preparation.logged and "impute" in preprocess else samples
    if preprocess.get("impute") == "mean":
        arrays["fill"] = measure(logged)[0]
        arrays["fill"][np.isinf(arrays["fill"])] = np.nan
        for column, (_, counts) in census.levels.items():
            arrays["fill"][0, column] = counts.argmax() if len(counts) else np.nan
    elif "impute" in preprocess:
        arrays |= learn_imputation(logged.all_at_once().features.values, preparation.level_counts, preprocess["impute"])
    samples = samples.through(_replayed, Replay([preparation]))
    if not preprocess.get("standardize"):
        return samples
    if preparation.stack:
        values = samples.all_at_once().features.values
        center, scale = scaling.measure(values, equal_offsets(len(values), preparation.stack), is_number, False)
    else:
        (center,), (scale,) = measure(samples)
    arrays["center"] = np.where(is_number & np.isfinite(center), center, 0)
    arrays["scale"] = np.where(is_number, scale, 1)
    return samples.through(_standardized, arrays["center"], arrays["scale"])


def _take_logarithms(features: FeatureSet, columns: list[int]) -> None:
    """Takes the columns' logarithms in place. `log1p` would round otherwise than the model's SQL does."""
    for column in columns:
        values = features.values[:, column]
        for value in values[values <= -1][:1]:
            raise UserError(
                f"column {features.names[column]!r} has the value {value:g}, but the step log needs values above -1; "
                "filter those rows out or make them NULL"
            )
        values[:] = np.log(1 + values)


def _logged(sample: Sample, columns: list[int]) -> Sample:
    features = replace(sample.features, values=sample.features.values.copy())
    _take_logarithms(features, columns)
    return replace(sample, features=features)


def _replayed(sample: Sample, replay: Replay) -> Sample:
    features = replace(sample.features, values=sample.features.values.copy())
    return replace(sample, features=replay(features, np.zeros(len(sample), np.int64)))


def _standardized(sample: Sample, center: np.ndarray, scale: np.ndarray) -> Sample:
    """In place, on the copy that `_replayed` made."""
    from duckmine.kernels.space.scaling import apply_scaling

    apply_scaling(sample.features.values, equal_offsets(len(sample), center.shape[:-1]), *np.atleast_2d(center, scale))
    return sample


def check_preparation(preparation: Preparation, stored: int) -> None:
    """`stored` counts all values in the model, which has at least one for each input."""
    arrays, features = preparation.arrays, preparation.features
    sizes = expect(arrays, "sizes", int, len(features)).tolist()
    counted = [size for feature, size in zip(features, sizes, strict=True) if feature.kind not in ("number", "vector")]
    require(min(sizes) >= 0 and max(sizes) <= stored, "a size is out of range")
    expect(arrays, "vocabulary", str, sum(counted))
    require(preparation.level_counts[preparation.logged] < 0, "a category has a logarithm")
    if "impute" in preparation.preprocess:
        check_imputation(arrays, preparation.level_counts, preparation.preprocess["impute"])
    if preparation.preprocess.get("standardize") or "scale" in arrays:
        expect(arrays, "center", float, *preparation.stack, len(preparation.dense))
        require(
            expect(arrays, "scale", float, *preparation.stack, len(preparation.dense)) > 0, "a scale is not positive"
        )
    if "text" in preparation.preprocess:
        expect(arrays, "idf", float, len(preparation.terms))


class Replay:
    """Applies the steps of many models, in place, to rows that have their own model's codes."""

    def __init__(self, preparations: Sequence[Preparation]) -> None:
        self.preprocess, arrays = preparations[0].preprocess, [each.arrays for each in preparations]
        self.logged = preparations[0].logged
        self.scaling = [np.vstack([each[name] for each in arrays]) for name in ("center", "scale") if name in arrays[0]]
        if "impute" in self.preprocess:
            counts = np.stack([each.level_counts for each in preparations])
            self.imputer = Imputer(arrays, counts, self.preprocess["impute"], self.preprocess.get("k", 0))
        if "text" in self.preprocess:
            self.weighting, self.idf = (
                Weighting.from_values(self.preprocess),
                np.concatenate([a["idf"] for a in arrays]),
            )
            features = preparations[0].features
            sizes = np.stack([each["sizes"] for each in arrays]) * [f.kind in SPARSE_KINDS for f in features]
            # Where each feature's terms begin and end in `idf`, for each model.
            self.ends = sizes.cumsum().reshape(sizes.shape)
            self.begins = self.ends - sizes
            self.texts = [index for index, feature in enumerate(features) if feature.kind == "text"]

    def __call__(self, features: FeatureSet, models: np.ndarray) -> FeatureSet:
        _take_logarithms(features, self.logged)
        if "impute" in self.preprocess:
            rows = np.flatnonzero(~features.complete)
            features.values[rows] = self.imputer.filled(features.values[rows], models[rows])
            features = replace(features, complete=~np.isnan(features.values).any(axis=1))
        if self.scaling:
            center, scale = (part[models] for part in self.scaling)
            features.values[:] = (features.values - center) / scale
        if "text" in self.preprocess:
            self._weigh(features.sparse, models)
        return features

    def _weigh(self, sparse: Any, models: np.ndarray) -> None:
        owners = np.repeat(models, np.diff(sparse.indptr))
        terms = sparse.indices + self.begins[owners, 0]
        for index in self.texts:
            own = ((terms >= self.begins[owners, index]) & (terms < self.ends[owners, index])).nonzero()[0]
            parts = sparse.data[own], terms[own], np.searchsorted(own, sparse.indptr)
            sparse.data[own] = self.weighting.apply(type(sparse)(parts, (len(models), len(self.idf))), self.idf).data
