"""What the router remembers of recent sends: enough to follow a thread, without the bodies."""

from collections import OrderedDict
from typing import Any

from attrs import define

from ..messages import Letter
from ..outcomes import Outcome


@define
class Memo:
    sender: str
    thread: str
    hops: int
    starter: str
    had: tuple[str, ...]  # the recipients that took it
    digest: str
    group: str | None = None
    origin: str | None = None
    cause: str | None = None
    mode: str = "followup"
    answer: bool = False
    root: str | None = None
    ask_key: str | None = None
    answered_by: tuple[str, ...] = ()
    reported: tuple[str, ...] = ()  # recipients whose refused answer the sender has heard of
    relayed_to: tuple[str, ...] = ()
    node: str | None = None

    @classmethod
    def of(cls, letter: Letter, had: tuple[str, ...]) -> "Memo":
        message = letter.message
        return cls(
            message.sender,
            message.thread,
            message.hops,
            letter.starter,
            had,
            letter.digest,
            letter.group,
            message.origin,
            letter.cause,
            message.mode,
            letter.answer,
            letter.root,
            letter.key if letter.ask else None,
            node=letter.node,
        )


@define
class UsedKey:
    digest: str
    outcome: Outcome
    reply: Letter | None = None
    failure: str | None = None  # its ask kept killing the process, and the asker has yet to hear
    notice: str | None = None  # the id of the notice that says so


@define
class OpenAsk:
    asker: str
    recipient: str
    digest: str
    blocks: bool
    key: str | None
    started: bool = False
    reply_held: bool = False


def key_name(alias: str, key: str) -> str:
    return f"{alias} {key}"


def trim(table: OrderedDict[str, Any], most: int | None) -> None:
    """Forget the oldest entries."""
    while most is not None and len(table) > most:
        table.popitem(last=False)
