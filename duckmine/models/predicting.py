"""Scores rows with the models of any number of groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from duckmine.encode.feature_set import FeatureSet
from duckmine.models.model import Model
from duckmine.models.preprocess import Replay
from duckmine.models.vocabulary import Recoder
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


class Predictor:
    """`source` is the table of the new rows, if it is not the one that the models were trained on."""

    def __init__(self, models: Sequence[Model], source: Table | None = None) -> None:
        if any(_design(model) != _design(models[0]) for model in models):
            raise UserError("the model's rows differ in method, features or preprocess; predict with each in turn")
        for word_rules in {model.word_rules for model in models} - {""}:
            TextOptions.from_values(models[0].preparation.preprocess).require_word_rules(word_rules)
        preparations = [model.preparation for model in models]
        self.method, self.label_counts = models[0].method, np.array([len(model.labels) for model in models])
        self._recode, self._replay = Recoder(preparations, source), Replay(preparations)
        first = preparations[0]
        self.reads_plain_numbers = not first.preprocess and all(feature.kind == "number" for feature in first.features)
        self._has_fewer_labels = self.label_counts.min() < self.label_counts.max()
        self._score = self.method.scorer(models)

    def __call__(self, features: FeatureSet, models: np.ndarray) -> Scores:
        """`models` is the index of each row's model, or -1 for none. Outputs past a model's labels are -inf."""
        if len(features) <= _BLOCK:
            return self._score_block(features, models)
        parts = parallel_blocks(lambda i, j: self._score_block(features[i:j], models[i:j]), len(features), _BLOCK)
        return Scores(*map(np.concatenate, zip(*parts, strict=True)))

    def _score_block(self, features: FeatureSet, models: np.ndarray) -> Scores:
        answered = models >= 0
        if not answered.all():
            features, models = features[answered], models[answered]
        if not self.reads_plain_numbers:
            features = self._replay(self._recode(features, models), models)
        if not self.method.takes_gaps and not features.complete.all():
            answered[answered] = features.complete
            features, models = features[features.complete], models[features.complete]
        outputs = self._score(features, models)
        if self._has_fewer_labels:
            outputs[np.arange(outputs.shape[1]) >= self.label_counts[models, None]] = -np.inf
        return Scores(answered, outputs)
