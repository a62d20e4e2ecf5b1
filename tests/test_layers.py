"""The import rules in docs/architecture.md."""

import ast
import graphlib
import re
import sys
import tomllib
from pathlib import Path

import pytest

import duckmine

PACKAGE = Path(duckmine.__file__).parent
CORE = ["runtime", "kernels", "plan", "encode", "engine", "declare"]
LAYERS = [
    *CORE,
    "text",
    "baskets",
    "series",
    "segments",
    "models",
    "drawing",
    "functions",
    "hosts",
    "publishing",
    "cli",
]
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def imports(layer):
    return [name for path in (PACKAGE / layer).rglob("*.py") for name in imports_of(path)]


def module_of(name):
    return ".".join(name) if ".".join(name) in MODULES else ".".join(name[:-1])


def test_every_package_is_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


def test_the_wheel_ships_every_package():
    listed = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["packages"]
    assert {".".join(path.parent.relative_to(PACKAGE.parent).parts) for path in PACKAGE.rglob("*.py")} <= set(listed)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_none_above_it(layer):
    above = LAYERS[LAYERS.index(layer) + 1 :]
    assert [name for name in imports(layer) if name[0] == "duckmine" and set(name[1:2]) & set(above)] == []


def test_no_imports_go_in_a_circle():
    graph = {module: {module_of(name) for name in imports_of(path)} & set(MODULES) for module, path in MODULES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(MODULES)


def test_functions_do_not_know_where_their_rows_are():
    assert [name for name in imports("functions") if name[:2] == ["duckmine", "engine"]] == []
    places = re.compile(r"on_workers|at_hand|\.whole\b|(Memory|Disk|Dask)Parts|[sS]pill")
    assert [path.name for path in (PACKAGE / "functions").glob("*.py") if places.search(path.read_text("utf-8"))] == []


def test_kernels_know_nothing_of_duckdb_or_arrow():
    libraries = {name[0] for name in imports("kernels")} - sys.stdlib_module_names
    assert libraries <= {"duckmine", "llvmlite", "numba", "numpy", "scipy", "threadpoolctl"}
    assert not any(name[:3] == ["duckmine", "runtime", "lazy"] for name in imports("kernels"))


def test_only_kernels_are_compiled():
    assert [layer for layer in LAYERS if any(name[0] == "numba" for name in imports(layer))] == ["kernels"]
