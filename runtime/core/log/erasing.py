"""Erasing a forgotten subject from every table of a log. `actors/erasure.py` says what goes.

It reads the whole log beside the runtime, and then changes it in one transaction, so that the log
opens whenever the process dies. Doing it again changes nothing more.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO

from pydantic_core import to_json

from callboard.actors.archive.rows import ArchivedJob, ArchivedThread, Kind
from callboard.actors.erasure import Eraser
from callboard.actors.errors import LogError
from callboard.actors.jobs import Subject
from callboard.actors.messages import conversation_id, record_of

from .archive import job_row, thread_row
from .calls import answer_to_text
from .rows import Row, message_from_text, to_entry
from .store import Reader, packed
from .tables import Statement

_ID = re.compile(r"m\d+(?:\.\d+)?")
_ROWS_PER_READ = 256
_UPDATE_ARCHIVE = "UPDATE archive SET value = ?, replies = ? WHERE kind = ? AND name = ? AND n = ?"


def erase(log: Reader, subject: Subject, before: int, check: Callable[[], None]) -> None:
    """From all that is older than the record `before`. `check` raises if it is to stop."""
    with log.tables.upkeep(check), _spool() as spool:
        erasure = _Erasure(log, subject, before, check)
        base = list(erasure.base())
        for part in (erasure.records, erasure.replies, erasure.archive, erasure.answers):
            spool.writelines(f"{json.dumps(statement)}\n" for statement in part())
        spool.seek(0)
        check()
        log.tables.write(each for part in (base, map(json.loads, spool)) for each in part)
        log.tables.scrub()


@contextmanager
def _spool() -> Iterator[IO[str]]:
    try:
        with TemporaryFile("w+", encoding="utf-8") as file:
            yield file
    except OSError as error:
        raise LogError(
            f"cannot write a temporary file ({error.strerror or error}): make room for it, or set "
            "TMPDIR."
        ) from error


class _Erasure:
    """Each part gives its statements. They run in order, since the eraser learns as it goes."""

    def __init__(
        self, log: Reader, subject: Subject, before: int, check: Callable[[], None]
    ) -> None:
        self._log, self._before, self._check = log, before, check
        self._eraser, self._pruned = Eraser(subject), log.span()[0]
        names = subject.memories if subject.jobs else (subject.conversation or subject.account,)
        self._names = [to_json(name).decode()[1:-1] for name in names]

    def base(self) -> Iterator[Statement]:
        yield "DELETE FROM snapshots WHERE role <> 'base' AND n < ?", [self._before]
        yield "DELETE FROM records WHERE n <= ?", [self._pruned]  # which a prune may have left
        if 0 < self._pruned < self._before:
            (board := self._log.snapshot("base")).erase(self._eraser)
            yield "UPDATE snapshots SET state = ? WHERE role = 'base'", [packed(board.snapshot())]

    def records(self) -> Iterator[Statement]:
        for table, at, after in (("results", "0.0", 0), ("records", "at", self._pruned)):
            for row in self._rows(table, at, after):
                if self._may_be_in(row[2]):
                    entry = to_entry(self._eraser.record(record := self._log.decoded(row, row[0])))
                    if entry != to_entry(record):
                        yield f"UPDATE {table} SET entry = ? WHERE n = ?", [entry, row[0]]

    def _rows(self, table: str, at: str, after: int) -> Iterator[Row]:
        query = f"SELECT n, {at}, entry FROM {table} WHERE n > ? AND n < ? ORDER BY n LIMIT ?"
        while page := self._log.tables.read(query, after, self._before, _ROWS_PER_READ):
            self._check()
            yield from page
            after = page[-1][0]

    def replies(self) -> Iterator[Statement]:
        query, after = "SELECT id, message FROM replies WHERE id > ? ORDER BY id LIMIT ?", ""
        while page := self._log.tables.read(query, after, _ROWS_PER_READ):
            for id, text in page:
                is_older = record_of(id) < self._before
                if (
                    is_older
                    and self._may_be_in(text)
                    and self._eraser.owns(id, message_from_text(text))
                ):
                    yield "DELETE FROM replies WHERE id = ?", [id]
            after = page[-1][0]

    def archive(self) -> Iterator[Statement]:
        archive, eraser, where = self._log.archive, self._eraser, f" AND n < {self._before}"
        for kind in (Kind.JOB, Kind.THREAD):
            for old in archive.pages(kind, values=True, where=where):
                self._check()
                if not (old.name in eraser.ids or self._may_be_in(old.value)):
                    continue
                if kind is Kind.JOB:
                    job = eraser.job(old.name, archive.decoded(old.value, ArchivedJob))
                    new = job_row(old.name, old.n, job)
                else:
                    thread = eraser.thread(archive.decoded(old.value, ArchivedThread))
                    new = thread_row(old.name, old.n, thread)
                if new != old:
                    yield _UPDATE_ARCHIVE, [new.value, new.replies, *old[:3]]
        for old in archive.pages(Kind.CONVERSATION, values=False, where=where):
            if eraser.owns_memory(conversation_id(old.account, old.conversation)):
                yield "DELETE FROM archive WHERE kind = ? AND name = ? AND n = ?", old[:3]

    def answers(self) -> Iterator[Statement]:
        """The mail that a standby read, if it died before it had collected the answer."""
        query = "SELECT process, serial, answer FROM calls WHERE n < ? AND answer IS NOT NULL"
        tables, gone = self._log.tables, answer_to_text(LogError("this mail was forgotten"))
        for process, serial, answer in (
            tables.read(query, self._before) if tables.has("calls") else ()
        ):
            if '["Message",' in answer and self._may_be_in(answer):
                update = "UPDATE calls SET answer = ? WHERE process = ? AND serial = ?"
                yield update, [gone, process, serial]

    def _may_be_in(self, text: str) -> bool:
        """A quick look, since most of a log is about others."""
        has_name = any(name in text for name in self._names)
        return has_name or not self._eraser.ids.isdisjoint(_ID.findall(text))
