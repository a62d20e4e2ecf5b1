"""Texts that differ only in their digits have one shape, so a pattern is matched once for many numbers."""

from __future__ import annotations

from duckmine.runtime.lazy import np, pa, pc


class TextShapes:
    """In a shape each digit is 1, but for a 0 that begins a number. Patterns must tell no other digits apart."""

    def __init__(self, texts: pa.Array) -> None:
        self._texts = texts.cast(pa.large_string())
        encoded = _shapes_of(self._texts).dictionary_encode()
        self._shapes = encoded.dictionary
        self._shape_of_text = encoded.indices.to_numpy()

    def match(self, pattern: str) -> np.ndarray:
        """Which of the texts match."""
        return pc.match_substring_regex(self._shapes, pattern).to_numpy(zero_copy_only=False)[self._shape_of_text]

    def examples(self, among: np.ndarray) -> list[str]:
        """The lowest text of each shape, in order, from the texts that are marked in `among`."""
        table = pa.table({"shape": self._shape_of_text, "text": self._texts}).filter(among)
        return sorted(table.group_by("shape", use_threads=False).aggregate([("text", "min")])["text_min"].to_pylist())


def spread(texts: pa.Array, most: int) -> pa.Array:
    """Some of the texts, evenly spread."""
    return texts.take(np.arange(0, len(texts), len(texts) // most + 1))


def of_spread_rows(levels: pa.Array, counts: np.ndarray, most: int) -> tuple[pa.Array, np.ndarray]:
    """The levels of some evenly spread rows, and how many of those rows have each."""
    rows = np.linspace(0, counts.sum(), most, endpoint=False)
    places, drawn = np.unique(np.searchsorted(counts.cumsum(), rows, side="right"), return_counts=True)
    return levels.take(places), drawn


def _shapes_of(texts: pa.Array) -> pa.Array:
    _, offset_buffer, letter_buffer = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    letters = np.frombuffer(letter_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    offsets = offsets - offsets[0]
    is_digit = (letters >= ord("0")) & (letters <= ord("9"))
    follows_a_digit = np.append(False, is_digit)
    follows_a_digit[offsets] = False
    is_replaced = is_digit & (follows_a_digit[:-1] | (letters != ord("0")))
    shapes = letters - is_replaced * (letters - ord("1"))
    return pa.LargeStringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(shapes))
