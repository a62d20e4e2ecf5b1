"""A plot in the form that notebooks show."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

_MEDIA_TYPES = {b"\x89PNG": "image/png", b"<?xml": "image/svg+xml", b"<svg": "image/svg+xml"}


@dataclass
class Image:
    media_type: str
    content: bytes = field(repr=False)

    @classmethod
    def of(cls, content: bytes) -> Image | None:
        """None unless the bytes are an SVG or a PNG."""
        return next((cls(kind, content) for start, kind in _MEDIA_TYPES.items() if content.startswith(start)), None)

    def _repr_svg_(self) -> str | None:
        return self.content.decode() if self.media_type == "image/svg+xml" else None

    def _repr_png_(self) -> bytes | None:
        return self.content if self.media_type == "image/png" else None


def plot(result: Any) -> Image:
    """The image in the result of a plot function, which a notebook shows when it ends a cell.

    `result` is what `con.sql` or `con.execute` returns, or a data frame.
    """
    rows = result.fetchall() if hasattr(result, "fetchall") else result.to_numpy().tolist()
    if not rows:
        raise ValueError("the result is empty, as a plot of no rows is; check the plot's source")
    cell = rows[0][0]
    is_one_blob = len(rows) == len(rows[0]) == 1 and isinstance(cell, bytes | bytearray)
    if is_one_blob and (image := Image.of(bytes(cell))):
        return image
    raise ValueError("the result is not one plot; pass that of a query such as FROM plot_bar(...)")
