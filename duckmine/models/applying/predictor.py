"""Scores rows with the models of any number of groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from duckmine.encode.feature_set import FeatureSet
from duckmine.models.inputs.preprocessing import Replay
from duckmine.models.inputs.vocabulary import Recoder
from duckmine.models.model import Model
from duckmine.plan.schema import Table
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np
from duckmine.runtime.threads import parallel_blocks
from duckmine.text.options import TextOptions

_BLOCK = 16_384


class Scores(NamedTuple):
    """`outputs` has a row for each row that is `answered`, as a `Scorer` gives it."""

    answered: np.ndarray
    outputs: np.ndarray


def _design(model: Model) -> tuple:
    return model.method.name, model.preparation.preprocess, model.preparation.features, model.preparation.dense


def require_one_design(models: Sequence[Model]) -> None:
    if any(_design(model) != _design(models[0]) for model in models):
        raise UserError("the model's rows differ in method, features or preprocess; predict with each in turn")
    for word_rules in {model.word_rules for model in models} - {""}:
        TextOptions.from_values(models[0].preparation.preprocess).require_word_rules(word_rules)


class Scorable(NamedTuple):
    """The rows that are `answered`: their `features` as a method takes them, and the index of their `models`."""

    answered: np.ndarray
    features: FeatureSet
    models: np.ndarray


class Predictor:
    """`source` is the table of the new rows, if it is not the one that the models were trained on.

    Each member of a stack counts as a model, with an index of its own.
    """

    def __init__(self, models: Sequence[Model], source: Table | None = None) -> None:
        require_one_design(models)
        preparations = [model.preparation for model in models]
        self.method, first = models[0].method, preparations[0]
        self.recode, self._replay = Recoder(preparations, source), Replay(preparations)
        self.reads_plain_numbers = not first.preprocess and all(feature.kind == "number" for feature in first.features)
        self.stack_of = np.arange(len(models)).repeat([model.members for model in models])
        self.label_counts = np.array([len(model.labels) for model in models])[self.stack_of]
        self._has_fewer_labels = self.label_counts.min() < self.label_counts.max()
        self._score = self.method.scorer(models)

    def prepare(self, features: FeatureSet, models: np.ndarray) -> Scorable:
        """`models` is the index of each row's model, or -1 for none."""
        answered = models >= 0
        if not answered.all():
            features, models = features[answered], models[answered]
        if not self.reads_plain_numbers:
            features = self._replay(self.recode(features, self.stack_of[models]), models)
        if (scored := self.method.can_score(features)) is not None and not scored.all():
            answered[answered] = scored
            features, models = features[scored], models[scored]
        return Scorable(answered, features, models)

    def __call__(self, features: FeatureSet, models: np.ndarray) -> Scores:
        """`models` is the index of each row's model, or -1 for none. Outputs past a model's labels are -inf."""
        if len(features) <= _BLOCK:
            return self._score_block(features, models)
        parts = parallel_blocks(lambda i, j: self._score_block(features[i:j], models[i:j]), len(features), _BLOCK)
        return Scores(*map(np.concatenate, zip(*parts, strict=True)))

    def _score_block(self, features: FeatureSet, models: np.ndarray) -> Scores:
        answered, features, models = self.prepare(features, models)
        return Scores(answered, self.score(features, models))

    def score(self, prepared: FeatureSet, models: np.ndarray) -> np.ndarray:
        outputs = self._score(prepared, models)
        if self._has_fewer_labels:
            outputs[np.arange(outputs.shape[1]) >= self.label_counts[models, None]] = -np.inf
        return outputs
