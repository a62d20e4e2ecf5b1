"""The `duckmine` command. Each module here defines the subcommand of its own name."""

import importlib
import pkgutil

import click


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return getattr(importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name)


@click.group(cls=_Commands)
@click.version_option(package_name="duckmine")
def main() -> None:
    """Data mining inside DuckDB."""
