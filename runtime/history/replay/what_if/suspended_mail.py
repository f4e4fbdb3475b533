"""The mail that waits for its job's turn, an approval or its account's budget, on one side."""

from callboard.actors import events as ev
from callboard.actors.messages import WaitsFor
from callboard.actors.view import BoardView

from .event_queries import Events, departures


class SuspendedMail:
    def __init__(self, view: BoardView) -> None:
        self.reasons: dict[tuple[str, str], WaitsFor] = {}  # by alias and id
        self.note(view.suspended())

    def note(self, events: Events) -> None:
        for event in events:
            if isinstance(event, ev.MailSuspended):
                self.reasons[event.alias, event.id] = event.waits_for
            elif isinstance(event, ev.MailResumed):
                self.reasons.pop((event.alias, event.id), None)
        for mail in departures(events) if self.reasons else ():
            self.reasons.pop(mail, None)
