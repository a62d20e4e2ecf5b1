"""Between Arrow's strings and the kernels' spans."""

from __future__ import annotations

from typing import TYPE_CHECKING

from duckmine.runtime.lazy import np, pa

if TYPE_CHECKING:
    from duckmine.kernels.text.spans import Spans


def bytes_of(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """A padded copy of the strings' bytes, and their offsets. NULL is empty."""
    from duckmine.kernels.text.spans import PADDING

    strings = (strings.fill_null("") if strings.null_count else strings).cast(pa.large_string())
    _, offset_buffer, data = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(strings) + 1, 8 * strings.offset)
    used = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    return np.concatenate([used, np.zeros(PADDING, np.uint8)]), offsets - offsets[0]


def spans_of(strings: pa.Array | list[str]) -> Spans:
    from duckmine.kernels.text.spans import Spans

    return Spans.from_offsets(*bytes_of(pa.array(strings, pa.large_string()) if isinstance(strings, list) else strings))


def arrow_of(spans: Spans, codes: np.ndarray | None = None) -> pa.Array:
    """The strings that the int32 `codes` name, or all."""
    data, offsets = spans.pack(codes)
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))
