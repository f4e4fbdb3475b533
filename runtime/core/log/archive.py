"""The table `archive`: the jobs, threads, keys and conversations that have left the state."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from pydantic_core import to_json

from callboard.actors.archive.rows import (
    ArchivedJob,
    ArchivedThread,
    Kind,
    Memory,
    Rows,
    digest_of,
    name_of_key,
)
from callboard.actors.archive.stored import decode_as, encode
from callboard.actors.erasure import Eraser
from callboard.actors.errors import LogError
from callboard.actors.jobs import Subject
from callboard.actors.usage import UsageRow

from .codec import MALFORMED
from .rows import parse

_T = TypeVar("_T")
_ROWS_PER_READ = 2_000


class ArchiveRow(NamedTuple):
    kind: str
    name: str  # an id, or the digest of a key or a `conversation_id`
    n: int  # the record that archived it
    value: str
    # These spare a listing, a prune and an erasure from reading every value.
    brief: str | None = None  # a job's parent, a thread's usage, or a conversation's aliases
    replies: str | None = None  # `ID:RECORD` for each that it refers to; not null if it has keys
    account: str | None = None
    conversation: str | None = None


Unwritten = Mapping[tuple[str, str], ArchiveRow]  # by kind and name
COLUMNS = ", ".join(ArchiveRow._fields)


def rows_of(taken: Rows, n: int) -> Iterator[ArchiveRow]:
    as_mail = Kind.MAIL.value
    for id, job in taken.jobs.items():
        yield job_row(id, n, job)
    for id, thread in taken.threads.items():
        yield thread_row(id, n, thread)
        yield from (ArchiveRow(as_mail, mail, n, id) for mail in thread.sends if mail != id)
        yield from (ArchiveRow(Kind.KEY.value, name_of_key(key), n, id) for key in thread.keys)
    for name, stores in taken.conversations.items():
        account, _, conversation = name.partition("\n")
        value, names = _text(stores), (account or None, conversation or None)
        yield ArchiveRow(
            Kind.CONVERSATION.value, digest_of(name), n, value, " ".join(stores), None, *names
        )
    yield from (ArchiveRow(Kind.CHARGE.value, digest_of(name), n, "") for name in taken.charges)


def job_row(id: str, n: int, job: ArchivedJob) -> ArchiveRow:
    ended = job.ended
    reply = ended.answer and f"{ended.answer}:{ended.answer_record}"
    names = ended.account, ended.conversation
    return ArchiveRow(Kind.JOB.value, id, n, _text(job), ended.parent, reply, *names)


def thread_row(id: str, n: int, thread: ArchivedThread) -> ArchiveRow:
    letters = (used.reply for used in thread.keys.values() if used.reply)
    replies = " ".join(f"{each.message.id}:{each.stored_in}" for each in letters if each.stored_in)
    usage = _text(thread.usage) if thread.usage else None
    return ArchiveRow(
        Kind.THREAD.value, id, n, _text(thread), usage, replies if thread.keys else None
    )


def _text(value: object) -> str:
    return to_json(encode(value)).decode()


class ArchiveTable:
    """Reads the table, with the rows that have yet to be committed laid over it.

    Until a forgotten subject has been erased from the table, this erases what it reads.
    """

    def __init__(
        self,
        read: Callable[..., list[Any]],
        damaged: Callable[[str], LogError],
        unwritten: Callable[[], Unwritten] = dict,
        erasing: Callable[[], Mapping[int, Subject]] = dict,
    ) -> None:
        self._read, self._damaged = read, damaged
        self._unwritten, self._erasing = unwritten, erasing

    def job(self, id: str) -> ArchivedJob | None:
        row = self._row(Kind.JOB, id)
        return row and self._job_in(row)

    def thread(self, id: str) -> ArchivedThread | None:
        row = self._row(Kind.THREAD, id)
        return row and self._thread_in(row)

    def thread_id(self, kind: Kind, name: str) -> str | None:
        """That of a message, or of a `key_name`. A thread's first message gives it its id."""
        if kind is Kind.KEY:
            row = self._row(kind, name_of_key(name))
            return row and row.value
        row = self._row(kind, name)
        return row.value if row else name

    def thread_with(self, kind: Kind, name: str) -> ArchivedThread | None:
        id = self.thread_id(kind, name)
        return self.thread(id) if id else None

    def conversation(self, name: str) -> Memory:
        row = self._row(Kind.CONVERSATION, digest_of(name))
        if row is None or any(each.owns_memory(name) for each in self._erasers(row)):
            return {}
        stores = self.decoded(row.value, Memory)
        for store in stores.values():
            store.archived_in = row.n
        return stores

    def has_charge(self, name: str) -> bool:
        return self._row(Kind.CHARGE, digest_of(name)) is not None

    def jobs(
        self, most: int | None, account: str | None = None, conversation: str | None = None
    ) -> Iterable[tuple[str, ArchivedJob]]:
        names = {"account": account, "conversation": conversation}
        names = {column: name for column, name in names.items() if name}
        where = "".join(f" AND {column} = ?" for column in names)
        rows = self._latest(Kind.JOB, most, COLUMNS, where, *names.values())
        return ((row.name, self._job_in(row)) for row in rows)

    def parents(self) -> Iterable[tuple[str, str]]:
        rows = self._latest(Kind.JOB, None, _WITHOUT_VALUE, " AND brief IS NOT NULL")
        return ((row.name, row.brief) for row in rows if row.brief)

    def usage(self, kind: Kind, most: int | None) -> Iterator[tuple[str, UsageRow]]:
        """That of the latest jobs or threads, oldest first."""
        if kind is Kind.JOB:
            return ((id, job.usage) for id, job in self.jobs(most) if job.usage)
        rows = self._latest(kind, most, _WITHOUT_VALUE)
        return ((row.name, self.decoded(row.brief, UsageRow)) for row in rows if row.brief)

    def threads_with_keys(self) -> Iterable[ArchivedThread]:
        rows = self._latest(Kind.THREAD, None, COLUMNS, " AND replies IS NOT NULL")
        return map(self._thread_in, rows)

    def pages(self, kind: Kind, *, values: bool, where: str = "") -> Iterator[ArchiveRow]:
        """Every committed row of a kind, without holding them all."""
        query = f"""SELECT {COLUMNS if values else _WITHOUT_VALUE} FROM archive
                    WHERE kind = ? AND name > ?{where} ORDER BY name LIMIT {_ROWS_PER_READ}"""
        after = ""
        while page := self._read(query, kind.value, after):
            yield from (ArchiveRow(*row) for row in page)
            after = page[-1][1]

    def decoded(self, text: str, kind: type[_T]) -> _T:
        try:
            return decode_as(parse(text), kind)
        except MALFORMED as error:
            raise self._damaged(f"a row of its archive cannot be read: {error!r}") from error

    def _row(self, kind: Kind, name: str) -> ArchiveRow | None:
        if row := self._unwritten().get((kind.value, name)):
            return row
        query = f"SELECT {COLUMNS} FROM archive WHERE kind = ? AND name = ?"
        rows = self._read(query, kind.value, name) if name.isprintable() else ()
        return ArchiveRow(*rows[0]) if rows else None

    def _latest(
        self, kind: Kind, most: int | None, columns: str, where: str = "", *values: object
    ) -> Iterable[ArchiveRow]:
        limit = "" if most is None else f" LIMIT {most}"
        query = f"SELECT {columns} FROM archive WHERE kind = ?{where} ORDER BY n DESC{limit}"
        found = self._read(query, kind.value, *values)
        found.sort(key=lambda row: (row[2], len(row[1]), row[1]))
        rows = {row[1]: ArchiveRow(*row) for row in found}
        return (rows | {r.name: r for r in self._unwritten().values() if r.kind == kind}).values()

    def _job_in(self, row: ArchiveRow) -> ArchivedJob:
        job = self.decoded(row.value, ArchivedJob)
        for eraser in self._erasers(row):
            job = eraser.job(row.name, job)
        return job

    def _thread_in(self, row: ArchiveRow) -> ArchivedThread:
        thread = self.decoded(row.value, ArchivedThread)
        for eraser in self._erasers(row):
            thread = eraser.thread(thread)
        return thread

    def _erasers(self, row: ArchiveRow) -> list[Eraser]:
        return [Eraser(subject) for n, subject in self._erasing().items() if row.n < n]


_WITHOUT_VALUE = COLUMNS.replace("value", "''")
