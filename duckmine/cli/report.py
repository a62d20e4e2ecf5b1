"""`duckmine report`."""

from pathlib import Path

import click

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("script", type=_FILE)
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The HTML file.")
@click.option("--db", type=_FILE, help="The database to run on; by default an empty one in memory.")
def report(script: Path, output: Path, db: Path | None) -> None:
    """Run SCRIPT and write one page: comments as prose, results as tables, plots inline."""
    import duckdb

    import duckmine
    from duckmine.publishing.interrupting import interruptible
    from duckmine.publishing.page import render_page
    from duckmine.publishing.script import ScriptError, run_script

    if output.exists() and any(output.samefile(used) for used in (script, db) if used):
        raise click.ClickException(f"{output} is an input; choose another name for the page")

    def connect() -> duckdb.DuckDBPyConnection:
        try:
            return duckmine.connect(db or ":memory:")
        except duckdb.IOException:  # a dashboard has the file open, or it is write-protected
            return duckmine.connect(db, read_only=True)

    try:
        with connect() as con, interruptible(con):
            page = render_page(script.stem, run_script(con, script.read_text("utf-8-sig")))
        output.write_text(page, "utf-8")
    except (ScriptError, UnicodeDecodeError) as error:
        raise click.ClickException(f"{script}, {error}") from None
    except (duckdb.Error, OSError) as error:
        raise click.ClickException(str(error)) from None
    click.echo(output)
