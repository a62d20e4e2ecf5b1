"""A script's run as one self-contained HTML page."""

import base64
from collections.abc import Iterable
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from markdown_it import MarkdownIt

from duckmine.publishing.script import Image, Prose, Result, Statement

_PAGE = Path(__file__).with_name("page.html")
# HTML in a comment stays text, and a linked image would not be self-contained.
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table").disable("image")


def _content(cell: Any) -> str:
    if isinstance(cell, Image):
        # As an <img>, even an SVG that came from the user's data can run no script.
        return f'<img alt="plot" src="data:{cell.media_type};base64,{base64.b64encode(cell.content).decode()}">'
    return '<span class="null">NULL</span>' if cell is None else escape(cell)


def _table(result: Result) -> str:
    if result.count == 1 and len(result.columns) == 1 and isinstance(result.rows[0][0], Image):
        return f"<figure>{_content(result.rows[0][0])}</figure>"
    styles = [' class="number"' if column.is_number else "" for column in result.columns]

    def row(tag: str, cells: list[Any]) -> str:
        tagged = (f"<{tag}{style}>{_content(cell)}</{tag}>" for style, cell in zip(styles, cells, strict=True))
        return f"<tr>{''.join(tagged)}</tr>\n"

    head, body = row("th", [column.name for column in result.columns]), "".join(row("td", r) for r in result.rows)
    table = f'<div class="table"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'
    if result.count > len(result.rows):
        return f'{table}<p class="note">Showing the first {len(result.rows)} of {result.count:,} rows.</p>'
    return table if result.count else f'{table}<p class="note">No rows.</p>'


def _section(part: Prose | Statement | Result) -> str:
    if isinstance(part, Prose):
        return _MARKDOWN.render(part.markdown)
    return f"<pre><code>{escape(part.sql.strip())}</code></pre>" if isinstance(part, Statement) else _table(part)


def render_page(title: str, parts: Iterable[Prose | Statement | Result]) -> str:
    return Template(_PAGE.read_text("utf-8")).substitute(title=escape(title), body="\n".join(map(_section, parts)))
