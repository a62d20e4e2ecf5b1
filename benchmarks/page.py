"""`python -m benchmarks.page` runs every job, and writes docs/speed.md from the figures and the text in page.md.

With `--text-only` it takes the figures of the last run, which are kept in .tmp/.
"""

import os
import pickle
import platform
import re
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median
from string import Template

import click
import numpy as np

from benchmarks import cores, shell, startup
from benchmarks.harness import all_jobs
from benchmarks.measuring import measure_each
from benchmarks.results import HEADINGS, Result, markdown_row, markdown_table

ROOT = Path(__file__).parents[1]
LAST_RUN = ROOT / ".tmp" / "speed.pickle"

# The jobs that the page always shows beside those on real tables, by the start of their names.
LARGE = [
    "boosting 1M x 20",
    "predict, boosting of 100 trees",
    "explain_predictions",
    "forest 100k",
    "k-means 1M x 8, k 16, defaults",
    "isolation forest 500k",
    "Ward 20k x 8",
    "rules, 1M baskets",
    "recommend_for, 200k users",
    "topics, 100k documents",
    "forecast, 30,000 related series",
    "lifetime_value, 1M",
]
FIRST_CALLS = ["itemsets", "kmeans", "forecast", "train"]


@dataclass
class Run:
    machine: str
    results: list[Result]
    real_names: list[str]
    cores: tuple[list[str], list[list[str]]]
    shell_ratios: list[float]
    starts: list[tuple[str, float]]


def machine():
    processor = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", processor.read_text()) if processor.exists() else None
    features = np._core._multiarray_umath.__cpu_features__
    vectors = [name for name, flag in (("AVX-512", "AVX512_SKX"), ("AVX2", "AVX2")) if features.get(flag)]
    return (
        f"{os.cpu_count()} cores of {named[1] if named else platform.machine()}"
        f"{f' with {vectors[0]}' if vectors else ''}, with {platform.system()}, "
        f"Python {sys.version_info.major}.{sys.version_info.minor} and DuckDB {version('duckdb')}"
    )


def run_everything():
    jobs = all_jobs()
    results = []
    for result in measure_each(jobs):
        results.append(result)
        print(*(markdown_row(cells, len(HEADINGS)) for cells in result.all_rows()), sep="\n", flush=True)
    real_names = [result.name for result in results if jobs[result.name].is_real and result.ours]
    times = [
        shell.in_python_and_shell(jobs[name].build)
        for name in real_names + large_names(jobs)
        if is_brief(name, results)
    ]
    starts = [*startup.warm_starts(), *startup.first_calls(FIRST_CALLS), *startup.compiling()]
    return Run(
        machine(),
        results,
        real_names,
        cores.rows(),
        [in_shell / in_python for in_python, in_shell in times],
        [(name, wall) for name, (wall, _) in starts],
    )


def is_brief(name, results):
    return any(result.name == name and result.ours and result.ours.seconds < 5 for result in results)


def large_names(names):
    return [next(name for name in names if name.startswith(start)) for start in LARGE]


def table_of(results):
    return markdown_table(HEADINGS, [row for result in results for row in result.main_rows()])


def page(run):
    results = {result.name: result for result in run.results}
    real = [results.pop(name) for name in run.real_names]
    large = [results.pop(name) for name in large_names(results)]
    others = [result for result in results.values() if result.ours and result.verdicts()]
    missed = [result for result in others if result.is_missed()]
    return Template(Path(__file__).with_suffix(".md").read_text("utf-8")).substitute(
        machine=run.machine,
        real=table_of(real),
        large=table_of(large),
        others=len(others),
        met=len(others) - len(missed),
        median_ratio=f"{median(result.ratio(result.rival.cost) for result in others if result.rival):.1f}",
        missed=table_of(missed),
        cores=markdown_table(*run.cores),
        shell_jobs=len(run.shell_ratios),
        shell_median=f"{median(run.shell_ratios):.2f}",
        shell_range=f"{min(run.shell_ratios):.2f} to {max(run.shell_ratios):.2f}",
        starts=markdown_table(["what", "seconds"], [[name, f"{seconds:.2f}"] for name, seconds in run.starts]),
    )


@click.command()
@click.option("--text-only", is_flag=True, help="Keep the figures of the last run.")
def main(text_only):
    if not text_only:
        LAST_RUN.parent.mkdir(exist_ok=True)
        LAST_RUN.write_bytes(pickle.dumps(run_everything()))
    (ROOT / "docs" / "speed.md").write_text(page(pickle.loads(LAST_RUN.read_bytes())), "utf-8")


if __name__ == "__main__":
    main()
