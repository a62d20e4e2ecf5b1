"""`python -m benchmarks [WORD ...]` runs the jobs whose names hold a word, and prints a Markdown table."""

import os
from concurrent.futures import ProcessPoolExecutor

import click

from benchmarks.harness import all_jobs
from benchmarks.measuring import measure

HEADINGS = ["job", "duckmine, s", "peak MB", "peer", "peer, s", "peak MB", "ratio", "same answer", "target"]
ALIGNMENTS = ["---", "--:", "--:", "---", "--:", "--:", "--:", "---", "---"]


def print_row(cells):
    print("|", " | ".join(cells + [""] * (len(HEADINGS) - len(cells))), "|", flush=True)


@click.command()
@click.argument("words", nargs=-1)
@click.option("--alone", is_flag=True, help="Time duckmine without its peers.")
def main(words, alone):
    # An environment that pins OpenBLAS to an older processor would slow the peers.
    for setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(setting, None)
    print_row(HEADINGS)
    print_row(ALIGNMENTS)
    # A new process for each job, so that none inherits another's threads or memory.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name in all_jobs():
            if not words or any(word in name for word in words):
                for cells in pool.submit(measure, name, alone).result():
                    print_row(cells)


main()
