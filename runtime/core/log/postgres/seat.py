"""One process's connection to the others on its board. PostgreSQL is all that is between them.

The one row of `callboard` says which process is active, and numbers its term. Every commit changes
that row, on condition that the term is still its own. So a process that has been replaced can
commit nothing, however late it finds out.

Each process has a row in `processes`, which it touches every second, and an advisory lock, which
goes with its connection. A silent process without its lock is dead. One with it may only be slow.

A standby puts each command in `calls`. The active process writes the answer there in the same
transaction as the records, so a command is decided once, whichever of them dies and whenever.

Streams' text goes in *notes*, which are notifications and are stored nowhere. Any user of the
database may listen on any channel, so theirs are named after a secret in `callboard`.

Every write is a single statement, so a frozen process holds no row's lock.
"""

import os
import selectors
import socket
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any

from attrs import frozen

from callboard.actors.errors import LogError

from ..location import Database
from ..rows import Row
from ..tables import DatabaseAway
from .connection import as_log_error
from .tables import IN_USE, PostgresTables

ROWS_PER_FETCH = 512
_ROLL_CALL = "roll"  # as a notification's payload: the processes, or the active one, have changed
_ASK_AGAIN = "ask again"  # the active process may have missed notes
NOTE_CHARACTERS = 7_900  # a payload must be under 8,000 bytes
_LOCKS = """SELECT objid::bigint AS id, pid FROM pg_locks
    WHERE locktype = 'advisory' AND granted AND classid = %(key)s::bigint::oid AND objsubid = 2
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
_BEAT = f"""
WITH locks AS MATERIALIZED ({_LOCKS}),
me AS (
    INSERT INTO processes VALUES (%(id)s, %(has_handlers)s, now())
    ON CONFLICT (id) DO UPDATE SET has_handlers = excluded.has_handlers, seen = excluded.seen
), renewed AS (
    UPDATE callboard SET seen = now() WHERE active = %(id)s AND term = %(term)s RETURNING term
)
SELECT b.active, extract(epoch FROM now() - b.seen)::float8, EXISTS (SELECT FROM renewed),
    p.id, p.has_handlers, extract(epoch FROM now() - p.seen)::float8, p.id IN (SELECT id FROM locks)
FROM callboard AS b LEFT JOIN processes AS p ON p.id <> %(id)s
"""
_TAKE_OVER = """
UPDATE callboard SET term = term + 1, active = %(id)s, seen = now()
WHERE active IS NULL OR active = %(id)s
    OR (active = %(replaced)s AND extract(epoch FROM now() - seen) >= %(silent)s)
RETURNING term, pg_notify(%(to_active)s, %(roll_call)s)
"""
# It waits for the disk as a commit does, or a crash of the server could bring the calls back.
_TAKE_BACK_CALLS = """
WITH still_active AS (
    UPDATE callboard SET seen = now() WHERE active = %(id)s AND term = %(term)s RETURNING term
), taken AS (DELETE FROM calls USING still_active WHERE process = %(id)s)
SELECT set_config('synchronous_commit', NULL, true) FROM still_active
"""
_RESIGN = """
UPDATE callboard SET active = NULL WHERE active = %(id)s
RETURNING pg_notify(%(to_standbys)s, %(roll_call)s)
"""
_LEAVE = """
WITH me AS (DELETE FROM processes WHERE id = %(id)s),
mine AS (DELETE FROM calls WHERE process = %(id)s),
resigned AS (UPDATE callboard SET active = NULL WHERE active = %(id)s)
SELECT pg_notify(%(to_active)s, %(roll_call)s), pg_notify(%(to_standbys)s, %(roll_call)s)
"""
# An answer outlasts its process by a day, in case that comes back and sends its call again.
_STRIKE_OFF = """
WITH gone AS (
    DELETE FROM processes WHERE extract(epoch FROM now() - seen) > %(silent)s RETURNING id
)
DELETE FROM calls WHERE (answer IS NULL AND process IN (SELECT id FROM gone))
    OR (made < now() - interval '1 day' AND process NOT IN (SELECT id FROM processes))
"""
_SEND = """
WITH sent AS (
    INSERT INTO calls (process, serial, command)
    SELECT %(id)s, * FROM unnest(
        string_to_array(%(serials)s, chr(10))::bigint[], string_to_array(%(commands)s, chr(10))
    ) ON CONFLICT DO NOTHING
)
SELECT pg_notify(%(to_active)s, '')
"""
_FETCH = f"""
WITH collected AS (
    DELETE FROM calls WHERE process = %(id)s AND serial BETWEEN %(first)s AND %(last)s
)
(SELECT 0, n, at, entry FROM records WHERE n > %(after)s ORDER BY n LIMIT {ROWS_PER_FETCH})
UNION ALL
SELECT serial, n, 0, answer FROM calls
WHERE process = %(id)s AND serial > %(last)s AND answer IS NOT NULL
ORDER BY 2, 1
"""
_SEND_NOTES = """
SELECT count(pg_notify(%(channel)s, note))
FROM unnest(string_to_array(%(notes)s, chr(10))) AS note
"""
_OPEN_CALLS = "SELECT process, serial, command FROM calls WHERE answer IS NULL ORDER BY 1, 2"


@frozen
class Process:
    id: int
    has_handlers: bool
    silent: float  # for this many seconds
    is_connected: bool


@frozen
class Roll:
    """Who is on the board, by the database's clock."""

    active: int | None
    active_silent: float
    is_renewed: bool  # the caller's term still runs
    others: Mapping[int, Process]


def lines(values: Iterable[object]) -> str:
    """An array's values, none with a line break. Split by the server, they cost Python least."""
    return "\n".join(map(str, values))


def channels(key: int) -> dict[str, str]:
    return {"to_active": f"callboard_{key}_active", "to_standbys": f"callboard_{key}_standbys"}


class Doorbell:
    """Ends a `Seat.wait` from any thread."""

    def __init__(self) -> None:
        self.inner, self._outer = socket.socketpair()
        self.inner.setblocking(False)
        self._outer.setblocking(False)
        self._is_rung = False

    def ring(self) -> None:
        if not self._is_rung:
            self._is_rung = True
            with suppress(OSError):  # it is closed
                self._outer.send(b"!")

    def clear(self) -> None:
        with suppress(BlockingIOError):
            self.inner.recv(4096)
        self._is_rung = False

    def close(self) -> None:
        self.inner.close()
        self._outer.close()


class Seat:
    """For one thread. After `DatabaseAway`, close it and take another with the same `id`."""

    def __init__(self, database: Database, id: int, bell: Doorbell, *, create: bool) -> None:
        self.tables = tables = PostgresTables(database, create=create)
        # Notifications set these, and whoever looks into them clears them.
        self.has_news = self.roll_changed = True
        self.must_ask_again = False
        self.notes: list[str] = []
        self._database, self._bell, self._id = database, bell, id
        self._own_notes = ""  # their channel
        self._names = {"id": id, "key": tables.key, "roll_call": _ROLL_CALL, **channels(tables.key)}
        self._cursor = tables.connection.cursor()
        self._selector = selectors.DefaultSelector()
        try:
            self._selector.register(bell.inner, selectors.EVENT_READ)
            self._selector.register(tables.connection.fileno(), selectors.EVENT_READ)
            tables.connection.add_notify_handler(lambda it: self._hear(it.channel, it.payload))
            self._take_locks()
            self.listen(as_active=False)
        except BaseException:
            self.close()
            raise

    def _take_locks(self) -> None:
        # The server may not know yet that our last connection is dead, and run what it still holds.
        self._run(f"SELECT pg_terminate_backend(pid) FROM ({_LOCKS}) AS l WHERE id = %(id)s")
        self._run("SELECT pg_advisory_lock(%(key)s::int, %(id)s::int)")
        share = "SELECT pg_try_advisory_lock_shared(%(key)s::int, %(lock)s::int)"
        if not self._run(share, lock=IN_USE)[0][0]:
            raise DatabaseAway(f"{self._database} is being pruned or copied into: try again after")
        # All that this connection writes is written again if the server's crash loses it.
        self._run("SELECT set_config('synchronous_commit', 'off', false)")
        # `calls` is nearly empty whenever it is analyzed, and full of dead rows in between.
        self._run("SELECT set_config('enable_seqscan', 'off', false)")

    def listen(self, *, as_active: bool) -> None:
        channel = self._names["to_active" if as_active else "to_standbys"]
        self._own_notes = notes = self._channel_of_notes(None if as_active else self._id)
        with as_log_error(self._database, "listen to"):
            self.tables.connection.execute(f"UNLISTEN *; LISTEN {channel}; LISTEN {notes}")
        self.notes.clear()
        self.has_news = True  # what was said before is lost

    def wait(self, seconds: float) -> None:
        """Until another process, or the doorbell, has something to say."""
        has_heard = self.has_news or self.notes or self.must_ask_again
        self._selector.select(0 if has_heard else max(0.0, seconds))
        self._bell.clear()
        with as_log_error(self._database, "read"):
            self.tables.connection.pgconn.consume_input()
            self._hear_all()

    def _hear_all(self) -> None:
        while notice := self.tables.connection.pgconn.notifies():
            self._hear(notice.relname.decode(), notice.extra.decode(errors="replace"))

    def _hear(self, channel: str, payload: str) -> None:
        if channel == self._own_notes:
            self.notes.append(payload)
        else:
            self.has_news = True
            self.roll_changed |= payload == _ROLL_CALL
            self.must_ask_again |= payload == _ASK_AGAIN

    def send_notes(self, to: int | None, notes: Iterable[str]) -> None:
        """Lines of ASCII, to a standby or else to the active process. They arrive in order."""
        self._run_often(_SEND_NOTES, channel=self._channel_of_notes(to), notes=lines(notes))

    def have_standbys_ask_again(self) -> None:
        self._run("SELECT pg_notify(%(to_standbys)s, %(word)s)", word=_ASK_AGAIN)

    def _channel_of_notes(self, process: int | None) -> str:
        name = f"{self.tables.secret} {self.tables.key} {process}"
        return f"callboard_{sha256(name.encode()).hexdigest()[:32]}"

    def beat(self, *, has_handlers: bool, term: int | None) -> Roll:
        """Show that this process is alive, and renew its `term` if it has one."""
        rows = self._run(_BEAT, has_handlers=has_handlers, term=term)
        others = {row[3]: Process(*row[3:]) for row in rows if row[3] is not None}
        return Roll(rows[0][0], rows[0][1], rows[0][2], others)

    def server_age(self) -> float:
        """The seconds since the server started."""
        ((age,),) = self._run("SELECT extract(epoch FROM now() - pg_postmaster_start_time())")
        return float(age)

    def call_roll(self) -> None:
        """Have the active process look at once at what `beat` has written."""
        self._run("SELECT pg_notify(%(to_active)s, %(roll_call)s)")

    def take_over(self, replaced: int | None, silent: float) -> int | None:
        """The new term, unless another was quicker or `replaced` has spoken in these seconds."""
        rows = self._run(_TAKE_OVER, replaced=replaced, silent=silent)
        return rows[0][0] if rows else None

    def resign(self) -> None:
        self._run(_RESIGN)

    def leave(self) -> None:
        self._run(_LEAVE)

    def strike_off(self, silent: float) -> None:
        self._run(_STRIKE_OFF, silent=silent)

    def send(self, commands: Mapping[int, str]) -> None:
        """By serial number. One that is there already stays as it is."""
        self._run_often(_SEND, serials=lines(commands), commands=lines(commands.values()))

    def fetch(self, after: int, collected: range) -> Sequence[tuple[int, *Row]]:
        """Records, and the answers to calls after those `collected`, which it deletes.

        They are in the order of their making. An answer has its call's serial number first, and a
        record has 0. Beyond the last of `ROWS_PER_FETCH` records, it leaves out the answers too.
        """
        rows = self._run_often(_FETCH, after=after, first=collected.start, last=collected.stop - 1)
        last = after + sum(not serial for serial, *_ in rows)
        return [row for row in rows if row[1] <= last]

    def take_back_calls(self, term: int) -> bool:
        """False if the term is over already: the next process may have answered them."""
        return bool(self._run(_TAKE_BACK_CALLS, term=term))

    def spoil(self, process: int, serial: int) -> None:
        """Take away a call's command, so that it is answered without being tried again."""
        query = "UPDATE calls SET command = NULL WHERE (process, serial) = (%(of)s, %(serial)s)"
        self._run(query, of=process, serial=serial)

    def open_calls(self) -> list[tuple[int, int, str | None]]:
        """The process, serial number and command of each call that has no answer yet."""
        return self._run_often(_OPEN_CALLS)

    def disown(self) -> None:
        """Let go of the socket, and tell the server nothing: it is the parent's too."""
        with suppress(LogError), as_log_error(self._database, "use"), open(os.devnull) as null:
            os.dup2(null.fileno(), self.tables.connection.fileno(), inheritable=False)

    def close(self) -> None:
        self._selector.close()
        self.tables.close()

    def _run(self, query: str, **values: object) -> list[Any]:
        with as_log_error(self._database, "use"):
            self._cursor.execute(query, self._names | values)
            return self._cursor.fetchall() if self._cursor.rownumber is not None else []

    def _run_often(self, query: str, **values: object) -> list[Any]:
        with as_log_error(self._database, "use"):
            rows = self.tables.prepared.run(query, self._names | values)
            self._hear_all()
        return rows
