"""Keeping inboxes free of questions that have been answered, or that nobody asks any longer."""

from .. import commands as cmd
from .. import events as ev
from ..messages import Letter, Reason, step_of
from ..protocol import AckAnswered, WithdrawUnread
from .context import RouterContext, Routine
from .recent_sends import SendSummary, key_name
from .remote.outgoing import recall

_NO_LONGER_ASKED = "its handler was run again, and no longer asks this"


def acknowledge(
    context: RouterContext, reply: Letter, question: SendSummary | None
) -> Routine[None]:
    """A reply that was taken acknowledges its question."""
    id, replier = reply.message.reply_to, reply.message.sender
    is_reply = reply.answer and not reply.returned and question and question.is_question
    if id and is_reply and context.is_local(replier):
        yield replier, AckAnswered(id)


def withdraw_replaced(context: RouterContext, ask: cmd.Send, recipient: str) -> Routine[None]:
    """A new question takes the place of the oldest that an earlier run left with that recipient."""
    steps = context.state.steps.get(key_name(ask.alias, ask.handling or ""))
    if steps is None or ask.key in steps.replaced:  # or each would displace the next
        return
    for id, old in steps.stale_questions():
        if (open_ask := context.state.asks.get(id)) and open_ask.approval:
            continue  # this run may yet come to it
        if old.recipient == recipient and _once_around(old.key) == _once_around(ask.key):
            yield from withdraw(context, ask.alias, id, recipient, old.key)
            return


def _once_around(key: str | None) -> str:
    return key.rpartition("/")[0] if key and step_of(key) else ""


def withdraw(
    context: RouterContext, asker: str, id: str, recipient: str, key: str | None
) -> Routine[None]:
    state, sent = context.state, context.state.sent(id)
    is_awaited = id in state.asks and not state.asks[id].approval
    if is_awaited or (sent and state.jobs.stopped(sent.job)):
        return
    if sent and sent.had and recipient not in sent.had:  # its pool has moved it
        recipient = sent.had[-1]
    if node := context.node_of(recipient):
        recall(context, node, asker, recipient, id, stale=True)
    elif context.is_local(recipient):
        yield recipient, WithdrawUnread(id, read_too=True)
    digest = sent.digest if sent else ""
    context.emit(
        ev.AskEnded,
        recipient,
        asker,
        id,
        digest,
        Reason.WITHDRAWN,
        _NO_LONGER_ASKED,
        key,
        stale=True,
    )
