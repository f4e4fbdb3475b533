"""What each kind of waste is, and what to change. `{who}` sent it, and `{to}` is its address."""

from collections.abc import Callable, Iterable

from callboard.actors.names import listed

from ..describe import counted
from .totals import CallTally, Tally

_SILENCE = "a handler returns None, and a prompt says to end the turn without a message"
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
_MISSED = "{who} paid again for {tokens} tokens of context in {calls}, "
_CALL_TEXTS = {
    "pause": (
        _MISSED + "after a pause of more than the cache's five minutes.",
        "A one-hour cache would have kept it, though each write to that costs more. Or answer "
        "questions and permissions within five minutes, and keep each command shorter than that.",
    ),
    "long_pause": (
        _MISSED + "after a pause of more than an hour.",
        "Even a one-hour cache would have gone. Compact the conversation before a long break, "
        "or start a new one after it.",
    ),
    "model": (
        _MISSED + "after a change of model.",
        "Each model has its own cache. Keep one model for a conversation, and give work for "
        "another to a subagent or a new conversation.",
    ),
    "tier": (
        _MISSED + "after fast mode was turned on or off.",
        "Choose the speed as a conversation starts, and keep it.",
    ),
    "not_written": (
        _MISSED + "because only the start of the prompt is cached.",
        "Mark the latest message for the cache too, as well as the system prompt.",
    ),
    "changed": (
        _MISSED + "where only the start of the prompt still matched the cache.",
        "The log shows no long pause or change of model, so an earlier part of the prompt probably "
        "changed. Only add to a conversation: edit no earlier message, and keep what varies, such "
        "as the time, out of the system prompt.",
    ),
    "unexplained": (
        _MISSED + "for a reason that the log does not show.",
        "Keep the tools, the MCP servers and the system prompt the same throughout a conversation. "
        "If they were, the provider dropped the cache early.",
    ),
    "failed": (
        "{who} made {uses} that failed.",
        "Put what the errors teach, such as the right command or path, in the instructions, and "
        "have {who} change something before it tries again. A test that was meant to fail "
        "counts here too.",
    ),
    "refused": (
        "{who} made {uses} that a person or a rule refused.",
        "Allow the calls that you want beforehand, and name the others in the instructions.",
    ),
    "repeated_tool": (
        "{who} made {uses} that only repeated an earlier one, with nothing changed in between.",
        "Have {who} use the result that it has. If it is waiting for a change, give it a tool "
        "that waits.",
    ),
}
_MOST_NAMED = 3


def summary_and_advice(tally: Tally, name: Callable[[str], str]) -> tuple[str, str]:
    summary, advice = (
        text.format(
            who=_who(map(name, tally.senders)),
            to=name(tally.to),
            messages=counted(tally.count, "message"),
        )
        for text in _TEXTS[tally.waste.variety]
    )
    return summary, advice


def about_calls(tally: CallTally, name: Callable[[str], str]) -> tuple[str, str]:
    """The summary and the advice."""
    names = [name(alias) for alias in tally.aliases]
    who = _who(names) if len(names) <= _MOST_NAMED else f"{names[0]} and other agents"
    tool = next(iter(tally.waste.subject), "other tools")
    summary, advice = (
        text.format(
            who=who,
            tokens=f"{tally.spent.tokens:,}",
            calls=counted(tally.count, "model call"),
            uses=f"{counted(tally.count, 'call')} to {tool}",
        )
        for text in _CALL_TEXTS[tally.waste.variety]
    )
    if tally.waste.kind == "failed_tools" and tally.repeats:
        summary += f" In {tally.repeats:,}, the same call had just failed, and nothing had changed."
    return summary, advice


def _who(names: Iterable[str]) -> str:
    each = list(names)
    return " and ".join(each) if len(each) == 2 else listed(each)
