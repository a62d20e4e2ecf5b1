"""`duckmine reference`."""

import itertools

import click

import duckmine.functions  # noqa: F401
from duckmine.declare.catalog import entries

_HEADER = """# Function reference

Generated from the declarations by `make reference`. `FROM duckmine_functions()` lists the same.
[Calling functions](calling.md) explains the arguments that they share."""


@click.command()
def reference() -> None:
    """Print the reference of all functions, in Markdown."""
    click.echo(_HEADER)
    by_family = sorted(entries(), key=lambda entry: entry.family)
    for family, functions in itertools.groupby(by_family, lambda entry: entry.family):
        click.echo(f"\n## {family.replace('_', ' ').capitalize()}")
        for entry in functions:
            click.echo(f"\n### {entry.name}\n\n`{entry.signature}`\n\n{entry.description}")
            click.echo(f"\n```sql\n{entry.example};\n```")
