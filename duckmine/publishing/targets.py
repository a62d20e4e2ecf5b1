"""Knows an earlier export, and whether it is still as it was written, so that replacing it loses nothing."""

import hashlib
import json
import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import duckdb

from duckmine.plan.sql import literal, template
from duckmine.publishing.relations import ExportedDatabase
from duckmine.runtime.errors import UserError

# Macros, which BI tools do not list. The first gives the names that were exported, and the second their digests.
MARK, _DIGESTS = "__duckmine_export", "__duckmine_digests"
_MANIFEST = ".duckmine-export.json"

_CHECKPOINTS_OF_AN_EXPORT = 2
_HEADER_BYTES = 4096

_LOCKED = re.compile("set lock|already open in|used by another process|Sharing violation")  # by system
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|\w+|\S""")
_UNORDERED = {"EXCLUDE", "REPLACE", "RENAME"}


def _in_fixed_order(view: str) -> str:
    """DuckDB writes the lists that may follow a star in another order each time that it stores a view."""
    brackets = [("", [""])]  # for each that is open, the word before it and its items so far
    for before, token in pairwise(["", *_TOKEN.findall(view)]):
        if token == "(":
            brackets.append((before, [""]))
        elif token == ",":
            brackets[-1][1].append("")
        elif token == ")":
            word, items = brackets.pop()
            brackets[-1][1][-1] += f"({','.join(sorted(items) if word in _UNORDERED else items)})"
        else:
            brackets[-1][1][-1] += f"{token} "
    return ",".join(brackets[0][1])


def _digests_of_file(con: duckdb.DuckDBPyConnection) -> dict[str, str]:
    """Gives a digest of everything in the database `MARK`, which is in use, by what a message would call it."""
    found = dict(
        con.sql(template("export_definitions", database=literal(MARK), marks=literal([MARK, _DIGESTS]))).fetchall()
    )
    for table in ExportedDatabase(con):
        if table.definition is None:
            rows = f"SELECT count(*), sum(hash(*COLUMNS(*))) FROM {table.in_source}"
            found[f"the rows of {table.label}"] = str(con.sql(rows).fetchall())
        else:
            found[f"the view {table.label}"] = _in_fixed_order(table.definition)
    return {name: hashlib.sha256(text.encode()).hexdigest()[:16] for name, text in found.items()}


def mark_file(con: duckdb.DuckDBPyConnection, labels: list[str]) -> None:
    """The last step in writing the database `MARK`, which is in use."""
    digests = json.dumps(_digests_of_file(con))
    con.execute(
        f"CREATE MACRO {MARK}() AS {literal(json.dumps(labels))}; CREATE MACRO {_DIGESTS}() AS {literal(digests)}"
    )


def _digests_of_files(files: Iterable[Path]) -> dict[str, str]:
    def digest(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return {path.name: digest(path) for path in files}


def mark_folder(folder: Path) -> None:
    digests = _digests_of_files(sorted(folder.iterdir()))
    (folder / _MANIFEST).write_text(json.dumps({"format_version": 1, "files": list(digests), "sha256": digests}))


def _changes(written: dict[str, str], found: dict[str, str]) -> list[str]:
    """What was deleted is no loss."""
    return [name for name, digest in found.items() if written.get(name) != digest]


def _changed_in_folder(target: Path) -> list[str]:
    manifest, children = target / _MANIFEST, [child for child in target.iterdir() if child.name != _MANIFEST]
    if not manifest.exists():
        if children:
            raise UserError(f"{target} holds {min(children).name}, which no export made; choose another target")
        return []
    try:
        written = json.loads(manifest.read_text())
        ours = set(written["files"])
    except (ValueError, LookupError, TypeError):
        raise UserError(f"{manifest} is damaged; delete the folder, or choose another target") from None
    added = [child.name for child in children if child.name not in ours or not child.is_file()]
    if added or "sha256" in written:
        return added or _changes(written["sha256"], _digests_of_files(children))
    # An export with no digests wrote its manifest last.
    return [child.name for child in children if child.stat().st_mtime > manifest.stat().st_mtime]


def _changed_in_file(target: Path) -> list[str]:
    busy = f"{target} is open for writing, or was not closed; close it, and let dashboards open it read-only"
    if Path(f"{target}.wal").exists():
        raise UserError(busy)
    if not target.exists():
        return []
    try:
        with duckdb.connect() as con:
            con.execute(f"ATTACH {literal(str(target))} AS {MARK} (TYPE duckdb, READ_ONLY); USE {MARK}")
            con.sql(f"SELECT {MARK}()").fetchall()
            if _DIGESTS not in ExportedDatabase(con).macros:
                return [] if _checkpoints(target) <= _CHECKPOINTS_OF_AN_EXPORT else ["its contents"]
            ((written,),) = con.sql(f"SELECT {_DIGESTS}()").fetchall()
            return _changes(json.loads(written), _digests_of_file(con))
    except duckdb.Error as error:
        foreign = f"{target} is not an earlier export; choose another target"
        raise UserError(busy if _LOCKED.search(str(error)) else foreign) from None


def _checkpoints(path: Path) -> int:
    """Counts the checkpoints of an export that has no digests.

    A DuckDB file's second and third header count the checkpoints that changed it.
    """
    with path.open("rb") as file:
        headers = [file.read(_HEADER_BYTES) for _ in range(3)]
    return max(int.from_bytes(header[8:16], "little") for header in headers[1:])


def check_replaceable(target: Path, force: bool) -> None:
    """Only an earlier export may be replaced, and only with `force` if it has changed since."""
    changed = _changed_in_folder(target) if target.is_dir() else _changed_in_file(target)
    if changed and not force:
        raise UserError(
            f"{target} has changed since it was exported, in {min(changed)}; "
            "pass --force to lose the change, or choose another target"
        )
