import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pytest
from shell_support import DUCKMINE, PATIENCE, PLAIN, STOCK, lines, posix_only, run

import duckmine

UNSIGNED = {"allow_unsigned_extensions": True}
CLUSTERS = """
    WITH points AS (SELECT unnest([0, 1, 2, 100, 101]) AS x)
    SELECT string_agg(cluster, '' ORDER BY x) FROM {}kmeans('points', 'x', k := 2)
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return Path(*lines([*DUCKMINE, "extension"], tmp_path_factory.mktemp("home"))).as_posix()


def test_the_stock_shell_loads_it_with_no_environment(path):
    command = [*STOCK, "-unsigned", "-no-init", *PLAIN, "-c", f"LOAD '{path}'; {CLUSTERS.format('duckmine.')}"]
    kernels = {name: value for name, value in os.environ.items() if name in ("NUMBA_CACHE_DIR", "SYSTEMROOT")}
    done = subprocess.run(command, env=kernels, cwd="/", capture_output=True, text=True, timeout=PATIENCE)
    assert (done.stdout, done.stderr) == ("11122\n", "")


def test_a_python_process_that_never_imported_duckmine_loads_it(path, tmp_path):
    script = f"""
import duckdb
con = duckdb.connect(config={UNSIGNED})
con.execute("SET enable_progress_bar = false; LOAD '{path}'")
print(*con.execute('''{CLUSTERS.format("duckmine.")}''').fetchone(), *(name for name in dir() if name[0] != "_"))
"""
    assert lines([sys.executable, "-c", script], tmp_path) == ["11122 con duckdb"]


@pytest.mark.parametrize("register_first", [True, False])
def test_it_loads_beside_register_and_serves_other_threads(path, register_first):
    with duckdb.connect(config=UNSIGNED) as con:
        steps = [lambda: duckmine.register(con), lambda: con.execute(f"LOAD '{path}'; LOAD '{path}'")]
        for step in steps if register_first else reversed(steps):
            step()
        assert con.execute(CLUSTERS.format("")).fetchone() == ("11122",)
        with ThreadPoolExecutor(4) as pool:
            answers = pool.map(lambda _: con.cursor().execute(CLUSTERS.format("duckmine.")).fetchone(), range(8))
            assert set(answers) == {("11122",)}


@posix_only
def test_a_folder_that_others_can_write_to_is_passed_over(tmp_path):
    (tmp_path / ".cache" / "duckmine").mkdir(parents=True)
    (tmp_path / ".cache" / "duckmine").chmod(0o777)
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    file = Path(*lines([*DUCKMINE, "extension"], tmp_path, TMPDIR=str(temporary)))
    assert file.parents[2] == temporary
    assert [place.stat().st_mode & 0o077 for place in (file, file.parent, file.parent.parent)] == [0, 0, 0]

    temporary.chmod(0o777)
    refused = run([*DUCKMINE, "extension"], tmp_path, TMPDIR=str(temporary))
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "XDG_CACHE_HOME" in refused.stderr


def test_a_deleted_environment_is_an_error_and_not_a_crash(path, tmp_path):
    executable = sys.executable.encode() + b"\0"
    stale = tmp_path / "duckmine.duckdb_extension"
    stale.write_bytes(Path(path).read_bytes().replace(executable, b"/gone".ljust(len(executable), b"\0")))
    done = run([*STOCK, "-unsigned", *PLAIN], tmp_path, f"LOAD '{stale}';\nSELECT 1;")
    assert done.stdout == "1\n"
    assert "Python environment is gone" in done.stderr
