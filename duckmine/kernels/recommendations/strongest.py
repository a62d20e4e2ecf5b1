"""Keeps an item's strongest neighbours among the thousands that it meets.

A heap of a hundred would mispredict a branch at every level. So items are only appended to a list, which is cut back
whenever it is full. After that, an item must beat the strongest of those that were cut.
"""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel

_LAST_ITEM = 2**32 - 1


@borrowing_inline
def keep_strongest(
    met: np.ndarray, sums: np.ndarray, tilt: np.ndarray, keys: np.ndarray, items: np.ndarray, scores: np.ndarray
) -> None:
    """Fill `items` and their `scores` with those `met` whose sum times tilt is highest and above 0, and clear `sums`.

    Of equal scores the lower item wins. `keys` is scratch space that is longer than `items`.
    """
    count = 0
    to_beat = _LAST_ITEM
    for index in range(len(met)):
        item = np.uint32(met[np.uint64(index)])
        # The bits of a positive float are in the order of its value.
        key = np.int64(np.float32(sums[item] * tilt[item]).view(np.int32)) << 32 | _LAST_ITEM - np.int64(item)
        sums[item] = 0
        keys[np.uint64(count)] = key
        count += 1 if key > to_beat else 0
        if count == len(keys):
            count = len(items)
            to_beat = _put_greatest_first(keys, count)
    if count > len(items):
        _put_greatest_first(keys[:count], len(items))
    for place in range(min(count, len(items))):
        items[place] = _LAST_ITEM - (keys[place] & _LAST_ITEM)
        scores[place] = np.int32(keys[place] >> 32).view(np.float32)


@borrowing_kernel
def _put_greatest_first(keys: np.ndarray, count: int) -> int:
    """Move the `count` greatest of some distinct keys to the front by quickselect, and give the next greatest."""
    start, stop = 0, len(keys)
    while stop - start > 1:
        middle = (start + stop) // 2
        pivot = keys[middle]
        keys[middle] = keys[stop - 1]
        cut = start
        for place in range(np.uint64(start), np.uint64(stop - 1)):
            key = keys[place]
            keys[place] = keys[np.uint64(cut)]
            keys[np.uint64(cut)] = key
            cut += key > pivot
        keys[stop - 1] = keys[cut]
        keys[cut] = pivot
        if cut == count:
            break
        start, stop = (cut + 1, stop) if cut < count else (start, cut)
    return keys[count]
