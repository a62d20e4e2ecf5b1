"""`duckmine extension`."""

from collections.abc import Callable
from pathlib import Path

import click

from duckmine.hosts.extension_file import extension_path, script_path
from duckmine.hosts.shell_program import path_for_shell
from duckmine.runtime.errors import UserError


@click.command()
@click.option("--sql", is_flag=True, help="Print the path of a SQL file that loads it and adds the plain names.")
def extension(sql: bool) -> None:
    """Print the path of the loadable extension, for LOAD in any DuckDB client."""
    click.echo(path_for_shell(str(written(script_path))) if sql else written(extension_path))


def written(write: Callable[[], Path]) -> Path:
    try:
        return write()
    except (UserError, OSError) as error:
        raise click.ClickException(f"{error}.") from error
