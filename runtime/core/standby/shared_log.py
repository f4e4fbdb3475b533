"""The thread that keeps a process on a shared log.

As a standby it sends calls, and applies the records that the active process commits. So taking over
needs no recovery: it logs a restart, as after opening a file. As the active process it decides the
standbys' calls. If it finds that it has been replaced, its board may be ahead of the log, and is
read again.
"""

import threading
import time
from contextlib import suppress
from math import inf
from secrets import randbelow
from typing import Protocol

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Board, Record
from callboard.actors.errors import CallboardError, LogError
from callboard.actors.messages import CALLBOARD
from callboard.core.base.logger import logger
from callboard.core.engine.committer import GroupCommitter
from callboard.core.engine.engine import Engine
from callboard.core.engine.own_threads import start_own_thread
from callboard.core.engine.sharing import PATIENCE_SECONDS, FeedSharing
from callboard.core.log import calls as wire
from callboard.core.log.codec import MALFORMED
from callboard.core.log.location import Database
from callboard.core.log.postgres.seat import ROWS_PER_FETCH, Doorbell, Roll, Seat
from callboard.core.log.postgres.term import RETRY_SECONDS, Answer, TermWriter
from callboard.core.log.store import Reader
from callboard.core.log.tables import DatabaseAway

from . import election
from .calls import Calls
from .relay import Relay

_ANSWERS = frozenset({ev.Answered, ev.AskEnded, ev.JobAnswered, ev.JobEnded})


class Roles(Protocol):
    """What a change of role means for sessions and handlers. Each is called under the lock."""

    @property
    def feeds(self) -> FeedSharing: ...

    def take_over(self, staying: tuple[str, ...]) -> None: ...

    def note_outage(self) -> None:
        """The database has gone away, or come back."""

    def step_down(self) -> None:
        """Halt every handler."""

    def roll_back(self, kept: int) -> None:
        """Forget what followed from the records after `kept`."""

    def note_gap(self) -> None:
        """The board is current again, but some records were pruned before it had seen them."""


class SharedLog:
    calls: Calls
    _engine: Engine
    _roles: Roles
    _relay: Relay

    def __init__(self, database: Database) -> None:
        self._database = database
        self._id = 1 + randbelow(2**31 - 1)
        self.process = _name_of(self._id)
        self._bell = Doorbell()
        try:
            self._seat = Seat(database, self._id, self._bell, create=True)
        except BaseException:
            self._bell.close()
            raise
        self._connected_at = -inf  # since when it knows the server to have been there for all
        self._is_connected = True
        self._must_check_log = self._must_send_again = self._may_have_missed = False
        self._has_gap = False
        self._roll = Roll(None, 0, False, {})
        self._next_beat = 0.0
        self._has_handlers = self._is_offered = self._is_closing = self._has_started = False
        self._give_up_at = inf
        self._ended = threading.Event()
        # As a standby: the last record that the runtime was told of, and the answers it has had.
        self._followed = 0
        self._collected = range(1, 1)
        # As the active process: its term, and the last call of each standby that it has decided.
        self._writer: TermWriter | None = None
        self._served: dict[int, int] = {}

    def load(self) -> Board:
        return self._reader().latest_board()

    def start(self, engine: Engine, roles: Roles) -> None:
        """If nobody is active, this process is by the time that it returns."""
        self._engine, self._roles, self._followed = engine, roles, engine.view.n
        self.calls = Calls(engine, str(self._database), self._bell.ring)
        self._relay = Relay(engine, roles.feeds, self._id, self._bell.ring)
        engine.sharing, engine.active = self, False
        engine.on_stop.append(self._bell.ring)
        engine.on_record.append(self._hurry_if_awaited)
        self._connected_at = time.monotonic() - self._seat.server_age()
        self._step()
        engine.commit()
        engine.check()
        self._has_started = True
        start_own_thread(self._serve, "callboard-database")

    def discard(self) -> None:
        """Give up the seat, and close the connections."""
        with suppress(LogError):
            self._seat.leave()
        self._seat.close()
        self._bell.close()

    # For the operations

    def offer_handlers(self) -> None:
        self._has_handlers = True
        self._bell.ring()

    def has_successor(self) -> bool:
        return election.has_successor(self._roll)

    def is_handing_over(self) -> bool:
        return self._is_closing and self.has_successor()

    def others(self) -> tuple[str, ...]:
        ids = election.present(self._roll, time.monotonic() - self._connected_at)
        return tuple(sorted(map(_name_of, ids)))

    def seconds_away(self) -> float:
        return 0.0 if self._is_connected else max(0.0, time.monotonic() - self._next_beat)

    def begin_close(self, seconds: float | None) -> None:
        self._is_closing = True
        self._give_up_at = time.monotonic() + (PATIENCE_SECONDS if seconds is None else seconds)
        self._bell.ring()

    def disown(self) -> None:
        self._seat.disown()

    def wait_closed(self) -> None:
        seconds = max(0.0, self._give_up_at - time.monotonic()) + PATIENCE_SECONDS
        if not self._ended.wait(seconds):
            raise LogError(f"{self._database} does not answer, so the last commit may be missing")

    # The thread

    def _serve(self) -> None:
        engine = self._engine
        try:
            while not engine.stopped:
                try:
                    if not self._is_connected:
                        self._connect()
                    next_step_at = min(self._next_beat, self._relay.next_step_at())
                    self._seat.wait(next_step_at - time.monotonic())
                    self._step()
                except DatabaseAway as error:
                    self._lose_connection(error)
        except BaseException as error:
            if not engine.stopped:
                engine.stop(error)
        finally:
            self._end()

    def _lose_connection(self, error: DatabaseAway) -> None:
        self.calls.trouble = str(error)
        if self._is_connected:
            logger.warning("database_away", why=str(error))
            self._is_connected = False
            self._seat.close()
            self._note_outage(True)
        else:
            time.sleep(RETRY_SECONDS)

    def _connect(self) -> None:
        self._seat = Seat(self._database, self._id, self._bell, create=False)
        self._is_connected, self._connected_at = True, time.monotonic()
        self._must_check_log = self._must_send_again = True
        self.calls.trouble = ""
        self._seat.listen(as_active=self._engine.active)
        self._note_outage(False)
        logger.info("database_back")

    def _note_outage(self, is_away: bool) -> None:
        with self._engine.lock:
            self._engine.is_log_away = is_away
            self._roles.note_outage()

    def _end(self) -> None:
        try:
            if journal := self.calls.journal:
                with suppress(Exception):  # it has given the engine the reason
                    journal.close(in_a_hurry=self.has_successor())
            with self._engine.lock:
                self.calls.end()
            with suppress(LogError):
                if not self._is_connected:
                    self._connect()
            self.discard()
        finally:
            self._ended.set()

    def _step(self) -> None:
        engine, calls, seat = self._engine, self.calls, self._seat
        wanted, offers = calls.wanted, self._has_handlers and not self._is_closing
        is_due = seat.roll_changed or time.monotonic() >= self._next_beat
        if is_due or offers != self._is_offered or (calls.journal and not calls.is_sure()):
            self._beat(offers)
        if engine.active:
            self._serve_standbys()
            is_current = calls.is_sure()
        else:
            self._send_calls()
            is_current = (seat.has_news or wanted > calls.refreshed) and self._follow()
        with engine.lock:
            calls.decide_queued()
            calls.refreshed = wanted if is_current else calls.refreshed
            calls.note_change()
        self._relay.step(seat, self._writer.term if self._writer and engine.active else None)

    def _beat(self, offers: bool) -> None:
        engine, seat, began = self._engine, self._seat, time.monotonic()
        seat.roll_changed, seat.has_news = False, True  # a notification may have been lost
        self._may_have_missed |= began - self._next_beat > election.BEAT_SECONDS
        term = self._writer.term if self._writer and engine.active else None
        self._roll = roll = seat.beat(has_handlers=offers, term=term)
        self._next_beat = began + election.BEAT_SECONDS
        if offers != self._is_offered:
            seat.call_roll()
            self._is_offered = offers
        if (journal := self.calls.journal) and roll.is_renewed and not journal.has_ended:
            self.calls.sure_until = began + election.SURE_SECONDS
            if not self._makes_way():
                return self._strike_off_absent()
        if journal:
            self._step_down(journal)
        if self._must_check_log or journal:
            self._match_log()
        silence = election.silence_to_take_over(
            roll, self._id, has_handlers=offers, connected_for=began - self._connected_at
        )
        if silence is not None and not self._is_closing:
            return self._take_over(roll.active, silence)
        return seat.resign() if roll.active == self._id else None

    # As a standby

    def _send_calls(self) -> None:
        with self._engine.lock:
            commands = self.calls.to_send(again=self._must_send_again)
        if commands:
            self._seat.send(commands)
        self._must_send_again = False

    def _follow(self) -> bool:
        """Apply a page of records, with the answers among them. True if that was all."""
        engine, seat, reader = self._engine, self._seat, self._reader()
        seat.has_news, first = False, self._followed
        rows = seat.fetch(first, self._collected)
        self._collected = range(self._collected.stop, self._collected.stop)
        next_record = next((n for serial, n, _, _ in rows if not serial), None)
        if (self._may_have_missed or next_record) and next_record != first + 1:
            self._may_have_missed = False
            if reader.span()[0] > first:  # they were pruned before this process had seen them
                self._match_log()
                seat.has_news = True
                return False
        with engine.lock:
            engine.check()
            for serial, n, at, text in rows:
                if serial:
                    self._collected = range(self._collected.start, serial + 1)
                    self.calls.answer(serial, self._answer_in(text))
                    continue
                record = reader.decoded((n, at, text), self._followed + 1)
                if n > engine.view.n:  # a board that was read again may have it already
                    reader.apply(engine.board, record)
                self._followed = n
                for react in engine.on_record:
                    react(record)
            has_more = self._followed - first == ROWS_PER_FETCH
            if self._has_gap and not has_more:
                self._has_gap = False
                self._roles.note_gap()
        seat.has_news |= has_more
        return not has_more

    def _answer_in(self, text: str) -> object:
        try:
            return wire.answer_from_text(text)
        except MALFORMED:
            return LogError("the active process has answered in a newer form: upgrade callboard")

    def _match_log(self) -> None:
        """Make the board one that the log leads to. A failover of the server may lose its end."""
        engine, reader, journal = self._engine, self._reader(), self.calls.journal
        pruned, last = reader.span()
        n, kept = engine.view.n, journal.committed if journal else self._followed
        at = next(reader.records(n - 1, n)).at if pruned < n <= last else None
        is_true = (kept == n or not journal) and (at == engine.view.at or n == pruned)
        if not (is_true or (journal and kept <= last) or n < pruned):
            logger.error("log_went_back", had=kept, has=last)
        kept = min(kept, last)
        start = max(kept, reader.snapshot_number())
        board = engine.board if is_true else reader.board_at(start)
        with engine.lock:
            if journal or not is_true:
                engine.adopt(board)
                engine.journal = self._writer = None
                self._roles.roll_back(kept)
                self.calls.roll_back()
            self._has_gap |= pruned > kept
            self._followed, self._must_check_log = max(kept, pruned), False

    def _take_over(self, replaced: int | None, silence: float) -> None:
        engine, seat = self._engine, self._seat
        while not self._follow():
            pass
        began = time.monotonic()
        if (term := seat.take_over(replaced, silence)) is None:
            return
        self._may_have_missed = True
        while not self._follow():
            pass
        if not seat.take_back_calls(term):
            return
        seat.listen(as_active=True)
        snapshot_at = self._reader().snapshot_number()
        self._roll = seat.beat(has_handlers=self._is_offered, term=term)
        with engine.lock:
            engine.check()
            self._writer = TermWriter(
                self._database, self._id, term, engine.view.n, self._may_retry
            )
            journal = GroupCommitter(
                self._writer, engine, snapshot_at=snapshot_at, fsync=True, threaded=True
            )
            journal.on_change = self._note_commit
            engine.journal = self.calls.journal = journal
            engine.active, self.calls.sure_until = True, began + election.SURE_SECONDS
            engine.resume_clock()
            self._served.clear()
            self.calls.take_back()
            self._roles.take_over((self.process, *self.others()))
            journal.commit_all_soon()
        logger.info("became_active", term=term)

    # As the active process

    def _serve_standbys(self) -> None:
        engine, seat, journal, writer = self._engine, self._seat, self.calls.journal, self._writer
        if not (seat.has_news and journal and writer):
            return
        seat.has_news = False
        calls = seat.open_calls()
        if not {process for process, _, _ in calls} <= self._roll.others.keys():
            # A close keeps the sessions and the asks only of the processes that it knows of.
            self._roll = seat.beat(has_handlers=self._is_offered, term=None)
        for process, serial, text in calls:
            if serial > self._served.get(process, 0):
                with engine.lock:
                    answer = wire.answer_to_text(self._decide(process, serial, text))
                    self._served[process] = serial
                    writer.answers.append(Answer(process, serial, engine.view.n, answer))
                    journal.commit_all_soon()

    def _decide(self, process: int, serial: int, text: str | None) -> object:
        if text is None:
            return LogError("this call stopped the process that tried it, and has had no effect")
        try:
            command = wire.command_from_text(text)
        except MALFORMED:
            return LogError("the active process has an older callboard, which cannot do this")
        try:
            return self._engine.execute(command)
        except DatabaseAway:  # it needs the archive, and is tried again once that is back
            raise
        except CallboardError as error:
            self._engine.check()  # a call that found it closed is left to the next
            return error
        except Exception:  # a fault, which would stop each process in turn
            self._seat.spoil(process, serial)
            raise

    def _hurry_if_awaited(self, record: Record) -> None:
        """A caller in a standby cannot ask for the commit of its answer, as one here does."""
        journal = self._roll.others and self.calls.journal
        if journal and any(type(event) in _ANSWERS for event in record.events):
            journal.commit_all_soon()

    def _note_commit(self) -> None:
        if journal := self.calls.journal:
            if self._is_connected:
                self.calls.trouble = ""
            self.calls.note_commit()
            if journal.has_ended:
                self._bell.ring()

    def _may_retry(self, error: DatabaseAway) -> bool:
        if not self.calls.trouble:
            logger.warning("database_away", why=str(error))
        self.calls.trouble = str(error)
        has_failed = self._engine.stopped and not self._is_closing
        return self._has_started and not has_failed and time.monotonic() < self._give_up_at

    def _strike_off_absent(self) -> None:
        engine, others = self._engine, self.others()
        if len(others) < len(self._roll.others):
            self._seat.strike_off(PATIENCE_SECONDS)
        with engine.lock:
            for process in sorted(engine.view.processes() - {self.process, *others}):
                engine.execute(cmd.Depart(CALLBOARD, process))
        self._served = {id: n for id, n in self._served.items() if id in self._roll.others}
        self._relay.keep_only(self._seat, self._roll.others)

    def _makes_way(self) -> bool:
        """For a process with handlers, if this one has none."""
        with self._engine.lock:
            if self._has_handlers or not self.has_successor():
                return False
            self._engine.execute(cmd.Shutdown(CALLBOARD, (self.process, *self.others())))
            self._stop_deciding()
        return True

    def _stop_deciding(self) -> None:
        if self._engine.active:
            self._engine.active = False
            self._roles.step_down()
            self.calls.note_change()
            logger.warning("became_standby")

    def _step_down(self, journal: GroupCommitter) -> None:
        with self._engine.lock:
            self._stop_deciding()
        journal.close(in_a_hurry=True)  # now its `committed` is final
        self._seat.listen(as_active=False)

    def _reader(self) -> Reader:
        return Reader(self._database, self._seat.tables)


def _name_of(id: int) -> str:
    return f"{id:x}"
