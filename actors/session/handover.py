"""Which message a handler gets next, when a failed one is tried again, and what is poison.

Within a thread, mail goes in order and one at a time. Beyond that, two kinds of message run alone.
One whose handler lost a conflict over state has its session to itself, or quicker handlers could
beat it for ever. One that may be crashing the process has the whole board, so that no other takes
the blame. Neither keeps others out while it only waits in an `ask`.
"""

from collections.abc import Callable, Collection, Container, Iterable, Iterator
from itertools import islice

from ..messages import Letter, Message, conversation_id
from .mailbox import Mailbox, MailboxEntry

MOST_INTERRUPTIONS = 3  # a message that was in a handler at this many crashes is poison
_FIRST_BACKOFF_SECONDS = 0.25
_MOST_DOUBLINGS = 7


def next_waking(mailbox: Mailbox) -> MailboxEntry | None:
    if len(mailbox.queue) == len(mailbox.notes) and not mailbox.steer:
        return None
    for entry in mailbox.visible():
        if entry.letter.wakes and entry.due is None:
            return entry
    return None


def next_for_handler(
    mailbox: Mailbox,
    taken: Collection[str],
    skipped_jobs: Container[str | None],
    waits: Callable[[str], object],
) -> MailboxEntry | None:
    """`taken` is mail that some call is not done with. `waits` tells if one is in an `ask`."""
    if len(mailbox.queue) == len(mailbox.notes) and not mailbox.steer:
        return None
    ready = _ready(mailbox, taken, skipped_jobs)
    if not mailbox.losers:
        return next(ready, None)
    running = [id for id in mailbox.losers if id in mailbox.running]
    if not all(map(waits, running)):
        return None
    if len(running) == len(mailbox.losers):
        return next(ready, None)
    entries = list(ready)
    if loser := next((e for e in entries if e.letter.message.id in mailbox.losers), None):
        return loser if all(map(waits, reversed(mailbox.running))) else None
    return entries[0] if entries else None


def _ready(
    mailbox: Mailbox, taken: Collection[str], skipped_jobs: Container[str | None]
) -> Iterator[MailboxEntry]:
    """The first waking message of each thread that has none in a handler."""
    entries, in_handlers = mailbox.beside_running()
    busy: set[str] = set()
    if taken:
        busy = {entry.letter.message.thread for entry in mailbox.find(taken)}
    for entry in entries:
        if entry.letter.message.thread in in_handlers:
            continue
        if skipped_jobs and entry.letter.message.job in skipped_jobs:
            continue
        if (mailbox.suspended or mailbox.resumed) and mailbox.is_stalled(entry.letter):
            continue
        if entry.letter.wakes and entry.letter.message.thread not in busy:
            if entry.due is None:
                yield entry
            if entry.due is None or not entry.letter.is_notice or entry.postponed:
                busy.add(entry.letter.message.thread)


def rest_of_run(mailbox: Mailbox, first: MailboxEntry, most: int) -> tuple[str, ...]:
    """The mail that may follow `first` with no commit, and so shares the blame for a crash.

    It stops at mail that has been through a crash, or whose fate depends on whether it was started.
    """
    ids = []
    for entry in islice(mailbox.visible(), most):
        letter, id = entry.letter, entry.letter.message.id
        if entry is first or not letter.wakes or id in mailbox.running or id in mailbox.reserved:
            continue
        has_terms = (
            letter.ask or letter.starts or letter.message.question or letter.expires_at is not None
        )
        if has_terms or first.interruptions or entry.interruptions or entry.due is not None:
            break
        ids.append(id)
    return tuple(ids[: max(0, most - 1 - len(mailbox.reserved))])


def of_next_job(
    mailbox: Mailbox, is_running: Callable[[str | None], bool]
) -> Iterator[MailboxEntry]:
    """The readable mail of the job that is next, or of no job. Notes of no job go with any."""

    def job_of(entry: MailboxEntry) -> str | None:
        return job if is_running(job := entry.letter.message.job) else None

    first = next_waking(mailbox) or next(filter(job_of, mailbox.visible()), None)
    first = first or next(mailbox.visible(), None)
    wanted = job_of(first) if first else None
    for entry in mailbox.visible():
        is_wanted = (job := job_of(entry)) == wanted or not (job or entry.letter.wakes)
        if is_wanted and first and _may_be_shown_with(entry.letter, first.letter.message):
            yield entry


def _may_be_shown_with(letter: Letter, first: Message) -> bool:
    if first.account and letter.sender_account not in (None, first.account):
        return False
    return letter.audience in (conversation_id(first.account, first.conversation), "")


def notes_for(
    mailbox: Mailbox, entry: MailboxEntry, is_running: Callable[[str | None], bool]
) -> tuple[str, ...]:
    """The notes of a running job go only with that job's mail."""
    first, own = entry.letter.message, entry.letter.message.job
    notes = ((id, mailbox.queue[id].letter) for id in mailbox.notes)
    jobs = ((id, each.message.job) for id, each in notes if _may_be_shown_with(each, first))
    fitting = (id for id, job in jobs if job == own or not is_running(job))
    return tuple(id for id in fitting if not mailbox.is_in_handler(id))


def may_join_turn(
    mailbox: Mailbox,
    first: Message,
    is_running: Callable[[str | None], bool],
    has_steps: Callable[[str], bool],
) -> Iterator[MailboxEntry]:
    """The waiting mail that the turn for `first` can take too: its job's, and steer of no job.

    Mail that has steps began a turn of its own, and another turn would make them again.
    """
    job = first.job if is_running(first.job) else None
    delayed: set[str] = set()
    for entry in mailbox.visible():
        message = entry.letter.message
        if not entry.letter.wakes or message.id in mailbox.running or message.thread in delayed:
            continue
        if entry.due is not None or is_suspect(entry) or has_steps(message.id):
            if not entry.letter.is_notice:
                delayed.add(message.thread)
            continue
        if is_running(message.job):
            fits = message.job == job
        else:
            fits = message.id in mailbox.steer or (not job and _shares_answer(entry.letter, first))
        if fits and _may_be_shown_with(entry.letter, first):
            yield entry


def _shares_answer(letter: Letter, first: Message) -> bool:
    """Outside a job, a turn that delegates has its conclusion sent in one thread only."""
    is_more = letter.message.sender == first.sender and not (letter.ask or letter.answer)
    return is_more or letter.message.thread == first.thread


def retry_delay(entry: MailboxEntry, retries: int) -> float | None:
    """The seconds until a message that has just failed is tried again, or `None` for never."""
    if entry.failures >= retries:
        return None
    return _FIRST_BACKOFF_SECONDS * (1 << min(entry.failures, _MOST_DOUBLINGS))


def is_poison(entry: MailboxEntry) -> bool:
    return entry.interruptions >= MOST_INTERRUPTIONS


def is_suspect(entry: MailboxEntry) -> bool:
    """One more crash would make it poison."""
    return entry.interruptions >= MOST_INTERRUPTIONS - 1


def may_start(suspect: bool, at_work: Iterable[MailboxEntry], suspect_waits: bool) -> bool:
    """A suspect runs alone, so that another crash is put down to it and to nothing else.

    `at_work` is the mail in handlers that are not waiting in an `ask`.
    """
    if suspect:
        return not any(at_work)
    return not (suspect_waits or any(map(is_suspect, at_work)))
