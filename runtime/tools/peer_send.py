"""`peer_send`: a send or a relay, and each recipient's verdict."""

from typing import Any

from callboard.actors.errors import BadArgument
from callboard.actors.messages import OPERATOR, Mode, Status
from callboard.actors.names import listed
from callboard.actors.outcomes import Delivery, Outcome
from callboard.core.base import validation
from callboard.core.engine.effects import Operation
from callboard.core.operations import agent
from callboard.core.operations.session import SessionOperations

from .results import ToolResult, failure, present

_MOST_VERDICTS = 200
_WORST_FIRST = (
    Status.REFUSED,
    Status.HELD,
    Status.PENDING,
    Status.SCHEDULED,
    Status.QUEUED,
    Status.DELIVERED,
)


def peer_send(
    session: SessionOperations,
    to: str = "",
    message: str = "",
    mode: str = Mode.FOLLOWUP,
    reply_to: str = "",
    new_thread: bool = False,
    key: str = "",
    relay: str = "",
    pin: str = "",
    question: bool = False,
) -> Operation[ToolResult]:
    if relay:
        rest = present(to=to, message=message, reply_to=reply_to, new_thread=new_thread, key=key)
        if rest := rest | present(mode=mode != Mode.FOLLOWUP, pin=pin, question=question):
            raise BadArgument(
                f"relay passes a message on unchanged, to its own group: leave out {listed(rest)}, "
                "or leave out relay to send your own words"
            )
        id = validation.message_id("relay", relay)
        return _result((yield from session.relay(agent.find_relayable(session, id) or id)))
    if not (to and (message or pin)):
        raise BadArgument("give both to and message, or else relay with a message's id")
    if not pin:
        validation.refuse_blank(message)
    is_unmarked = False
    if session.in_turn() and mode != Mode.CONTEXT and not question:
        is_unmarked = yield from _asks_back(session, to, validation.text("message", message))
        question = is_unmarked
    if session.in_turn() and validation.address(to) == OPERATOR:
        reply_to = ""  # only its final text answers the operator
    elif question and reply_to:
        id = validation.message_id("reply_to", reply_to)
        if (yield from agent.query(session, lambda view: view.asker_of(id) or view.job_terms(id))):
            reply_to = ""  # or the question would be taken for the answer of that ask or job
    outcome = yield from session.send(
        to,
        validation.text("message", message),
        mode=mode,
        reply_to=reply_to or None,
        new_thread=new_thread,
        key=key or None,
        pin=pin or None,
        question=question,
    )
    return _result(outcome) | present(question=is_unmarked)


def _asks_back(session: SessionOperations, to: str, message: str) -> Operation[bool]:
    """Whether a turn puts a question to the peer whose mail it is on, without marking it as one.

    That peer's final text would go to whoever waits for its conclusion, and never to the asker.
    """
    if not message.rstrip().endswith(("?", "\uff1f")):
        return False
    cause = session.cause() or ""
    mail = yield from agent.query(session, lambda view: view.find_mail(session.alias, cause))
    if mail is None or mail.letter.ask or mail.letter.starts:
        return False
    return OPERATOR != mail.message.sender == validation.address(to)


def _result(outcome: Outcome) -> ToolResult:
    """Mail that waits, or a relay with nobody left, is no failure: a model would resend it."""
    deliveries = sorted(outcome.deliveries, key=lambda each: _WORST_FIRST.index(each.status))
    refused = [each for each in deliveries if each.status is Status.REFUSED]
    result: ToolResult = {"ok": True}
    if outcome.refusal:
        result = failure(outcome.refusal.reason, outcome.refusal.detail)
    elif refused:
        error = f"Refused by {listed(each.alias for each in refused)}. {refused[0].detail}"
        if len(refused) < len(deliveries):
            error += " The others took it: do not send it to them again."
        result = failure(str(refused[0].reason), error)
    elif not (deliveries or outcome.ok):
        result["note"] = "Nobody is left to pass it to, so nothing was sent."
    return result | {
        "id": outcome.id,
        "recipients": {each.alias: _verdict(each) for each in deliveries[:_MOST_VERDICTS]},
        "turns": outcome.turns,
        **present(
            more_recipients=len(deliveries[_MOST_VERDICTS:]),
            topology=outcome.topology,
            repeated=outcome.repeated,
            pinned=outcome.pinned,
            unpinned=outcome.unpinned,
        ),
    }


def _verdict(delivery: Delivery) -> dict[str, Any]:
    return present(
        status=delivery.status.value,
        reason=delivery.reason and delivery.reason.value,
        detail=delivery.detail,
        retry_after=delivery.retry_after,
    )
