"""What a new process has to load."""

import subprocess
import sys
from pathlib import Path

from shell_support import PATIENCE

from duckmine.kernels.compile.decorators import _imported_kernel_files, source_digest
from duckmine.kernels.similarity import lof

QUERY = "WITH points AS (FROM range(20)) SELECT count(DISTINCT cluster) FROM kmeans('points', 'range', k := 3)"


def test_compiled_kernels_run_without_loading_numbas_compiler(con):
    assert con.sql(QUERY).fetchall() == [(3,)]
    query = f"SET enable_progress_bar = false; {QUERY}"
    script = f"import sys, duckmine; print(duckmine.connect().execute({query!r}).fetchall()[0][0], *sys.modules)"
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True, timeout=PATIENCE
    ).stdout
    clusters, *modules = printed.split()
    assert clusters == "3"
    assert "numba.core.caching" in modules
    assert "numba.np.arraymath" not in modules


def test_a_kernel_is_compiled_anew_when_a_file_that_it_imports_changes(monkeypatch):
    def digest_with(edited):
        source_digest.cache_clear()
        monkeypatch.setattr(
            Path, "read_bytes", lambda path: path.read_text("utf-8").encode() + b"#" * (path.name == edited)
        )
        return source_digest(Path(lof.__file__))

    unchanged, after_unrelated, after_indirect = map(digest_with, ["", "eclat.py", "tree_walk.py"])
    source_digest.cache_clear()
    assert unchanged == after_unrelated != after_indirect


def test_a_module_that_is_imported_by_name_counts_as_a_file_of_the_kernel():
    source = b"from duckmine.kernels.space import (\n    metrics,\n    scaling,\n)\nimport duckmine.kernels.rules.eclat"
    assert [file.name for file in _imported_kernel_files(source)] == ["metrics.py", "scaling.py", "eclat.py"]


def test_registering_imports_no_kernel_library():
    script = "import sys, duckmine; duckmine.connect(); print(*{'numba', 'pyarrow', 'scipy'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, timeout=PATIENCE).stdout.strip()
        == b""
    )


def test_declaring_the_functions_imports_no_heavy_library():
    script = "import sys, duckmine.functions; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True, timeout=PATIENCE
    ).stdout.split()
    assert "duckmine.functions.statistics" in loaded
    assert not {"duckdb", "matplotlib", "numba", "numpy", "pyarrow", "scipy", "sqlglot"} & set(loaded)
