"""What a method of `train` provides, and how one is found."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

from duckmine.core.feature_set import FeatureSet
from duckmine.runtime.errors import NeedsAllRows, UserError
from duckmine.runtime.lazy import np

if TYPE_CHECKING:
    from duckmine.models.formulas import Formula, SqlInput
    from duckmine.models.model import Model

Arrays: TypeAlias = "dict[str, np.ndarray]"
"""Named arrays of any shape. Floats are kept as float64, integers and booleans as int64, text as objects."""

Scorer: TypeAlias = "Callable[[FeatureSet, np.ndarray], np.ndarray]"
"""From prepared rows and the index of each row's model to an (n, outputs) float64 array.

Regression has one output. A classifier gives probabilities, and clustering gives scores where the highest wins.
There are as many outputs as the largest model has labels; a smaller model leaves the rest at any value.
A category's code is NaN for a gap and -1 for a level that the row's model has not seen.
"""


@dataclass
class Sample:
    """One group's prepared training rows. Every level of a category, and every class, occurs among them.

    `targets` are float64 values, or int64 codes below `classes`. `weights` are positive, with a mean of 1.
    """

    features: FeatureSet
    targets: np.ndarray
    weights: np.ndarray
    classes: int
    seed: int
    in_memory: ClassVar[bool] = True

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: Any) -> Sample:
        return replace(self, features=self.features[rows], targets=self.targets[rows], weights=self.weights[rows])

    def map(self, step: Callable[..., Any], *arguments: Any) -> list[Any]:
        """A pass: `step(part, *arguments)` for each part, which is a sample in memory. All of it can be pickled."""
        return [step(self, *arguments)]


def needs_all_rows(what: str, remedy: str) -> UserError:
    return NeedsAllRows(
        f"{what} needs all rows at once, and they do not fit the memory_limit; {remedy}, "
        "use fewer rows or features, or raise memory_limit"
    )


class Method:
    """A subclass holds no state. Its file imports kernels only inside the functions that use them."""

    name: ClassVar[str]
    task: ClassVar[Literal["regression", "classification", "clustering"]]
    takes_gaps: ClassVar[bool] = False
    """If not, rows with a gap stay out of the fit and get NULL."""
    counts_booleans: ClassVar[bool] = False
    """If so, a boolean feature is a category, and otherwise the number 0 or 1."""
    works_in_passes: ClassVar[bool] = False
    """If so, `fit` reaches the rows through `sample.map`, and may get a sample that is not `in_memory`."""
    needs_order: ClassVar[bool] = True
    """If so, the sample is shuffled by its values and the seed, so draws and ties may go by position."""

    fit: Callable[..., Arrays]
    """`fit(self, sample, ...)`. The further parameters are the options, annotated as in a function's declaration."""

    def check(self, model: Model) -> None:
        """Refuse, through `model.expect` and `require`, stored parameters that the other methods cannot trust."""
        raise NotImplementedError

    def scorer(self, models: Sequence[Model]) -> Scorer:
        """Made once for the models of all groups, and then called for each batch, on several threads at once."""
        raise NotImplementedError

    def linear_weights(self, model: Model) -> np.ndarray | None:
        """If the prediction, or the log odds of the second of two classes, is linear: its intercept and weights."""
        return None

    def summary(self, model: Model) -> dict[str, float]:
        """The figures of `model_summary`, other than `rows`."""
        return {}

    def importance(self, model: Model) -> np.ndarray:
        """A value of 0 or more for each of `model.names`, on any scale."""
        raise NotImplementedError

    def formula(self, model: Model, columns: list[SqlInput]) -> Formula:
        """The model as SQL over `columns`, which stand for `model.names`. See `formulas` for what it may use."""
        raise UserError(f"a model of method {self.name!r} has no SQL form; use predict")


@cache
def all_methods() -> dict[str, Method]:
    from duckmine.models import methods

    found = {}
    for file in pkgutil.iter_modules(methods.__path__):
        for member in vars(importlib.import_module(f"{methods.__name__}.{file.name}")).values():
            if isinstance(member, type) and issubclass(member, Method) and hasattr(member, "name"):
                found[member.name] = member()
    return dict(sorted(found.items()))


def starts(parts: Sequence[Any]) -> np.ndarray:
    """Where each part begins once they are joined end to end, and then their total length."""
    return np.cumsum([0, *map(len, parts)])
