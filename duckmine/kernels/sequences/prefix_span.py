"""Sequential patterns by PrefixSpan (Pei and others, 2001), with every occurrence kept so that gaps can be bounded.

A pattern grows by one item at a time, which joins its last step or begins a new one. An *extension* is 2 * item + 1
for a new step and 2 * item for a join, and patterns are a `Tree` of extensions. A pattern's *occurrences* are the lines
at which it can end. One scan of what follows them counts all extensions, and a second hands each frequent one its own
occurrences. With no bound on gaps, an item that extends a pattern in neither way extends none of its descendants,
so they scan a copy of the lines without such items.
"""

from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel, long_kernel
from duckmine.kernels.rules.baskets import positions_by_key
from duckmine.kernels.rules.eclat import Quota
from duckmine.kernels.rules.itemset_tree import FEWER, TOP, Children, Tree, concatenate
from duckmine.kernels.space.pair_keys import pair_keys
from duckmine.kernels.space.scattered_rows import prefetch
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.threads import parallel_map

_ITEM_BITS = 32
_ITEM_MASK = 2**_ITEM_BITS - 1
_END = 2**62  # a line after all others, whose event no reach takes in
_BLOCKS = 64
_LINES_BETWEEN_PAUSES = 2**25

# A pattern that waits on the stack. Its occurrences are in the arena from START to STOP, and are places of lines that
# are in the arena too if IS_COPY. GUIDE is its node among the candidates.
_PARENT, _EXTENSION, _SIZE, _COUNT, _START, _STOP, _IS_COPY, _GUIDE = range(8)
# Where a search stands: the next first item, the patterns waiting, those found in all and since the last pause, and
# the length that the arena needs.
_ROOT, _WAITING, _NODES, _FOUND, _ROOM = range(5)
# For each extension: the sequences that have it, the last of those plus 1, and its occurrences or their next place.
_SEQUENCES, _LAST, _CURSOR = range(3)


class Events(NamedTuple):
    """An event is all that happens in one sequence at one time. They are numbered by sequence, and then by time.

    `lines` are sorted, each an event's number above an item's. The next step after event e may be any event up to
    `reaches[e]`. Item i is in the lines `places[starts[i] : starts[i + 1]]`.
    """

    lines: np.ndarray
    sequences: np.ndarray
    reaches: np.ndarray
    starts: np.ndarray
    places: np.ndarray
    has_gap: bool


def index_events(
    sequences: np.ndarray, times: np.ndarray, items: np.ndarray, count: int, max_gap: int | None
) -> Events:
    """Indexes rows that come in any order, with items numbered below `count`."""
    keys = pair_keys(sequences, times)
    order = np.argsort(keys)
    is_new = np.diff(keys[order], prepend=-1) != 0
    lines = np.sort((np.cumsum(is_new) - 1) << _ITEM_BITS | items[order])
    lines = lines[np.diff(lines, prepend=-1) != 0]
    firsts = order[is_new]
    owners = np.cumsum(np.append(False, sequences[firsts[1:]] != sequences[firsts[:-1]]), dtype=np.int32)
    reaches = np.empty(len(firsts), np.int32)
    _fill_reaches(owners, times[firsts], 2**63 - 1 if max_gap is None else max_gap, reaches)
    starts, places = positions_by_key((lines & _ITEM_MASK).astype(np.int32), count)
    return Events(np.append(lines, _END), owners, reaches, starts, places, max_gap is not None)


@borrowing_kernel
def _fill_reaches(sequences: np.ndarray, times: np.ndarray, max_gap: int, reaches: np.ndarray) -> None:
    beyond = 0
    for event, time in enumerate(times):
        while beyond < len(times) and sequences[beyond] == sequences[event] and times[beyond] - time <= max_gap:
            beyond += 1
        reaches[event] = beyond - 1


class _PatternSearch(NamedTuple):
    """`found` has a row for each new pattern, as far as GUIDE. `seen` lists the extensions in the `tally`."""

    state: np.ndarray
    stack: np.ndarray
    found: np.ndarray
    arena: np.ndarray
    tally: np.ndarray
    seen: np.ndarray
    is_kept: np.ndarray


def mine_patterns(
    events: Events, min_counts: np.ndarray, max_size: int, limit: int, copies: int = 1, guide: Children | None = None
) -> tuple[Tree, np.ndarray]:
    """The patterns of up to `max_size` items whose count reaches `min_counts[item]`. Parents come before children.

    With a `guide`, only its patterns are tried, and the second result gives each one's node there. More than `limit`
    patterns is refused, and so is a tree of which memory would not hold `copies`.
    """
    quota = Quota(limit, "patterns", copies)
    shares = np.linspace(events.starts[0], events.starts[-1], _BLOCKS, endpoint=False)
    cuts = [*np.unique(np.searchsorted(events.starts, shares)).tolist(), len(min_counts)]
    guide = guide or Children(np.empty(0, np.int64), *np.empty((2, 0), np.int32))

    def mine_block(block: int) -> np.ndarray:
        search, pieces, finished = _new_search(cuts[block], len(min_counts)), [], False
        while not finished:
            checkpoint(block, len(cuts))
            search = _with_room(search)
            finished = _advance(search, events, cuts[block + 1], min_counts, max_size, guide)
            pieces.append(search.found[: search.state[_FOUND]].astype(np.int32))
            quota.add(len(pieces[-1]), len(pieces[-1]))
        return np.concatenate(pieces).T

    blocks = parallel_map(mine_block, range(len(cuts) - 1))
    trees = [Tree(each[_PARENT], each[_EXTENSION], each[_SIZE], each[_COUNT].astype(np.int64)) for each in blocks]
    return concatenate(trees), np.concatenate([each[-1] for each in blocks])


def _new_search(root: int, items: int) -> _PatternSearch:
    state = np.zeros(_ROOM + 1, np.int64)
    state[_ROOT] = root
    return _PatternSearch(
        state,
        stack=np.empty((0, _GUIDE + 1), np.int64),
        found=np.empty((16_384, _COUNT + 2), np.int64),
        arena=np.empty(0, np.int64),
        tally=np.zeros((2 * items, _CURSOR + 1), np.int64),
        seen=np.empty(2 * items, np.int64),
        is_kept=np.zeros(items, bool),
    )


def _with_room(search: _PatternSearch) -> _PatternSearch:
    """The stack has room for all extensions of one more pattern."""
    needed = {"arena": int(search.state[_ROOM]), "stack": int(search.state[_WAITING]) + len(search.seen)}
    for name, length in needed.items():
        if length > len(old := getattr(search, name)):
            new = np.empty((length * 3 // 2, *old.shape[1:]), np.int64)
            require_memory(new.nbytes, "the search for patterns", FEWER)
            new[: len(old)] = old
            search = search._replace(**{name: new})
    return search


@long_kernel
def _advance(
    search: _PatternSearch, events: Events, stop: int, min_counts: np.ndarray, max_size: int, guide: Children
) -> bool:
    """Go on with the patterns whose first item is before `stop`. Says whether they are done, or else has paused."""
    state, stack = search.state, search.stack
    state[_FOUND] = scanned = 0
    while state[_FOUND] < len(search.found) and scanned < _LINES_BETWEEN_PAUSES:
        if state[_WAITING] + len(search.seen) > len(stack) or state[_ROOM] > len(search.arena):
            return False
        if state[_WAITING] == 0:
            if state[_ROOT] >= stop:
                return True
            _push_root(search, events, min_counts, guide)
            continue
        waiting = state[_WAITING] - 1
        found = search.found[state[_FOUND]]
        for field in range(_COUNT + 1):
            found[field] = stack[waiting, field]
        found[-1] = stack[waiting, _GUIDE]
        if found[_SIZE] < max_size:
            scanned += _push_children(search, events, min_counts, max_size, guide)
        else:
            state[_WAITING] = waiting
        if state[_ROOM] <= len(search.arena):
            state[_FOUND] += 1
            state[_NODES] += 1
    return False


@borrowing_inline
def _guide_node(guide: Children, node: int, extension: int) -> int:
    """The node's child for that extension, or -1 if it has none. With no guide, anything goes."""
    if len(guide.starts) == 0:
        return 0
    low, high = guide.starts[node + 1], guide.starts[node + 2]
    stop = high
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if guide.items[middle] < extension else (low, middle)
    return guide.nodes[low] if low < stop and guide.items[low] == extension else -1


@borrowing_inline
def _push(search: _PatternSearch, fields: tuple[Any, ...]) -> None:
    for field in range(_GUIDE + 1):
        search.stack[search.state[_WAITING], field] = fields[field]
    search.state[_WAITING] += 1


@borrowing_inline
def _push_root(search: _PatternSearch, events: Events, min_counts: np.ndarray, guide: Children) -> None:
    item = search.state[_ROOT]
    places = events.places[events.starts[item] : events.starts[item + 1]]
    search.state[_ROOM] = len(places)
    if len(places) <= len(search.arena):
        count, last = 0, -1
        for index, place in enumerate(places):
            search.arena[index] = place
            sequence = events.sequences[events.lines[place] >> _ITEM_BITS]
            count += sequence != last
            last = sequence
        node = _guide_node(guide, TOP, 2 * item + 1)
        if count >= min_counts[item] and node >= 0:
            _push(
                search, (np.int64(TOP), 2 * item + 1, np.int64(1), count, np.int64(0), len(places), np.int64(0), node)
            )
        search.state[_ROOT] += 1


@borrowing_inline
def _push_children(
    search: _PatternSearch, events: Events, min_counts: np.ndarray, max_size: int, guide: Children
) -> int:
    """Replace the top of the stack by its frequent extensions, unless the arena lacks room. Gives the lines scanned."""
    state, arena, tally = search.state, search.arena, search.tally
    waiting = state[_WAITING] - 1
    pattern = search.stack[waiting]
    size, top, is_copy, node = pattern[_SIZE] + 1, pattern[_STOP], pattern[_IS_COPY], pattern[_GUIDE]
    lines, occurrences = arena if is_copy else events.lines, arena[pattern[_START] : top]
    seen, scanned = _count_extensions(lines, occurrences, events, tally, search.seen)
    state[_WAITING], delivered = waiting, 0
    for extension in search.seen[:seen]:
        count, own = tally[extension, _SEQUENCES], tally[extension, _CURSOR]
        tally[extension, _CURSOR] = -1
        child = _guide_node(guide, node, extension) if count >= min_counts[extension >> 1] else -1
        if child >= 0:
            search.is_kept[extension >> 1] = True
            tally[extension, _CURSOR] = own
            tally[extension, _LAST] = child
            delivered += own if size < max_size else 0
    copies = delivered > 0 and not events.has_gap
    state[_ROOM] = top + delivered + copies * (scanned + 2 * len(occurrences) + 1)
    has_room = state[_ROOM] <= len(arena)
    if has_room and copies:
        moved = arena[top : top + len(occurrences)]
        top = _copy_kept(lines, occurrences, events, search.is_kept, arena, top + len(moved), moved)
        lines, occurrences, is_copy = arena, moved, np.int64(1)
    for extension in search.seen[:seen]:
        if has_room and tally[extension, _CURSOR] >= 0:
            count, child = tally[extension, _SEQUENCES], tally[extension, _LAST]
            start, top = top, top + (tally[extension, _CURSOR] if delivered else 0)
            _push(search, (state[_NODES], extension, size, count, start, top, is_copy, child))
            tally[extension, _CURSOR] = start
    if has_room and delivered:
        _deliver(lines, occurrences, events, tally, arena)
    for extension in search.seen[:seen]:
        tally[extension, _SEQUENCES] = tally[extension, _LAST] = tally[extension, _CURSOR] = 0
        search.is_kept[extension >> 1] = False
    state[_WAITING] += not has_room
    return scanned


@borrowing_inline
def _item_at(lines: np.ndarray, place: int) -> int:
    return lines[np.uint64(place)] & _ITEM_MASK


@borrowing_inline
def _is_within(lines: np.ndarray, place: int, event: int) -> bool:
    return lines[np.uint64(place)] >> _ITEM_BITS <= event


@borrowing_inline
def _look_ahead(lines: np.ndarray, occurrences: np.ndarray, index: int, events: Events) -> None:
    """Occurrences lie far apart, so each would begin with a wait for its line, and then another for its event."""
    last = len(occurrences) - 1
    prefetch(lines, occurrences[min(index + 8, last)])
    prefetch(lines, occurrences[min(index + 8, last)] + 8)
    event = lines[occurrences[min(index + 4, last)]] >> _ITEM_BITS
    prefetch(events.reaches, event)
    prefetch(events.sequences, event)


@borrowing_inline
def _count_extensions(
    lines: np.ndarray, occurrences: np.ndarray, events: Events, tally: np.ndarray, seen: np.ndarray
) -> tuple[int, int]:
    """Gives how many extensions there are, and the lines scanned. Where reaches overlap, a line counts once."""
    count = scanned = later = 0
    for index, occurrence in enumerate(occurrences):
        _look_ahead(lines, occurrences, index, events)
        event = lines[occurrence] >> _ITEM_BITS
        mark, place = events.sequences[event] + 1, occurrence + 1
        for begins_a_step in range(2):
            last_event = events.reaches[event] if begins_a_step else event
            place = max(place, later * begins_a_step)
            while _is_within(lines, place, last_event):
                extension = np.uint64(2 * _item_at(lines, place) + begins_a_step)
                if tally[extension, _CURSOR] == 0:
                    seen[count] = extension
                    count += 1
                tally[extension, _SEQUENCES] += tally[extension, _LAST] != mark
                tally[extension, _LAST] = mark
                tally[extension, _CURSOR] += 1
                place += 1
                scanned += 1
        later = place
    return count, scanned


@borrowing_inline
def _deliver(lines: np.ndarray, occurrences: np.ndarray, events: Events, tally: np.ndarray, arena: np.ndarray) -> None:
    later = 0
    for index, occurrence in enumerate(occurrences):
        _look_ahead(lines, occurrences, index, events)
        event, place = lines[occurrence] >> _ITEM_BITS, occurrence + 1
        for begins_a_step in range(2):
            last_event = events.reaches[event] if begins_a_step else event
            place = max(place, later * begins_a_step)
            while _is_within(lines, place, last_event):
                extension = np.uint64(2 * _item_at(lines, place) + begins_a_step)
                cursor = tally[extension, _CURSOR]
                if cursor >= 0:
                    arena[np.uint64(cursor)] = place
                    tally[extension, _CURSOR] = cursor + 1
                place += 1
        later = place


@borrowing_inline
def _copy_kept(
    lines: np.ndarray,
    occurrences: np.ndarray,
    events: Events,
    is_kept: np.ndarray,
    arena: np.ndarray,
    top: int,
    moved: np.ndarray,
) -> int:
    """Copy the occurrences to `top`, with the kept lines that follow them. `moved` gets their new places."""
    for index, occurrence in enumerate(occurrences):
        _look_ahead(lines, occurrences, index, events)
        reach = events.reaches[lines[occurrence] >> _ITEM_BITS]
        following = occurrences[index + 1] if index + 1 < len(occurrences) else len(lines)
        moved[index], arena[top] = top, lines[occurrence]
        top, place = top + 1, occurrence + 1
        while place < following and _is_within(lines, place, reach):
            arena[np.uint64(top)] = lines[np.uint64(place)]
            top += is_kept[np.uint64(_item_at(lines, place))]
            place += 1
    arena[top] = _END
    return top + 1
