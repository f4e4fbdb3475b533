"""`peer_send`: a send or a relay, and each recipient's verdict."""

import re
from typing import Any

from attrs import evolve

from callboard.actors.errors import BadArgument
from callboard.actors.messages import OPERATOR, Message, Mode, Reason, Status
from callboard.actors.names import listed
from callboard.actors.outcomes import Delivery, Outcome, Refusal
from callboard.core.base import validation
from callboard.core.engine.effects import Operation
from callboard.core.operations import agent
from callboard.core.operations.session import SessionOperations

from .results import ToolResult, failure, present
from .sight import Sight, look

_MOST_VERDICTS = 200
_QUESTION_MARK = r"[?\uff1f][*_`\"')\]]*"
_OPENS_WITH_QUESTION = re.compile(
    rf"\s*(?:[^.!?\n\uff1f\u3002]|[.!](?=\w))*{_QUESTION_MARK}(?![!-~])"
)
_ENDS_WITH_QUESTION = re.compile(rf"{_QUESTION_MARK}\s*$")
_WORST_FIRST = (
    Status.REFUSED,
    Status.HELD,
    Status.PENDING,
    Status.SCHEDULED,
    Status.QUEUED,
    Status.DELIVERED,
)
# The board's own words for these list sessions or groups, whichever account's they are.
_WITHOUT_NAMES = {
    Reason.UNKNOWN_RECIPIENT: "No session has that alias. peer_list shows whom you can send to.",
    Reason.UNKNOWN_GROUP: "There is no such group. peer_list shows whom you can send to.",
    Reason.NOT_A_MEMBER: "That group takes mail from its members alone. Send to an alias.",
    Reason.NO_LEAD: "That group's lead has not joined it. Send to an alias.",
    Reason.NO_RECIPIENTS: "That would reach nobody. Send your own words to an alias.",
    Reason.FANOUT: "That would wake too many sessions. Send to one alias.",
    Reason.ASK_CYCLE: "They are waiting for you, so they could never reply. Answer first.",
}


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
    question: bool | None = None,
) -> Operation[ToolResult]:
    if relay:
        rest = present(to=to, message=message, reply_to=reply_to, new_thread=new_thread, key=key)
        if rest := rest | present(mode=mode != Mode.FOLLOWUP, pin=pin, question=question):
            raise BadArgument(
                f"relay passes a message on unchanged, to its own group: leave out {listed(rest)}, "
                "or leave out relay to send your own words"
            )
        id = validation.message_id("relay", relay)
        relayed = yield from agent.find_relayable(session, id)
        if (yield from look(session, lambda sight: _is_foreign(sight, session, relayed))):
            return failure(Reason.UNKNOWN_MESSAGE, "Relay only group mail that you have received.")
        return _result_for(session, (yield from session.relay(relayed or id)), "")
    if not (to and (message or pin)):
        raise BadArgument("give both to and message, or else relay with a message's id")
    if not pin:
        validation.refuse_blank(message)
    message, is_unmarked = validation.text("message", message), False
    may_ask = session.in_turn() and mode != Mode.CONTEXT and not question
    if may_ask and ((yield from _writes_back(session, to)) or (yield from _is_heard(session, to))):
        if is_unmarked := bool(_OPENS_WITH_QUESTION.match(message)):
            question = True
        elif question is None and _ENDS_WITH_QUESTION.search(message[-16:]):
            raise BadArgument(
                "it ends with a question: send it again with question=true if you need the answer "
                "to go on, or question=false if it is your report"
            )
    if key and session.in_turn() and (job := session.job_in_hand()):
        key = f"{job}/{key}"  # a model picks the same words in every job
    elif key and (call := session.calling_handler()) and agent.audience_of(call.message):
        key = f"{call.job or call.id}/{key}"
    if session.in_turn() and validation.address(to) == OPERATOR:
        reply_to = ""  # only its final text answers the operator
    elif question and reply_to:
        id = validation.message_id("reply_to", reply_to)
        if (yield from look(session, lambda sight: _awaits_answer(sight, id))):
            reply_to = ""  # or the question would be taken for the answer of that ask or job
    outcome = yield from session.send(
        to,
        message,
        mode=mode,
        reply_to=reply_to or None,
        new_thread=new_thread,
        key=key or None,
        pin=pin or None,
        question=bool(question),
    )
    return _result_for(session, outcome, to) | present(question=is_unmarked)


def _is_foreign(sight: Sight, session: SessionOperations, found: Message | None) -> bool:
    """Another customer's message is refused in the same words as one that does not exist."""
    if not (sight.audience and session.in_handler()):
        return False
    return found is None or agent.audience_of(found) not in ("", sight.audience)


def _awaits_answer(sight: Sight, id: str) -> bool:
    is_open = bool(sight.view.asker_of(id) or sight.view.job_terms(id))
    return is_open and (sight.account is None or sight.knows(id))


def _writes_back(session: SessionOperations, to: str) -> Operation[bool]:
    """Whether a turn writes to the peer whose mail it is on.

    Unless that is a question, the peer's final text goes to whoever waits for its conclusion.
    """
    cause = session.cause() or ""
    mail = yield from agent.query(session, lambda view: view.find_mail(session.alias, cause))
    if mail is None or mail.letter.ask or mail.letter.starts:
        return False
    return OPERATOR != mail.message.sender == validation.address(to)


def _is_heard(session: SessionOperations, to: str) -> Operation[bool]:
    """Whether it writes to the operator, in a job that `up` keeps until it is answered."""
    if validation.address(to) != OPERATOR:
        return False
    cause, is_attended = session.cause(), session.live.handlers.is_attended
    return (yield from agent.query(session, lambda view: is_attended(view.running_job_of(cause))))


def _result_for(session: SessionOperations, outcome: Outcome, to: str) -> ToolResult:
    return agent.query_after_acting(session, lambda: _as_seen(Sight.of(session), outcome, to))


def _as_seen(sight: Sight, outcome: Outcome, to: str) -> ToolResult:
    if sight.account is None:
        return _result(outcome)
    named, refusal = to and validation.address(to), outcome.refusal
    seen = tuple(d for d in outcome.deliveries if d.alias == named or sight.sees(d.alias))
    if refusal:
        refusal = Refusal(refusal.reason, _WITHOUT_NAMES.get(refusal.reason, refusal.detail))
    elif outcome.deliveries and not seen:
        reasons = [d.reason for d in outcome.deliveries if d.status is Status.REFUSED and d.reason]
        if len(reasons) < len(outcome.deliveries):
            return {"ok": True, "id": outcome.id, "recipients": {}}
        refusal = Refusal(reasons[0], "Nobody there took it. Send to an alias.")
    result = _result(evolve(outcome, refusal=refusal, deliveries=seen))
    del result["turns"]
    return result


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
