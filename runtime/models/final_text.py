"""What a model is told of its final text, and what its sends do to that."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from attrs import evolve

from callboard.actors.messages import OPERATOR, Message, Mode
from callboard.tools.peer_inbox import shown_message

# These are paid for on every turn.
WHO_GETS_IT = "Your final text goes only to those in each message's final_text_reaches, if any."
HOW_TO_ANSWER = (
    f"{WHO_GETS_IT} Do not also peer_send it: a peer that your last tool call wrote to may get "
    "only that. Anyone else needs peer_send. To ask a peer or the operator, set question=true. "
    "After asking or delegating, end your turn: replies come as your next prompt, and your last "
    "final text on a task is the one that counts."
)


def shown_mail(mail: Iterable[Message], reaches: Mapping[str, list[str]]) -> list[dict[str, Any]]:
    """Each message after its notes. `reaches` is by id."""
    return [
        shown_message(
            _said_once(each),
            **({"final_text_reaches": reaches[each.id]} if each is message else {}),
        )
        for message in mail
        for each in (*message.notes, message)
    ]


def _said_once(message: Message) -> Message:
    """A structured output is both its answer's body and its data."""
    with suppress(ValueError, RecursionError):
        if message.data is not None and json.loads(message.body) == message.data:
            return evolve(message, data=None)
    return message


class Sends:
    """Follows a turn's tool calls, to tell for which peers a send stands for the final text."""

    def __init__(self) -> None:
        self._latest: frozenset[str] = frozenset()
        self._has_asked = False

    @property
    def wrote_to(self) -> frozenset[str]:
        """Nobody after a question: the text must be kept, for the one after the reply to renew."""
        return frozenset() if self._has_asked else self._latest

    def note_call(self) -> None:
        self._latest = frozenset()

    def note_result(self, arguments: Mapping[str, Any], result: Mapping[str, Any]) -> None:
        took = {a for a, v in result.get("recipients", {}).items() if v["status"] != "refused"}
        self._has_asked |= bool(took and (arguments.get("question") or result.get("question")))
        wakes = arguments.get("mode") != Mode.CONTEXT
        self._latest = frozenset(took - {OPERATOR} if wakes else ())

    def note_mail(self, mail: Iterable[Message]) -> None:
        """What the turn wrote to these senders before is no answer to this."""
        self._latest -= {message.sender for message in mail}
