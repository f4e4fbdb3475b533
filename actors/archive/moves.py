"""Taking rows out of the state, and putting them back."""

from collections.abc import Mapping

from .. import events as ev
from ..router.state import RouterState
from ..session.store import Store
from ..snapshot import decode_as
from ..state import BoardState
from .idle import thread_of_key
from .rows import ArchivedJob, ArchivedThread, Kind, Rows


def take_out(state: BoardState, event: ev.Archived) -> Rows:
    router = state.router
    taken = Rows(
        {id: _take_job(router, id) for id in event.jobs if id in router.jobs.ended},
        _take_threads(router, event.threads),
        {name: {} for name in event.conversations},
        list(router.charge_keys)[: event.charges],
    )
    for name in taken.charges:
        del router.charge_keys[name]
    for name in event.conversations:
        router.archive.conversations.pop(name, None)
    for alias, session in state.sessions.items():
        for name in [name for name in session.conversations if name in taken.conversations]:
            taken.conversations[name][alias] = session.conversations.pop(name)
        session.recent_mail.forget_rates(taken.jobs)
    counts = {
        Kind.JOB: taken.jobs,
        Kind.MAIL: taken.threads,
        Kind.KEY: any(thread.keys for thread in taken.threads.values()),
        Kind.CONVERSATION: taken.conversations,
        Kind.CHARGE: taken.charges,
    }
    router.archive.kinds |= {kind.value: True for kind, any_taken in counts.items() if any_taken}
    return taken


def _take_job(router: RouterState, id: str) -> ArchivedJob:
    jobs, ended = router.jobs, router.jobs.ended.pop(id)
    router.usage.parents.pop(id, None)
    router.kept_replies.drop(ended.answer)
    return ArchivedJob(
        ended,
        router.usage.jobs.pop(id, None),
        jobs.branches.pop(id, None),
        jobs.said.pop(id, None),
        jobs.spanning.pop(id, False),
    )


def _take_threads(router: RouterState, ids: tuple[str, ...]) -> dict[str, ArchivedThread]:
    rows, limited = router.usage.threads, router.limited_threads
    threads = {id: ArchivedThread(rows.pop(id, None), {}, {}, limited.pop(id, False)) for id in ids}
    for name, used in list(router.keys.items()):
        if thread := threads.get(thread_of_key(router, used)):
            thread.keys[name] = router.keys.pop(name)
            router.kept_replies.drop(used.reply.message.id if used.reply else None)
    for id, sent in list(router.recent_sends.items()):
        if thread := threads.get(sent.thread):
            thread.sends[id] = router.recent_sends.pop(id)
    for id in ids if router.archive.recalled else ():
        router.archive.recalled.pop(id, None)
    return threads


def put_back(state: BoardState, event: ev.Recalled) -> None:
    """What the state has already stays: a reader's board may never have let it go."""
    router = state.router
    for id, job in event.jobs.items():
        put_job(router, id, decode_as(job, ArchivedJob))
    for id, thread in event.threads.items():
        put_thread(router, id, decode_as(thread, ArchivedThread))
    router.charge_keys.update(dict.fromkeys(event.charges, True))
    for name, stores in event.conversations.items():
        router.archive.note_use(name)
        for alias, encoded in stores.items():
            session, store = state.sessions.get(alias), decode_as(encoded, Store)
            if session and session.since < store.archived_in:  # or it has left since then
                session.conversations.setdefault(name, store)


def put_job(router: RouterState, id: str, job: ArchivedJob) -> None:
    jobs = router.jobs
    if id in jobs.ended or id in jobs.running:
        return
    jobs.ended[id] = job.ended
    if job.usage:
        router.usage.jobs[id] = job.usage
    if job.ended.parent:
        router.usage.parents[id] = job.ended.parent
    if job.branch:
        jobs.branches[id] = job.branch
    if job.said:
        jobs.said[id] = job.said
    if job.spans_nodes:
        jobs.spanning[id] = True


def put_thread(router: RouterState, id: str, thread: ArchivedThread) -> None:
    router.archive.recalled[id] = True
    if thread.usage:
        router.usage.threads.setdefault(id, thread.usage)
    if thread.is_limited:
        router.limited_threads[id] = True
    for name, sent in thread.sends.items():
        if name not in router.job_sends:
            router.recent_sends.setdefault(name, sent)
    for name, used in thread.keys.items():
        if name not in router.job_keys:
            router.keys.setdefault(name, used)


def supply(state: BoardState, conversation: str, stores: Mapping[str, Store]) -> None:
    """Give a recalled conversation its texts, from the very rows that it was recalled from.

    In a recovery those may have been replaced. Then a later record takes it out again.
    """
    for alias, whole in stores.items():
        session = state.sessions.get(alias)
        store = session.conversations.get(conversation) if session else None
        if store and store.archived_in == whole.archived_in:
            store.texts, store.archived_in = whole.texts, 0
