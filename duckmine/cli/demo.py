"""`duckmine demo`."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from duckmine.publishing.script import Prose, Result, Statement


def _as_text(part: Prose | Statement | Result) -> str:
    from duckmine.hosts.notebook import Image
    from duckmine.publishing.cells import MISSING
    from duckmine.publishing.script import Prose, Statement

    if isinstance(part, Prose):
        lines = part.markdown.strip().splitlines()
        return "\n".join(click.style(line.lstrip("# "), bold=line.startswith("#")) for line in lines)
    if isinstance(part, Statement):
        return click.style(part.sql.strip() + ";", fg="cyan")
    if part.rows and isinstance(part.rows[0][0], Image):
        return "  (drawn in the report)"
    rows = [[column.name for column in part.columns]]
    rows += [[MISSING if cell is None else cell.replace("\n", "; ") for cell in row] for row in part.rows]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    pads = [str.rjust if column.is_number else str.ljust for column in part.columns]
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
