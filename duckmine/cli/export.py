"""`duckmine export`."""

from pathlib import Path

import click


@click.command()
@click.argument("db", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("target", type=click.Path(path_type=Path))
@click.argument("names", nargs=-1)
@click.option("--force", is_flag=True, help="Replace an export that was changed since, and lose the change.")
def export(db: Path, target: Path, names: tuple[str, ...], force: bool) -> None:
    """Publish the tables and views NAMES of DB, or all, for tools that have no Python.

    Nothing leaves that is not named: a view whose tables are not named too is exported as its rows.

    TARGET is a .duckdb file, in which views over predict stay live, or a folder for Parquet files. It is replaced
    whole or not at all, and only if an earlier export made it.
    """
    import duckdb

    from duckmine.publishing import export as publishing
    from duckmine.runtime.errors import UserError

    try:
        outcomes = publishing.export(db, target, list(names), force)
    except (UserError, duckdb.Error, OSError) as error:
        raise click.ClickException(str(error)) from None
    for name, outcome in outcomes:
        click.echo(f"{name}: {outcome}")
