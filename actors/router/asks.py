"""Asks: who waits for whom, and how a wait ends."""

from collections.abc import Collection

from .. import events as ev
from ..messages import Reason, step_of
from ..outcomes import Refusal
from ..protocol import Offer
from .context import RouterContext
from .recent_sends import OpenAsk, key_name
from .state import RouterState
from .step_tracking import ended_ask

_Calls = dict[str, set[str | None]]  # by alias, the messages whose handlers wait


def cycle(
    state: RouterState,
    asker: str,
    handling: str | None,
    recipient: str,
    thread: str,
    question: str | None = None,
) -> Refusal | None:
    """Refuse an ask that could never end, because its recipient is waiting for the asker.

    `handling` is the message whose handler asks, and `thread` is that of the question.
    """
    # Beside those in `waits_of`, the asker's call may be stuck, and an ask from outside a handler.
    is_waiting = question in state.waits_of.get(recipient, ())
    is_own = recipient == asker and is_blocked(state, (handling,), asker, thread, question)
    if not (is_waiting or is_own or may_block(state, recipient, thread, spare=2)):
        return None
    chain, asks = _waits_from(state, recipient, asker)
    if not chain:
        return None
    # Take every waiting call to be stuck, and then free those whose mail can be handled after all.
    stuck = _calls_of(asker, handling, asks)
    while True:
        asks = [(id, ask) for id, ask in asks if _is_stuck(state, stuck, id, ask)]
        if stuck == (stuck := _calls_of(asker, handling, asks)):
            break
    if not is_blocked(state, stuck.get(recipient, ()), recipient, thread, question):
        return None
    detail = f"{' waits for '.join(chain)}, so this ask could never end. Answer first, or use send."
    return Refusal(Reason.ASK_CYCLE, detail)


def _calls_of(asker: str, handling: str | None, asks: list[tuple[str, OpenAsk]]) -> _Calls:
    calls: _Calls = {asker: {handling}}
    for _, ask in asks:
        calls.setdefault(ask.asker, set()).add(ask.handling)
    return calls


def _is_stuck(state: RouterState, stuck: _Calls, id: str, ask: OpenAsk) -> bool:
    asked, calls = ask.job or id, stuck.get(ask.recipient, ())
    return is_blocked(state, calls, ask.recipient, _thread_of(state, asked), asked, ask.started)


def _waits_from(
    state: RouterState, first: str, goal: str
) -> tuple[list[str], list[tuple[str, OpenAsk]]]:
    """A chain of waits from `first` to `goal`, if there is one, and every wait that it reaches."""
    reached_from: dict[str, str | None] = {first: None}
    to_visit, asks = [first], []
    while to_visit:
        for id, ask in state.asks_of.get(alias := to_visit.pop(), {}).items():
            if ask.blocks:
                asks.append((id, ask))
                if ask.recipient not in reached_from:
                    reached_from[ask.recipient] = alias
                    to_visit.append(ask.recipient)
    chain, link = [], goal if goal in reached_from else None
    while link:
        chain.append(link)
        link = reached_from[link]
    return chain[::-1], asks


def is_blocked(
    state: RouterState,
    calls: Collection[str | None],
    alias: str,
    thread: str | None,
    id: str | None = None,
    started: bool = False,
) -> bool:
    """Whether a message cannot be handled until one of these calls of its recipient has ended."""
    member = state.directory.members.get(alias)
    if not calls:
        return False
    if member is None or member.concurrency == 1 or (id and id in calls):
        return True
    threads = {_thread_of(state, call) for call in calls}
    return not started and (len(calls) >= member.concurrency or (thread or "") in threads)


def may_block(state: RouterState, alias: str, thread: str, spare: int = 0) -> bool:
    """A quick look: false if no waiting call is in the thread, and over `spare` places are left."""
    member = state.directory.members.get(alias)
    is_full = member is None or len(state.waits_of.get(alias, ())) + spare >= member.concurrency
    return is_full or thread in state.waiting_threads.get(alias, ())


def _thread_of(state: RouterState, id: str | None) -> str | None:
    sent = state.sent(id)
    return sent.thread if sent else None


def note_reply(context: RouterContext, asker: str, offer: Offer) -> bool:
    """An answer has entered `asker`'s mailbox: end the ask, or keep the reply under its key.

    True if a question was waiting for it, or a handler that is about to be run again.
    """
    message, state = offer.letter.message, context.state
    id = message.reply_to or ""
    if offer.awaited:
        context.emit(ev.Answered, asker, offer.letter, True, state.asks[id].key)
        return True
    summary = state.sent(id)
    if summary is None or message.sender not in summary.had:
        return False
    if state.unanswered_key(asker, summary.ask_key, id):
        steps = state.steps.get(key_name(asker, summary.cause or summary.led_by or ""))
        will_ask = step_of(summary.ask_key) or (steps and id in steps.questions)
        context.emit(ev.Answered, asker, letter=offer.letter, awaited=False, key=summary.ask_key)
        return bool(will_ask)
    if ended_ask(state, summary, id):
        context.emit(ev.Answered, asker, letter=offer.letter, awaited=False, key=summary.ask_key)
    return summary.question and offer.letter.paid


def fail(
    context: RouterContext,
    asker: str,
    id: str,
    key: str | None,
    reason: Reason,
    detail: str,
    retry_after: float | None = None,
    *,
    final: bool = True,
) -> bool:
    """End an ask that will get no reply. True if its asker is told, or will be when it is rerun.

    A user's key is freed. A step key keeps a `final` ending.
    """
    if ask := context.state.asks.get(id):
        recipient, digest, key = ask.recipient, ask.digest, ask.key
    elif used := context.state.unanswered_key(asker, key, id):
        recipient, summary = used.outcome.deliveries[0].alias, context.state.sent(id)
        digest = summary.digest if summary else ""
    else:
        return False
    final = final and retry_after is None and step_of(key) is not None
    context.emit(
        ev.AskEnded,
        recipient,
        asker=asker,
        id=id,
        digest=digest,
        reason=reason,
        detail=detail,
        key=key,
        retry_after=retry_after if ask else None,
        final=final,
    )
    return final or ask is not None
