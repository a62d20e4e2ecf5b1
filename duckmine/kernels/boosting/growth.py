"""Grows trees leaf by leaf, best first, on any number of threads.

A *team* of threads grows one tree at a time. The trees of a round's classes do not depend on one another, so several
teams may take turns at them.

A team's work goes in phases, each with a task for every shard. A thread takes the next task as soon as it is
released. The one that ends a phase's last task decides what comes next. No thread waits for a task or a tree that
nobody has taken, so it does not matter how many take part.
"""

from typing import Any

import numpy as np

from duckmine.kernels.boosting.bins import Binned
from duckmine.kernels.boosting.cuts import CutBounds, improve_cut, mark_sides
from duckmine.kernels.boosting.histograms import add_histogram, add_rows, cells_of, clear, fill_zero_bins
from duckmine.kernels.boosting.losses import PINBALL, SOFTMAX, SQUARED, Loss, add_up_odds, differentiate, pass_on_odds
from duckmine.kernels.boosting.shard_rows import fill_root, part_rows, span_of, weigh
from duckmine.kernels.boosting.state import (
    IN_BAG,
    OUT_OF_BAG,
    BoostedGrowth,
    Examples,
    Shards,
    TreeSettings,
    gradient_of,
    hessian_of,
)
from duckmine.kernels.compile.atomics import add_to, give_way, read
from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.space.row_order import mix

_IDLE, _DIFFERENTIATE, _ROOT, _SPLIT, _SUM, _SEARCH, _SCORE = range(7)
_TAKEN, _RELEASED, _ENDED = 0, 8, 16  # a cache line each
_SPINS = 2000
_LONGEST_STEP = 4.0
"""On a scale of logarithms, where the hessian may be near 0."""


def new_counters(shards: int) -> np.ndarray:
    counters = np.zeros(24, np.int64)
    counters[_RELEASED] = shards
    return counters


def new_turns(grown_trees: int) -> np.ndarray:
    return np.full(24, grown_trees, np.int64)


@borrowing_kernel
def take_part(
    counters: np.ndarray,
    binned: Binned,
    loss: Loss,
    settings: TreeSettings,
    examples: Examples,
    shards: Shards,
    growth: BoostedGrowth,
) -> None:
    """Work on trees until `last_tree` is reached. The count of released tasks then turns negative."""
    count = len(shards.sums)
    while True:
        task = add_to(counters, _TAKEN, 1)
        _wait_for(counters, _RELEASED, task)
        if read(counters, _RELEASED) < 0:
            return
        _work(task % count, binned, loss, settings, examples, shards, growth)
        if add_to(counters, _ENDED, 1) % count == 0:
            _advance(binned, loss, settings, examples, shards, growth)
            is_done = growth.progress[0].phase == _IDLE
            add_to(counters, _RELEASED, -(2**62) if is_done else count)


@borrowing_inline
def _wait_for(counters: np.ndarray, index: int, least: int) -> None:
    spins = 0
    while 0 <= read(counters, index) < least:
        spins += 1
        if spins > _SPINS:
            give_way()


@borrowing_inline
def _work(
    shard: int,
    binned: Binned,
    loss: Loss,
    settings: TreeSettings,
    examples: Examples,
    shards: Shards,
    growth: BoostedGrowth,
) -> None:
    progress = growth.progress[0]
    phase, start, stop = progress.phase, shards.bounds[shard], shards.bounds[shard + 1]
    round_, output = divmod(progress.tree, len(examples.scores))
    if phase == _DIFFERENTIATE:
        if loss.kind == SOFTMAX and round_ != progress.normalized_round:
            add_up_odds(start, stop, round_, examples)
        differentiate(start, stop, loss, progress.tree, examples)
        weigh(shard, examples, shards)
    elif phase == _ROOT:
        fill_root(shard, settings.row_share, examples, shards, growth)
    elif phase == _SPLIT:
        _split_rows(shard, binned, shards, growth)
    elif phase == _SUM:
        rows = shards.order[span_of(shards, shard, progress.smaller, IN_BAG)]
        shards.totals[shard, 0] = _weight_of(rows, examples.weights) if progress.is_weighted else len(rows)
        if progress.sums_by_rows:
            clear(shards.histograms[shard], binned, growth.columns[output])
            add_rows(shards.histograms[shard], rows, examples.packed, binned, growth.columns[output])
    elif phase == _SEARCH:
        _search(shard, binned, settings, examples.packed, shards, growth)
    elif phase == _SCORE:
        scores = examples.scores[output]
        for node in range(progress.nodes):
            value = growth.tree.nodes[node].value
            for bag in range(0 if growth.tree.nodes[node].left else 2):
                for row in shards.order[span_of(shards, shard, node, bag)]:
                    scores[row] += value
        if loss.kind == SOFTMAX:
            pass_on_odds(start, stop, progress.tree, examples)


@borrowing_inline
def _advance(
    binned: Binned, loss: Loss, settings: TreeSettings, examples: Examples, shards: Shards, growth: BoostedGrowth
) -> None:
    progress = growth.progress[0]
    if progress.phase == _DIFFERENTIATE:
        progress.gradient_scale, progress.hessian_scale = _scale(shards.totals[:, 0]), _scale(shards.totals[:, 1])
        progress.nodes, progress.parent, progress.phase = 1, -1, _ROOT
        progress.normalized_round = progress.tree // len(examples.scores)
    elif progress.phase == _SEARCH:
        progress.phase = _SPLIT if _choose_split(binned, settings, shards, growth) else _SCORE
    elif progress.phase == _ROOT or progress.phase == _SPLIT:
        _count_rows(settings, shards, growth)
        if progress.sums_by_rows or progress.is_weighted:
            progress.phase = _SUM
        else:
            _begin_search(np.float64(growth.tree.nodes[progress.smaller].rows), settings, growth)
    elif progress.phase == _SUM:
        weight = 0.0
        for each in shards.totals[:, 0]:
            weight += each
        _begin_search(weight, settings, growth)
    else:
        if progress.phase == _SCORE:
            _harvest(growth)
            add_to(growth.turns, _ENDED, 1)
        progress.tree = add_to(growth.turns, _TAKEN, 1) - 1
        progress.phase = _DIFFERENTIATE if progress.tree < progress.last_tree else _IDLE
        if progress.phase == _DIFFERENTIATE:
            _wait_for(growth.turns, _ENDED, progress.tree - progress.tree % len(examples.scores))
    if progress.phase == _SCORE:
        _set_values(loss, settings, growth)


@borrowing_inline
def _scale(totals: np.ndarray) -> float:
    """The power of two that brings the sum of a size over all rows to just under 2**30, whatever its last bits."""
    total, scale = 1e-30, 2.0**160
    for each in totals:
        total += each
    while total * scale > 0.987654321 * 2**30:
        scale /= 2
    return scale


@borrowing_inline
def _is_full(settings: TreeSettings, growth: BoostedGrowth) -> bool:
    return growth.progress[0].nodes >= 2 * settings.leaves - 1


@borrowing_inline
def _may_split(settings: TreeSettings, growth: BoostedGrowth) -> bool:
    """Tells whether the new nodes may have children."""
    return growth.tree.nodes[growth.progress[0].smaller].depth < settings.max_depth and not _is_full(settings, growth)


@borrowing_inline
def _new_nodes(growth: BoostedGrowth) -> range:
    """The root, or the children of the last split."""
    count = growth.progress[0].nodes
    return range(max(count - 2, 0), count)


@borrowing_inline
def _weight_of(rows: np.ndarray, weights: np.ndarray) -> float:
    total = 0.0
    for row in rows:
        total += weights[row]
    return total


@borrowing_inline
def _bounds_of(node: int, settings: TreeSettings, growth: BoostedGrowth) -> CutBounds:
    """A child's weight is taken to be in proportion to its hessian."""
    own = growth.tree.nodes[node]
    least = hessian_of(own.sums) * settings.min_leaf / max(own.weight, 1e-300)
    l2 = settings.l2 * growth.progress[0].hessian_scale
    return CutBounds(own.sums, l2, max(least * (1 - 1e-6), 1.0), settings.slack, _bits_of(node, growth))


@borrowing_inline
def _bits_of(node: int, growth: BoostedGrowth) -> np.uint64:
    return mix(mix(growth.seed ^ np.uint64(growth.progress[0].tree)) + np.uint64(node))


@borrowing_inline
def _unit_of_gains(growth: BoostedGrowth) -> float:
    return growth.progress[0].hessian_scale / growth.progress[0].gradient_scale ** 2


@borrowing_kernel
def _split_rows(shard: int, binned: Binned, shards: Shards, growth: BoostedGrowth) -> None:
    progress, spans = growth.progress[0], shards.spans[shard]
    parent, left, spare = progress.parent, progress.nodes - 2, shards.spare[shards.bounds[shard] :]
    column = np.int64(growth.tree.cuts[parent].column)
    for bag in (IN_BAG, OUT_OF_BAG):
        middle = spans[parent, bag, 0] + part_rows(
            shards.order[span_of(shards, shard, parent, bag)], spare, binned, column, growth.sides
        )
        spans[left, bag, 0], spans[left, bag, 1] = spans[parent, bag, 0], middle
        spans[left + 1, bag, 0], spans[left + 1, bag, 1] = middle, spans[parent, bag, 1]


@borrowing_kernel
def _count_rows(settings: TreeSettings, shards: Shards, growth: BoostedGrowth) -> None:
    """Counts the new nodes' rows, and decides how those of the smaller are summed.

    By rows, each shard has a whole histogram to clear and hand over. By columns, each has all rows to read.
    """
    progress, nodes = growth.progress[0], growth.tree.nodes
    for node in _new_nodes(growth):
        own = nodes[node]
        own.rows, own.left, growth.tree.cuts[node].gain = 0, 0, 0
        for shard in range(len(shards.sums)):
            own.rows += len(shards.order[span_of(shards, shard, node, IN_BAG)])
    if progress.parent < 0:
        nodes[0].sums, nodes[0].depth, nodes[0].slot, progress.smaller = 0, 0, 0, 0
        for sums in shards.sums:
            nodes[0].sums += sums
    else:
        left = progress.nodes - 2
        progress.smaller = left + (nodes[left + 1].rows < nodes[left].rows)
        nodes[left].slot = nodes[left + 1].slot = nodes[progress.parent].slot
        nodes[progress.smaller].slot = (left + 1) // 2
    has_many_rows = len(shards.histograms) > 0 and nodes[progress.smaller].rows > shards.histograms.shape[1]
    progress.sums_by_rows = has_many_rows and _may_split(settings, growth)


@borrowing_kernel
def _begin_search(weight: float, settings: TreeSettings, growth: BoostedGrowth) -> None:
    """Goes on to search the new nodes, unless the tree is full. `weight` is that of the smaller."""
    progress, nodes = growth.progress[0], growth.tree.nodes
    for node in _new_nodes(growth):
        nodes[node].weight = weight if node == progress.smaller else nodes[progress.parent].weight - weight
    _draw_columns(settings, growth)
    progress.phase = _SCORE if _is_full(settings, growth) else _SEARCH


@borrowing_kernel
def _draw_columns(settings: TreeSettings, growth: BoostedGrowth) -> None:
    """Draws an exact share of the columns for each new node, by selection sampling (Knuth's algorithm S)."""
    count = growth.columns.shape[1]
    for node in _new_nodes(growth):
        bits, wanted = _bits_of(node, growth), np.int64(np.ceil(settings.feature_share * count))
        for place in range(count):
            draw = np.int64(mix(bits + np.uint64(place)) >> np.uint64(32))
            is_drawn = draw * (count - place) >> 32 < wanted
            growth.is_drawn[node & 1, place] = is_drawn
            wanted -= is_drawn


@borrowing_kernel
def _search(
    shard: int, binned: Binned, settings: TreeSettings, packed: np.ndarray, shards: Shards, growth: BoostedGrowth
) -> None:
    """Makes the new nodes' histograms for a share of the columns, and finds each node's best cut among those."""
    progress, nodes = growth.progress[0], growth.tree.nodes
    output, count = progress.tree % len(growth.columns), growth.columns.shape[1]
    first = count * shard // len(shards.sums)
    columns = growth.columns[output, first : count * (shard + 1) // len(shards.sums)]
    for node in _new_nodes(growth):
        shards.cuts[shard, node & 1].gain = 0
    if not _may_split(settings, growth):
        return
    _fill_histograms(columns, binned, packed, shards, growth)
    merits = growth.merits[output]
    for node in _new_nodes(growth):
        cut, bounds = shards.cuts[shard, node & 1], _bounds_of(node, settings, growth)
        histogram, is_drawn = growth.histograms[nodes[node].slot], growth.is_drawn[node & 1, first:]
        for place in range(len(columns) if hessian_of(bounds.sums) >= 2 * bounds.least else 0):
            column: Any = np.int64(columns[place])
            beside_zero = bounds.sums - histogram[binned.offsets[column] + binned.zero_bins[column]]
            if is_drawn[place] & (hessian_of(beside_zero) >= bounds.least):
                cells = histogram[cells_of(binned, column)]
                gain = improve_cut(cut, column, binned.is_category[column], cells, bounds, shards, shard)
                if len(merits):
                    merits[column] = max(merits[column], gain * _unit_of_gains(growth))


@borrowing_inline
def _fill_histograms(
    columns: np.ndarray, binned: Binned, packed: np.ndarray, shards: Shards, growth: BoostedGrowth
) -> None:
    """Sums the rows of the smaller child. The larger takes over the parent's histogram, less that."""
    progress, nodes = growth.progress[0], growth.tree.nodes
    smaller = growth.histograms[nodes[progress.smaller].slot]
    clear(smaller, binned, columns)
    for shard in range(len(shards.sums)):
        if progress.sums_by_rows:
            add_histogram(smaller, shards.histograms[shard], np.bool_(False), binned, columns)
        else:
            add_rows(smaller, shards.order[span_of(shards, shard, progress.smaller, IN_BAG)], packed, binned, columns)
    fill_zero_bins(smaller, nodes[progress.smaller].sums, binned, columns)
    if progress.parent >= 0:
        add_histogram(growth.histograms[nodes[progress.parent].slot], smaller, np.bool_(True), binned, columns)


@borrowing_kernel
def _choose_split(binned: Binned, settings: TreeSettings, shards: Shards, growth: BoostedGrowth) -> bool:
    """Give two children to the leaf that gains most, if any gains."""
    progress, (nodes, cuts, right_bins) = growth.progress[0], growth.tree
    for node in _new_nodes(growth):
        for shard in range(len(shards.sums)):
            if shards.cuts[shard, node & 1].gain > cuts[node].gain:
                cuts[node] = shards.cuts[shard, node & 1]
    best, gain = -1, 0.0
    for node in range(progress.nodes):
        if nodes[node].left == 0 and cuts[node].gain > gain:
            best, gain = node, cuts[node].gain
    if best < 0:
        return False
    parent, cut, left = nodes[best], cuts[best], progress.nodes
    cells = growth.histograms[parent.slot, cells_of(binned, cut.column)]
    mark_sides(cut, binned.is_category[cut.column], cells, _bounds_of(best, settings, growth), shards, growth.sides)
    for word in range(4):
        right_bins[best, word] = 0
    for each in range(len(cells) if binned.is_category[cut.column] else 1):
        right_bins[best, each >> 6] |= np.uint64(growth.sides[each]) << np.uint64(each & 63)
    nodes[left].sums, nodes[left + 1].sums = cut.left_sums, parent.sums - cut.left_sums
    progress.parent, progress.nodes, parent.left = best, left + 2, left
    nodes[left].depth = nodes[left + 1].depth = parent.depth + 1
    return True


@borrowing_kernel
def _set_values(loss: Loss, settings: TreeSettings, growth: BoostedGrowth) -> None:
    """Gives each node its Newton step, shrunk by the learning rate, and drawn to its parent's by the `smoothing`."""
    progress, nodes = growth.progress[0], growth.tree.nodes
    longest = np.inf if loss.kind == SQUARED or loss.kind == PINBALL else _LONGEST_STEP
    for node in nodes[: progress.nodes]:
        hessian = max(hessian_of(node.sums), 1.0) / progress.hessian_scale
        step = -gradient_of(node.sums) / progress.gradient_scale / (hessian + settings.l2)
        node.value = settings.learning_rate * min(max(step, -longest), longest)
    for parent in nodes[: progress.nodes if settings.smoothing else 0]:
        for child in nodes[parent.left : parent.left + 2 if parent.left else 0]:
            child.value += (parent.value - child.value) * settings.smoothing / (child.rows + settings.smoothing)


@borrowing_kernel
def _harvest(growth: BoostedGrowth) -> None:
    progress, (nodes, cuts, right_bins), harvest = growth.progress[0], growth.tree, growth.harvest
    for node in range(progress.nodes - 1, -1, -1):
        left = nodes[node].left
        nodes[node].descendants = 2 + nodes[left].descendants + nodes[left + 1].descendants if left else 0
    nodes[0].place = progress.harvested
    for node in range(progress.nodes):
        left, place = nodes[node].left, nodes[node].place
        if left:
            nodes[left].place, nodes[left + 1].place = place + 1, place + 2 + nodes[left].descendants
        harvest.nodes[place], harvest.cuts[place] = nodes[node], cuts[node]
        harvest.nodes[place].tree = progress.tree
        harvest.cuts[place].gain *= _unit_of_gains(growth)
        for word in range(4):
            harvest.right_bins[place, word] = right_bins[node, word]
    progress.harvested += progress.nodes
