"""A script's run as one self-contained HTML page."""

import base64
import re
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from markdown_it import MarkdownIt

from duckmine.hosts.notebook import Image
from duckmine.publishing.cells import EMPTY, MISSING
from duckmine.publishing.script import Prose, Result, Statement

_PAGE = Path(__file__).with_name("page.html")
# HTML in a comment stays text, and a linked image would not be self-contained.
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table").disable("image")

# Widths are in letters.
_WRAPPED = 24  # a longer text may wrap, down to about this width
_PADDING = 3
_PAGE_WIDTH = 115
_MOST_ABOVE_A_REMARK = 10


def _content(cell: Any) -> str:
    if isinstance(cell, Image):
        # As an <img>, even an SVG that came from the user's data can run no script.
        return f'<img alt="plot" src="data:{cell.media_type};base64,{base64.b64encode(cell.content).decode()}">'
    return f'<span class="null" title="missing value">{MISSING}</span>' if cell is None else escape(cell)


def _width(cell: Any) -> int:
    return max(map(len, cell.split("\n"))) if isinstance(cell, str) else 1


def _cell(tag: str, cell: Any, is_number: bool) -> str:
    style = ' class="number"' if is_number else ' class="long"' * (_width(cell) > _WRAPPED)
    return f"<{tag}{style}>{_content(cell)}</{tag}>"


def _letters(names: list[str], result: Result) -> list[int]:
    """The least width of each column."""
    widths = []
    for index, (name, column) in enumerate(zip(names, result.columns, strict=True)):
        widest = max((_width(row[index]) for row in result.rows), default=0)
        widest = widest if column.is_number else min(widest, _WRAPPED)
        widths.append(_PADDING + max(widest, *map(len, name.split(" "))))
    return widths


def _printed_blocks(widths: list[int]) -> list[list[int]]:
    """Paper cannot scroll, so a wide table is printed in blocks of columns, each with the first column again."""
    blocks = [[0]]
    for index, width in enumerate(widths[1:], 1):
        if len(blocks[-1]) > 1 and width + sum(widths[each] for each in blocks[-1]) > _PAGE_WIDTH:
            blocks.append([0])
        blocks[-1].append(index)
    return blocks


def _has_remarks(result: Result, widths: list[int]) -> bool:
    """Whether the last column holds lists of sentences, for which there is room only below each row."""
    if result.columns[-1].type != "VARCHAR[]" or not 1 <= len(widths) - 1 <= _MOST_ABOVE_A_REMARK:
        return False
    remarks = [row[-1] for row in result.rows if row[-1] not in (None, EMPTY)]
    is_crowded = sum(widths[:-1]) + max(map(_width, remarks), default=widths[-1]) > _PAGE_WIDTH
    return is_crowded and all(str(remark).endswith(".") for remark in remarks)


def _table(result: Result, hide_sql: bool) -> str:
    if result.count == 1 and len(result.columns) == 1 and isinstance(result.rows[0][0], Image):
        return f"<figure>{_content(result.rows[0][0])}</figure>"
    names = [column.name.replace("_", " ") if hide_sql else column.name for column in result.columns]
    widths = _letters(names, result)

    def row(tag: str, cells: list[Any], shown: Sequence[int]) -> str:
        return f"<tr>{''.join(_cell(tag, cells[index], result.columns[index].is_number) for index in shown)}</tr>\n"

    def block(shown: Sequence[int], classes: str) -> str:
        head, body = row("th", names, shown), "".join(row("td", cells, shown) for cells in result.rows)
        box = f'<div class="{classes}" style="--letters: {sum(widths[index] for index in shown)}">'
        return f"{box}<table><thead>{head}</thead><tbody>{body}</tbody></table></div>"

    def with_remark(cells: list[Any]) -> str:
        above = range(len(cells) - 1)
        remark = f'<tr class="remark"><td colspan="{len(above)}">{_content(cells[-1])}</td></tr>'
        return f"<tbody>{row('td', cells, above)}{remark * (cells[-1] not in (None, EMPTY))}</tbody>"

    first, *others = blocks = _printed_blocks(widths)
    if _has_remarks(result, widths):
        head, bodies = row("th", names, range(len(names) - 1)), "".join(map(with_remark, result.rows))
        table = f'<div class="table remarked"><table><thead>{head}</thead>{bodies}</table></div>'
        table += f'<p class="note">Any {escape(names[-1])} stand below their row.</p>'
    elif others:
        table = "".join(block(shown, "table paper") for shown in blocks) + block(range(len(names)), "table screen")
    else:
        table = block(first, "table")
    if result.count > len(result.rows):
        return f'{table}<p class="note">Showing the first {len(result.rows)} of {result.count:,} rows.</p>'
    return table if result.count else f'{table}<p class="note">No rows.</p>'


def _section(part: Prose | Statement | Result, hide_sql: bool) -> str:
    if isinstance(part, Prose):
        return _MARKDOWN.render(part.markdown)
    if isinstance(part, Statement):
        return "" if hide_sql else f"<pre><code>{escape(part.sql.strip())}</code></pre>"
    return _table(part, hide_sql)


def render_page(name: str, parts: Iterable[Prose | Statement | Result], hide_sql: bool = False) -> str:
    """The page's title is its first main heading, or else `name`."""
    body = "\n".join(_section(part, hide_sql) for part in parts)
    heading = re.search("<h1>(.*?)</h1>", body)
    title = re.sub("<.*?>", "", heading[1]) if heading else escape(name)
    return Template(_PAGE.read_text("utf-8")).substitute(title=title, body=body)
