"""The worklist in SQLite: the catalogue's results joined with the log's reviews, and kept in step with both."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import batched
from pathlib import Path
from typing import Any, Literal, NamedTuple

import orjson
from pydantic import BaseModel

from wsi_pipeline import __version__
from wsi_pipeline.core.database import Database
from wsi_pipeline.core.text import encodable
from wsi_pipeline.decisions.log import DecisionLog
from wsi_pipeline.decisions.slides import SlideRef
from wsi_pipeline.results.catalogue import WorklistRow
from wsi_pipeline.results.indexed import Catalogue, Change
from wsi_pipeline.results.priority import PRIORITIES
from wsi_pipeline.results.summary import UNFINISHED
from wsi_pipeline.service.library import Library, is_text, no_such, slide_id
from wsi_pipeline.service.listing import SORTS, STATES, Listing, folded
from wsi_pipeline.service.rows import Reading, Screening, case_screening, slide_screening
from wsi_pipeline.service.wording import Wording
from wsi_pipeline.slides.files import name_of

_SCHEMA = f"""
-- {__version__}
CREATE TABLE cursors (json TEXT);
-- Narrow, so that a search can go through all of it. Each `by_` column has the usual first at its lowest.
CREATE TABLE items (
    number INTEGER PRIMARY KEY, state INTEGER, part INTEGER, words TEXT,
    by_priority REAL, by_name TEXT, by_high_grade REAL, by_low_grade REAL, by_reviewed REAL DEFAULT 0
);
CREATE INDEX items_by_state ON items (state, part);
{"".join(f"CREATE INDEX items_by_{sort} ON items (by_{sort}, number, state, part);" for sort in SORTS)}
CREATE TABLE details (number INTEGER PRIMARY KEY, id TEXT UNIQUE, specimen BLOB, screening BLOB, reading BLOB);
CREATE INDEX details_by_specimen ON details (specimen);
CREATE TABLE slides (
    id TEXT PRIMARY KEY, name BLOB, specimen BLOB, owner TEXT, path TEXT, place REAL, sample TEXT, fingerprint TEXT,
    source TEXT, outcome TEXT, decisions INTEGER DEFAULT 0
) WITHOUT ROWID;
CREATE INDEX slides_by_specimen ON slides (specimen);
CREATE INDEX slides_by_owner ON slides (owner);
CREATE INDEX slides_by_sample ON slides (sample);
CREATE INDEX slides_by_path ON slides (path);
CREATE TABLE listing (id TEXT PRIMARY KEY, json BLOB)
"""
_BATCH = 1000


class Member(NamedTuple):
    name: str
    path: str | None
    owner: str
    """The id of its case, or else its own."""
    has_result: bool


class _Cursors(BaseModel):
    folders: tuple[str, str] = ("", "")
    catalogue: tuple[str, int] = ("", 0)
    log: tuple[str, int] = ("", 0)
    is_built: bool = False


class Worklist:
    def __init__(
        self,
        path: Path,
        library: Library,
        log: DecisionLog,
        wording: Wording,
        on_finished: Callable[[Screening, WorklistRow], None],
    ) -> None:
        self._library, self._log, self._wording, self._on_finished = library, log, wording, on_finished
        self._catalogue = Catalogue(library.results, library.may_read)
        self._database, self._looking = Database(path, _SCHEMA), threading.Lock()
        self._new_of: object = None
        self.new: list[str] = []
        """The paths in the slides folder that have no result folder."""
        self.mixture: str | None = None
        self._misnamed: str | None = None

    def close(self) -> None:
        self._database.close()

    @property
    def is_built(self) -> bool:
        with self._database.transaction() as sql:
            return self._cursors(sql).is_built

    @property
    def problems(self) -> list[str]:
        """Why slides may be missing from it."""
        rebuilding = not self.is_built and "The list is being rebuilt from the results, and is not complete yet."
        return [each for each in (rebuilding, self._library.inventory.problem, self._misnamed) if each]

    def look(self, after_run: bool = False) -> None:
        """Take in what has changed in the two folders. A run has just brought the catalogue up to date itself."""
        with self._looking:
            if not after_run:
                self._catalogue.refresh()
            while self._take_results():
                pass
            paths = self._library.inventory.look()
            with self._database.transaction() as sql:
                version = self._cursors(sql).catalogue
                if self._new_of == (version, paths):
                    return
                known = set(orjson.loads(sql.execute("SELECT json_group_array(path) FROM slides").fetchone()[0]))
            new = [path for path in paths if path not in known]
            self.new, self._new_of = list(filter(is_text, new)), (version, paths)
            odd = [path for path in new if not is_text(path)]
            self._misnamed = (
                f"{len(odd)} slide(s) need a name in UTF-8 to be listed, such as {odd[0]!r}" if odd else None
            )
            self.mixture = self._catalogue.mixture()

    def page(self, query: Listing, offset: int, limit: int) -> tuple[list[dict[str, Any]], dict[str, int]]:
        """Its rows, and how many the search finds of each kind."""
        with self._database.transaction() as sql:
            self._take_reviews(sql)
            return [_row(sql, number) for number in query.numbers(sql, offset, limit)], query.counts(sql)

    def row(self, identifier: str) -> dict[str, Any]:
        with self._database.transaction() as sql:
            self._take_reviews(sql)
            if found := sql.execute("SELECT number FROM details WHERE id = ?", [identifier]).fetchone():
                return _row(sql, found[0])
        raise no_such("slide or case")

    def following(self, identifier: str, query: Listing) -> str | None:
        """The next that is left to read in a list, from the top again after its end."""
        with self._database.transaction() as sql:
            self._take_reviews(sql)
            number = query.following(sql, _number(identifier))
            return None if number is None else str(_row(sql, number)["id"])

    def members(self, identifier: str) -> list[Member]:
        """The slide with that id, or the slides of the case."""
        query = "SELECT name, path, owner, sample IS NOT NULL FROM slides WHERE id = ?1 OR owner = ?1 ORDER BY name"
        for is_retry in (False, True):
            if is_retry:
                self.look()
            with self._database.transaction() as sql:
                if found := sql.execute(query, [identifier]).fetchall():
                    return [Member(os.fsdecode(name), path, owner, bool(has)) for name, path, owner, has in found]
        raise no_such("slide or case")

    def paths_in(self, state: Literal["unscaled", "unfinished"]) -> list[str]:
        query = "SELECT path FROM items JOIN details USING (number) JOIN slides USING (id) WHERE state = ?"
        with self._database.transaction() as sql:
            return sorted(path for (path,) in sql.execute(query, [STATES.index(state)]) if path)

    def look_alikes(self, slides: Iterable[SlideRef]) -> Iterator[SlideRef]:
        """The slides that a decision of release 0.2.0 might be about instead."""
        with self._database.transaction() as sql:
            found = [
                sql.execute("SELECT fingerprint, source FROM slides WHERE sample = ?", [slide.sample]).fetchall()
                for slide in slides
            ]
        yield from (SlideRef(*each) for alike in found for each in alike)

    def listing(self) -> Iterator[list[bytes]]:
        """Every slide as JSON, most suspicious first, some at a time."""
        there = set(self._library.inventory.paths)
        with self._database.transaction() as sql:
            self._take_reviews(sql)
            slides = sql.execute("SELECT id, path, decisions FROM slides ORDER BY place, name").fetchall()
        for some in batched(slides, _BATCH):
            with self._database.transaction() as sql:
                batch = [
                    orjson.dumps({"path": path if path in there else None, "decisions": count})[:-1] + b"," + text[1:]
                    for identifier, path, count in some
                    for (text,) in sql.execute("SELECT json FROM listing WHERE id = ?", [identifier])
                ]
            yield batch

    def _cursors(self, sql: sqlite3.Connection) -> _Cursors:
        stored = sql.execute("SELECT json FROM cursors").fetchone()
        cursors = _Cursors.model_validate_json(stored[0]) if stored else _Cursors()
        folders = encodable(str(self._library.slides)), encodable(str(self._library.results))
        return cursors if cursors.folders == folders else _Cursors(folders=folders)

    def _take_results(self) -> bool:
        """Whether there may be more."""
        with self._database.transaction() as sql:
            cursors = self._cursors(sql)
        edition, changes = self._catalogue.changes(*cursors.catalogue)
        with self._database.transaction() as sql:
            if edition != cursors.catalogue[0]:
                for table in ("items", "details", "slides", "listing"):
                    sql.execute(f"DELETE FROM {table}")
                _save(sql, _Cursors(folders=cursors.folders, catalogue=(edition, 0)))
            self._take_reviews(sql)
            cursors = self._cursors(sql)
            for change in changes:
                self._replace(sql, change, announce=cursors.is_built)
                cursors.catalogue = edition, change.version
            if changes or not cursors.is_built:
                _save(sql, cursors.model_copy(update={"is_built": cursors.is_built or not changes}))
        return bool(changes)

    def _replace(self, sql: sqlite3.Connection, change: Change, announce: bool) -> None:
        specimen, rows = [change.specimen], [row for row in change.rows if self._library.holds(row.name)]
        known = "SELECT outcome FROM slides WHERE id = ?"
        before = {row.name: sql.execute(known, [slide_id(row.name)]).fetchone() for row in rows}
        sql.execute("DELETE FROM items WHERE number IN (SELECT number FROM details WHERE specimen = ?)", specimen)
        sql.execute("DELETE FROM listing WHERE id IN (SELECT id FROM slides WHERE specimen = ?)", specimen)
        sql.execute("DELETE FROM details WHERE specimen = ?", specimen)
        sql.execute("DELETE FROM slides WHERE specimen = ?", specimen)
        if not rows:
            return
        case = rows[0].summary.case
        joined = case_screening(case, rows, self._wording) if case else None
        if joined and joined.evidence:
            words = [joined.name, *(f"{row.name} {name_of(row.summary.source)}" for row in rows)]
            _add_item(sql, change.specimen, joined, "unread", " ".join(words))
        for row in rows:
            summary, assessment = row.summary, row.summary.assessment
            screening = slide_screening(row, self._library.path_of(summary.source), self._wording)
            state = "unfinished" if summary.error == UNFINISHED else "unscaled" if screening.needs_scale else "failed"
            if not (joined and assessment):
                words = [row.name, screening.path or name_of(summary.source), case or ""]
                _add_item(sql, change.specimen, screening, "unread" if assessment else state, " ".join(words))
            ref, outcome = SlideRef(summary.fingerprint or "", summary.source), f"{summary.status} {summary.key}"
            sql.execute(
                "INSERT OR REPLACE INTO slides VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0)",
                [
                    *(screening.id, os.fsencode(row.name), change.specimen, (joined or screening).id, screening.path),
                    *(-assessment.suspicion if assessment else 1, assessment and ref.sample, *ref),
                    None if summary.error == UNFINISHED else outcome,
                ],
            )
            sql.execute("INSERT OR REPLACE INTO listing VALUES (?, ?)", [screening.id, _listed(row)])
            if announce and summary.error != UNFINISHED and before[row.name] != (outcome,):
                self._on_finished(screening, row)
        self._review(sql, (joined or screening).id)

    def _take_reviews(self, sql: sqlite3.Connection) -> None:
        cursors, mark = self._cursors(sql), self._log.mark()
        if cursors.log == (mark.edition, mark.entries):
            return
        if cursors.log[0] == mark.edition:
            entries = self._log.entries(cursors.log[1], mark.entries)
            samples = orjson.dumps(list({ref.sample for entry in entries for ref in entry.slide_refs})).decode()
            owners = sql.execute(
                "SELECT DISTINCT owner FROM slides WHERE sample IN (SELECT value FROM json_each(?))", [samples]
            )
        else:
            owners = sql.execute("SELECT DISTINCT owner FROM slides")
        for (owner,) in owners.fetchall():
            self._review(sql, owner)
        _save(sql, cursors.model_copy(update={"log": (mark.edition, mark.entries)}))

    def _review(self, sql: sqlite3.Connection, owner: str) -> None:
        found = sql.execute("SELECT id, fingerprint, source FROM slides WHERE owner = ? AND sample NOT NULL", [owner])
        if not (refs := {identifier: SlideRef(*ref) for identifier, *ref in found}):
            return
        review = self._log.review_of(list(refs.values()), lambda: self.look_alikes(refs.values()))
        reading = Reading.of(review)
        state = {"signed out": "disagreed" if reading.agreement is False else "agreed"}.get(review.progress)
        sql.execute("UPDATE details SET reading = ? WHERE id = ?", [reading.model_dump_json().encode(), owner])
        sql.execute(
            "UPDATE items SET state = ?, by_reviewed = ? WHERE number = (SELECT number FROM details WHERE id = ?)",
            [STATES.index(state or review.progress), -reading.time.timestamp() if reading.time else 0, owner],
        )
        counts = [(sum(each.is_on_cell for each in review.decisions[ref]), key) for key, ref in refs.items()]
        sql.executemany("UPDATE slides SET decisions = ? WHERE id = ?", counts)


def _save(sql: sqlite3.Connection, cursors: _Cursors) -> None:
    sql.execute("INSERT OR REPLACE INTO cursors (rowid, json) VALUES (1, ?)", [cursors.model_dump_json()])


def _number(identifier: str) -> int:
    """It follows from the id, so that rows which tie keep their order."""
    return int(identifier[:15], 16)


def _add_item(sql: sqlite3.Connection, specimen: bytes, screening: Screening, state: str, words: str) -> None:
    number, part, evidence = _number(screening.id), PRIORITIES.index(screening.priority), screening.evidence
    grades = (-(evidence.high_grade or 0), -(evidence.low_grade or 0)) if evidence else (1, 1)
    place = 3 * part - (evidence.suspicion if evidence else 1)
    sql.execute(
        "INSERT OR REPLACE INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0)",
        [number, STATES.index(state), part, folded(words), place, folded(screening.name), *grades],
    )
    sql.execute(
        "INSERT OR REPLACE INTO details VALUES (?, ?, ?, ?, ?)",
        [number, screening.id, specimen, screening.model_dump_json().encode(), Reading().model_dump_json().encode()],
    )


def _listed(row: WorklistRow) -> bytes:
    assessment = row.summary.assessment
    return orjson.dumps(
        {
            "id": slide_id(row.name),
            "name": encodable(row.name),
            "case": row.summary.case,
            "status": row.status,
            "flags": [*filter(None, [row.error]), *row.flags],
            "assessment": assessment and assessment.model_dump(exclude={"tally"}),
        }
    )


def _row(sql: sqlite3.Connection, number: int) -> dict[str, Any]:
    screening, reading = sql.execute("SELECT screening, reading FROM details WHERE number = ?", [number]).fetchone()
    return {**orjson.loads(screening), "review": orjson.loads(reading)}
