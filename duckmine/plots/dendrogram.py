"""The top of a merge tree, from the rows of `hclust_tree`."""

from collections import defaultdict
from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from duckmine.plots.canvas import Canvas
from duckmine.plots.style import MUTED, color, dashes, label
from duckmine.runtime.errors import TooFewRows, UserError
from duckmine.runtime.lazy import pa

_LEAF_WIDTH, _LETTER_WIDTH = 0.135, 0.075


class _DrawnTree:
    """`tips` are the nodes drawn at the bottom, left to right: rows, or branches that stand for several."""

    def __init__(self, marks: pa.Table) -> None:
        self.nodes: dict[int, dict[str, Any]] = {row["node"]: row for row in marks.to_pylist()}
        children = defaultdict(list)
        for node, row in self.nodes.items():
            children[row["parent"]].append(node)
        roots, self.children = children.pop(None, []), dict(children)
        if len(self.nodes) < len(marks):
            raise UserError("tree holds several trees; pass by, as for hclust_tree, or keep one")
        joined = (len(pair) == 2 and parent in self.nodes and parent > pair[1] for parent, pair in children.items())
        if len(roots) != 1 or not all(joined) or any(marks[name].null_count for name in ("height", "size")):
            raise UserError("tree lacks some of its nodes; name a table that holds the whole result of hclust_tree")
        self.root = roots[0]
        self.tips = self._tips_under(self.root)
        self.rows = self.nodes[self.root]["size"]

    def _tips_under(self, node: int) -> list[int]:
        if node not in self.children:
            return [node]
        return [tip for child in self.children[node] for tip in self._tips_under(child)]

    def tip_label(self, node: int) -> str:
        row = self.nodes[node]
        return label(row["id"], 24) if row["size"] == 1 else f"{row['size']:,} rows"

    def clusters(self, k: int) -> list[int]:
        """The top node of each cluster that undoing the last k - 1 merges leaves, largest first."""
        undone = sorted(self.children, reverse=True)[: k - 1]
        tops = {self.root, *(child for merge in undone for child in self.children[merge])} - set(undone)
        return sorted(tops, key=lambda node: (-self.nodes[node]["size"], -node))


def draw_dendrogram(canvas: Canvas) -> None:
    k, trees = canvas.call["k"], [_DrawnTree(marks) for marks in canvas.panels]
    if k and not canvas.call.by and k > trees[0].rows:
        raise TooFewRows(k, trees[0].rows, f"k := {k}")
    width, height = canvas.panel_size
    width = max(width, _LEAF_WIDTH * max(len(tree.tips) for tree in trees))
    below = 0.15 + _LETTER_WIDTH * max(len(tree.tip_label(tip)) for tree in trees for tip in tree.tips)
    for (axes, _), tree in zip(canvas.trellis((width, height), share_x=False, below=below), trees, strict=True):
        _draw_merges(axes, tree, tree.clusters(k) if k and k <= tree.rows else [])
    if any(len(tree.tips) < tree.rows for tree in trees):
        canvas.notes.append("Only the last merges are shown; a branch that is folded gives its count of rows.")
    canvas.name_axes(None, "height")
    if k:
        keys = [Line2D([], [], color=color(level), linestyle=dashes(level)) for level in range(k)]
        canvas.legend(keys, [str(level + 1) for level in range(k)], "cluster")


def _draw_merges(axes: Axes, tree: _DrawnTree, clusters: list[int]) -> None:
    x = {tip: float(place) for place, tip in enumerate(tree.tips)}
    for merge, (left, right) in sorted(tree.children.items()):
        x[merge] = (x[left] + x[right]) / 2
    level_of = {top: level for level, top in enumerate(clusters)}
    paths, colors, styles = [], [], []
    for node, row in sorted(tree.nodes.items(), reverse=True)[1:]:
        parent = row["parent"]
        if parent in level_of:
            level_of[node] = level_of[parent]
        bottom, top = row["height"] if node in tree.children else 0, tree.nodes[parent]["height"]
        paths.append([(x[node], bottom), (x[node], top), (x[parent], top)])
        colors.append(color(level_of[node]) if node in level_of else MUTED if clusters else color(0))
        styles.append(dashes(level_of.get(node, 0)))
    branches = LineCollection(paths, colors=colors, linestyles=styles or "-", linewidths=1.3)
    branches.sticky_edges.y.append(0)
    axes.add_collection(branches)
    axes.set(xticks=[], xlim=(-0.8, len(tree.tips) - 0.2))
    under = axes.get_xaxis_text1_transform(3.5)[0]
    for place, tip in enumerate(tree.tips):  # a tick would cost several times as much as a text
        axes.text(place, 0, tree.tip_label(tip), transform=under, rotation=90, size=8, ha="center", va="top")
    axes.spines["bottom"].set_visible(False)
