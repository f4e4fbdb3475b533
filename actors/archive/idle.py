"""Which jobs, threads and conversations no work under way refers to."""

from collections.abc import Iterator
from itertools import islice

from .. import events as ev
from ..messages import CALLBOARD, Letter, conversation_id
from ..router.keys import UsedKey
from ..router.state import RouterState
from ..router.work import thread_scope
from ..state import BoardState

_CONVERSATION_BYTES_PER_SEND = 8_000  # what is kept of idle ones, for each send that is
_LEAST_CONVERSATION_BYTES = 4_000  # so that their number is bounded too


def choose(state: BoardState, keep: int, at: float) -> ev.Archived | None:
    """All that is idle, but for the latest `keep` sends, and about as much of the rest."""
    router, jobs = state.router, state.router.jobs
    busy = _Busy(state)
    for id in islice(reversed(router.recent_sends), keep):
        busy.threads.add(router.recent_sends[id].thread)
    for sent in router.recent_sends.values():
        if sent.thread in busy.threads:
            busy.add_job(sent.job)
    if len(router.recent_sends) <= keep:  # then `limits.remember` may be all that bounds them
        busy.jobs.update(jobs.ended)
    threads = [
        *router.usage.threads,
        *(sent.thread for sent in router.recent_sends.values()),
        *(thread_of_key(router, used) for used in router.keys.values()),
        *router.limited_threads,
    ]
    scopes = router.work.scopes
    threads = threads if len(router.recent_sends) > keep else []
    event = ev.Archived(
        at,
        CALLBOARD,
        jobs=tuple(id for id in jobs.ended if id not in busy.jobs),
        threads=tuple(
            id
            for id in dict.fromkeys(threads)
            if id not in busy.threads and thread_scope(id) not in scopes
        ),
        conversations=tuple(_idle_conversations(state, busy.conversations, keep)),
        charges=max(0, len(router.charge_keys) - keep),
    )
    return event if event.jobs or event.threads or event.conversations or event.charges else None


def thread_of_key(router: RouterState, used: UsedKey) -> str:
    sent = router.sent(used.outcome.id)
    return sent.thread if sent else used.outcome.id


class _Busy:
    def __init__(self, state: BoardState) -> None:
        self._router = router = state.router
        self.threads: set[str] = set()
        self.jobs: set[str] = set()
        self.conversations: set[str] = set()
        table = router.jobs
        stopped = (each.job for each in (*table.retryable.values(), *table.with_parent.values()))
        unfinished = {job.terms.id: job.terms for job in (*table.running.values(), *stopped)}
        for id, terms in unfinished.items():
            self.add_job(id)
            self.conversations.add(terms.audience)
        for id, ended in table.ended.items():
            if ended.parent in unfinished:
                self.add_job(id)
        for id, branch in table.branches.items():
            if not branch.is_closed:
                self.add_job(id)
        for letter in _letters_in_hand(state):
            message = letter.message
            self.threads.add(message.thread)
            self.conversations.add(letter.audience)
            self.add_job(message.job)
            self._add_mail(letter.cause)
            self._add_mail(letter.led_by)
        causes = (cause for each in state.sessions.values() for _, cause in each.requests.values())
        for mail in (*router.asks, *causes):
            self._add_mail(mail)
        for sent in (*router.recent_sends.values(), *router.job_sends.values()):
            if sent.job in unfinished:
                self.threads.add(sent.thread)
        for used in router.keys.values():
            if used.job in unfinished:
                self.threads.add(thread_of_key(router, used))

    def add_job(self, id: str | None) -> None:
        if id not in self.jobs:
            self.jobs.update(self._router.jobs.with_ancestors(id))

    def _add_mail(self, id: str | None) -> None:
        if sent := self._router.sent(id):
            self.threads.add(sent.thread)
            self.conversations.add(conversation_id(sent.account, sent.conversation))


def _letters_in_hand(state: BoardState) -> Iterator[Letter]:
    router = state.router
    for session in state.sessions.values():
        yield from (mail.letter for mail in session.all_mail())
        if session.last_read:
            yield session.last_read
    yield from (event.letter for event in (*router.deferred.values(), *router.dead.values()))
    for queue in router.remote.outgoing.values():
        yield from (event.letter for event in queue.pending.values())


def _idle_conversations(state: BoardState, busy: set[str], keep: int) -> Iterator[str]:
    sizes = dict.fromkeys(state.router.archive.conversations, _LEAST_CONVERSATION_BYTES)
    for session in state.sessions.values():
        for name, store in session.conversations.items():
            sizes[name] += store.size
    room = keep * _CONVERSATION_BYTES_PER_SEND
    for name in reversed(sizes):
        if name not in busy and (room := room - sizes[name]) < 0:
            yield name
