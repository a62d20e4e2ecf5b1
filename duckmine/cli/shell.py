"""`duckmine shell`."""

import itertools
import os
import signal
from pathlib import Path

import click
import duckdb_cli

from duckmine.cli.extension import written
from duckmine.engine.remote.dask_parts import ADDRESS_VARIABLE
from duckmine.hosts.extension_file import script_path


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--cluster", metavar="ADDRESS", help="A Dask scheduler, whose workers run functions of Parquet files.")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[DB] [FLAGS]...")
def shell(cluster: str | None, arguments: tuple[str, ...]) -> None:
    """DuckDB's own shell, with every function loaded. It takes the arguments of `duckdb`; -help lists them."""
    # The init file is read after the functions are loaded: it may call them, or forbid loading.
    scripts = [str(written(script_path)), *_init_file(arguments)]
    reads = [part for script in scripts for part in ("-cmd", _read_command(script))]
    binary = Path(duckdb_cli.__file__).with_name("duckdb")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    if cluster:
        os.environ[ADDRESS_VARIABLE] = cluster
    os.execv(binary, ["duckdb", "-unsigned", "-no-init", *reads, *arguments])


def _init_file(arguments: tuple[str, ...]) -> list[str]:
    """The file that `duckdb` would read first, if any."""
    if {"-no-init", "--no-init"} & set(arguments):
        return []
    named = [value for flag, value in itertools.pairwise(arguments) if flag in ("-init", "--init")]
    default = os.path.expanduser("~/.duckdbrc")
    return named[-1:] or ([default] if os.access(default, os.R_OK) else [])


def _read_command(path: str) -> str:
    escaped = path.replace("\\", "\\\\").replace('"', '\\"')
    return f'.read "{escaped}"'
