"""`duckmine report`."""

from pathlib import Path

import click

_FILE = click.Path(dir_okay=False, path_type=Path)


def _is_same_file(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()


@click.command()
@click.argument("script", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("-o", "--output", required=True, type=_FILE, help="The HTML file.")
@click.option("--db", type=_FILE, help="The database to run on, which is made if need be; by default one in memory.")
@click.option("--hide-sql", is_flag=True, help="Show only prose, tables and plots.")
def report(script: Path, output: Path, db: Path | None, hide_sql: bool) -> None:
    """Run SCRIPT and write one page: comments as prose, results as tables, plots inline."""
    import duckdb

    import duckmine
    from duckmine.publishing.interrupting import interruptible
    from duckmine.publishing.page import render_page
    from duckmine.publishing.script import ScriptError, run_script

    if any(_is_same_file(output, used) for used in (script, db) if used):
        raise click.ClickException(f"{output} is an input; choose another name for the page")

    is_new = db is not None and not db.exists()

    def connect() -> duckdb.DuckDBPyConnection:
        try:
            return duckmine.connect(db or ":memory:")
        except duckdb.IOException:  # a dashboard has the file open, or it is write-protected
            if is_new:
                raise
            return duckmine.connect(db, read_only=True)

    try:
        with connect() as con, interruptible(con):
            page = render_page(script.stem, run_script(con, script.read_text("utf-8-sig")), hide_sql)
        output.write_text(page, "utf-8")
    except (ScriptError, UnicodeDecodeError) as error:
        hint = ""
        if db and is_new:  # its name may be mistyped, and half of a script's tables would stop the next run
            db.unlink(missing_ok=True)
            hint = f"\n{db} did not exist, so the script ran on an empty database, which was not kept."
        raise click.ClickException(f"{script}, {error}{hint}") from None
    except (duckdb.Error, OSError) as error:
        raise click.ClickException(str(error)) from None
    click.echo(output)
