"""A source's rows below those of a reference, with the levels of both matched by value."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from duckmine.encode.feature_set import FeatureSet, width_at
from duckmine.plan.matching import TEXT, Matcher, Pair
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa


def stacked(known: FeatureSet, new: FeatureSet, pairs: dict[str, Pair], respells: bool = False) -> FeatureSet:
    """The levels are the known ones, and then those that only the new rows have.

    If it `respells`, a level whose types differ is spelled as the new rows spell it.
    """
    new, known = _widened(new, known.names), _widened(known, new.names)
    if new.names != known.names:
        name = min(set(new.names) ^ set(known.names))
        raise UserError(
            f"the lists of the source and the reference differ in length, at {name!r}; give them one length"
        )
    values, all_levels = np.concatenate([known.values, new.values]), list(known.levels)
    for index, (name, levels, theirs) in enumerate(zip(new.names, new.levels, known.levels, strict=True)):
        if levels is not None and theirs is not None:
            codes, all_levels[index] = _matched_levels(pairs[name], levels.to_pylist(), theirs.to_pylist(), respells)
            column = values[len(known) :, index]
            present = ~np.isnan(column)
            column[present] = codes[column[present].astype(np.int64)]
    both = FeatureSet(values, new.names, all_levels, np.concatenate([known.complete, new.complete]))
    if known.sparse is not None:
        both.sparse, both.terms = _stacked_terms(known, new, pairs)
    return both


def _stacked_terms(known: FeatureSet, new: FeatureSet, pairs: dict[str, Pair]) -> tuple[Any, pa.Table]:
    """The members of lists are matched by value, and the keys of a MAP exactly."""
    from scipy.sparse import csr_array, vstack

    assert known.terms is not None and known.sparse is not None and new.terms is not None and new.sparse is not None
    terms, new_terms = (list(zip(*each.to_pydict().values(), strict=True)) for each in (known.terms, new.terms))
    places = {term: place for place, term in enumerate(terms)}
    for name, pair in pairs.items():
        if pair.new.element and pair.new.element.is_text:
            keys = [(key,) for feature, key in terms if feature == name]
            matcher = Matcher([Pair(pair.new.element, pair.new.element, pair.table)], keys)
            for feature, key in new_terms:
                if feature == name and (place := matcher.place((key,))) >= 0:
                    places[name, key] = places[name, *keys[place]]
    unseen = [term for term in new_terms if term not in places]
    places |= {term: place for place, term in enumerate(unseen, len(terms))}
    columns, width = np.array([places[term] for term in new_terms], np.int64), len(terms) + len(unseen)
    above = csr_array((known.sparse.data, known.sparse.indices, known.sparse.indptr), (len(known), width))
    below = csr_array((new.sparse.data, columns[new.sparse.indices], new.sparse.indptr), (len(new), width))
    below.sum_duplicates()
    features, keys = ([term[part] for term in terms + unseen] for part in range(2))
    return vstack([above, below], format="csr"), pa.table({"feature": features, "key": keys})


def _widened(features: FeatureSet, names: list[str]) -> FeatureSet:
    """A list column that is NULL in all these rows was read as one column, not knowing its length."""
    taken, wide_names = [], []
    for index, name in enumerate(features.names):
        is_unknown = name.endswith("[1]") and name in names and np.isnan(features.values[:, index]).all()
        is_unknown = is_unknown and width_at(features.names, index, name[:-3]) == 1
        own = names[(start := names.index(name)) : start + width_at(names, start, name[:-3])] if is_unknown else [name]
        taken += [index] * len(own)
        wide_names += own
    if len(taken) == len(features.names):
        return features
    levels = [features.levels[index] for index in taken]
    return replace(features, values=features.values[:, taken], names=wide_names, levels=levels)


def _matched_levels(pair: Pair, new: list[str], known: list[str], respells: bool) -> tuple[np.ndarray, pa.Array]:
    """Each new level's code, and all levels."""
    matcher, levels, codes = Matcher([pair], [(level,) for level in known]), list(known), []
    for level in new:
        code = matcher.place((level,))
        if code < 0:
            code = len(levels)
            levels.append(level)
        elif respells and pair.reading is not TEXT:
            levels[code] = level
        codes.append(code)
    return np.array(codes, np.int64), pa.array(levels, pa.large_string())
