"""What operations need from the other nodes of a board. `cluster/` implements it."""

from typing import Protocol, TypeVar

from callboard.actors.errors import NotFound
from callboard.actors.outcomes import Node, Outcome
from callboard.core.engine.effects import Operation
from callboard.core.engine.timers import Deadline

_T = TypeVar("_T")


class Network(Protocol):
    def look_up(self, to: str) -> Operation[None]:
        """Learn of a recipient that has only just joined on another node."""

    def wait_for_verdicts(self, outcome: Outcome) -> Operation[Outcome]:
        """Wait for pending deliveries. Call it under the send's lock, or a verdict may be lost."""

    def stop_waiting(self, outcome: Outcome) -> None:
        """Under the lock, in place of running what `wait_for_verdicts` gave."""

    def note_role(self, kept: int | None = None) -> None:
        """Under the lock: this process's role has changed, or it has lost records after `kept`."""

    def with_alias_claimed(self, alias: str, join: Operation[_T]) -> Operation[_T]:
        """Run `join` once the alias is this node's, and give the alias back if that fails."""

    def wait_for_card_published(self, alias: str) -> Operation[None]:
        """Wait until other nodes can see the latest change to a session."""

    def evict(self, alias: str) -> Operation[None]:
        """Free an alias that has no session on this node."""

    def nodes(self) -> list[Node]:
        """Call it under the lock."""

    def drain(self, deadline: Deadline) -> Operation[None]:
        """Give pending sends a last chance. Those left go out when the log is next opened."""

    def wait_closed(self) -> Operation[None]:
        """Wait for the disconnection that stopping the engine has begun."""


class NoNetwork:
    """A board on a single node."""

    def look_up(self, to: str) -> Operation[None]:
        yield from ()

    def wait_for_verdicts(self, outcome: Outcome) -> Operation[Outcome]:
        yield from ()
        return outcome

    def stop_waiting(self, outcome: Outcome) -> None:
        pass

    def note_role(self, kept: int | None = None) -> None:
        pass

    def with_alias_claimed(self, alias: str, join: Operation[_T]) -> Operation[_T]:
        return join

    def wait_for_card_published(self, alias: str) -> Operation[None]:
        yield from ()

    def evict(self, alias: str) -> Operation[None]:
        raise NotFound(f"no session has the alias {alias!r}: check it, or have it join")

    def nodes(self) -> list[Node]:
        return []

    def drain(self, deadline: Deadline) -> Operation[None]:
        yield from ()

    def wait_closed(self) -> Operation[None]:
        yield from ()
