"""The import rules in docs/architecture.md."""

import ast
import graphlib
import re
import sys
import tomllib
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

import duckmine

PACKAGE = Path(duckmine.__file__).parent
CORE = ["runtime", "kernels", "plan", "encode", "engine", "declare"]
FAMILIES = ["text", "rules", "time_series", "sequences", "recommendations", "segments", "customers", "models"]
FAMILIES += ["experiments", "records", "column_profiles", "plots", "functions"]
LAYERS = [*CORE, *FAMILIES, "hosts", "publishing", "cli"]
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


@cache
def nodes_of(path):
    return list(ast.walk(ast.parse(path.read_text("utf-8"))))


def imports_of(path):
    for node in nodes_of(path):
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


def origin_of(name):
    """The module that defines what is imported, through any that only pass it on."""
    module = module_of(name)
    passed_on = [each for each in imports_of(MODULES[module]) if each[-1] == name[-1] and each[0] == "duckmine"]
    return origin_of(passed_on[0]) if passed_on else module


# What a family may have of the engine. None of it has a branch for the family to take.
STEPS = {"whole_step", "WholeStep", "stream_step", "SourceStream", "row_step", "summary_step", "Transform"}
STEPS |= {
    "plan_rows",
    "plan_summary",
    "whole_or_in_pieces",
    "OptionalLists",
    "FACTS",
    "RESULT",
    "Rows",
    "Tables",
    "split",
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_does_not_know_where_its_rows_are(family):
    own = [name for name in imports(family) if name[0] == "duckmine"]
    assert [name for name in own if name[1] == "engine" or name[-1] == "MemoryParts"] == []
    assert {name[-1] for name in own if origin_of(name).startswith("duckmine.engine")} <= STEPS
    nodes = [node for path in (PACKAGE / family).rglob("*.py") for node in nodes_of(path)]
    words = {
        getattr(node, "attr", None) or node.value for node in nodes if isinstance(node, ast.Attribute | ast.Constant)
    }
    assert not words & {"on_workers", "aligns_on_workers", "worker_query"}


def test_folders_are_small_and_names_tell_files_and_classes_apart():
    paths = [path for path in MODULES.values() if path.name != "__init__.py"]
    folders, names = Counter(path.parent for path in paths), Counter(path.name for path in paths)
    assert [folder.name for folder, count in folders.items() if count > 21] == ["functions"]
    assert [name for name, count in names.items() if count > 2] == []
    classes = Counter(name for path in paths for name in re.findall(r"^class _?(\w+)", path.read_text("utf-8"), re.M))
    assert [name for name, count in classes.items() if count > 1] == []


def test_kernels_know_nothing_of_duckdb_or_arrow():
    libraries = {name[0] for name in imports("kernels")} - sys.stdlib_module_names
    assert libraries <= {"duckmine", "llvmlite", "numba", "numpy", "scipy", "threadpoolctl"}
    assert not any(name[:3] == ["duckmine", "runtime", "lazy"] for name in imports("kernels"))


def test_only_kernels_are_compiled():
    assert [layer for layer in LAYERS if any(name[0] == "numba" for name in imports(layer))] == ["kernels"]
