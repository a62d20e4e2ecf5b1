"""One group's model in memory, and what its method of `train` provides."""

from __future__ import annotations

import importlib
import math
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, TypeAlias

from duckmine.encode.feature_set import FeatureSet
from duckmine.models.inputs.preparation import Arrays, Feature, Preparation, expect, of_member
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np

if TYPE_CHECKING:
    from duckmine.models.sql.formulas import Formula, SqlInput

Scorer: TypeAlias = "Callable[[FeatureSet, np.ndarray], np.ndarray]"
"""From prepared rows and the index of each row's model to an (n, outputs) float64 array.

Regression has one output. A classifier gives probabilities, and clustering gives scores where the highest wins.
There are as many outputs as the largest model has labels; a smaller model leaves the rest at any value.
A category's code is NaN for a missing value and -1 for a level that the row's model has not seen.
Each member of a stack has an index of its own.
"""

Explainer: TypeAlias = "Callable[[FeatureSet, np.ndarray, np.ndarray], Contributions]"
"""From the same, and the index of the class to explain in each row, or 0."""


class Contributions(NamedTuple):
    """A row's score is its `baseline` and all its Shapley values.

    `dense` is (n, d). `terms` has a value for each entry of the rows' sparse matrix, and `absent` is (n, sparse
    features): the sum over the terms that a row lacks.
    """

    baseline: np.ndarray
    dense: np.ndarray
    terms: np.ndarray
    absent: np.ndarray


class StoredClasses(NamedTuple):
    """The column `classes` of a model's table, as texts, and its members' type.

    If that type cannot hold this model's predictions, `needed_type` is the one that can.
    """

    texts: list[str]
    type: str
    needed_type: str | None


@dataclass
class Model:
    """`labels` are the classes or cluster numbers as text, in the order of the outputs; regression has none.

    Only a model that was read from a table has `stored_as`, `word_rules` and `target`. The models of a `stack` are
    held as one, and differ only in the numbers of their parameters and summaries.
    """

    method: Method
    options: dict[str, Any]
    preparation: Preparation
    labels: list[str]
    rows: int
    parameters: Arrays
    stored_as: StoredClasses | None = None
    word_rules: str = ""
    target: str | None = None

    @property
    def classes(self) -> StoredClasses:
        """For functions that give predictions, whose type was planned from the table."""
        assert self.stored_as is not None
        if needed := self.stored_as.needed_type:
            raise UserError(
                f"the model predicts {needed[:60]}, but its table was made for {self.stored_as.type[:60]}; pass it as "
                f"SELECT * REPLACE (texts[:len(classes)]::{needed}[] AS classes)"
            )
        return self.stored_as

    def __getitem__(self, name: str) -> np.ndarray:
        return self.parameters[name]

    def expect(self, name: str, kind: type, *shape: int | None) -> np.ndarray:
        return expect(self.parameters, name, kind, *(() if kind is str else self.stack), *shape)

    @property
    def stack(self) -> tuple[int, ...]:
        return self.preparation.stack

    @property
    def members(self) -> int:
        return math.prod(self.stack)

    def one_by_one(self) -> list[Model]:
        if not self.stack:
            return [self]
        return [
            replace(self, preparation=self.preparation.member(place), parameters=of_member(self.parameters, place))
            for place in range(self.members)
        ]

    @cached_property
    def names(self) -> list[str]:
        """The inputs: the columns of the feature matrix, such as `age` or `embedding[2]`, then `body[term]`."""
        inputs = [*self.preparation.dense, *self.preparation.terms]
        return [feature.column.name + ("" if key == 0 else f"[{key}]") for feature, key in inputs]

    @cached_property
    def levels(self) -> list[np.ndarray | None]:
        """For each of `names`, a category's levels as text, or None."""
        preparation = self.preparation
        return [preparation.vocabularies.get(f) for f, _ in preparation.dense] + [None] * len(preparation.terms)

    def in_source_units(self, index: int, value: Any) -> Any:
        """Undo the steps `standardize` and `log` on a value of the input `names[index]`, or on each member's values."""
        arrays = self.preparation.arrays
        if "scale" in arrays and index < arrays["scale"].shape[-1]:
            place = np.s_[:, index, None] if self.stack else index
            value = value * arrays["scale"][place] + arrays["center"][place]
        return np.expm1(value) if index in self.preparation.logged else value


def for_each_member(models: Sequence[Model]) -> list[Model]:
    """Each stack as often as it has members, to look up what they share."""
    return [model for model in models for _ in range(model.members)]


class Method:
    """A subclass holds no state. Its file imports kernels only inside the functions that use them."""

    name: ClassVar[str]
    task: ClassVar[Literal["regression", "classification", "clustering", "outliers"]]
    takes_gaps: ClassVar[bool] = False
    """If not, rows with a missing value stay out of the fit and get NULL."""
    takes_weights: ClassVar[bool] = False
    """If so, a row whose weight is 2 counts as two such rows."""
    takes_times: ClassVar[bool] = False
    """If so, the rows that it holds out can be the latest ones."""

    counts_booleans: ClassVar[bool] = False
    """If so, a boolean feature is a category, and otherwise the number 0 or 1."""
    works_in_passes: ClassVar[bool] = False
    """If so, `fit` gets `Samples`, whose parts may lie anywhere. Otherwise it gets one `Sample`."""
    takes_stacks: ClassVar[bool] = False
    """If so, `fit`, `check`, `scorer`, `explainer` and `summary` also take those of `runtime/stacks.py`."""
    labels_option: ClassVar[str | None] = None
    """An option that may name a column of starting labels, which then take the place of a target."""
    needs_order: ClassVar[bool] = True
    """If so, the sample is shuffled by its values and the seed, so draws and ties may go by position."""

    grid: ClassVar[dict[str, list[Any]]] = {}
    """What `tune` tries if it is given no grid."""

    fit: Callable[..., Arrays]
    """`fit(self, sample, ...)`. The further parameters are the options, annotated as in a function's declaration."""

    @property
    def has_target(self) -> bool:
        return self.task in ("regression", "classification")

    @property
    def has_labels(self) -> bool:
        return self.task in ("classification", "clustering")

    def holds_rows_out(self, options: dict[str, Any]) -> bool:
        """Whether a fit with these options holds rows out, and so must know which belong together."""
        return False

    def refuse_unsuitable(self, features: list[Feature], options: dict[str, Any], preprocess: dict[str, Any]) -> None:
        """While planning, raise for features that the method cannot take with these arguments."""

    def prepared_options(self, options: dict[str, Any], preparation: Preparation) -> dict[str, Any]:
        """The options for `fit`. Any that are in the source's units go through the preparation's steps."""
        return options

    def check(self, model: Model) -> None:
        """Refuse, through `model.expect` and `require`, stored parameters that the other methods cannot trust."""
        raise NotImplementedError

    def scorer(self, models: Sequence[Model]) -> Scorer:
        """Made once for the models of all groups, and then called for each batch, on several threads at once."""
        raise NotImplementedError

    def can_score(self, features: FeatureSet) -> np.ndarray | None:
        """Which of the prepared rows get a prediction; None for all."""
        return None if self.takes_gaps else features.complete

    def explainer(self, models: Sequence[Model]) -> Explainer:
        """Like `scorer`, for the contributions of the inputs."""
        raise NotImplementedError

    def is_exponential(self, model: Model) -> bool:
        """Whether the prediction is e to the power of the score that `explainer` divides up."""
        return False

    def linear_weights(self, model: Model) -> np.ndarray | None:
        """If the prediction, or the log odds of the second of two classes, is linear: its intercept and weights."""
        return None

    def summary(self, model: Model) -> dict[str, Any]:
        """The figures of `model_summary`, other than `rows`."""
        return {}

    def importance(self, model: Model) -> np.ndarray:
        """A value of 0 or more for each of `model.names`, on any scale."""
        raise NotImplementedError

    def formula(self, model: Model, columns: list[SqlInput]) -> Formula:
        """The model as SQL over `columns`, which stand for `model.names`. See `formulas` for what it may use."""
        raise UserError(f"a model of method {self.name!r} has no SQL form; use predict")

    def smaller(self, model: Model, share: float) -> str:
        """What to train in its place, for SQL of that share of the length."""
        return "one with fewer features or levels"


@cache
def all_methods() -> dict[str, Method]:
    from duckmine.models import methods

    found = {}
    for file in pkgutil.iter_modules(methods.__path__):
        for member in vars(importlib.import_module(f"{methods.__name__}.{file.name}")).values():
            if isinstance(member, type) and issubclass(member, Method) and hasattr(member, "name"):
                found[member.name] = member()
    return dict(sorted(found.items()))
