"""What the runtime gives back, as the plain values that expectations are written in."""

import json
from collections.abc import Iterable
from typing import Any

from attrs import asdict

from callboard.actors.errors import AskFailed, Halted
from callboard.actors.messages import CALLBOARD, Message, Status, conversation_id
from callboard.actors.oracle.scope import Scope
from callboard.actors.outcomes import Answers, Outcome
from callboard.actors.view import BoardView, KeptReply
from callboard.history.streams import standing_text

from .run_state import ActualValues, RunState


def of_outcome(outcome: Outcome) -> ActualValues:
    deliveries, refusal = outcome.deliveries, outcome.refusal
    by_status = {s.value: sorted(d.alias for d in deliveries if d.status is s) for s in Status}
    return by_status | {
        "id": outcome.id,
        "refused": {d.alias: d.reason for d in deliveries if d.status is Status.REFUSED},
        "refusal": refusal and refusal.reason,
        "detail": refusal.detail if refusal else " ".join(d.detail for d in deliveries if d.detail),
        "turns": outcome.turns,
        "ok": outcome.ok,
        "repeated": outcome.repeated,
        "answered": outcome.answered,
        "pinned": outcome.pinned,
        "unpinned": outcome.unpinned,
    }


def of_message(message: Message, reason: str | None = None) -> ActualValues:
    return {
        "body": message.body,
        "from": message.sender,
        "origin": message.origin,
        "data": message.data,
        "mode": message.mode,
        "hops": message.hops,
        "pin": message.pin,
        "question": message.question,
        "account": message.account,
        "conversation": message.conversation,
        "permission": message.data.get("permission") if isinstance(message.data, dict) else None,
        "reason": reason or (message.data["reason"] if message.sender == CALLBOARD else None),
    }


def of_messages(messages: Iterable[Message]) -> list[ActualValues]:
    return [of_message(message) for message in messages]


def of_answers(answers: Answers) -> ActualValues:
    return {
        "replies": {alias: of_message(reply) for alias, reply in answers.replies.items()},
        "failed": {alias: error.reason for alias, error in answers.failed.items()},
        "missing": answers.missing,
    }


def of_job(run: RunState, id: str) -> ActualValues:
    """Empty if there is no such job."""
    status, result = run.view.job(id), run.view.job_result(id)
    answer = result.message if isinstance(result, KeptReply) else None
    if status is None:
        return {}
    feed = run.board.query_uncommitted(lambda _: run.board.live.feeds.of(id))
    name = conversation_id(status.account, status.conversation)
    aliases = run.view.aliases() if status.conversation else ()
    return asdict(status) | {
        "result": answer and of_message(answer),
        "stream": standing_text(feed.entries),
        "memory": {alias: of_state(run.view, alias, name) for alias in aliases},
    }


def of_state(view: BoardView, alias: str, conversation: str = "") -> ActualValues:
    """With a `conversation_id`, it is the session's memory of that conversation."""
    keys = view.state_keys(alias, conversation)
    texts = ((key, view.state_text(alias, key, conversation)[0]) for key in keys)
    return {key: json.loads(text) for key, text in texts if text}


def of_scope(scope: Scope) -> ActualValues:
    return {
        "path": scope.path,
        "tools": [tool.name for tool in scope.tools if tool.distance == 0],
        "horizon": [tool.name for tool in scope.tools if tool.distance == 1],
        "fragments": [fragment.id for fragment in scope.fragments],
    }


def of_error(error: Exception) -> ActualValues:
    return {
        "error": [kind.__name__ for kind in type(error).__mro__],
        "reason": error.reason if isinstance(error, AskFailed | Halted) else None,
        "detail": str(error),
    }


def of_board(run: RunState, key: str, name: str = "") -> Any:
    """One part of the board's state. `name` is the alias, label or other name asked about."""
    view = run.view
    match key:
        case "inbox":
            return of_messages(run.waiting(name))
        case "heard":
            return of_messages(run.heard[name])
        case "held":
            return of_messages(mail.message for mail in view.held() if mail.alias == name)
        case "dead_letters":
            dead = view.dead_letters()
            return [of_message(mail.message, mail.reason) for mail in dead if mail.alias == name]
        case "peers":
            return {peer.alias: asdict(peer.card) | asdict(peer) for peer in view.peers()}
        case "pins":
            pins: dict[str, dict[str, str]] = {}
            for pin in view.pins(name):
                pins.setdefault(pin.group[1:], {})[pin.name] = pin.body
            return pins
        case "jobs":
            return of_job(run, run.labels.get(name, ""))
        case "state":
            return of_state(view, name)
        case "total":
            return asdict(view.total())
        case _:
            row = run.labels.get(name, name) if key == "threads" else name
            return asdict(getattr(view.usage(), key)[row])
