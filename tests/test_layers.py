"""The import rules in docs/architecture.md."""

import ast
import sys
import tomllib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "duckmine"
LAYERS = ["runtime", "kernels", "core", "text", "models", "drawing", "functions", "hosts", "publishing", "cli"]


def imports(layer):
    for path in (PACKAGE / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_every_package_is_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


def test_the_wheel_ships_every_package():
    listed = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["packages"]
    assert {".".join(path.parent.relative_to(PACKAGE.parent).parts) for path in PACKAGE.rglob("*.py")} <= set(listed)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_none_above_it(layer):
    above = LAYERS[LAYERS.index(layer) + 1 :]
    assert [name for name in imports(layer) if name[0] == "duckmine" and set(name[1:2]) & set(above)] == []


def test_kernels_know_nothing_of_duckdb_or_arrow():
    libraries = {name[0] for name in imports("kernels")} - sys.stdlib_module_names
    assert libraries <= {"duckmine", "llvmlite", "numba", "numpy", "scipy", "threadpoolctl"}
    assert not any(name[:3] == ["duckmine", "runtime", "lazy"] for name in imports("kernels"))


def test_only_kernels_are_compiled():
    assert [layer for layer in LAYERS if any(name[0] == "numba" for name in imports(layer))] == ["kernels"]
