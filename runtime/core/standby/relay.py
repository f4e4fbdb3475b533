"""Carries jobs' feeds from the active process to the standbys that have a reader of them.

A standby *asks* for each such job from its place in the feed, and takes that back when its last
reader has gone. The active process sends what is new as a batch of JSON, cut into notes. It sends a
few notes at a time, and then waits for the standby's next ask. So nothing is sent while nothing is
said, and a standby that is slow or frozen has little on its way, and holds nobody up.

A note is lost if either side has no connection. So a standby begins a new *round* of asks, from the
places that it has reached, whenever it has connected, a note is out of turn, or an active process
says that it has only now begun to listen. The notes of an earlier round are ignored.

    ask:   [process, round, is_first, is_ready, {job: [feed, entries, asked] or null}]
    note:  "process round number mark text", where the mark says what follows
"""

import json
import time
from collections import deque
from collections.abc import Callable, Collection
from itertools import count, islice
from math import inf

from attrs import Factory, define

from callboard.actors.errors import LogError
from callboard.core.base.logger import logger
from callboard.core.engine.engine import Engine
from callboard.core.engine.sharing import FeedSharing, Part, Place
from callboard.core.log.codec import MALFORMED
from callboard.core.log.postgres.seat import NOTE_CHARACTERS, Seat
from callboard.core.log.tables import DatabaseAway

PAUSE_SECONDS = 0.02  # between two batches for one standby, unless it is catching up
_BATCH_BYTES = 100_000
_NOTES_AT_ONCE = 8
_TEXT_CHARACTERS = NOTE_CHARACTERS - 100
_JOBS_PER_ASK = 20
_MORE, _MORE_WHEN_READY, _END = "+", "?", "."


@define
class _Follower:
    """A standby, as the active process knows it."""

    round: int
    jobs: dict[str, tuple[Place, int]] = Factory(dict)
    due: dict[str, None] = Factory(dict)  # the jobs that may have news, longest waiting first
    unsent: deque[str] = Factory(deque)  # of a batch
    numbers: "count[int]" = Factory(count)
    is_ready: bool = True
    next_batch_at: float = 0.0


class Relay:
    """Its methods run on the thread that talks to the database."""

    def __init__(
        self, engine: Engine, feeds: FeedSharing, id: int, ring: Callable[[], None]
    ) -> None:
        self._engine, self._feeds, self._id, self._ring = engine, feeds, id, ring
        self._changed: set[str] = set()
        self._began_with: tuple[Seat, int | None] | None = None
        self._retry_at = inf
        # As the active process.
        self._followers: dict[int, _Follower] = {}
        self._followed: Collection[str] = ()
        # As a standby.
        self._round = self._next_note = 0
        self._asked_for: set[str] = set()
        self._sender: str | None = None
        self._texts: list[str] = []
        feeds.on_change = self._note_change

    def _note_change(self, job: str) -> None:
        """From any thread, and from the garbage collector, so it takes no lock."""
        if job in self._followed or not self._engine.active:
            self._changed.add(job)
            self._ring()

    def next_step_at(self) -> float:
        ready = (each for each in self._followers.values() if each.is_ready and each.due)
        return min([self._retry_at, *(each.next_batch_at for each in ready)])

    def step(self, seat: Seat, term: int | None) -> None:
        """`term` is that of this process, if it is active."""
        notes, seat.notes = seat.notes, []
        must_ask_again, seat.must_ask_again = seat.must_ask_again, False
        changed = [self._changed.pop() for _ in range(len(self._changed))]
        if time.monotonic() < self._retry_at < inf:
            return
        is_new = self._began_with != (seat, term)
        self._began_with, self._retry_at = (seat, term), inf
        if is_new:
            self._followers, self._followed = {}, ()
        try:
            if term is None:
                self._follow(seat, notes, changed, is_new or must_ask_again)
            else:
                self._serve(seat, notes, changed, is_new)
        except DatabaseAway:
            raise
        except (LogError, *MALFORMED) as error:  # a stream is no reason to stop the board
            logger.warning("streams_not_relayed", why=type(error).__name__)
            self._followers, self._began_with, self._retry_at = {}, None, time.monotonic() + 1

    # As the active process

    def keep_only(self, seat: Seat, processes: Collection[int]) -> None:
        if gone := self._followers.keys() - set(processes):
            for process in gone:
                del self._followers[process]
            self._note_followed()
            seat.have_standbys_ask_again()  # one that was only frozen is still listening

    def _serve(self, seat: Seat, asks: list[str], changed: Collection[str], is_new: bool) -> None:
        if is_new:
            seat.have_standbys_ask_again()
        if [ask for ask in asks if self._take_ask(ask)]:
            self._note_followed()
        for process, follower in self._followers.items():
            follower.due |= {job: None for job in changed if job in follower.jobs}
            if follower.is_ready and not follower.unsent:
                self._cut_batch(follower)
            if follower.is_ready and follower.unsent:
                self._send(seat, process, follower)

    def _take_ask(self, ask: str) -> bool:
        """Whether it names any job."""
        process, round, is_first, is_ready, needs = json.loads(ask)
        if is_first:
            self._followers[process] = _Follower(round)
        follower = self._followers.get(process)
        if follower is None or follower.round != round:
            return False
        follower.is_ready |= is_ready
        for job, need in needs.items():
            if need is None:
                follower.jobs.pop(job, None)
                follower.due.pop(job, None)
            else:
                follower.jobs[job], follower.due[job] = (Place(*need[:2]), need[2]), None
        return bool(is_first or needs)

    def _note_followed(self) -> None:
        self._followed = {job for each in self._followers.values() for job in each.jobs}

    def _cut_batch(self, follower: _Follower) -> None:
        if not follower.due or (now := time.monotonic()) < follower.next_batch_at:
            return
        follower.next_batch_at, room, batch = now + PAUSE_SECONDS, _BATCH_BYTES, []
        for job in list(follower.due):
            place, asked = follower.jobs[job]
            with self._engine.lock:
                part = self._feeds.part_after(job, place, room)
            if part is None:
                continue
            follower.jobs[job] = Place(part.feed, part.start + len(part.entries)), asked
            batch.append(json.dumps([job, asked, part], separators=(",", ":")))
            room -= len(batch[-1])
            del follower.due[job]
            if not part.is_last:
                follower.due[job] = None
            if room <= 0 or not part.is_last:
                follower.next_batch_at = now
                break
        text = f"[{','.join(batch)}]" if batch else ""
        starts = range(0, len(text), _TEXT_CHARACTERS)
        follower.unsent.extend(text[start : start + _TEXT_CHARACTERS] for start in starts)

    def _send(self, seat: Seat, process: int, follower: _Follower) -> None:
        unsent = follower.unsent
        texts = [unsent.popleft() for _ in range(min(len(unsent), _NOTES_AT_ONCE))]
        marks = [*_MORE * (len(texts) - 1), _MORE_WHEN_READY if unsent else _END]
        follower.is_ready = False
        notes = [
            f"{self._id} {follower.round} {next(follower.numbers)} {mark} {text}"
            for mark, text in zip(marks, texts, strict=True)
        ]
        seat.send_notes(process, notes)

    # As a standby

    def _follow(self, seat: Seat, notes: list[str], changed: Collection[str], anew: bool) -> None:
        is_ready = False
        for note in () if anew else notes:
            sender, round, number, mark, text = note.split(" ", 4)
            if int(round) == self._round:
                is_ready = mark != _MORE
                if anew := not self._take_note(sender, int(number), mark, text):
                    break
        is_first = anew or (bool(changed) and not self._asked_for)
        if not (is_first or is_ready or changed):
            return
        had_asked = bool(self._asked_for)
        with self._engine.lock:
            if is_first:
                self._round, self._next_note, self._sender = self._round + 1, 0, None
                self._asked_for, self._texts, changed = set(), [], self._feeds.wanted()
            needs = {job: self._feeds.need(job) for job in changed}
        self._asked_for -= needs.keys()
        self._asked_for |= {job for job, need in needs.items() if need}
        if self._asked_for or had_asked:
            self._ask(seat, needs, is_first=is_first, is_ready=is_ready and not is_first)

    def _take_note(self, sender: str, number: int, mark: str, text: str) -> bool:
        """False if something is missing. Two may answer, if one has been replaced unawares."""
        if number != self._next_note or self._sender not in (None, sender):
            return False
        self._sender, self._next_note = sender, number + 1
        self._texts.append(text)
        if mark != _END:
            return True
        batch, self._texts = json.loads("".join(self._texts)), []
        with self._engine.lock:
            return all(self._feeds.take(job, Part(*part), asked) for job, asked, part in batch)

    def _ask(
        self,
        seat: Seat,
        needs: dict[str, tuple[Place, int] | None],
        *,
        is_first: bool,
        is_ready: bool,
    ) -> None:
        rest = ((job, need and [*need[0], need[1]]) for job, need in needs.items())
        asks: list[str] = []
        while (some := dict(islice(rest, _JOBS_PER_ASK))) or not asks:
            asks.append(json.dumps([self._id, self._round, is_first, is_ready, some]))
            is_first = is_ready = False
        seat.send_notes(None, asks)
