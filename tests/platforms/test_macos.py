"""What duckmine does only on macOS, as far as another system can run it."""

import os
import sys

import pytest
from shell_support import posix_only

from duckmine.hosts import shell_program
from duckmine.runtime.errors import UserError

pytestmark = posix_only


@pytest.fixture
def codesign(tmp_path, monkeypatch):
    """Stands in for the program with a shell script, and for DuckDB's shell with a small file."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(shell_program, "STOCK", tmp_path / "duckdb")
    monkeypatch.setattr(shell_program, "_CODESIGN", tmp_path / "codesign")
    (tmp_path / "duckdb").write_text("hardened\n")
    (tmp_path / "duckdb").chmod(0o755)

    def write(script):
        (tmp_path / "codesign").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "codesign").chmod(0o755)

    return write


def test_the_shell_is_a_copy_that_is_signed_once_for_each_version(codesign):
    codesign('echo "$1 $2 $3" >> "$4"')
    copy = shell_program.shell_program()
    assert copy.read_text() == "hardened\n--force --sign -\n"
    assert os.access(copy, os.X_OK)
    assert shell_program.STOCK.read_text() == "hardened\n"
    signed_at = copy.stat().st_mtime_ns
    assert shell_program.shell_program().stat().st_mtime_ns == signed_at

    shell_program.STOCK.write_text("upgraded since\n")
    assert shell_program.shell_program().read_text().startswith("upgraded")
    assert len(list(copy.parent.iterdir())) == 1


def test_a_copy_that_could_not_be_signed_is_not_kept(codesign, tmp_path):
    codesign("echo no space >&2; exit 1")
    with pytest.raises(UserError, match="no space"):
        shell_program.shell_program()
    assert list((tmp_path / "cache").rglob("duckdb*")) == []


def test_the_shell_keeps_accelerate_to_one_thread(codesign, monkeypatch):
    started = []
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os, "execv", lambda *given: started.append(dict(os.environ)))
    monkeypatch.setattr(shell_program.signal, "signal", lambda *given: None)
    shell_program.become(shell_program.STOCK, [])
    assert started == [{"VECLIB_MAXIMUM_THREADS": "1"}]
