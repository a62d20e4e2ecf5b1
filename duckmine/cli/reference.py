"""`duckmine reference`. The functions' jobs and the meanings of their arguments are in reference.toml."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

import click

import duckmine.functions  # noqa: F401
from duckmine.declare.catalog import Entry, entries
from duckmine.plan.call import DECLARATIONS, REQUIRED, Parameter

_HEADER = """# Function reference

Generated from the declarations by `make reference`. `FROM duckmine_functions()` lists the same. To find
a function by the question that it answers, see [the first page](README.md).

`source` is always the name of a table, view, CTE or file, in single quotes. Give `by`, and the arguments after it in a
signature, by name, as in `by := 'store'`."""

_SHARED = (
    *("exclude", "categorical", "by", "prefix", "seed", "metric", "standardize"),
    *("stem", "stopwords", "extra_stopwords", "language", "ngrams", "synonyms", "pattern"),
    *("title", "format", "log_x", "log_y"),
)


@cache
def wording() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("reference.toml").read_text("utf-8"))


def meaning_of(function: str, argument: str) -> str:
    """Its meaning in that function, or else its usual one."""
    return wording().get(function, {}).get(argument) or wording()["arguments"].get(argument, "")


def parameters_of(entry: Entry) -> list[Parameter]:
    if entry.name in DECLARATIONS:
        return DECLARATIONS[entry.name].shown_parameters
    return [Parameter(name) for name in entry.signature.partition("(")[2].rstrip(")").split(", ")]


def _default(parameter: Parameter) -> str:
    if parameter.default is REQUIRED:
        return "required"
    return "" if parameter.default is None else f"`{parameter.signature.partition(' := ')[2]}`"


def _is_shared(function: str, argument: str) -> bool:
    return argument in _SHARED and argument not in wording().get(function, {})


def _section(entry: Entry) -> str:
    parameters = [each for each in parameters_of(entry) if each.name != "source"]
    rows = [
        f"| `{each.name}` | {_default(each)} | {meaning_of(entry.name, each.name)} |"
        for each in parameters
        if not _is_shared(entry.name, each.name)
    ]
    shared = ", ".join(f"`{each.name}`" for each in parameters if _is_shared(entry.name, each.name))
    paragraphs = [
        f"### {entry.name}",
        f"`{entry.signature}`",
        entry.description,
        "\n".join(["| argument | default | meaning |", "|---|---|---|", *rows]) if rows else "",
        f"It also takes [{shared}](#shared-arguments)." if shared else "",
        f"```sql\n{entry.example};\n```",
    ]
    return "\n\n".join(filter(None, paragraphs))


@click.command()
def reference() -> None:
    """Print the reference of all functions, in Markdown."""
    by_name, jobs = {entry.name: entry for entry in entries()}, wording()["jobs"]
    if others := sorted(by_name.keys() - {name for names in jobs.values() for name in names}):
        jobs = jobs | {"Other": others}
    click.echo(f"{_HEADER}\n\n| job | functions |\n|---|---|")
    for job, names in jobs.items():
        click.echo(f"| {job} | {', '.join(f'[`{name}`](#{name})' for name in names)} |")
    click.echo("\n## Shared arguments\n\n[Calling functions](calling.md) and [Text](text.md) say more of these.\n")
    click.echo("| argument | meaning |\n|---|---|")
    for name in _SHARED:
        click.echo(f"| `{name}` | {wording()['arguments'][name]} |")
    for job, names in jobs.items():
        click.echo(f"\n## {job}")
        for name in names:
            click.echo("\n" + _section(by_name[name]))
