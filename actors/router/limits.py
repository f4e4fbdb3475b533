"""The limits that refuse a whole send, in the order that they apply."""

from attrs import evolve

from ..messages import OPERATOR, Letter, Reason
from ..outcomes import Refusal
from . import asks
from .routing import Route, too_wide
from .state import RouterState

_LONGEST_CYCLE = 16
_STOP_HERE = "If this is an acknowledgement, stop here. New work needs new_thread."


def too_large(state: RouterState, letter: Letter) -> Refusal | None:
    most = state.config.limits.body_bytes
    if most is None or letter.size <= most:
        return None
    detail = (
        f"Body and data come to {letter.size} bytes; the limit is {most}. "
        "Put the content in a file and send its path, or send it in parts."
    )
    return Refusal(Reason.TOO_LARGE, detail)


def within_limits(
    state: RouterState, letter: Letter, found: Route, handling: str | None = None
) -> Route | Refusal:
    limits, message = state.config.limits, letter.message
    if refusal := too_wide(state.directory, found, ask=letter.ask or letter.starts):
        return refusal
    if letter.skips_controls:
        return found
    # An ask counts its reply too, or the work would be done and the reply refused.
    hops = message.hops + letter.ask
    if limits.hops is not None and hops > limits.hops:
        what = "Its reply" if letter.ask else "This"
        detail = f"{what} would be hop {hops} of its thread; the limit is {limits.hops}."
        return Refusal(Reason.HOP_LIMIT, f"{detail} {_STOP_HERE}")
    if letter.wakes and found.recipients != (OPERATOR,):
        turns = 1 if found.pooled else len(found.recipients)
        if refusal := over_thread_limit(state, letter, turns + letter.ask):
            return refusal
    if letter.gist and (refusal := _repeated(state, letter)):
        return refusal
    if (letter.blocks or message.question) and state.asks:
        waiting = [alias for alias in found.recipients if state.asks_of.get(alias)]
        cycles = {
            a: cycle
            for a in waiting
            if (cycle := asks.cycle(state, message.sender, handling, a, message.thread))
        }
        if len(cycles) == len(found.recipients):
            return cycles[found.recipients[0]]
        if cycles:
            return evolve(found, recipients=tuple(a for a in found.recipients if a not in cycles))
    return found


def over_thread_limit(state: RouterState, letter: Letter, turns: int) -> Refusal | None:
    most, message = state.config.limits.thread_turns, letter.message
    turns += state.usage.thread_turns(message.thread)
    if most is None or turns <= most:
        return None
    advice = _STOP_HERE if message.hops else "Wake fewer sessions, or have thread_turns raised."
    detail = f"This would take its thread to {turns} turns; the limit is {most}. {advice}"
    return Refusal(Reason.THREAD_LIMIT, detail)


def _repeated(state: RouterState, letter: Letter) -> Refusal | None:
    """Refuse a send that would begin one more round of a cycle of causes than the limit allows."""
    rounds = state.config.limits.repeats
    if rounds is None:
        return None
    gists, id = [letter.gist], letter.cause or letter.led_by
    while len(gists) <= rounds * _LONGEST_CYCLE:
        sent = state.sent(id)
        if sent is None or sent.job != letter.message.job:
            break
        gists.append(sent.gist)
        id = sent.cause or sent.led_by
    if gists.count(letter.gist) <= rounds:
        return None
    for length in range(1, (len(gists) - 1) // rounds + 1):
        span = gists[: rounds * length + 1]
        if gists[length] == letter.gist and None not in span and span[length:] == span[:-length]:
            detail = (
                f"The same {length} messages have gone round {rounds} times in this job, and this "
                "would start them again. Say something new, answer the job, or stop here."
            )
            return Refusal(Reason.REPEAT, detail)
    return None
