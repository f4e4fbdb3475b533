"""A message that woke several sessions, none of which did anything about it."""

from .mail import Mail, Recent, Waste

_MOST_PENDING = 50


class Broadcasts:
    def __init__(self) -> None:
        self._pending: Recent[str, list[Mail]] = Recent()  # by alias, since it last did something

    def delivered(self, mail: Mail, alias: str) -> None:
        if mail.to.startswith("#"):
            self._pending.put(alias, [*self._pending.get(alias, [])[-_MOST_PENDING:], mail])

    def sent(self, mail: Mail) -> None:
        """One send may deal with several broadcasts, and has one cause at most."""
        if mail.idle:
            return
        if mail.prompt:
            mail.prompt.acted_on = True
        if not mail.names_cause:
            for each in self._pending.pop(mail.sender, ()):
                each.acted_on |= mail.to in (each.to, each.sender)

    def worked(self, alias: str) -> None:
        """It ran a tool, changed its state or wrote a note."""
        for each in self._pending.pop(alias, ()):
            each.acted_on = True


def judge(mail: Mail, *, may_be_in_hand: bool) -> None:
    """Call it once nothing more can follow from the message."""
    if mail.waste or mail.acted_on or len(mail.spent) < 2 or (may_be_in_hand and not mail.read):
        return
    if mail.by_person:
        return
    if mail.prompt and mail.prompt.to == mail.to:  # an answer in a group chat needs none itself
        return
    mail.waste = Waste("unanswered_broadcast", "unanswered_broadcast", (mail.sender, mail.to))
