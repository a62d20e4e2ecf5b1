"""`python -m benchmarks [WORD ...]` runs the jobs whose names hold a word, and prints a Markdown table."""

import click

from benchmarks.harness import all_jobs
from benchmarks.measuring import measure_each
from benchmarks.results import HEADINGS, markdown_row, markdown_table


@click.command()
@click.argument("words", nargs=-1)
@click.option("--alone", is_flag=True, help="Time duckmine without its peers.")
def main(words, alone):
    print(markdown_table(HEADINGS, []))
    names = [name for name in all_jobs() if not words or any(word in name for word in words)]
    for result in measure_each(names, alone):
        for cells in result.all_rows():
            print(markdown_row(cells, len(HEADINGS)), flush=True)


main()
