"""Gradient-boosted trees. A model has the same number of trees for each output: one, or with over two classes, each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from duckmine.encode.feature_set import FeatureSet
from duckmine.models.boosting.scores import BoostedContributions, BoostedScores, by_means, with_sets_apart
from duckmine.models.fitting.sample import Samples
from duckmine.models.inputs.preparation import Arrays, require
from duckmine.models.methods.stored_trees import TreeMethod, check_trees, level_counts_of_inputs, tree_count, trees_of
from duckmine.models.model import Explainer, Model, Scorer
from duckmine.models.sql.formulas import MOST_CHARACTERS, Formula, SqlInput, best_of, number, softmax, too_large
from duckmine.models.sql.tree_text import TreeSql
from duckmine.plan.kinds import Count, NonNegative, Number, up_to
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np

if TYPE_CHECKING:
    from duckmine.kernels.trees.arrays import Trees

FIGURES = ("sequences", "rounds", "learning_rate", "held_out_loss")

_Part = Annotated[float, Number("a number above 0 and at most 1", lambda share: 0 < share <= 1)]
_Quantile = Annotated[float, Number("a number between 0 and 1", lambda share: 0 < share < 1)]
_Leaves = Annotated[int, up_to(4096, least=2)]


def _settings(**options: Any) -> dict[str, Any]:
    """Gives the settings that the user chose, in the types that the kernels are compiled for."""
    given = {name: value for name, value in options.items() if value is not None}
    return {n: min(value, 2**30) if n in ("leaves", "max_depth") else float(value) for n, value in given.items()}


class Boosting(TreeMethod):
    """A node's value is its step. The score of an output is its `baseline` and the steps of the leaves reached."""

    grid: ClassVar = {"leaves": [4, 16, 64], "min_leaf": [3, 30]}
    works_in_passes = takes_weights = takes_times = has_steps = True

    def holds_rows_out(self, options: dict[str, Any]) -> bool:
        return options["rounds"] is None

    def check(self, model: Model) -> None:
        outputs, large = len(model.labels) if len(model.labels) > 2 else 1, by_means(model)
        levels = level_counts_of_inputs(model)
        levels = np.append(levels, levels[list(large)])
        levels[list(large)] = -1
        model.expect("rules", int, None)
        require(trees_of(model).features < len(model.names), "a rule's feature is out of range")
        apart = replace(model, parameters=model.parameters | {"rules": with_sets_apart(model).rules})
        require(check_trees(apart, levels, 1) % outputs == 0, "a class lacks trees")
        require(trees_of(model).rule_counts <= 1, "a split has several rules")
        means = model.expect("level_means", float, outputs, max((each.stop for each in large.values()), default=0))
        for values in (model["values"], means, model.expect("baseline", float, outputs)):
            require(np.isfinite(values), "a value is not finite")
        require(model.expect("gains", float, len(model.names)) >= 0, "a gain is out of range")
        model.expect("figures", float, len(FIGURES))
        if "covers" in model.parameters:
            covers = model.expect("covers", float, len(model["nodes"]))
            require(np.isfinite(covers) & (covers >= 0), "a cover is out of range")

    def explainer(self, models: Sequence[Model]) -> Explainer:
        return BoostedContributions(models)

    def is_exponential(self, model: Model) -> bool:
        return model.options.get("loss") == "poisson"

    def summary(self, model: Model) -> dict[str, float]:
        figures = dict(zip(FIGURES, model["figures"].tolist(), strict=True))
        return super().summary(model) | {name: value for name, value in figures.items() if not np.isnan(value)}

    def importance(self, model: Model) -> np.ndarray:
        return model["gains"]

    def _scores_sql(self, model: Model, columns: list[SqlInput]) -> list[str]:
        from duckmine.kernels.trees.arrays import some_trees

        trees, scores = with_sets_apart(model), []
        count = tree_count(model) // len(model["baseline"])
        for output, baseline in enumerate(model["baseline"]):
            own, inputs = some_trees(trees, output * count, (output + 1) * count), list(columns)
            inputs += [columns[column] for column in by_means(model)]
            for column, place in by_means(model).items():
                inputs[column] = _mean_sql(columns[column], model["level_means"][output, place])
                if len(inputs[column].sql) * np.count_nonzero(own.features == column) > MOST_CHARACTERS:
                    raise too_large(f"each split on {model.names[column]!r} lists all its levels; merge the rare ones")
            sql = TreeSql(replace(model, labels=[], parameters=own._asdict()), inputs)
            scores.append(f"({number(baseline)} + {_total_sql(sql, own)})")
            if sum(map(len, scores)) > MOST_CHARACTERS:
                share = MOST_CHARACTERS / sum(map(len, scores)) * len(scores) / len(model["baseline"])
                raise too_large(f"{tree_count(model):,} trees", self.smaller(model, share))
        return scores


def _total_sql(sql: TreeSql, trees: Trees) -> str:
    """Sums in integers if the steps are whole grains, which those of a model from an earlier duckmine are not."""
    from duckmine.kernels.boosting.storing import in_grains

    grains, grain = in_grains(trees)
    if (grains * grain != trees.values).any():
        return sql.total(trees.values[:, 0])
    return f"{sql.whole_total(grains[:, 0])} * {number(grain)}"


def _mean_sql(category: SqlInput, means: np.ndarray) -> SqlInput:
    branches = " ".join(
        f"WHEN {level} THEN {number(mean)}" for level, mean in zip(category.levels or (), means, strict=False)
    )
    unseen = f"CASE WHEN {category.sql} IS NOT NULL THEN {number(means[-1])} END"
    return category.derived(f"CASE {category.sql} {branches} ELSE {unseen} END")


class RegressionBoosting(Boosting):
    name, task = "regression_boosting", "regression"

    def fit(
        self,
        samples: Samples,
        rounds: Count | None = None,
        learning_rate: _Part | None = None,
        leaves: _Leaves | None = None,
        max_depth: Count | None = None,
        min_leaf: Count | None = None,
        l2: NonNegative | None = None,
        row_share: _Part | None = None,
        feature_share: _Part | None = None,
        loss: Literal["squared", "absolute", "poisson", "quantile"] = "squared",
        quantile: _Quantile | None = None,
    ) -> Arrays:
        from duckmine.models.boosting.fit import fit_boosting

        if (loss == "quantile") != (quantile is not None):
            raise UserError(
                "the option quantile goes with loss: 'quantile'; pass both, as in {loss: 'quantile', quantile: 0.9}"
            )
        sizes = _settings(leaves=leaves, max_depth=max_depth, min_leaf=min_leaf, l2=l2)
        shares = _settings(learning_rate=learning_rate, row_share=row_share, feature_share=feature_share)
        return fit_boosting(samples, rounds, sizes | shares, loss, float(quantile or 0.5))

    def scorer(self, models: Sequence[Model]) -> Scorer:
        score, is_logarithm = BoostedScores(models), np.array(list(map(self.is_exponential, models)))

        def predict(features: FeatureSet, owners: np.ndarray) -> np.ndarray:
            scores = score(features, owners)
            return np.exp(scores, out=scores, where=is_logarithm[owners, None])

        return predict

    def formula(self, model: Model, columns: list[SqlInput]) -> Formula:
        (score,) = self._scores_sql(model, columns)
        return Formula([f"exp({score})" if self.is_exponential(model) else score])


class ClassificationBoosting(Boosting):
    name, task = "classification_boosting", "classification"

    def fit(
        self,
        samples: Samples,
        rounds: Count | None = None,
        learning_rate: _Part | None = None,
        leaves: _Leaves | None = None,
        max_depth: Count | None = None,
        min_leaf: Count | None = None,
        l2: NonNegative | None = None,
        row_share: _Part | None = None,
        feature_share: _Part | None = None,
    ) -> Arrays:
        options = rounds, learning_rate, leaves, max_depth, min_leaf, l2, row_share, feature_share
        return RegressionBoosting().fit(samples, *options)

    def scorer(self, models: Sequence[Model]) -> Scorer:
        from duckmine.kernels.linear import choices

        score, classes = BoostedScores(models), np.array([len(model.labels) for model in models])

        def predict(features: FeatureSet, owners: np.ndarray) -> np.ndarray:
            found, scores = score(features, owners), np.zeros((len(features), classes.max()))
            scores[:, : found.shape[1]] = found
            if (is_pair := classes[owners] == 2).any():  # its one score is the log odds of the second class
                scores[:, 1], scores[:, 0] = np.where(is_pair, found[:, 0], scores[:, 1]), scores[:, 0] * ~is_pair
            if classes.min() < classes.max():
                scores[np.arange(classes.max()) >= classes[owners, None]] = -np.inf
            return choices.softmax(scores)

        return predict

    def node_predictions(self, model: Model, tree: int, values: np.ndarray) -> list[str | None]:
        """The class that each step favours."""
        if len(model.labels) == 2:
            return [model.labels[int(step > 0)] for step in values[:, 0]]
        own = model.labels[tree * len(model.labels) // tree_count(model)]
        return [own if step >= 0 else None for step in values[:, 0]]

    def formula(self, model: Model, columns: list[SqlInput]) -> Formula:
        scores = self._scores_sql(model, columns)
        return Formula([number(0), *scores] if len(model.labels) == 2 else scores, best_of, softmax)
