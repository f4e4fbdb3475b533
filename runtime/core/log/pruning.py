"""Dropping a log's old records, and keeping the state that they led to.

It needs no runtime, and works beside one. It first copies what must outlast those records, then
moves the base in one transaction, and only then deletes them, a few at a time. So a crash leaves
only spare rows, which the next prune removes, and a runtime's commits never wait for long.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator

from callboard.actors.archive.rows import Kind
from callboard.actors.view import BoardView, KeptReply

from .rows import message_to_text
from .store import Reader, packed
from .tables import Statement

# A runtime's commit waits for one of these. With less in each, a slow disk would leave it behind.
_STATEMENTS_PER_COMMIT = 4_000
_BYTES_PER_COMMIT = 4_000_000
_ARCHIVINGS_PER_COMMIT = 16
_RECORDS_PER_DELETE = 10_000


def last_before(log: Reader, cutoff: float) -> int:
    """The number of the last record before this time, or of the last that was pruned."""
    pruned, last = log.span()
    return pruned + bisect_left(range(pruned + 1, last + 1), cutoff, key=log.time_of)


def prune_in_passing(
    log: Reader, cutoff: float, slack: float, check: Callable[[], None], *, sweeps: bool = True
) -> None:
    """For one round of many. It may stop `slack` seconds short, at a snapshot from an earlier one.

    Otherwise it would have to apply every record that it drops.
    """
    with log.tables.upkeep(check):
        keep = """INSERT INTO snapshots SELECT 'kept ' || n, n, state FROM snapshots
                  WHERE role = 'latest' ON CONFLICT DO NOTHING"""
        log.tables.write([(keep, ())])
        pruned, n = log.span()[0], last_before(log, cutoff)
        ((kept,),) = log.tables.read("SELECT max(n) FROM snapshots WHERE n <= ?", n)
        if (kept := kept or 0) < n and log.time_of(kept + 1) >= cutoff - slack:
            n = kept
        if n > pruned:
            drop_through(log, n, check, sweeps=sweeps)


def prune(log: Reader, cutoff: float) -> int:
    """The result is how many records it dropped."""
    with log.tables.upkeep(lambda: None):
        pruned, n = log.span()[0], last_before(log, cutoff)
        drop_through(log, n)
    return n - pruned


def drop_through(
    log: Reader, n: int, check: Callable[[], None] = lambda: None, *, sweeps: bool = True
) -> None:
    """`check` raises if it is to stop. If it `sweeps`, it goes through the whole archive too."""

    def write(statements: Iterable[Statement], per_commit: int = _STATEMENTS_PER_COMMIT) -> None:
        for batch in _batches(statements, per_commit):
            check()
            log.tables.write(batch)

    # The state is read before the archive, so that what moves there meanwhile is in one of them.
    view = log.latest_board().view
    if sweeps:
        write(_trim_archive(log, view, n), _ARCHIVINGS_PER_COMMIT)
        write(_drop_replies(log, view))
    write(_keep_replies(log, view, n))
    write(_keep_records(log, view, n))
    if n > log.span()[0]:
        base = packed(log.board_at(n, check).snapshot())
        check()
        log.tables.write(
            [
                ("DELETE FROM snapshots WHERE n <= ?", [n]),
                ("INSERT INTO snapshots VALUES ('base', ?, ?)", [n, base]),
            ]
        )
    ((first,),) = log.tables.read("SELECT min(n) FROM records")
    ends = (*range((first or n) + _RECORDS_PER_DELETE, n, _RECORDS_PER_DELETE), n)
    write((("DELETE FROM records WHERE n <= ?", [end]) for end in ends), per_commit=1)


def _batches(statements: Iterable[Statement], most: int) -> Iterator[list[Statement]]:
    batch: list[Statement] = []
    size = 0
    for statement in statements:
        batch.append(statement)
        size += sum(len(value) for value in statement[1] if isinstance(value, str))
        if len(batch) >= most or size >= _BYTES_PER_COMMIT:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _trim_archive(log: Reader, view: BoardView, n: int) -> Iterator[Statement]:
    """A row goes once its record does, unless it is among the latest `remember` of its kind."""
    read, most = log.tables.read, view.config.limits.remember
    oldest_kept = "SELECT n FROM archive WHERE kind = ? ORDER BY n DESC LIMIT 1 OFFSET ?"
    keys_from = 0
    for kind in (Kind.KEY, Kind.CHARGE, Kind.MAIL, Kind.JOB, Kind.THREAD):
        found = [] if most is None else read(oldest_kept, kind.value, max(0, most - 1))
        kept_from = min(found[0][0], n + 1) if found else 0
        keys_from = kept_from if kind is Kind.KEY else keys_from
        delete = "DELETE FROM archive WHERE kind = ? AND n = ?"
        batches = "SELECT DISTINCT n FROM archive WHERE kind = ? AND n < ?"
        for (batch,) in read(batches, kind.value, kept_from):
            has_keys_in_use = kind is Kind.THREAD and batch >= keys_from
            yield delete + " AND replies IS NULL" * has_keys_in_use, [kind.value, batch]
    for row in log.archive.pages(Kind.CONVERSATION, values=False):
        joined = (view.joined_in(alias) for alias in (row.brief or "").split())
        if row.n <= view.n and not any(each is not None and each < row.n for each in joined):
            yield "DELETE FROM archive WHERE kind = ? AND name = ? AND n = ?", row[:3]


def _keep_replies(log: Reader, view: BoardView, n: int) -> Iterator[Statement]:
    """Those that a job or a key still refers to are copied to `replies`."""
    pruned, insert = log.span()[0], "INSERT INTO replies VALUES (?, ?) ON CONFLICT DO NOTHING"
    for kept in _replies_in_use(log, view, archived_after=pruned):
        # One that an older callboard has pruned may be in memory still, or be gone.
        is_due = kept.record <= n and (kept.record > pruned or kept.message)
        if is_due and (reply := kept.message or log.reply(kept)):
            yield insert, (reply.id, message_to_text(reply))


def _drop_replies(log: Reader, view: BoardView) -> Iterator[Statement]:
    unneeded = {id for (id,) in log.tables.read("SELECT id FROM replies")}
    unneeded.difference_update(kept.id for kept in _replies_in_use(log, view, archived_after=0))
    yield from (("DELETE FROM replies WHERE id = ?", [id]) for id in sorted(unneeded))


def _replies_in_use(log: Reader, view: BoardView, archived_after: int) -> Iterator[KeptReply]:
    yield from view.replies_by_record()
    where = f" AND replies <> '' AND n > {archived_after}"
    for kind in (Kind.JOB, Kind.THREAD):
        for row in log.archive.pages(kind, values=False, where=where):
            for id, _, record in (each.rpartition(":") for each in (row.replies or "").split()):
                yield KeptReply(id, None, int(record))


def _keep_records(log: Reader, view: BoardView, n: int) -> Iterator[Statement]:
    """Those that work under way may read again are copied to `results`, and others leave it."""
    needed = {each for each in view.records_in_use() if each <= n}
    saved = {each for (each,) in log.tables.read("SELECT n FROM results")}
    yield from (("DELETE FROM results WHERE n = ?", [each]) for each in saved - needed)
    copy = "INSERT INTO results SELECT n, entry FROM records WHERE n = ?"
    yield from ((copy, [each]) for each in needed - saved)
