"""What of the board a model may be shown, which depends on the message that it is working on.

In a job with an account, nothing may tell it of another account: not the name of a session or a
group that is that account's, nor its mail, nor a count that its work has moved.
"""

import re
from collections.abc import Callable, Iterable
from typing import Self, TypeVar

from attrs import evolve, frozen

from callboard.actors.messages import CALLBOARD, Message, conversation_id
from callboard.actors.outcomes import Pin
from callboard.actors.view import BoardView, Mail
from callboard.core.engine.effects import Operation
from callboard.core.operations import agent
from callboard.core.operations.session import SessionOperations

_T = TypeVar("_T")
_WORD = re.compile(r"[\w-]+")
_UNNAMED = "another session"


@frozen
class Sight:
    """Make and use it under the lock."""

    view: BoardView
    alias: str
    account: str | None = None
    audience: str = ""  # a `conversation_id`

    @classmethod
    def of(cls, session: SessionOperations) -> Self:
        view, message = session.engine.view, agent.working_on(session)
        if message is None:
            return cls(view, session.alias)
        audience = conversation_id(message.account, message.conversation)
        return cls(view, session.alias, message.account, audience)

    def sees(self, alias: str) -> bool:
        return alias == self.alias or not self.view.is_hidden_from(self.account, alias)

    def peers(self, aliases: Iterable[str]) -> list[str]:
        return list(filter(self.sees, aliases))

    def members_of(self, group: str) -> list[str]:
        return self.peers(self.view.members_of(group)) if self._sees_group(group) else []

    def groups(self, names: Iterable[str]) -> list[str]:
        return list(filter(self._sees_group, names))

    def _sees_group(self, name: str) -> bool:
        if self.account is None or name in self.view.groups_of(self.alias):
            return True
        members = self.view.members_of(name)
        return bool(members) and all(map(self.sees, members))

    def pins(self) -> list[Pin]:
        return [pin for pin in self.view.pins(self.alias) if self.sees(pin.sender)]

    def mail(self, mail: Iterable[Mail]) -> list[Mail]:
        return [
            each
            for each in mail
            if self._may_read(each.letter.audience)
            and (each.message.account or self.sees(each.message.sender))
        ]

    def shown(self, message: Message) -> Message:
        """A notice may be about any session, such as a member of a group that did not take mail."""
        if self.account is None:
            return message
        message = evolve(message, notes=tuple(map(self.shown, message.notes)))
        if message.sender != CALLBOARD:
            return message
        data = message.data
        if isinstance(data, dict) and not self.sees(data.get("alias", self.alias)):
            data = {name: value for name, value in data.items() if name != "alias"}
        return evolve(message, body=self._without_hidden(message.body), data=data)

    def _without_hidden(self, text: str) -> str:
        return _WORD.sub(lambda word: word[0] if self.sees(word[0]) else _UNNAMED, text)

    def knows(self, id: str) -> bool:
        """False for a message of another account or conversation."""
        lineage = self.view.lineage(self.alias, id)
        return self._may_read(conversation_id(lineage.account, lineage.conversation))

    def count_mail(self, *, readable: bool = False) -> int:
        view, alias = self.view, self.alias
        if self.audience:
            return len(self.mail(view.mail(alias, readable=readable)))
        status = view.session(alias)
        return view.count_readable(alias) if readable or not status else status.waiting

    def _may_read(self, audience: str) -> bool:
        return not self.audience or audience in ("", self.audience)


def look(session: SessionOperations, read: Callable[[Sight], _T]) -> Operation[_T]:
    return agent.query(session, lambda _: read(Sight.of(session)))
