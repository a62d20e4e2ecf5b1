"""Methods whose score is a sum with one part for each feature share their scorer and their SQL."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from duckmine.encode.feature_set import FeatureSet
from duckmine.models.applying.contributions import AdditiveExplainer
from duckmine.models.model import Explainer, Method, Model, Scorer, for_each_member
from duckmine.models.sql.formulas import MOST_CHARACTERS, Formula, SqlInput, best_of, number, softmax, too_large, total
from duckmine.runtime.lazy import np

if TYPE_CHECKING:
    from duckmine.kernels.linear.additive import AdditiveModels


class Summands(NamedTuple):
    """One model's share of the kernel's `AdditiveModels`. `table` has a row for each level, then each term."""

    squared: bool
    bias: np.ndarray
    center: np.ndarray
    weight: np.ndarray
    offset: np.ndarray
    table: np.ndarray


def first_slots(level_counts: np.ndarray) -> np.ndarray:
    """Where each column's levels begin in a table of all levels, and then where they end."""
    first = np.zeros(len(level_counts) + 1, np.int64)
    np.maximum(level_counts, 0).cumsum(out=first[1:])
    return first


def _joined(arrays: Sequence[np.ndarray], padding: float) -> np.ndarray:
    """End to end, as are the members of a stack, each with as many outputs as the widest."""
    from duckmine.kernels.linear.additive import with_margin

    arrays = [array.reshape(-1, array.shape[-1]) for array in arrays]
    joined, start = with_margin((sum(map(len, arrays)), max(array.shape[1] for array in arrays))), 0
    joined[:] = padding
    for array in arrays:
        joined[start : start + len(array), : array.shape[1]] = array
        start += len(array)
    return joined


class AdditiveMethod(Method):
    needs_order = False
    takes_stacks = True

    def summands(self, model: Model) -> Summands:
        raise NotImplementedError

    def mean_addends(self, model: Model) -> np.ndarray:
        """(inputs, outputs): what each adds to the score of a training row, on average."""
        raise NotImplementedError

    def _side_by_side(self, models: Sequence[Model]) -> AdditiveModels:
        from duckmine.kernels.linear.additive import AdditiveModels

        squared, biases, *rest = zip(*map(self.summands, models), strict=True)
        center, weight, offset, table = (_joined(each, 0) for each in rest)
        members = [model.members for model in models]
        counts = np.array([model.preparation.level_counts for model in models]).repeat(members, axis=0)
        slots = np.repeat([own_table.shape[-2] for own_table in rest[-1]], members)
        first = np.column_stack([slots.cumsum() - slots, np.maximum(counts, 0)]).cumsum(axis=1)
        bias = _joined(biases, -np.inf)
        return AdditiveModels(np.repeat(squared, members), counts[0] >= 0, bias, center, weight, offset, table, first)

    def explainer(self, models: Sequence[Model]) -> Explainer:
        means = _joined(list(map(self.mean_addends, models)), 0)
        return AdditiveExplainer(for_each_member(models), self._side_by_side(models), means)

    def scorer(self, models: Sequence[Model]) -> Scorer:
        from duckmine.kernels.linear import additive, choices

        stacked = self._side_by_side(models)

        def score(features: FeatureSet, groups: np.ndarray) -> np.ndarray:
            sparse, scores = features.sparse, additive.with_margin((len(groups), stacked.bias.shape[1]))
            terms = np.zeros(len(groups) + 1, np.int64), np.zeros(0, np.int64), np.zeros(0)
            if sparse is not None:
                terms = sparse.indptr.astype(np.int64), sparse.indices.astype(np.int64), sparse.data
            additive.additive_scores(stacked, features.values, groups, *terms, scores)
            return choices.softmax(scores) if self.task == "classification" else scores

        return score

    def formula(self, model: Model, columns: list[SqlInput]) -> Formula:
        summands = self.summands(model)
        if 30 * (summands.table.size + summands.weight.size) > 4 * MOST_CHARACTERS:
            raise too_large(f"{summands.table.size + summands.weight.size:,} numbers")
        outputs = (
            Summands(summands.squared, *(array[..., i] for array in summands[1:])) for i in range(len(summands.bias))
        )
        scores = [self._score_sql(model, columns, output) for output in outputs]
        return Formula(scores) if self.task == "regression" else Formula(scores, best_of, softmax)

    def _score_sql(self, model: Model, columns: list[SqlInput], summands: Summands) -> str:
        """`summands` are those of one output."""
        terms, first = [number(float(summands.bias))], first_slots(model.preparation.level_counts)
        for index, given in enumerate(columns):
            column, levels = given.sql, given.levels
            if levels is not None:
                unseen = summands.offset[index]
                effects = zip(levels, summands.table[first[index] : first[index + 1]], strict=True)
                branches = " ".join(f"WHEN {level} THEN {number(value)}" for level, value in effects if value != unseen)
                terms.append(f"CASE {column} {branches} ELSE {number(unseen)} END" if branches else number(unseen))
            elif summands.weight[index]:
                part = _number_sql(column, summands, index)
                terms.append(f"coalesce({part}, {number(0)})" if self.takes_gaps else part)
        return total(terms)


def _number_sql(column: str, summands: Summands, index: int) -> str:
    from duckmine.kernels.linear.additive import FARTHEST

    centred = f"({column} - {number(summands.center[index])})" if summands.center[index] else column
    z = f"{centred} * {number(summands.weight[index])}"
    if not summands.squared:
        return z
    bounded = f"CASE WHEN abs({z}) > {number(FARTHEST)} THEN {number(FARTHEST)} ELSE {z} END"
    return f"({number(summands.offset[index])} - power({bounded}, 2))"
