"""`duckmine demo`."""

from __future__ import annotations

import tempfile
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from duckmine.publishing.script import Prose, Result, Statement

_WIDEST = 76


def _as_text(part: Prose | Statement | Result) -> str:
    from duckmine.hosts.notebook import Image
    from duckmine.publishing.script import Prose, Statement

    if isinstance(part, Prose):
        lines = part.markdown.strip().splitlines()
        return "\n".join(click.style(line.lstrip("# "), bold=line.startswith("#")) for line in lines)
    if isinstance(part, Statement):
        return click.style(part.sql.strip() + ";", fg="cyan")
    if part.rows and isinstance(part.rows[0][0], Image):
        return "  (drawn in the report)"
    return _table(part)


def _table(result: Result) -> str:
    """A long text in the last column goes on over further lines."""
    from duckmine.publishing.cells import MISSING

    rows = [[column.name for column in result.columns]]
    for row in result.rows:
        *cells, last = (MISSING if cell is None else cell for cell in row)
        first, *further = [piece for line in last.split("\n") for piece in textwrap.wrap(line, _WIDEST) or [""]]
        rows += [[*cells, first], *([""] * len(cells) + [line] for line in further)]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    pads = [str.rjust if column.is_number else str.ljust for column in result.columns]
    return "\n".join(
        "".join("  " + pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)) for row in rows
    )


@click.command()
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Where to write the report.")
def demo(output: Path | None) -> None:
    """Analyse a built-in shop, printing each query and its findings, and write a report."""
    import duckmine
    from duckmine.plan.sql import template
    from duckmine.publishing.interrupting import interruptible
    from duckmine.publishing.page import render_page
    from duckmine.publishing.script import run_script

    parts = []
    with duckmine.connect() as con, interruptible(con):
        for part in run_script(con, template("demo")):
            click.echo(_as_text(part) + "\n")
            parts.append(part)
    output = output or Path(tempfile.mkdtemp(prefix="duckmine-")) / "demo.html"
    output.write_text(render_page("duckmine demo", parts), "utf-8")
    click.echo(f"The report is at {output}")
