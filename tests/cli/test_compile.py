"""That the scripts reach every kernel is checked by .ci/run, over all the tests."""

import os
import subprocess
import sys

from shell_support import PATIENCE

COMPILE = """
from pathlib import Path
from duckmine.cli import compile
compile.SQL_FOLDER = Path("scripts")
compile.compile()
"""
CALL = """
import tempfile, duckmine
from numba.core import event
def refuse(*arguments, **options):
    raise PermissionError
tempfile.TemporaryFile = refuse  # how numba finds a folder read-only, which for root none is
con = duckmine.connect()
con.execute("SET enable_progress_bar = false")
with event.install_recorder("numba:compile") as compiled:
    found = con.sql("WITH t AS (FROM range(5)) SELECT max(fold) FROM folds('t', 5)").fetchall()
print(found, len(compiled.buffer))
"""


def test_after_compile_a_call_compiles_nothing_even_if_the_folder_is_read_only(tmp_path):
    def printed(script):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True, timeout=PATIENCE)

    (tmp_path / "scripts" / "compile").mkdir(parents=True)
    (tmp_path / "scripts" / "compile" / "some_folds.sql").write_text("FROM folds('rows');")
    said = printed(COMPILE)
    assert said.startswith("1/1 some folds") and str(tmp_path / "kernels") in said
    assert printed(CALL) == "[(5,)] 0\n"
