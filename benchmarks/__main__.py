"""`python -m benchmarks [WORD ...]` runs the jobs whose names hold a word, and prints a Markdown table."""

import importlib
import pkgutil
from functools import partial

import click

import benchmarks
import duckmine
from benchmarks.harness import JOBS, best_time, run_ours, run_peer


def measure(name, alone):
    build, target = JOBS[name]
    with duckmine.connect() as con:
        race = build(con)
        run_ours(con, race.sql)  # compiles the kernels, if this is their first use
        ours = best_time(partial(run_ours, con, race.sql))
        if alone or not race.peers:
            print(f"| {name} | {ours:.3f} | | | | {target}x | |", flush=True)
            return
        for peer, work in (race.peers | race.inexact).items():
            theirs = best_time(partial(run_peer, con, work))
            goal, same = ("", "") if peer in race.inexact else (f"{target}x", "yes" if race.agree(peer) else "NO")
            print(
                f"| {name} | {ours:.3f} | {peer} | {theirs:.3f} | {theirs / ours:.1f}x | {goal} | {same} |", flush=True
            )


@click.command()
@click.argument("words", nargs=-1)
@click.option("--alone", is_flag=True, help="Time duckmine without its peers.")
def main(words, alone):
    for module in pkgutil.iter_modules(benchmarks.__path__):
        if module.name.startswith("jobs_"):
            importlib.import_module(f"benchmarks.{module.name}")
    print("| job | duckmine, s | peer | peer, s | ratio | target | same answer |\n|---|--:|---|--:|--:|--:|---|")
    for name in JOBS:
        if not words or any(word in name for word in words):
            measure(name, alone)


main()
