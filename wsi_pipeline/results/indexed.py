"""The catalogue: the summaries under a results folder in SQLite, so that nobody has to read them all.

A run names the folders that it writes, and folders that come or go are seen by their parents' times. Whatever else
changes, such as a slide that is scanned again, is found by checking `CHECKED_AT_ONCE` folders in turn at each refresh.
"""

import os
import secrets
import sqlite3
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import orjson

from wsi_pipeline import __version__
from wsi_pipeline.core.database import DamagedIndexError, Database
from wsi_pipeline.core.text import encodable
from wsi_pipeline.results.catalogue import WorklistRow, difference, mixture_of, read_row
from wsi_pipeline.results.layout import INDEXES, RUNS, SERVICE
from wsi_pipeline.results.store import STORE
from wsi_pipeline.results.summary import FILE_NAME, Summary

CHECKED_AT_ONCE = 2000
SETTLED_NS = 3_000_000_000
"""A folder's time is coarse, so one that changed this recently may change again without showing it."""
_SKIPPED = {os.fsencode(name) for name in (STORE, INDEXES, RUNS, SERVICE)}
_ROOT, _CASE, _BATCH = b".", b"case ", 500
type _Folder = tuple[bytes, int | None, str | None, str | None]
_FOLDERS = "SELECT name, listed_ns, stamp, source FROM folders"
_CHANGE = "INSERT OR REPLACE INTO changes (specimen)"
_SCHEMA = f"""
-- {__version__}
CREATE TABLE state (edition TEXT, version INTEGER, checked BLOB, rendered INTEGER);
CREATE TABLE folders (
    name BLOB PRIMARY KEY, parent BLOB, listed_ns INTEGER, has_folders INTEGER DEFAULT 0, is_open INTEGER DEFAULT 0,
    stamp TEXT, source TEXT
) WITHOUT ROWID;
CREATE INDEX folders_by_parent ON folders (parent);
CREATE INDEX folders_by_source ON folders (source);
CREATE INDEX folders_to_check ON folders (name) WHERE has_folders OR is_open;
CREATE TABLE slides (
    name BLOB PRIMARY KEY, specimen BLOB, kind BLOB, suspicion REAL, is_unknown INTEGER, is_replaced INTEGER,
    unlike TEXT, summary BLOB
);
CREATE INDEX slides_by_specimen ON slides (specimen);
CREATE INDEX slides_by_kind ON slides (kind, unlike, suspicion);
CREATE INDEX slides_unlike ON slides (unlike) WHERE unlike NOT NULL;
CREATE INDEX slides_unknown ON slides (name) WHERE is_unknown;
CREATE TABLE changes (version INTEGER PRIMARY KEY AUTOINCREMENT, specimen BLOB UNIQUE);
CREATE TABLE lines (
    list TEXT, place REAL, name BLOB, specimen BLOB, text BLOB, PRIMARY KEY (list, place, name)
) WITHOUT ROWID;
CREATE INDEX lines_by_specimen ON lines (specimen)
"""


class Change(NamedTuple):
    version: int
    specimen: bytes
    """Stands for a case, or for a slide that is in none."""
    rows: list[WorklistRow]
    """Its slides as they are now, by name. There are none if it is gone."""

    @property
    def case(self) -> str | None:
        return self.specimen.removeprefix(_CASE).decode() if self.specimen.startswith(_CASE) else None


class Line(NamedTuple):
    list: str
    place: float
    """The lowest comes first."""
    name: str
    text: bytes


class Catalogue:
    """Safe to share among threads and processes."""

    def __init__(self, root: Path, may_read: Callable[[str], bool] = lambda _: True) -> None:
        self._root, self._may_read = root, may_read
        self._database = Database(root / INDEXES / "results.sqlite", _SCHEMA, shared=True)

    def refresh(self, written: Iterable[Path] = ()) -> None:
        """Bring it up to date. The cases of the folders that a run has `written` count as changed in any event."""
        names = self._names(written)
        for is_retry in (False, True):
            try:
                with self._transaction() as sql:
                    self._refresh(sql, names)
                return
            except DamagedIndexError:
                if is_retry:
                    raise

    def follow(self, folders: Iterable[Path]) -> None:
        """Check them at every refresh from now on, until they are named as written."""
        with self._transaction() as sql:
            self._check_all(sql, _named(sql, self._names(folders), is_open=True))

    def owners_of(self, sources: Iterable[str]) -> list[Path]:
        """The folders of these slides, and those of which the summary does not say what they hold."""
        with self._transaction() as sql:
            found = sql.execute(
                "SELECT name FROM folders WHERE source IN (SELECT value FROM json_each(?)) "
                "UNION SELECT name FROM slides WHERE is_unknown",
                [orjson.dumps(list(sources)).decode()],
            )
            return sorted(self._root / os.fsdecode(name) for (name,) in found)

    def mixture(self) -> str | None:
        with self._transaction() as sql:
            return mixture_of(sql.execute("SELECT count(*) FROM slides WHERE unlike NOT NULL").fetchone()[0])

    def changes(self, edition: str, after: int) -> tuple[str, list[Change]]:
        """The next few. If the edition is another by now, the catalogue was rebuilt, and they are the first few."""
        with self._transaction() as sql:
            current = sql.execute("SELECT edition FROM state").fetchone()[0]
            return current, _changes(sql, after if current == edition else 0)

    def render(self, lines_of: Callable[[Change], Iterable[Line]]) -> bool:
        """Keep sorted lists of lines, for which only the specimens that have changed are rendered again.

        Gives whether the lists were made from nothing. The caller holds the root's lock.
        """
        is_anew = False
        while True:
            with self._transaction() as sql:
                edition, after = sql.execute("SELECT edition, rendered FROM state").fetchone()
                changes, is_anew = _changes(sql, after), is_anew or not after
            if not changes:
                return is_anew
            lines = [
                (line.list, line.place, os.fsencode(line.name), change.specimen, line.text)
                for change in changes
                for line in lines_of(change)
            ]
            with self._transaction() as sql:
                if sql.execute(
                    "UPDATE state SET rendered = ? WHERE edition = ?", [changes[-1].version, edition]
                ).rowcount:
                    sql.executemany("DELETE FROM lines WHERE specimen = ?", [[change.specimen] for change in changes])
                    sql.executemany("INSERT OR REPLACE INTO lines VALUES (?, ?, ?, ?, ?)", lines)

    def lines(self, name: str, most: int = -1) -> list[bytes]:
        with self._transaction() as sql:
            found = sql.execute("SELECT text FROM lines WHERE list = ? ORDER BY place, name LIMIT ?", [name, most])
            return [text for (text,) in found]

    def count(self, name: str) -> int:
        with self._transaction() as sql:
            return int(sql.execute("SELECT count(*) FROM lines WHERE list = ?", [name]).fetchone()[0])

    def _names(self, folders: Iterable[Path]) -> list[bytes]:
        return [os.fsencode(folder.relative_to(self._root).as_posix()) for folder in folders]

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """It may have been deleted since it was last used, and must then not pass for an empty folder."""
        with self._database.transaction() as sql:
            if not sql.execute("SELECT 1 FROM state").fetchone():
                sql.execute("INSERT INTO state VALUES (?, 0, x'', 0)", [secrets.token_hex(8)])
                sql.execute("INSERT INTO folders (name, has_folders) VALUES (?, 1)", [_ROOT])
                self._refresh(sql, [])
            yield sql

    def _refresh(self, sql: sqlite3.Connection, written: list[bytes]) -> None:
        [after] = sql.execute("SELECT checked FROM state").fetchone()
        turn = sql.execute(f"{_FOLDERS} WHERE name > ? ORDER BY name LIMIT ?", [after, CHECKED_AT_ONCE]).fetchall()
        turn += sql.execute(f"{_FOLDERS} ORDER BY name LIMIT ?", [CHECKED_AT_ONCE - len(turn)])
        is_large = len(set(turn)) == CHECKED_AT_ONCE
        if is_large and written:  # the run had its turn when it began
            turn = []
        else:
            sql.execute("UPDATE state SET checked = ?1 WHERE checked != ?1", [turn[-1][0] if is_large else b""])
            turn += sql.execute(f"{_FOLDERS} WHERE has_folders OR is_open")
        self._check_all(sql, turn + _named(sql, written, is_open=False))
        cases = f"{_CHANGE} SELECT specimen FROM slides WHERE name = ? AND substr(specimen, 1, {len(_CASE)}) = ?"
        sql.executemany(cases, [(name, _CASE) for name in written])

    def _check_all(self, sql: sqlite3.Connection, folders: list[_Folder]) -> None:
        pending = sorted({folder[0]: folder for folder in folders}.values())  # taken from the end: children first
        while pending:
            pending += [(name, None, None, None) for name in self._check(sql, *pending.pop())]
        [latest] = sql.execute("SELECT coalesce(max(version), 0) FROM changes").fetchone()
        if sql.execute("SELECT version FROM state").fetchone()[0] != latest:
            _mark_differences(sql)
            sql.execute("UPDATE state SET version = (SELECT max(version) FROM changes)")

    def _check(
        self, sql: sqlite3.Connection, name: bytes, listed_ns: int | None, stamp: str | None, source: str | None
    ) -> list[bytes]:
        """Gives the folders that are new in this one."""
        path = os.fsencode(self._root) + b"/" + name
        status = _status(path, follow_links=False)
        if not (status and _is_folder(status)):
            _forget(sql, name)
            return []
        own = _stamp(path + b"/" + FILE_NAME.encode())
        if (own and f"{own} {_stamp(source)}") != stamp:
            self._read(sql, name, own)
        return [] if status.st_mtime_ns == listed_ns else _list(sql, name, path, status.st_mtime_ns)

    def _read(self, sql: sqlite3.Connection, name: bytes, own: str | None) -> None:
        refusals = []

        def may_read(source: str) -> bool:
            refusals.append(not self._may_read(source))
            return not refusals[-1]

        if own is None:
            sql.execute("UPDATE folders SET stamp = NULL, source = NULL WHERE name = ?", [name])
            _drop_slides(sql, "name = ?", name)
            return
        row = read_row(self._root, os.fsdecode(name), may_read)
        summary, assessment = row.summary, row.summary.assessment
        if not summary.source:
            summary.error = encodable(summary.error or "")
        # Whoever may read the slide, or comes when a passing fault is over, looks again.
        stamp = "" if any(refusals) or not summary.source else f"{own} {_stamp(summary.source)}"
        sql.execute("UPDATE folders SET stamp = ?, source = ? WHERE name = ?", [stamp, summary.source, name])
        stored = summary.model_dump_json(exclude={"timings", "outputs"}).encode()
        earlier = sql.execute("SELECT is_replaced, summary FROM slides WHERE name = ?", [name]).fetchone()
        if earlier == (row.is_replaced, stored):
            return
        _drop_slides(sql, "name = ?", name)
        specimen = _CASE + summary.case.encode() if summary.case else b"slide " + name
        kind, is_unknown = row.kind and orjson.dumps(row.kind), summary.status == "failed" and not summary.fingerprint
        sql.execute(
            "INSERT INTO slides VALUES (?, ?, ?, ?, ?, ?, NULL, ?)",
            [name, specimen, kind, assessment and assessment.suspicion, is_unknown, row.is_replaced, stored],
        )
        sql.execute(f"{_CHANGE} VALUES (?)", [specimen])


def _list(sql: sqlite3.Connection, name: bytes, path: bytes, changed_ns: int) -> list[bytes]:
    prefix = b"" if name == _ROOT else name + b"/"
    try:
        there = set(os.listdir(path)) - _SKIPPED  # noqa: PTH208  (a Path for each costs more than all the rest)
    except OSError:
        return []
    query = (
        "SELECT CAST(group_concat(substr(name, ?), '/') AS BLOB) FROM folders WHERE parent = ?"  # one row is quicker
    )
    joined = sql.execute(query, [len(prefix) + 1, name]).fetchone()[0]
    known = set(joined.split(b"/") if joined else ())
    for gone in known - there:
        _forget(sql, prefix + gone)
    new = sorted(
        (prefix + each for each in there - known if _is_folder(_status(path + b"/" + each, False))), reverse=True
    )
    sql.executemany("INSERT INTO folders (name, parent) VALUES (?, ?)", [(each, name) for each in new])
    listed = changed_ns if time.time_ns() - changed_ns > SETTLED_NS else None
    sql.execute(
        "UPDATE folders SET listed_ns = ?1, has_folders = ?2 "
        "WHERE name = ?3 AND (listed_ns, has_folders) IS NOT (?1, ?2)",
        [listed, bool(new) or not known.isdisjoint(there) or name == _ROOT, name],
    )
    return new


def _named(sql: sqlite3.Connection, names: list[bytes], is_open: bool) -> list[_Folder]:
    """These folders, and those above them."""
    every = {name[:end] for name in names for end, byte in enumerate(name + b"/") if byte == ord("/")} - {_ROOT}
    sql.executemany("INSERT OR IGNORE INTO folders (name, parent) VALUES (?, ?)", [(n, _parent(n)) for n in every])
    sql.executemany("UPDATE folders SET is_open = ? WHERE name = ?", [(is_open, name) for name in names])
    return [folder for name in every for folder in sql.execute(f"{_FOLDERS} WHERE name = ?", [name])]


def _parent(name: bytes) -> bytes:
    return name.rpartition(b"/")[0] or _ROOT


def _forget(sql: sqlite3.Connection, name: bytes) -> None:
    """With all below it: "0" follows "/"."""
    if name != _ROOT:
        where, bounds = "name = ? OR name > ? AND name < ?", (name, name + b"/", name + b"0")
        _drop_slides(sql, where, *bounds)
        sql.execute(f"DELETE FROM folders WHERE {where}", bounds)


def _drop_slides(sql: sqlite3.Connection, where: str, *values: object) -> None:
    sql.execute(f"{_CHANGE} SELECT specimen FROM slides WHERE {where}", values)
    sql.execute(f"DELETE FROM slides WHERE {where}", values)


def _mark_differences(sql: sqlite3.Connection) -> None:
    groups = sql.execute(
        "SELECT kind, unlike, count(*), max(suspicion) FROM slides WHERE kind IS NOT NULL GROUP BY kind, unlike"
    ).fetchall()
    weights = {}
    for kind, grouped in groupby(groups, lambda group: group[0]):
        _, _, counts, suspicions = zip(*grouped, strict=True)
        weights[kind] = sum(counts), max(suspicions)
    usual = max(weights, key=weights.__getitem__, default=b"")
    for kind, marked, _, _ in groups:
        if (unlike := difference(tuple(orjson.loads(kind)), tuple(orjson.loads(usual)))) != marked:
            where = "WHERE kind = ? AND unlike IS ?"
            sql.execute(f"{_CHANGE} SELECT specimen FROM slides {where}", [kind, marked])
            sql.execute(f"UPDATE slides SET unlike = ? {where}", [unlike, kind, marked])


def _changes(sql: sqlite3.Connection, after: int) -> list[Change]:
    changes, slides = [], 0
    query = "SELECT version, specimen FROM changes WHERE version > ? ORDER BY version LIMIT ?"
    for version, specimen in sql.execute(query, [after, _BATCH]).fetchall():
        found = sql.execute(
            "SELECT name, summary, is_replaced, unlike FROM slides WHERE specimen = ? ORDER BY name", [specimen]
        )
        rows = [WorklistRow(os.fsdecode(n), Summary.model_validate_json(s), bool(r), u) for n, s, r, u in found]
        changes.append(Change(version, specimen, rows))
        if (slides := slides + len(rows)) >= _BATCH:
            break
    return changes


def _status(path: bytes | str, follow_links: bool = True) -> os.stat_result | None:
    try:
        return os.stat(path, follow_symlinks=follow_links)  # noqa: PTH116  (a Path costs more than the call)
    except (OSError, ValueError):
        return None


def _is_folder(status: os.stat_result | None) -> bool:
    return bool(status and stat.S_ISDIR(status.st_mode))


def _stamp(path: bytes | str | None) -> str | None:
    status = _status(path) if path else None
    return status and f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
