"""A decision tree, from left to right so that its conditions have room."""

from __future__ import annotations

import heapq
from dataclasses import dataclass, field
from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PatchCollection, PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.patches import FancyBboxPatch, Patch

from duckmine.models.applying.describing import several_rows
from duckmine.models.format.reading import read_models
from duckmine.models.methods.stored_trees import tree_method
from duckmine.models.model import Model
from duckmine.models.sql.tree_text import node_rows
from duckmine.plots.canvas import Canvas
from duckmine.plots.style import DISTINCT_COLORS, MUTED, color, label, rounded
from duckmine.runtime.lazy import np

_LETTER, _LINE, _GAP, _PADDING = 0.07, 0.135, 0.24, 0.07  # inches
_STRIP = 0.07


@dataclass
class _Node:
    condition: str
    size: int
    prediction: str
    shares: dict[str, float]
    depth: int
    children: list[_Node] = field(default_factory=list)
    leaves: int = 0
    is_open: bool = False
    lines: list[str] = field(default_factory=list)
    y: float = 0


class _TreeLayout:
    """The nodes that are shown, parents first, and the room that they take."""

    def __init__(self, model: Model, tree: int, max_leaves: int) -> None:
        method = tree_method(model)
        self.target = model.target
        self.classes = [] if method.has_steps else list(model.labels)
        self.nodes, self._step_of = _open_largest(_linked(model, tree), max_leaves), ""
        if method.has_steps:
            [favoured] = method.node_predictions(model, tree - 1, np.ones((1, 1)))
            self._step_of = f"step to {label(str(favoured), 16)}: " if model.labels else "step: "
            self.nodes[0].condition = "this tree's rows"
        widths = np.zeros(max(node.depth for node in self.nodes) + 1)
        for node in self.nodes:
            node.lines = self._lines(node)
            widths[node.depth] = max(widths[node.depth], _LETTER * max(map(len, node.lines)) + 2 * _PADDING)
        self.widths, self.lefts = widths, np.cumsum(widths + _GAP) - widths - _GAP
        self.strip = _STRIP * (0 < len(self.classes) <= DISTINCT_COLORS)
        self._row = max(map(self.height_of, self.nodes)) + 1.5 * _PADDING
        self.width, self.height = self.lefts[-1] + widths[-1], self._stack(self.nodes[0], 0)

    def height_of(self, node: _Node) -> float:
        return _LINE * len(node.lines) + 1.5 * _PADDING + self.strip

    def _lines(self, node: _Node) -> list[str]:
        if self.classes:
            prediction = f"{label(node.prediction, 24)}: {_percent(node.shares[node.prediction])}"
        else:
            prediction = self._step_of + rounded(float(node.prediction), 4)
        lines = [*label(node.condition, 26, 3).split("\n"), f"{prediction}  (n = {node.size:,})"]
        return [*lines, f"+ {node.leaves:,} leaves"] if node.children and not node.is_open else lines

    def _stack(self, node: _Node, top: float) -> float:
        """Place the subtree from `top` down, and return where it ends."""
        if not node.is_open:
            node.y = top + self._row / 2
            return top + self._row
        for child in node.children:
            top = self._stack(child, top)
        node.y = (node.children[0].y + node.children[1].y) / 2
        return top


def _percent(share: float) -> str:
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def _linked(model: Model, tree: int) -> _Node:
    """The root of the tree that `tree_nodes` lists."""
    columns, nodes = node_rows(model, tree), dict[int, _Node]()
    names = ("node", "parent", "condition", "size", "step" if tree_method(model).has_steps else "prediction")
    rows = zip(*(columns[name] for name in names), columns["shares"], strict=True)
    for number, parent, condition, size, prediction, entries in rows:
        shares = dict(entries or ())
        if parent is None:
            nodes[number] = _Node("all rows", size, prediction, shares, 0)
        else:
            nodes[number] = _Node(condition, size, prediction, shares, nodes[parent].depth + 1)
            nodes[parent].children.append(nodes[number])
    for node in reversed(nodes.values()):
        node.leaves = sum(child.leaves for child in node.children) or 1
    return nodes[1]


def _open_largest(root: _Node, max_leaves: int) -> list[_Node]:
    """Open the splits of the most rows first, until `max_leaves` ends show. A chain stops at half that depth."""
    shown, waiting = [root], [(0, 0)] if root.children else []
    while waiting and len(shown) < 2 * max_leaves - 1:
        node = shown[heapq.heappop(waiting)[1]]
        node.is_open = True
        for child in node.children:
            if child.children and 2 * child.depth < max_leaves:
                heapq.heappush(waiting, (-child.size, len(shown)))
            shown.append(child)
    return shown


def draw_tree(canvas: Canvas) -> None:
    call = canvas.call
    if (most := max(map(len, canvas.panels))) > 1:
        raise several_rows(call["model"], most)
    layouts = [
        _TreeLayout(model, call["tree"], call["max_leaves"]) for model in read_models(call["model"], canvas.marks)
    ]
    classes = list(dict.fromkeys(name for layout in layouts for name in layout.classes))
    means = [0.0] if classes else [float(node.prediction) for layout in layouts for node in layout.nodes]
    extent = min(means), max(means)

    def fill(node: _Node) -> tuple[float, ...]:
        if classes:
            return to_rgba(color(classes.index(node.prediction)), 0.2)
        return to_rgba(color(0), float(np.interp(float(node.prediction), extent, (0.06, 0.55))))

    size = max(layout.width for layout in layouts), max(layout.height for layout in layouts)
    for (axes, _), layout in zip(canvas.trellis(size), layouts, strict=True):
        axes.set(xlim=(0, size[0]), ylim=(size[1], 0))
        axes.set_axis_off()
        boxes = [_box(layout, node, "white" if node.is_open else fill(node)) for node in layout.nodes]
        axes.add_collection(PatchCollection(boxes, match_original=True, clip_on=False), autolim=False)
        axes.add_collection(LineCollection(_branches(layout), colors=MUTED, linewidths=0.8), autolim=False)
        if layout.strip:
            axes.add_collection(_strips(layout, classes), autolim=False)
        for node in layout.nodes:
            _write_node(axes, layout, node)
    if 0 < len(classes) <= DISTINCT_COLORS:
        keys = [Patch(color=color(index)) for index in range(len(classes))]
        canvas.legend(keys, list(map(label, classes)), label(layouts[0].target))
    if any(node.children and not node.is_open for layout in layouts for node in layout.nodes):
        canvas.notes.append("Dashed boxes are folded branches; raise max_leaves to open them.")


def _box(layout: _TreeLayout, node: _Node, fill: str | tuple) -> FancyBboxPatch:
    left, width, height = layout.lefts[node.depth], layout.widths[node.depth], layout.height_of(node)
    edge = "--" if node.children and not node.is_open else "-"
    look: dict[str, Any] = {"facecolor": fill, "edgecolor": MUTED, "linewidth": 0.8, "linestyle": edge}
    return FancyBboxPatch((left, node.y - height / 2), width, height, "round,pad=0,rounding_size=0.05", **look)


def _strips(layout: _TreeLayout, classes: list[str]) -> PolyCollection:
    """Along the bottom of each node, a bar that is divided among the classes by their shares."""
    parts, colors = [], []
    for node in layout.nodes:
        left, width = layout.lefts[node.depth] + _PADDING, layout.widths[node.depth] - 2 * _PADDING
        bottom = node.y + layout.height_of(node) / 2 - _PADDING / 2
        top = bottom - layout.strip
        for name, share in node.shares.items():
            right = left + share * width
            parts.append([(left, top), (right, top), (right, bottom), (left, bottom)])
            colors.append(color(classes.index(name)))
            left = right
    return PolyCollection(parts, facecolors=colors, linewidths=0)


def _branches(layout: _TreeLayout) -> list[np.ndarray]:
    rights, steps = layout.lefts + layout.widths, np.array([0, 0.5, 0.5, 1]) * _GAP
    return [
        np.column_stack([rights[node.depth] + steps, [node.y, node.y, child.y, child.y]])
        for node in layout.nodes
        if node.is_open
        for child in node.children
    ]


def _write_node(axes: Axes, layout: _TreeLayout, node: _Node) -> None:
    x = layout.lefts[node.depth] + layout.widths[node.depth] / 2
    for index, line in enumerate(node.lines):
        y = node.y + _LINE * (index - (len(node.lines) - 1) / 2) - layout.strip / 2
        axes.text(x, y, line, size=8, ha="center", va="center_baseline", in_layout=not node.is_open)
