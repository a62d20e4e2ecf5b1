"""What a new process has to load."""

import subprocess
import sys

QUERY = "WITH points AS (FROM range(20)) SELECT count(DISTINCT cluster) FROM kmeans('points', 'range', k := 3)"


def test_compiled_kernels_run_without_loading_numbas_compiler(con):
    assert con.sql(QUERY).fetchall() == [(3,)]
    script = f"import sys, duckmine; print(duckmine.connect().sql({QUERY!r}).fetchall()[0][0], *sys.modules)"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    clusters, *modules = printed.split()
    assert clusters == "3"
    assert "numba.core.caching" in modules
    assert "numba.np.arraymath" not in modules
