"""Sets up .venv and runs a task in it, on Linux, macOS or Windows.

python run.py demo             analyses a small shop and writes a report
python run.py test [FLAGS]     runs the tests, but for the slow ones; the flags go to pytest
python run.py install [EXTRA]  only sets up .venv, with an extra of pyproject.toml
"""

import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
BUILD = [ROOT / "pyproject.toml", ROOT / "setup.py", *ROOT.glob("duckmine/hosts/loader/*.[ch]")]


def run(module, *arguments):
    if status := subprocess.call([PYTHON, "-m", module, *arguments], cwd=ROOT):
        sys.exit(status)


def install(extra=""):
    """Installs again only if the build's files have changed since."""
    installed = ENVIRONMENT / f"installed-{extra}"
    if installed.exists() and all(file.stat().st_mtime < installed.stat().st_mtime for file in BUILD):
        return
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=sys.platform != "win32")
    run("pip", "install", "--quiet", "--editable", f".[{extra}]" if extra else ".")
    installed.touch()


def demo(*flags):
    install()
    run("duckmine", "demo", *flags)


def test(*flags):
    install("test")
    run("pytest", "-q", "-n", "auto", "--dist", "worksteal", "-m", "not slow", *flags)


TASKS = {"demo": demo, "test": test, "install": install}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    TASKS[sys.argv[1]](*sys.argv[2:])
