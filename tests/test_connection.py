import subprocess
import sys


def test_registering_imports_no_kernel_library():
    script = "import sys, duckmine; duckmine.connect(); print(*{'numba', 'pyarrow', 'scipy'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""
