"""The argument `preprocess`: steps that are learned from training rows, and replayed on any rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from duckmine.core.declaration import kind_of
from duckmine.core.feature_set import FeatureSet
from duckmine.core.kinds import Choice, Count, as_names, wrong
from duckmine.models.imputation import IMPUTE_METHODS, Imputer, check_imputation, learn_imputation
from duckmine.models.model import SPARSE_KINDS, Feature, Preparation, expect, require
from duckmine.models.vocabulary import compact, describe, terms_of
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np
from duckmine.text.counts import TEXT_KEYS, Weighting
from duckmine.text.options import NO_CALL, TextOptions

_KEYS = ("impute", "k", "standardize", "text", *TEXT_KEYS)


def as_struct(name: str, value: Any, keys: Sequence[str], owner: str) -> dict[str, Any]:
    """A struct argument with its keys in lower case and its NULL members left out."""
    if not isinstance(value, dict | None):
        raise wrong(name, "a struct, such as {name: value}", value)
    members = {key.lower(): member for key, member in (value or {}).items()}
    for key in sorted(members.keys() - set(keys)):
        raise UserError(f"{name} has the unknown key {key!r}; {owner} takes {', '.join(keys)}")
    return {key: member for key, member in members.items() if member is not None}


def checked_steps(value: Any) -> dict[str, Any]:
    steps = as_struct("preprocess", value, _KEYS, "it")
    if "impute" in steps:
        steps["impute"] = Choice(*IMPUTE_METHODS).check("impute", steps["impute"], NO_CALL)
    if steps.get("impute") == "knn":
        steps["k"] = kind_of(Count).check("k", steps.get("k", 10), NO_CALL)
    elif "k" in steps:
        raise UserError("preprocess has k, which goes with impute: 'knn'; add that or leave k out")
    kind_of(bool).check("standardize", steps.get("standardize", False), NO_CALL)
    if "text" in steps:
        steps["text"] = as_names("text", steps["text"])
        if not steps["text"]:
            raise wrong("text", "a column name, or a list of them", [])
        TextOptions.from_values(steps)  # both only for their checks
        Weighting.from_values(steps)
    elif stray := steps.keys() & set(TEXT_KEYS):
        raise UserError(f"preprocess has {min(stray)}, which goes with text; name the column, as in {{text: 'body'}}")
    return steps


def learn(features: FeatureSet, declared: tuple[Feature, ...], steps: dict[str, Any]) -> tuple[Preparation, FeatureSet]:
    """What the steps learn from one group's training rows, and those rows once prepared."""
    features, arrays = compact(features), {}
    if "text" in steps:
        features, arrays["idf"] = _choose_terms(features, declared, Weighting.from_values(steps))
    preparation = Preparation(declared, steps, describe(features, declared) | arrays)
    if not steps:
        return preparation, features
    only = np.zeros(len(features), np.int64)
    if "impute" in steps:
        preparation.arrays |= learn_imputation(features.values, preparation.level_counts, steps["impute"])
    features = Replay([preparation])(replace(features, values=features.values.copy()), only)
    if steps.get("standardize"):
        from duckmine.kernels.scaling import rescale

        center, scale = rescale(features.values, np.array([0, len(features)]), ~features.categorical, False)
        preparation.arrays |= {"center": np.nan_to_num(center[0]), "scale": scale[0]}
    return preparation, features


def _choose_terms(
    features: FeatureSet, declared: tuple[Feature, ...], weighting: Weighting
) -> tuple[FeatureSet, np.ndarray]:
    """Drop the terms that are too rare or too common. A MAP keeps all its keys."""
    assert features.sparse is not None and features.terms is not None
    kept, idf = np.ones(len(features.terms), bool), np.ones(len(features.terms))
    for feature in declared:
        if feature.kind == "text":
            own = terms_of(features, feature)
            chosen, weights = weighting.learn(features.sparse[:, own])
            kept[own] = False
            kept[own][chosen], idf[own][chosen] = True, weights
    return replace(features, sparse=features.sparse[:, kept], terms=features.terms.filter(kept)), idf[kept]


def check_preparation(preparation: Preparation, stored: int) -> None:
    """`stored` counts all values in the model, which has at least one for each input."""
    arrays, features = preparation.arrays, preparation.features
    sizes = expect(arrays, "sizes", int, len(features)).tolist()
    counted = [size for feature, size in zip(features, sizes, strict=True) if feature.kind not in ("number", "vector")]
    require(min(sizes) >= 0 and max(sizes) <= stored, "a size is out of range")
    expect(arrays, "vocabulary", str, sum(counted))
    if "impute" in preparation.steps:
        check_imputation(arrays, preparation.level_counts, preparation.steps["impute"])
    if preparation.steps.get("standardize") or "scale" in arrays:
        expect(arrays, "center", float, len(preparation.dense))
        require(expect(arrays, "scale", float, len(preparation.dense)) > 0, "a scale is not positive")
    if "text" in preparation.steps:
        expect(arrays, "idf", float, len(preparation.terms))


class Replay:
    """Applies the steps of many models, in place, to rows that have their own model's codes."""

    def __init__(self, preparations: Sequence[Preparation]) -> None:
        self.steps, arrays = preparations[0].steps, [each.arrays for each in preparations]
        self.scaling = [np.stack([each[name] for each in arrays]) for name in ("center", "scale") if name in arrays[0]]
        if "impute" in self.steps:
            counts = np.stack([each.level_counts for each in preparations])
            self.imputer = Imputer(arrays, counts, self.steps["impute"], self.steps.get("k", 0))
        if "text" in self.steps:
            self.weighting, self.idf = Weighting.from_values(self.steps), np.concatenate([a["idf"] for a in arrays])
            features = preparations[0].features
            sizes = np.stack([each["sizes"] for each in arrays]) * [f.kind in SPARSE_KINDS for f in features]
            # Where each feature's terms begin and end in `idf`, for each model.
            self.ends = sizes.cumsum().reshape(sizes.shape)
            self.begins = self.ends - sizes
            self.texts = [index for index, feature in enumerate(features) if feature.kind == "text"]

    def __call__(self, features: FeatureSet, models: np.ndarray) -> FeatureSet:
        if "impute" in self.steps:
            rows = np.flatnonzero(~features.complete)
            features.values[rows] = self.imputer.filled(features.values[rows], models[rows])
            features = replace(features, complete=~np.isnan(features.values).any(axis=1))
        if self.scaling:
            center, scale = (part[models] for part in self.scaling)
            features.values[:] = (features.values - center) / scale
        if "text" in self.steps:
            self._weigh(features.sparse, models)
        return features

    def _weigh(self, sparse: Any, models: np.ndarray) -> None:
        owners = np.repeat(models, np.diff(sparse.indptr))
        terms = sparse.indices + self.begins[owners, 0]
        for index in self.texts:
            own = ((terms >= self.begins[owners, index]) & (terms < self.ends[owners, index])).nonzero()[0]
            parts = sparse.data[own], terms[own], np.searchsorted(own, sparse.indptr)
            sparse.data[own] = self.weighting.apply(type(sparse)(parts, (len(models), len(self.idf))), self.idf).data
