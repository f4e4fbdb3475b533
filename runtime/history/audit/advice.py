"""What each kind of waste is, and what to change. `{who}` sent it, and `{to}` is its address."""

from collections.abc import Callable

from callboard.actors.names import listed

from ..describe import counted
from .mail import PEOPLE
from .totals import Tally

_SILENCE = "a handler returns None, and a prompt says to end the turn without a message"
_FOR_PEOPLE = "Each message from a person costs a turn too: send one only with something new in it."
_TEXTS = {
    "loop": (
        "{who} went round a loop: {messages} after its first round.",
        "Have {who} stop when a reply says nothing new: " + _SILENCE + ".",
    ),
    "repeat": (
        "{who} sent {to} {messages} that said the same as an earlier one.",
        "Have {who} send it once and wait for the answer with `ask`, and change its request if "
        "the answer is no use. If it retries, give the send a `key`, so that it is delivered once.",
    ),
    "blank": (
        "{who} sent {messages} with no content.",
        "Have {who} send nothing when it has nothing to say: " + _SILENCE + ".",
    ),
    "stop_word": (
        "{who} sent {messages} with only a stop word.",
        "Have {who} put the stop word at the end of its answer, and end the run at the first one.",
    ),
    "idle": (
        "{who} sent {messages} only to say that it is idle.",
        'Have {who} send its status with mode="context", which wakes nobody. '
        "`peer_list` already shows who is idle.",
    ),
    "thanks": (
        "{who} sent {messages} with only thanks or a goodbye.",
        "Have {who} leave out thanks: " + _SILENCE + ".",
    ),
    "acknowledgement": (
        "{who} sent {messages} with only an acknowledgement that nobody asked for.",
        'Have {who} reply only with a result, or acknowledge with mode="context", '
        "which wakes nobody.",
    ),
    "after_answer": (
        "{who} sent {messages} with nothing new after the answer.",
        "End the run at the answer: cancel the job once `result()` returns, or make the answer "
        "the chat's stop condition.",
    ),
    "unanswered_broadcast": (
        "{who} sent {to} {messages} that no recipient answered or acted on.",
        'Have {who} send such news with mode="context", which wakes nobody and is read with the '
        "next task, or send it only to the session that must act.",
    ),
}


def summary_and_advice(tally: Tally, name: Callable[[str], str]) -> tuple[str, str]:
    senders = [name(alias) for alias in tally.senders]
    summary, advice = (
        text.format(
            who=" and ".join(senders) if len(senders) == 2 else listed(senders),
            to=name(tally.to),
            messages=counted(tally.count, "message"),
        )
        for text in _TEXTS[tally.waste.variety]
    )
    return summary, _FOR_PEOPLE if PEOPLE.issuperset(tally.senders) else advice
