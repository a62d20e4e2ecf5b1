import gc
import subprocess
import sys

import duckdb

import duckmine

CALL = "SELECT tokenize('a b')"
ANSWER = (["a", "b"],)


def test_a_second_connection_outlives_the_one_that_registered_first(tmp_path):
    first, second = (duckmine.connect(tmp_path / "data.db") for _ in range(2))
    first.close()
    del first
    gc.collect()
    with second:
        assert second.execute(CALL).fetchone() == ANSWER


def test_registering_works_twice_on_a_cursor_and_after_a_rollback():
    with duckdb.connect() as con:
        con.begin()
        assert duckmine.register(con).execute(CALL).fetchone() == ANSWER
        con.rollback()
        assert duckmine.register(duckmine.register(con)).execute(CALL).fetchone() == ANSWER
        assert duckmine.register(con.cursor()).execute(CALL).fetchone() == ANSWER


def test_registering_imports_no_kernel_library():
    script = "import sys, duckmine; duckmine.connect(); print(*{'numba', 'pyarrow', 'scipy'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""
