"""Who is sending fast just now. Refused sends count, since a runaway is soon refused."""

from collections import Counter
from collections.abc import Iterator
from math import floor

from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.commands import Resume
from callboard.actors.messages import CALLBOARD, OPERATOR

WINDOW_SECONDS = 10
_FAST = 20  # sends in the window: twice what the default rate limit lets one recipient take
_SENDS = (ev.Sent, ev.Refused, ev.Deferred)


class SendRates:
    def __init__(self) -> None:
        self._seconds: dict[int, Counter[str]] = {}

    def note(self, record: Record) -> None:
        for event in record.events:
            if isinstance(event, _SENDS) and _is_attempt(event, record):
                second = floor(record.at)
                if second not in self._seconds:
                    self._seconds = dict(self._in_window(record.at)) | {second: Counter()}
                self._seconds[second][event.alias] += 1

    def fast(self, now: float) -> dict[str, int]:
        """The fast senders, with their sends in the window."""
        sends = sum((counts for _, counts in self._in_window(now)), Counter[str]())
        return {alias: count for alias, count in sends.items() if count >= _FAST}

    def _in_window(self, now: float) -> Iterator[tuple[int, Counter[str]]]:
        return (each for each in self._seconds.items() if each[0] > now - WINDOW_SECONDS)


def _is_attempt(event: ev.MailEvent, record: Record) -> bool:
    """An `ask_all` counts once, and mail that was kept back does not count again as it goes."""
    is_own_doing = event.alias == record.command.alias and not isinstance(record.command, Resume)
    return is_own_doing and event.alias not in (CALLBOARD, OPERATOR) and event.letter.part <= 1
