"""The levels and terms that a model knows: finding them in training, and looking them up afterwards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from duckmine.encode.feature_set import FeatureSet, width_at
from duckmine.models.inputs.new_rows import pair_of
from duckmine.models.inputs.preparation import SPARSE_KINDS, Arrays, Feature, Preparation
from duckmine.plan.matching import Matcher, Pair
from duckmine.plan.schema import Table
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa, pc


def level_counts_of(features: FeatureSet) -> np.ndarray:
    """For each column of the matrix, its number of levels; -1 for a number."""
    return np.array([-1 if levels is None else len(levels) for levels in features.levels], np.int64)


def terms_of(features: FeatureSet, feature: Feature) -> slice:
    """The columns of the sparse matrix that belong to one feature."""
    assert features.terms is not None
    own = pc.equal(features.terms["feature"], feature.column.name).to_numpy().nonzero()[0]
    return slice(int(own[0]), int(own[-1]) + 1) if len(own) else slice(0, 0)


def describe(features: FeatureSet, declared: tuple[Feature, ...]) -> Arrays:
    """The `sizes` and `vocabulary` of a `Preparation`."""
    vocabulary: list[str] = []
    sizes, position = [], 0
    for feature in declared:
        if feature.kind in SPARSE_KINDS:
            assert features.terms is not None
            known = features.terms["key"][terms_of(features, feature)]
        else:
            known, width = features.levels[position], width_at(features.names, position, feature.column.name)
            position += width
        sizes.append(width if known is None else len(known))
        vocabulary += [] if known is None else known.to_pylist()
    return {"sizes": np.array(sizes, np.int64), "vocabulary": np.array(vocabulary, object)}


class Lookup:
    """Finds texts in the vocabularies of many models at once. With a `pair`, new texts are matched by value."""

    def __init__(self, vocabularies: Sequence[Any], pair: Pair | None = None) -> None:
        texts = [text for vocabulary in vocabularies for text in vocabulary]
        self._ids = {text: number for number, text in enumerate(dict.fromkeys(texts), 1)}
        self._matcher = pair and Matcher([pair], [(text,) for text in self._ids])
        self.sizes = np.array([len(vocabulary) for vocabulary in vocabularies], np.int64)
        owners = np.repeat(np.arange(len(vocabularies)), self.sizes)
        keys = owners << 32 | np.array([self._ids[text] for text in texts], np.int64)
        order = np.argsort(keys)
        self._keys = np.append(keys[order], np.iinfo(np.int64).max)
        self._codes = np.append(order - (self.sizes.cumsum() - self.sizes)[owners[order]], -1)

    def find(self, texts: pa.Array, codes: np.ndarray, models: np.ndarray) -> np.ndarray:
        """The place of each `texts[codes[i]]` in the vocabulary of `models[i]`, or -1."""
        ids = np.array([self._ids.get(text) or self._match(text) for text in texts.to_pylist()], np.int64)
        return self._code_of(ids)[codes] if len(self.sizes) == 1 else self._code_of(models << 32 | ids[codes])

    def _match(self, text: str) -> int:
        return self._matcher.place((text,)) + 1 if self._matcher else 0

    def _code_of(self, keys: np.ndarray) -> np.ndarray:
        places = np.searchsorted(self._keys, keys)
        return np.where(self._keys[places] == keys, self._codes[places], -1)


def _pair(source: Table | None, feature: Feature) -> Pair | None:
    """Levels and the members of lists are matched by value. The keys of a MAP and a text's terms are exact."""
    pair = pair_of(source, feature.column) if source else None
    if pair and feature.kind == "sparse" and pair.new.element:
        return replace(pair, new=pair.new.element)
    return pair if feature.kind == "category" else None


def with_trained_widths(features: FeatureSet, preparation: Preparation) -> FeatureSet:
    """A copy. A list column that is NULL in all these rows was read as one column, not knowing its length."""
    if all(feature.kind != "vector" for feature in preparation.features):
        return replace(features, values=features.values.copy())
    taken: list[int] = []
    position = 0
    for feature, size in zip(preparation.features, preparation.arrays["sizes"].tolist(), strict=True):
        if feature.kind not in SPARSE_KINDS:
            found = width_at(features.names, position, feature.column.name)
            wanted = size if feature.kind == "vector" else 1
            if found != wanted and not np.isnan(features.values[:, position : position + found]).all():
                raise UserError(
                    f"column {feature.column.name!r} has lists of {found} numbers, but the model was trained "
                    f"on {wanted}; give them that length"
                )
            taken += range(position, position + found) if found == wanted else [position] * wanted
            position += found
    names, levels = [features.names[i] for i in taken], [features.levels[i] for i in taken]
    return replace(features, values=features.values.take(taken, axis=1), names=names, levels=levels)


class Recoder:
    """Gives new rows the level codes and term columns of their own models. `source` is theirs, if it is another."""

    def __init__(self, preparations: Sequence[Preparation], source: Table | None = None) -> None:
        self.first, self.count = preparations[0], len(preparations)
        self.lookups = {
            feature: Lookup([each.vocabularies[feature] for each in preparations], _pair(source, feature))
            for feature in self.first.vocabularies
        }
        self.most_terms = int(np.max(sum(v.sizes for f, v in self.lookups.items() if f.kind in SPARSE_KINDS)))

    def __call__(self, features: FeatureSet, models: np.ndarray) -> FeatureSet:
        features = with_trained_widths(features, self.first)
        for index, (feature, _) in enumerate(self.first.dense):
            if feature.kind == "category":
                column = features.values[:, index]
                present = ~np.isnan(column)
                codes = column[present].astype(np.int64)
                column[present] = self.lookups[feature].find(features.levels[index], codes, models[present])
        return features if features.sparse is None else replace(features, sparse=self._terms(features, models))

    def _terms(self, features: FeatureSet, models: np.ndarray) -> Any:
        assert features.sparse is not None and features.terms is not None
        sparse = features.sparse
        owners = np.repeat(models, np.diff(sparse.indptr))
        columns, first = np.full(sparse.nnz, -1), np.zeros(self.count, np.int64)
        for feature, lookup in self.lookups.items():
            if feature.kind in SPARSE_KINDS:
                own = terms_of(features, feature)
                entries = ((sparse.indices >= own.start) & (sparse.indices < own.stop)).nonzero()[0]
                found = lookup.find(features.terms["key"][own], sparse.indices[entries] - own.start, owners[entries])
                columns[entries] = np.where(found >= 0, found + first[owners[entries]], -1)
                first += lookup.sizes
        kept = ((columns >= 0) & ~np.isnan(sparse.data)).nonzero()[0]
        parts = sparse.data[kept], columns[kept], np.searchsorted(kept, sparse.indptr)
        return type(sparse)(parts, (len(models), self.most_terms))
