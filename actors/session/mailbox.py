"""A session's unacknowledged mail, in the order it is handed over."""

from collections import Counter, OrderedDict
from collections.abc import Container, Iterable, Iterator
from itertools import chain, takewhile
from typing import Any

from attrs import Factory, define, evolve, field

from ..messages import CALLBOARD, Letter, Message, Mode, handed_out

_STEER = Mode.STEER


@define
class MailboxEntry:
    letter: Letter
    due: float | None = None  # it wakes nobody until then
    seen: bool = False  # read, or handed to a handler
    redelivered: bool = False
    failures: int = 0
    interruptions: int = 0
    pause_told: bool = False
    postponed: bool = False  # its handler gave it back, and has not had it again
    halted: bool = False  # it did so because of a pause, so it waits even if it is an answer

    def handed_out(self) -> Message:
        message = self.letter.message
        if self.redelivered:
            message = evolve(message, redelivered=True)
        return message if message.data is None else handed_out(message)

    @property
    def pausable(self) -> bool:
        letter = self.letter
        exempt = letter.skips_budget or letter.message.sender == CALLBOARD
        return self.halted or (letter.wakes and not exempt)


class RunningIndex:
    """What lets the next message be found without a walk over the mail that is in handlers."""

    def __init__(self, mailbox: "Mailbox") -> None:
        running = mailbox.find(mailbox.running)
        self.threads = Counter(entry.letter.message.thread for entry in running)
        self.rest = OrderedDict(  # of the queue, in its order
            (id, entry) for id, entry in mailbox.queue.items() if id not in mailbox.running
        )

    def count(self, entry: MailboxEntry, change: int) -> None:
        _count(self.threads, entry.letter.message.thread, change)

    def put_back(self, id: str, queue: OrderedDict[str, MailboxEntry]) -> None:
        """In its old place, which is near the front."""
        ahead = [each for each in takewhile(id.__ne__, queue) if each in self.rest]
        self.rest[id] = queue[id]
        for each in reversed([*ahead, id]):
            self.rest.move_to_end(each, last=False)


@define
class Mailbox:
    """`suspended` mail is found only by its id, so any amount of it slows nothing."""

    steer: OrderedDict[str, MailboxEntry] = Factory(OrderedDict)
    queue: OrderedDict[str, MailboxEntry] = Factory(OrderedDict)  # followup and context mail
    notes: dict[str, None] = Factory(dict)  # the ids of the context mail in `queue`
    running: dict[str, tuple[str, ...]] = Factory(dict)  # the mail in handlers, with its notes
    reserved: dict[str, None] = Factory(dict)  # it may be in a handler, ahead of the log
    losers: dict[str, None] = Factory(dict)  # the mail whose handler lost a conflict over state
    paused: bool = False  # by a budget
    wholly_paused: bool = False  # answers and notices wait too
    turns_while_paused: int = 0  # only those that were charged for
    turn_charged: bool = False  # since mail was last read, started or acknowledged
    suspended: dict[str, MailboxEntry] = Factory(dict)
    resumed: dict[str, None] = Factory(dict)  # those that have not been handed over since
    approvals: dict[str, None] = Factory(dict)  # the ids of the operator's, which are in `queue`
    operator_paused: bool = field(default=False, init=False)  # follows from the router's state
    # How many suspended or resumed messages each thread has, and each job.
    _stalled_threads: Counter[str] = field(factory=Counter, init=False, eq=False)
    _stalled_jobs: Counter[str] = field(factory=Counter, init=False, eq=False)
    # Kept only once a handler has looked for mail beside another.
    _index: RunningIndex | None = field(default=None, init=False, eq=False)

    def __attrs_post_init__(self) -> None:
        for entry in self.find((*self.suspended, *self.resumed)):
            self._count_stalled(entry.letter.message, 1)

    def __len__(self) -> int:
        return len(self.steer) + len(self.queue)

    def __iter__(self) -> Iterator[MailboxEntry]:
        return chain(self.steer.values(), self.queue.values())

    def waking(self) -> int:
        """What counts against `limits.mailbox`."""
        return len(self.steer) + len(self.queue) - len(self.notes) - len(self.approvals)

    def is_full(self, bound: int | None) -> bool:
        if bound is None or len(self.steer) + len(self.queue) < bound:
            return False
        return self.waking() >= bound

    def everything(self) -> Iterator[MailboxEntry]:
        return chain(self, self.suspended.values())

    def get(self, id: str) -> MailboxEntry | None:
        return self.queue.get(id) or self.steer.get(id) or self.suspended.get(id)

    def find(self, ids: Iterable[str]) -> Iterator[MailboxEntry]:
        """The entries of those that it has."""
        return filter(None, map(self.get if self.steer or self.suspended else self.queue.get, ids))

    def is_in_handler(self, id: str) -> bool:
        if id in self.notes and any(id in notes for notes in self.running.values()):
            return True
        return id in self.running

    def hides(self, entry: MailboxEntry) -> bool:
        if self.operator_paused:
            return True
        if self.wholly_paused:
            return entry.letter.wakes and not entry.letter.skips_controls
        return self.paused and entry.pausable

    def visible(self) -> Iterator[MailboxEntry]:
        if self.paused or self.operator_paused:
            return (entry for entry in self if not self.hides(entry))
        return iter(self)

    def beside_running(self) -> tuple[Iterator[MailboxEntry], Container[str]]:
        """The visible mail, less most that is in handlers, and the threads that have any there."""
        if not self.running:
            return self.visible(), ()
        index = self._index = self._index or RunningIndex(self)
        entries = chain(self.steer.values(), index.rest.values())
        if self.paused or self.operator_paused:
            return (entry for entry in entries if not self.hides(entry)), index.threads
        return entries, index.threads

    def start(self, id: str, notes: tuple[str, ...]) -> None:
        if id in self.resumed:
            self.end_stall(id)
        if self._index and id not in self.running and (entry := self.get(id)):
            self._index.count(entry, 1)
            self._index.rest.pop(id, None)
        self.running[id] = notes

    def forget_handlers(self) -> None:
        self.running.clear()
        self.reserved.clear()
        self._index = None

    def add(self, letter: Letter) -> None:
        message = letter.message
        entry = MailboxEntry(letter, letter.due)
        (self.steer if message.mode is _STEER else self.queue)[message.id] = entry
        if self._index and message.mode is not _STEER and message.id not in self.running:
            self._index.rest[message.id] = entry
        if not letter.wakes:
            self.notes[message.id] = None
        elif letter.approval:
            self.approvals[message.id] = None

    def suspend(self, id: str) -> None:
        entry = self.suspended[id] = (self.queue if id in self.queue else self.steer).pop(id)
        self.reserved.pop(id, None)
        if self._index:
            self._index.rest.pop(id, None)
        if id in self.resumed:
            del self.resumed[id]
        else:
            self._count_stalled(entry.letter.message, 1)

    def resume(self, id: str) -> None:
        """It goes to the back, and the mail that has been waiting behind it still does."""
        entry, self.resumed[id] = self.suspended.pop(id), None
        (self.steer if entry.letter.message.mode is _STEER else self.queue)[id] = entry
        if self._index and id in self.queue:
            self._index.rest[id] = entry

    def end_stall(self, id: str) -> None:
        """For resumed mail that is handed over or removed. At the front, nothing overtakes it."""
        queue = self.queue if id in self.queue else self.steer
        queue.move_to_end(id, last=False)
        self._count_stalled(queue[id].letter.message, -1)
        del self.resumed[id]

    def is_stalled(self, letter: Letter) -> bool:
        """It must not overtake mail that is, or has just been, suspended."""
        message = letter.message
        # A model's conclusion from a reply must come after the turn that set that work going.
        is_news = (letter.answer or letter.is_notice) and not letter.ask
        is_in_job = is_news and message.job in self._stalled_jobs
        is_behind = is_in_job or message.thread in self._stalled_threads
        return is_behind and message.id not in self.resumed

    def _count_stalled(self, message: Message, change: int) -> None:
        tables = (self._stalled_threads, message.thread), (self._stalled_jobs, message.job)
        for counts, name in tables:
            if name is not None:
                _count(counts, name, change)

    def remove(self, *ids: str) -> None:
        for id in ids if self._index or self.resumed or self.suspended else ():
            if id in self.resumed:
                self.end_stall(id)
            if index := self._index:
                index.rest.pop(id, None)
                if self.running.pop(id, None) is not None and (entry := self.get(id)):
                    index.count(entry, -1)
            if entry := self.suspended.pop(id, None):
                self._count_stalled(entry.letter.message, -1)
        tables: tuple[dict[str, Any], ...] = (
            self.queue,
            self.steer,
            self.notes,
            self.approvals,
            self.running,
            self.reserved,
            self.losers,
        )
        for table in filter(None, tables):
            for id in ids:
                table.pop(id, None)

    def requeue(self, id: str) -> MailboxEntry | None:
        """Take a message back from its handler."""
        entry = self.get(id) if self.running.pop(id, None) is not None else None
        if entry:
            entry.redelivered = True
            if self._index:
                self._index.count(entry, -1)
                if id in self.queue:
                    self._index.put_back(id, self.queue)
        return entry


def _count(counts: Counter[str], name: str, change: int) -> None:
    if total := counts.get(name, 0) + change:
        counts[name] = total
    else:
        counts.pop(name)
