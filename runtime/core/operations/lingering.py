"""Calls whose message has been taken from them, but whose code may still be running.

Python cannot stop a thread, and a task may outlive its handler. A step of such a call still records
its result, and the message is not handed over again meanwhile, or that step would be made twice.
"""

from callboard.actors.messages import Reason
from callboard.actors.outcomes import Refusal

from .live_session import HandlerCall


class LingeringCalls:
    """Its methods are called under the engine's lock."""

    def __init__(self) -> None:
        self._calls: dict[str, dict[str, HandlerCall]] = {}  # by alias, and then message

    def add(self, alias: str, call: HandlerCall) -> None:
        self._calls.setdefault(alias, {})[call.id] = call

    def has(self, alias: str, call: HandlerCall) -> bool:
        return self._calls.get(alias, {}).get(call.id) is call

    def in_a_step(self, alias: str) -> list[str]:
        """The ids of the messages that must wait."""
        if alias not in self._calls:
            return []
        calls = self._calls[alias].values()
        return [id for call in calls if call.open_once for id in (call.id, *call.joined)]

    def remove(self, alias: str, id: str) -> HandlerCall | None:
        call = self._calls[alias].pop(id, None) if alias in self._calls else None
        if call and not self._calls[alias]:
            del self._calls[alias]
        return call

    def supersede(self, alias: str, id: str) -> None:
        """The message is handed over again, so its earlier call is to do nothing more."""
        if call := self.remove(alias, id):
            call.ended_job = call.ended_job or Refusal(
                Reason.TIMEOUT, "its message is being retried"
            )

    def take_all(self) -> list[HandlerCall]:
        calls, self._calls = self._calls, {}
        return [call for of_one in calls.values() for call in of_one.values()]

    def forget(self, alias: str) -> None:
        self._calls.pop(alias, None)
