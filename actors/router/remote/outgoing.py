"""Handing a send to the node that its recipients live on."""

from collections.abc import Iterator

from attrs import evolve

from ... import events as ev
from ...config import Budget
from ...jobs import JobReport, JobTerms
from ...messages import CALLBOARD, Letter, Message, Reason, Status, step_of
from ...outcomes import Delivery
from ...remote_header import RemoteHeader
from ..context import RouterContext
from ..job_table import JobTable
from ..state import RouterState
from ..tracking import may_be_awaited
from ..work import thread_scope

# With the two bounds below, this keeps any one send inside the broker's 1 MiB.
MOST_BYTES = 800_000
_MOST_RECIPIENTS = 500
_MOST_NAMED = 1_000
_MOST_CAUSES = 64


def forward(
    context: RouterContext,
    letter: Letter,
    node: str,
    recipients: tuple[str, ...],
    candidates: tuple[str, ...] = (),
    *,
    recall: bool = False,
    report: JobReport | None = None,
) -> list[Delivery]:
    """Each recipient is `pending`, unless the send cannot even set out."""
    state, message = context.state, letter.message
    if obstacle := obstacle_to(context, letter, node):
        refusals = [Delivery(alias, Status.REFUSED, *obstacle) for alias in recipients]
        for refusal in refusals:
            context.emit(ev.Decided, refusal.alias, letter=letter, delivery=refusal)
        return refusals

    root = state.sent(letter.root or message.id) if letter.group else None
    named = (*root.had, *root.relayed_to) if root else ()
    groups = [state.directory.groups_of(alias) for alias in (message.sender, message.origin)]
    terms = _terms_to_share(context, message.job)
    tracked = not (recall or report) and (terms is not None or _may_be_waited_for(state, letter))
    unless = _waiting_above(state, letter) if tracked else ()
    awaited = tracked and _may_be_awaited(state, letter)
    for start in range(0, len(recipients), _MOST_RECIPIENTS):
        some = recipients[start : start + _MOST_RECIPIENTS]
        had = tuple([alias for alias in named[:_MOST_NAMED] if alias not in some])
        header = RemoteHeader(
            state.remote.queue_for(node).last + 1,
            some,
            had,
            groups[0],
            groups[1],
            recall,
            terms,
            report,
            tracked,
            unless,
            awaited,
        )
        context.emit(
            ev.Forwarded,
            message.sender,
            letter=letter,
            node=node,
            waybill=header,
            candidates=candidates,
        )
    return _pending(node, recipients)


def recall(
    context: RouterContext, node: str, asker: str, recipient: str, id: str, *, stale: bool = False
) -> None:
    """Have a node withdraw a question: if it is unread or, if `stale`, not in a handler."""
    data = {"reason": Reason.WITHDRAWN.value, "alias": asker} | ({"stale": True} if stale else {})
    request = Message(
        id=context.dispatcher.notice_id(),
        sender=CALLBOARD,
        origin=CALLBOARD,
        to=recipient,
        body="",
        at=context.dispatcher.now,
        thread=id,
        data=data,
        reply_to=id,
    )
    letter = Letter(message=request, size=0, digest="", starter=asker)
    forward(context, letter, node, (recipient,), recall=True)


def _may_be_waited_for(state: RouterState, letter: Letter) -> bool:
    """Outside a job: its thread is being tracked, or a handler delegates and may reply later."""
    delegates = step_of(letter.key) and (
        letter.message.question or not (letter.ask or letter.answer)
    )
    is_tracked = state.work.scope_for(None, letter.message.thread)
    return bool(letter.wakes and not letter.message.job and (is_tracked or delegates))


def _waiting_above(state: RouterState, letter: Letter) -> tuple[str, ...]:
    """Those who may read no mail until this work is done: its askers, and its job's starter."""
    message = letter.message
    job = state.jobs.running.get(message.job or "")
    aliases = [job.terms.starter] if job else []
    debts = state.work.debts.get(message.job or thread_scope(message.thread))
    if debts and (debt := debts.owed.get(debts.via.get(message.id, ""))):
        aliases += debt.unless
    return tuple(dict.fromkeys((*aliases, *_askers_above(state, letter))))


def _askers_above(state: RouterState, letter: Letter) -> Iterator[str]:
    sent = state.sent(letter.cause or letter.led_by)
    for _ in range(_MOST_CAUSES):
        if sent is None:
            break
        if sent.unanswered_ask:
            yield sent.sender
        sent = state.sent(sent.cause or sent.led_by)


def _may_be_awaited(state: RouterState, letter: Letter) -> bool:
    scope = state.work.scope_for(letter.message.job, letter.message.thread)
    return any(_askers_above(state, letter)) or bool(scope and may_be_awaited(state, scope))


def _terms_to_share(context: RouterContext, id: str | None) -> JobTerms | None:
    jobs, identity = context.state.jobs, context.state.remote.identity
    if not (id in jobs.running and identity):
        return None
    terms = jobs.running[id].terms
    return evolve(
        terms, budget=budget_left(jobs, id), parent=None, home=terms.home or identity.node
    )


def budget_left(jobs: JobTable, id: str) -> Budget | None:
    """Another node knows no parent of the job, so it gets the least that any of them has left."""
    return least(*(jobs.left(job) for job in jobs.lineage(id) if job.terms.budget))


def least(*budgets: Budget | None) -> Budget | None:
    """The smallest of each allowance."""
    given = [budget for budget in budgets if budget]
    amounts = {
        name: min((n for budget in given if (n := getattr(budget, name)) is not None), default=None)
        for name in ("turns", "tokens", "cost")
    }
    return Budget(**amounts) if given else None


def under_way(context: RouterContext, id: str, alias: str) -> list[Delivery]:
    """The `pending` verdict, if this message has set out for `alias` already."""
    for node, queue in context.state.remote.outgoing.items():
        for sent in queue.pending.values():
            if sent.message.id == id and alias in sent.waybill.recipients:
                return _pending(node, (alias,))
    return []


def _pending(node: str, recipients: tuple[str, ...]) -> list[Delivery]:
    detail = f"Node {node} has not answered yet. Do not resend: a refusal would come as a notice."
    return [Delivery(alias, Status.PENDING, None, detail) for alias in recipients]


def obstacle_to(context: RouterContext, letter: Letter, node: str) -> tuple[Reason, str] | None:
    """Why this cannot set out for `node`, if it cannot."""
    most = context.state.config.limits.pending
    if letter.is_notice:
        return None
    if letter.size > MOST_BYTES:
        return Reason.TOO_LARGE, (
            f"Body and data come to {letter.size} bytes, and mail to another node may have "
            f"{MOST_BYTES}. Send it in parts."
        )
    if most is not None and len(context.state.remote.queue_for(node).pending) >= most:
        return Reason.BACKLOG_FULL, (
            f"{most} sends already wait for node {node}. Send again once it is reachable, or "
            "send to a session on another node."
        )
    return None
