"""A source's rows above those of a reference, with the levels of both matched by value."""

from __future__ import annotations

from duckmine.encode.feature_set import FeatureSet
from duckmine.models.vocabulary import width_at
from duckmine.plan.matching import TEXT, Matcher, Pair
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa


def stacked(new: FeatureSet, known: FeatureSet, pairs: dict[str, Pair]) -> FeatureSet:
    """The levels are the known ones, and then those that only the new rows have."""
    new, known = _widened(new, known.names), _widened(known, new.names)
    if new.names != known.names:
        name = min(set(new.names) ^ set(known.names))
        raise UserError(
            f"the lists of the source and the reference differ in length, at {name!r}; give them one length"
        )
    values, all_levels = np.concatenate([new.values, known.values]), list(known.levels)
    for index, (name, levels, theirs) in enumerate(zip(new.names, new.levels, known.levels, strict=True)):
        if levels is not None and theirs is not None:
            codes, all_levels[index] = _matched_levels(pairs[name], levels.to_pylist(), theirs.to_pylist())
            column = values[: len(new), index]
            present = ~np.isnan(column)
            column[present] = codes[column[present].astype(np.int64)]
    return FeatureSet(values, new.names, all_levels, np.concatenate([new.complete, known.complete]))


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
    return FeatureSet(features.values[:, taken], wide_names, [features.levels[i] for i in taken], features.complete)


def _matched_levels(pair: Pair, new: list[str], known: list[str]) -> tuple[np.ndarray, pa.Array]:
    """Each new level's code, and all levels. Where the types differ, a level is spelled as the new rows spell it."""
    matcher, levels, codes = Matcher([pair], [(level,) for level in known]), list(known), []
    for level in new:
        code = matcher.place((level,))
        if code < 0:
            code = len(levels)
            levels.append(level)
        elif pair.reading is not TEXT:
            levels[code] = level
        codes.append(code)
    return np.array(codes, np.int64), pa.array(levels, pa.large_string())
