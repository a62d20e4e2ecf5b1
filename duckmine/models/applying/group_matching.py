"""Finds the model, or the like, that serves each row's group. Groups travel as texts, and are matched by value."""

from __future__ import annotations

import json
import unicodedata
from functools import cache, lru_cache
from itertools import repeat

from duckmine.declare.steps import Tables
from duckmine.encode.arrow import one_array
from duckmine.models.applying.describing import BY_IS_INFERRED, several_rows
from duckmine.models.format.reading import ModelTable, read_stacks
from duckmine.models.model import Model
from duckmine.plan.call import Call
from duckmine.plan.matching import Matcher, Pair, Texts
from duckmine.plan.schema import Column, Table
from duckmine.plan.side_tables import SideTable, SideTables
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa, pc

_UNKNOWN_GROUPS_KEPT = 100_000


def group_texts(columns: list[Column]) -> str:
    """SQL for a row's group as a JSON list of texts."""
    return f"to_json([{', '.join(column.as_text() for column in columns)}])::VARCHAR" if columns else "''"


def sent_groups(columns: list[Column]) -> dict[str, str]:
    """SQL for what `Owners` reads. A column's own collation may merge groups that differ in their accents."""
    tests = [f"(coalesce({column.sql}, '')[:0] || 'é') = 'e'" for column in columns if column.type == "VARCHAR"]
    return {"group": group_texts(columns), "ignores_accents": " OR ".join(tests) or "false"}


def group_pairs(call: Call, known: Table) -> list[Pair]:
    name = "the model" if isinstance(known, ModelTable) else repr(known.name)
    return [Pair(column, known.column(column.name, "by"), name) for column in call.by]


def _texts(key: str, ignores_accents: bool) -> Texts:
    if ignores_accents:
        key = "".join(each for each in unicodedata.normalize("NFD", key) if not unicodedata.combining(each))
    return tuple(json.loads(key))


class Owners:
    """Called with rows that have `sent_groups`, this gives the place of each one's group among the `keys`, or -1."""

    def __init__(self, pairs: list[Pair], keys: list[str]) -> None:
        @cache
        def matcher(ignores_accents: bool) -> Matcher:
            return Matcher(pairs, [_texts(key, ignores_accents) for key in keys])

        @lru_cache(maxsize=2 * len(keys) + _UNKNOWN_GROUPS_KEPT)
        def place(key: str, ignores_accents: bool) -> int:
            return matcher(ignores_accents).place(_texts(key, ignores_accents))

        self._pairs, self._place = pairs, place
        self._exact = dict(zip(keys, range(len(keys)), strict=True))

    def __call__(self, rows: pa.RecordBatch | pa.Table) -> np.ndarray:
        if not self._pairs or not len(rows):
            return np.zeros(len(rows), np.int64)
        groups, ignores_accents = one_array(rows["group"]).dictionary_encode(), rows["ignores_accents"][0].as_py()
        texts = groups.dictionary.to_numpy(zero_copy_only=False)
        places = np.fromiter(map(self._exact.get, texts, repeat(-1)), np.int64, len(texts))
        if not all(pair.new.is_integer and pair.known.is_integer for pair in self._pairs):  # those have one spelling
            for at in np.flatnonzero(ignores_accents | (places < 0)):
                places[at] = self._place(texts[at], ignores_accents)
        return places[groups.indices]


def models_by_group(call: Call, table: ModelTable) -> SideTables:
    """The side tables that `models_and_owners` reads."""
    trained = [pair.known for pair in group_pairs(call, table) if pair.reading]
    return {"models": SideTable(table.sql, table.sent | {"group": group_texts(trained)})}


def models_and_owners(call: Call, table: ModelTable, tables: Tables) -> tuple[list[Model], Owners]:
    """Only under `by` may there be no model."""
    stacks, owners = stacks_and_owners(call, table, tables)
    return [model for stack in stacks for model in stack.one_by_one()], owners


def stacks_and_owners(call: Call, table: ModelTable, tables: Tables) -> tuple[list[Model], Owners]:
    """Reads the groups' models, in stacks where they can be. Each member has a place of its own."""
    stored = tables["models"]
    stacks, keys = read_stacks(table, stored), stored["group"].to_numpy()
    if len(set(keys)) < len(keys):
        raise several_rows(table, max(pc.value_counts(stored["group"]).field("counts").to_pylist()))
    is_grouped = call.by and (len(keys) > 1 or not call.settings.get(BY_IS_INFERRED))
    if not (stacks or is_grouped):
        raise UserError(f"the model {table.name!r} has no rows; train it on a table that has some")
    ordered_keys = [key for members, _ in stacks for key in keys[members]]
    return [model for _, model in stacks], Owners(group_pairs(call, table) if is_grouped else [], ordered_keys)
