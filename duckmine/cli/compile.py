"""`duckmine compile`. Each script in sql/compile/ calls one family of functions in all the ways that reach a kernel."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import click

from duckmine.plan.sql import SQL_FOLDER, template


def run_script(script: Path) -> None:
    import duckmine

    with duckmine.connect(config={"threads": 1}) as con:
        con.execute("SET enable_progress_bar = false")
        for statement in con.extract_statements(template("compile_rows") + script.read_text("utf-8")):
            con.execute(statement).fetchall()


@click.command()
@click.option(
    "--jobs", type=click.IntRange(1), default=os.cpu_count(), help="How many processes; by default one a core."
)
def compile(jobs: int) -> None:
    """Compile every kernel now, so that no later call waits for it."""
    from duckmine.kernels.compile.decorators import cache_folder

    folder, scripts = cache_folder(), sorted((SQL_FOLDER / "compile").glob("*.sql"))
    if folder is None:
        raise click.ClickException("there is no folder to keep the kernels in; set NUMBA_CACHE_DIR to a writable one")
    start = time.monotonic()
    with ProcessPoolExecutor(min(jobs, len(scripts)), multiprocessing.get_context("spawn")) as pool:
        running = {pool.submit(run_script, script): script for script in scripts}
        for count, done in enumerate(as_completed(running), 1):
            done.result()
            click.echo(f"{count}/{len(scripts)} {running[done].stem.replace('_', ' ')}")
    click.echo(f"All kernels are compiled, after {time.monotonic() - start:.0f} s. They are kept under {folder}")
