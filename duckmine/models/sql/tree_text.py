"""Stored trees written out: as SQL for `model_sql`, and as conditions for `tree_nodes`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise

from duckmine.encode.arrow import Columns
from duckmine.models.methods.stored_trees import split_count, tree_count, tree_method, trees_of
from duckmine.models.model import Model
from duckmine.models.sql.formulas import MOST_CHARACTERS, SqlInput, number, too_large
from duckmine.plan.sql import literal
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np

_CHARACTERS_IN_A_RULE, _CHARACTERS_IN_A_LEVEL = 25, 2


class TreeText:
    """A model's trees, node by node. Side 0 is the left and side 1 the right."""

    def __init__(self, model: Model) -> None:
        from duckmine.kernels.trees.arrays import right_offsets, roots_of, rules_of

        trees = trees_of(model)
        self.model, self.rules, self.fallbacks = model, rules_of(trees), trees.fallbacks
        self.roots, self.to_right = roots_of(trees.rule_counts), right_offsets(trees.rule_counts)
        self.first_rules = np.append(0, np.cumsum(trees.rule_counts))

    def children(self, node: int) -> tuple[int, int]:
        return node + 1, node + int(self.to_right[node])

    def _listed(self, rule: np.void) -> np.ndarray:
        return self.model["levels"][rule["first_level"] :][: rule["level_count"]]

    def _sends(self, rule: np.void, side: int, column: SqlInput, write: Callable[[float], str]) -> str:
        if column.levels is None:
            return f"{column.sql} {'>=' if side != rule['flipped'] else '<'} {write(rule['threshold'])}"
        if not rule["level_count"]:
            return f"{column.sql} IS {'NOT ' * side}NULL"
        listed = self._listed(rule)
        return column.is_among([column.levels[code] for code in listed[listed & 1 == side] >> 1])

    @cached_property
    def _readable_inputs(self) -> list[SqlInput]:
        inputs = zip(self.model.names, self.model.levels, strict=True)
        return [SqlInput(name, None if levels is None else list(map(literal, levels))) for name, levels in inputs]

    def condition(self, node: int, side: int) -> str:
        """The split as a reader would put it, in the source's units."""
        from duckmine.kernels.trees.arrays import NO_VALUE_IS_BELOW

        rule = self.rules[self.first_rules[node]]
        index, dense = int(rule["feature"]), self.model.preparation.dense
        name, kind = self.model.names[index], dense[index][0].column.type if index < len(dense) else ""
        if rule["threshold"] <= NO_VALUE_IS_BELOW:
            return f"{name} IS {'NOT ' * side}NULL"
        if kind == "BOOLEAN" and not rule["level_count"] and "impute" not in self.model.preparation.preprocess:
            return f"{name} = {literal(bool(side))}"
        column = self._readable_inputs[index]
        if column.levels is not None and not rule["level_count"]:
            return f"mean_target({name}) {'>=' if side else '<'} {rule['threshold']:.6g}"
        if column.levels is not None and not (self._listed(rule) & 1 == side).any():
            return f"NOT {self._sends(rule, 1 - side, column, str)}"
        return self._sends(rule, side, column, lambda value: _readable(self.model.in_source_units(index, value), kind))

    def test(self, node: int, side: int, columns: list[SqlInput]) -> str:
        """SQL that is true for exactly the rows that go to `side`, missing values and unseen levels included."""
        rules = self.rules[self.first_rules[node] : self.first_rules[node + 1]]
        fallback = int(self.fallbacks[node])
        # The last rule need not name the rows that it sends the way of the fallback.
        branches = [(rule, way) for rule in rules for way in (1 - fallback, fallback)][:-1]
        tests = [(self._sends(rule, way, columns[rule["feature"]], number), way) for rule, way in branches]
        if len(tests) == 1 and side != fallback:
            return tests[0][0]
        column = columns[rules[0]["feature"]]
        if len(tests) == 1 and column.name and column.levels is None:
            # An extreme takes the missing values along, in a third of the expressions that the CASE below has.
            extreme = sys.float_info.max if side else -sys.float_info.max
            with_missing = column.derived(f"coalesce({column.sql}, {number(extreme)})")
            return self._sends(rules[0], side, with_missing, number)
        return f"CASE {' '.join(f'WHEN {test} THEN {way}' for test, way in tests)} ELSE {fallback} END = {side}"

    def pieces(self, start: int, stop: int, columns: list[SqlInput]) -> list[str | int]:
        """The subtree of the nodes `start : stop` as SQL, with each leaf's node in the place of its value.

        Only the smaller child is nested and the larger continues the CASE, so the depth is at most log2(leaves).
        """
        pieces: list[str | int] = []
        while self.to_right[start]:
            left, right = self.children(start)
            spans = [(left, right), (right, stop)]
            side = min((0, 1), key=lambda way: (spans[way][1] - spans[way][0], way == self.fallbacks[start]))
            pieces += [f" WHEN {self.test(start, side, columns)} THEN ", *self.pieces(*spans[side], columns)]
            start, stop = spans[1 - side]
        return ["CASE", *pieces, " ELSE ", start, " END"] if pieces else [start]


def node_rows(model: Model, tree: int) -> Columns:
    """The result of `tree_nodes` for the tree of this number, from 1."""
    method = tree_method(model)
    if tree > tree_count(model):
        raise UserError(f"tree is {tree:,}, but the model has {tree_count(model):,}; lower it")
    text, values = TreeText(model), model["values"]
    means = values @ np.arange(values.shape[1]) if values.shape[1] > 1 else values[:, 0]
    rows = []
    pending: list[tuple[int, int, int | None, str]] = [(int(text.roots[tree - 1]), 1, None, "root")]
    while pending:
        node, label, parent, condition = pending.pop()
        rows.append((node, label, parent, condition))
        if text.to_right[node]:
            children = text.children(node)
            lower = int(means[children[1]] < means[children[0]])
            for side, child_label in ((1 - lower, 2 * label + 1), (lower, 2 * label)):
                pending.append((children[side], child_label, label, text.condition(node, side)))
    nodes, labels, parents, conditions = map(list, zip(*rows, strict=True))
    if max(labels) >= 2**63:
        in_order = {label: place for place, label in enumerate(labels, 1)}
        labels, parents = list(in_order.values()), list(map(in_order.get, parents))
    has_shares = bool(model.labels) and not method.has_steps
    return {
        "node": labels,
        "parent": parents,
        "condition": conditions,
        "size": trees_of(model).sizes[nodes],
        "prediction": method.node_predictions(model, tree - 1, values[nodes]),
        "is_leaf": text.to_right[nodes] == 0,
        "step": values[nodes, 0] if method.has_steps else np.full(len(nodes), np.nan),
        "shares": [list(zip(model.labels, own, strict=True)) if has_shares else None for own in values[nodes].tolist()],
    }


def _readable(threshold: float, sql_type: str) -> str:
    if sql_type == "DATE":
        return literal(str(np.datetime64(int(np.ceil(threshold)), "D")))
    if sql_type.startswith("TIMESTAMP"):
        moment = str(np.datetime64(round(threshold * 1e6), "us"))
        return literal(moment.replace("T", " ").removesuffix(".000000") + "+00" * ("ZONE" in sql_type))
    return f"{threshold:.15g}"


class TreeSql:
    """Each tree as a CASE expression whose leaves can be filled with any values."""

    def __init__(self, model: Model, columns: list[SqlInput]) -> None:
        """Refuses a model that is sure to be too large, before any of it is written."""
        copies = max(len(model.labels), 1)
        least = _CHARACTERS_IN_A_RULE * len(model["rules"]) + _CHARACTERS_IN_A_LEVEL * len(model["levels"])
        if least > MOST_CHARACTERS or least * copies > 10 * MOST_CHARACTERS:
            raise too_large(f"{split_count(model):,} splits")
        text, self._name = TreeText(model), columns[0].name
        self._trees = [text.pieces(start, stop, columns) for start, stop in pairwise(text.roots.tolist())]

    def filled(self, values: Sequence | np.ndarray, write: Callable = number) -> list[str]:
        return ["".join(p if isinstance(p, str) else write(values[p]) for p in pieces) for pieces in self._trees]

    def _terms(self, values: np.ndarray, write: Callable) -> list[str]:
        """DuckDB's planning reads an expression again for each `+` above it, so trees are named where they can be."""
        return [self._name(tree) if self._name else tree for tree in self.filled(values, write)]

    def whole_total(self, values: np.ndarray) -> str:
        """Sums integers over the trees. Any order is exact, so they are added in pairs, which plans quickest."""
        terms = self._terms(values, str)
        while len(terms) > 1:
            terms = [f"({' + '.join(terms[start : start + 2])})" for start in range(0, len(terms), 2)]
        return terms[0]

    def total(self, values: np.ndarray) -> str:
        """The sum over the trees, rounded at each step as `predict` rounds it."""
        from duckmine.kernels.trees.descent import TREES_IN_A_BRACKET as size

        trees = self._terms(values, number)
        return "(" + " + ".join(f"({' + '.join(trees[i : i + size])})" for i in range(0, len(trees), size)) + ")"
