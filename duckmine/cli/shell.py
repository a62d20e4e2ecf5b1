"""`duckmine shell`."""

import itertools
import os
import sys
from pathlib import Path

import click

from duckmine.cli.extension import written
from duckmine.engine.remote.dask_parts import ADDRESS_VARIABLE
from duckmine.hosts.extension_file import script_path
from duckmine.hosts.shell_program import become, path_for_shell, shell_program


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--cluster", metavar="ADDRESS", help="A Dask scheduler, whose workers run functions of Parquet files.")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[DB] [FLAGS]...")
def shell(cluster: str | None, arguments: tuple[str, ...]) -> None:
    """DuckDB's own shell, with every function loaded. It takes the arguments of `duckdb`; -help lists them."""
    commands = _reading(written(script_path))
    if not {"-unsigned", "--unsigned"} & set(arguments):
        commands.append("SET allow_unsigned_extensions = false")
    # The init file is read after the functions are loaded: it may call them, or forbid loading.
    commands += [_command("read", path_for_shell(path)) for path in _init_file(arguments)]
    if cluster:
        os.environ[ADDRESS_VARIABLE] = cluster
    first = [part for command in commands for part in ("-cmd", command)]
    become(written(shell_program), ["-unsigned", "-no-init", *first, *arguments])


def _init_file(arguments: tuple[str, ...]) -> list[str]:
    """The file that `duckdb` would read first, if any."""
    if {"-no-init", "--no-init"} & set(arguments):
        return []
    named = [value for flag, value in itertools.pairwise(arguments) if flag in ("-init", "--init")]
    default = os.path.expanduser("~/.duckdbrc")
    return named[-1:] or ([default] if os.access(default, os.R_OK) else [])


def _reading(script: Path) -> list[str]:
    """Gives dot commands that read the script whatever its folder is called. See `path_for_shell`."""
    if sys.platform == "win32":
        return [_command("cd", str(script.parent)), _command("read", script.name), _command("cd", os.getcwd())]
    return [_command("read", str(script))]


def _command(name: str, path: str) -> str:
    escaped = path.replace("\\", "\\\\").replace('"', '\\"')
    return f'.{name} "{escaped}"'
