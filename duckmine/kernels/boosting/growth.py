"""Grows trees leaf by leaf, best first, on any number of threads.

The work goes in phases, each with a task for every shard. A thread takes the next task as soon as it is released.
The one that ends a phase's last task decides what comes next. No thread waits for a task that nobody has taken, so
it does not matter how many take part.
"""

import numpy as np

from duckmine.kernels.boosting.bins import Binned
from duckmine.kernels.boosting.cuts import CutBounds, improve_cut, mark_sides
from duckmine.kernels.boosting.losses import PINBALL, SQUARED, Loss, differentiate
from duckmine.kernels.boosting.shard_rows import fill_histogram, fill_root, part_rows, span_of, weigh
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

_DIFFERENTIATE, _ROOT, _SEARCH, _SPLIT, _SCORE = range(5)
_TAKEN, _RELEASED, _ENDED = 0, 8, 16  # a cache line each
_SPINS = 2000
_LONGEST_STEP = 4.0
"""On a scale of logarithms, where the hessian may be near 0."""


def new_counters(shards: int) -> np.ndarray:
    counters = np.zeros(24, np.int64)
    counters[_RELEASED] = shards
    return counters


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
        task, spins = add_to(counters, _TAKEN, 1), 0
        while 0 <= read(counters, _RELEASED) < task:
            spins += 1
            if spins > _SPINS:
                give_way()
        if read(counters, _RELEASED) < 0:
            return
        _work(task % count, binned, loss, settings, examples, shards, growth)
        if add_to(counters, _ENDED, 1) % count == 0:
            _advance(binned, loss, settings, examples, shards, growth)
            is_done = growth.progress[0].tree == growth.progress[0].last_tree
            add_to(counters, _RELEASED, -(2**62) if is_done else count)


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
    phase, output = progress.phase, progress.tree % len(examples.scores)
    if phase == _DIFFERENTIATE:
        differentiate(shards.bounds[shard], shards.bounds[shard + 1], loss, output, examples)
        weigh(shard, examples, shards)
    elif phase == _ROOT:
        fill_root(shard, settings.row_share, examples, shards, growth)
    elif phase == _SPLIT:
        _split_rows(shard, binned, examples.weights, shards, growth)
    elif phase == _SEARCH:
        _search(shard, binned, settings, shards, growth)
    else:
        scores = examples.scores[output]
        for node in range(progress.nodes):
            value = growth.tree.nodes[node].value
            for bag in range(0 if growth.tree.nodes[node].left else 2):
                for row in shards.order[span_of(shards, shard, node, bag)]:
                    scores[row] += value
    if phase == _ROOT or (phase == _SPLIT and not _is_full(settings, growth)):
        rows = shards.order[span_of(shards, shard, progress.smaller, IN_BAG)]
        fill_histogram(rows, binned, examples.packed, shards.histograms[shard])
    if phase == _ROOT:
        shards.totals[shard, 0] = _weight_of(shards.order[span_of(shards, shard, 0, IN_BAG)], examples.weights)


@borrowing_inline
def _advance(
    binned: Binned, loss: Loss, settings: TreeSettings, examples: Examples, shards: Shards, growth: BoostedGrowth
) -> None:
    progress = growth.progress[0]
    if progress.phase == _DIFFERENTIATE:
        progress.gradient_scale, progress.hessian_scale = _scale(shards.totals[:, 0]), _scale(shards.totals[:, 1])
        progress.nodes, progress.parent, progress.smaller, progress.phase = 1, -1, 0, _ROOT
    elif progress.phase == _SCORE:
        _harvest(growth)
        progress.tree, progress.phase = progress.tree + 1, _DIFFERENTIATE
    elif progress.phase == _SEARCH:
        progress.phase = _SPLIT if _choose_split(binned, settings, shards, growth) else _SCORE
    else:
        _count_children(shards, growth)
        _draw_columns(binned, settings, progress.tree % len(examples.scores), growth)
        progress.phase = _SCORE if _is_full(settings, growth) else _SEARCH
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
def _new_nodes(growth: BoostedGrowth) -> range:
    """The root, or the children of the last split."""
    count = growth.progress[0].nodes
    return range(max(count - 2, 0), count)


@borrowing_inline
def _weight_of(rows: np.ndarray, weights: np.ndarray) -> float:
    total = 0.0
    for row in rows if len(weights) else rows[:0]:
        total += weights[row]
    return total if len(weights) else len(rows)


@borrowing_inline
def _bounds_of(node: int, settings: TreeSettings, growth: BoostedGrowth) -> CutBounds:
    """A child's weight is taken to be in proportion to its hessian."""
    own = growth.tree.nodes[node]
    least = hessian_of(own.sums) * settings.min_leaf / max(own.weight, 1e-300)
    return CutBounds(own.sums, settings.l2 * growth.progress[0].hessian_scale, max(least * (1 - 1e-6), 1.0))


@borrowing_kernel
def _split_rows(shard: int, binned: Binned, weights: np.ndarray, shards: Shards, growth: BoostedGrowth) -> None:
    progress, spans = growth.progress[0], shards.spans[shard]
    parent, left, spare = progress.parent, progress.nodes - 2, shards.spare[shards.bounds[shard] :]
    column = np.int64(growth.tree.cuts[parent].column)
    for bag in (IN_BAG, OUT_OF_BAG):
        middle = spans[parent, bag, 0] + part_rows(
            shards.order[span_of(shards, shard, parent, bag)], spare, binned, column, growth.sides
        )
        spans[left, bag, 0], spans[left, bag, 1] = spans[parent, bag, 0], middle
        spans[left + 1, bag, 0], spans[left + 1, bag, 1] = middle, spans[parent, bag, 1]
    shards.totals[shard, 0] = _weight_of(shards.order[span_of(shards, shard, progress.smaller, IN_BAG)], weights)


@borrowing_kernel
def _count_children(shards: Shards, growth: BoostedGrowth) -> None:
    progress, nodes = growth.progress[0], growth.tree.nodes
    weight, sums = 0.0, 0
    for shard in range(len(shards.sums)):
        weight, sums = weight + shards.totals[shard, 0], sums + shards.sums[shard]
    if progress.parent < 0:
        nodes[0].sums, nodes[0].depth, nodes[0].slot = sums, 0, 0
    for node in _new_nodes(growth):
        own = nodes[node]
        own.weight = weight if node == progress.smaller else nodes[progress.parent].weight - weight
        own.rows, own.left, growth.tree.cuts[node].gain = 0, 0, 0
        for shard in range(len(shards.sums)):
            own.rows += len(shards.order[span_of(shards, shard, node, IN_BAG)])


@borrowing_kernel
def _draw_columns(binned: Binned, settings: TreeSettings, output: int, growth: BoostedGrowth) -> None:
    """An exact share of those that serve this output, by selection sampling (Knuth's algorithm S)."""
    usable = 0
    for each in binned.outputs:
        usable += (each < 0) | (each == output)
    for node in _new_nodes(growth):
        bits = mix(mix(growth.seed ^ np.uint64(growth.progress[0].tree)) + np.uint64(node))
        left, wanted = usable, np.int64(np.ceil(settings.feature_share * usable))
        for column in range(len(binned.outputs)):
            is_usable = (binned.outputs[column] < 0) | (binned.outputs[column] == output)
            draw = np.int64(mix(bits + np.uint64(column)) >> np.uint64(32))
            is_drawn = is_usable & (draw * left >> 32 < wanted)
            growth.is_drawn[node & 1, column] = is_drawn
            left, wanted = left - is_usable, wanted - is_drawn


@borrowing_kernel
def _search(shard: int, binned: Binned, settings: TreeSettings, shards: Shards, growth: BoostedGrowth) -> None:
    """For a share of the columns: add up the shards' histograms, subtract that from the parent's, and find cuts."""
    progress, nodes, offsets = growth.progress[0], growth.tree.nodes, binned.offsets
    first, stop = len(binned.outputs) * shard // len(shards.sums), len(binned.outputs) * (shard + 1) // len(shards.sums)
    smaller = growth.histograms[nodes[progress.smaller].slot]
    own = smaller[offsets[first] : offsets[stop]]
    for each in range(len(shards.sums)):
        part = shards.histograms[each, offsets[first] : offsets[stop]]
        for cell in range(len(own)):
            own[cell] = part[cell] + (own[cell] if each else 0)
    for column in range(max(first, len(binned.columns)), stop):
        rest = nodes[progress.smaller].sums
        for sums in smaller[offsets[column] : offsets[column + 1]]:
            rest -= sums
        smaller[offsets[column] + binned.zero_bins[column]] += rest
    if progress.parent >= 0:
        larger = growth.histograms[nodes[progress.parent].slot, offsets[first] : offsets[stop]]
        for cell in range(len(own)):
            larger[cell] -= own[cell]
    for node in _new_nodes(growth):
        cut, bounds = shards.cuts[shard, node & 1], _bounds_of(node, settings, growth)
        histogram, cut.gain = growth.histograms[nodes[node].slot], 0
        can_split = nodes[node].depth < settings.max_depth and hessian_of(bounds.sums) >= 2 * bounds.least
        for column in range(first, stop if can_split else first):
            if growth.is_drawn[node & 1, column]:
                cells = histogram[offsets[column] : offsets[column + 1]]
                improve_cut(cut, column, binned.is_category[column], cells, bounds, shards, shard)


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
    cells = growth.histograms[parent.slot, binned.offsets[cut.column] : binned.offsets[cut.column + 1]]
    mark_sides(cut, binned.is_category[cut.column], cells, _bounds_of(best, settings, growth), shards, growth.sides)
    for word in range(4):
        right_bins[best, word] = 0
    for each in range(len(cells) if binned.is_category[cut.column] else 1):
        right_bins[best, each >> 6] |= np.uint64(growth.sides[each]) << np.uint64(each & 63)
    nodes[left].sums, nodes[left + 1].sums = cut.left_sums, parent.sums - cut.left_sums
    progress.smaller = left + (2 * hessian_of(cut.left_sums) > hessian_of(parent.sums))
    progress.parent, progress.nodes, parent.left = best, left + 2, left
    for child in (left, left + 1):
        nodes[child].depth = parent.depth + 1
        nodes[child].slot = (left + 1) // 2 if child == progress.smaller else parent.slot
    return True


@borrowing_kernel
def _set_values(loss: Loss, settings: TreeSettings, growth: BoostedGrowth) -> None:
    """Each node's Newton step, shrunk by the learning rate."""
    progress = growth.progress[0]
    longest = np.inf if loss.kind == SQUARED or loss.kind == PINBALL else _LONGEST_STEP
    for node in growth.tree.nodes[: progress.nodes]:
        hessian = max(hessian_of(node.sums), 1.0) / progress.hessian_scale
        step = -gradient_of(node.sums) / progress.gradient_scale / (hessian + settings.l2)
        node.value = settings.learning_rate * min(max(step, -longest), longest)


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
        harvest.cuts[place].gain *= progress.hessian_scale / progress.gradient_scale**2
        for word in range(4):
            harvest.right_bins[place, word] = right_bins[node, word]
    progress.harvested += progress.nodes
