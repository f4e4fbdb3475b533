"""The jobs that run in the record, so that a what-if's end neither sooner nor never."""

from collections import OrderedDict
from collections.abc import Iterator

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.messages import CALLBOARD, Letter, Reason
from callboard.actors.usage import trim
from callboard.actors.view import BoardView

from .event_queries import Events, sent

_MOST_OVERDUE = 1000
_STOPS = (Reason.CANCELLED, Reason.DEADLINE, Reason.BUDGET, Reason.UNPRICED)


class RecordedJobs:
    def __init__(self, view: BoardView) -> None:
        self._view = view
        # For each, the new mail that keeps it from going quiet here, by alias.
        self._running: dict[str, dict[str, Letter]] = {job.id: {} for job in view.jobs(ended=False)}
        self._overdue: OrderedDict[str, None] = OrderedDict()  # these run on only here
        self._unrecorded: OrderedDict[str, str] = OrderedDict()  # each with its conversation

    def keep(self, alias: str, letter: Letter) -> bool:
        """True if this new mail is to stay unacknowledged, as the record may yet answer it."""
        kept = self._running.get(letter.message.job or "")
        if kept is None or not letter.wakes or letter.is_notice or letter.expires_at is not None:
            return False
        return kept.setdefault(alias, letter) is letter

    def lacks_price_only_here(self, id: str | None) -> bool:
        """It has failed here as `unpriced`, and runs on in the record."""
        status = self._view.job(id) if id and id in self._running else None
        return status is not None and status.reason is Reason.UNPRICED

    def in_the_way(self, letter: Letter) -> Iterator[cmd.Cancel]:
        """A job that the record did not start never ends here, and must not hold up the next."""
        for id, conversation in list(self._unrecorded.items()):
            if conversation == letter.audience and id != letter.message.job:
                del self._unrecorded[id]
                yield cmd.Cancel(CALLBOARD, id)

    def note_starts(self, recorded: Events, replayed: Events) -> None:
        for event in recorded:
            if isinstance(event, ev.JobStarted | ev.JobRetried):
                self._running[event.terms.id] = {}
                self._overdue.pop(event.terms.id, None)
        for id, letter in sent(replayed).items():
            is_new = letter.starts and not letter.parent_job and id not in self._running
            if is_new and letter.message.conversation:
                self._unrecorded[id] = letter.audience
        trim(self._unrecorded, _MOST_OVERDUE)

    def release(self, recorded: Events) -> Iterator[tuple[str, Letter]]:
        """The kept mail of jobs that the record ended or found quiet, or whose reply it sent."""
        admitted = {e.id for e in recorded if isinstance(e, ev.DeferralEnded)}
        for id, letter in sent(recorded).items() if admitted else ():
            if id in admitted and (kept := self._running.get(letter.message.job or "")):
                yield from kept.items()
                kept.clear()
        for event in recorded:
            if isinstance(event, ev.JobEnded):
                yield from self._running.pop(event.id, {}).items()
            elif isinstance(event, ev.TestsDue) and (kept := self._running.get(event.job)):
                yield from kept.items()
                kept.clear()

    def cancellations(self, recorded: Events, replayed: Events) -> Iterator[cmd.Cancel]:
        """The record says nothing of what a job that it stopped would have gone on to do."""
        for event in (*recorded, *replayed):
            if isinstance(event, ev.JobStarted | ev.JobRetried):
                if event.terms.id not in self._running:
                    self._overdue[event.terms.id] = None
            elif isinstance(event, ev.JobEnded):
                status = self._view.job(event.id)
                if status is None or status.ended is not None:
                    self._overdue.pop(event.id, None)
                elif event.reason in _STOPS:
                    yield cmd.Cancel(CALLBOARD, event.id)
                else:
                    self._overdue[event.id] = None
        while len(self._overdue) > _MOST_OVERDUE:
            yield cmd.Cancel(CALLBOARD, self._overdue.popitem(last=False)[0])
