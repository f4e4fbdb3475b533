"""The loops that feed one session's handler, kept so that a new message costs no walk over them."""

from attrs import define

from callboard.core.engine.effects import Cancel
from callboard.core.engine.timers import Countdown

from .live_session import Handler, HandlerCall, SessionHandle


@define(eq=False)
class HandlerLoop:
    """Feeds a session's handler one message at a time, and ends when there is none for it.

    A session has up to `concurrency` of these.
    """

    handle: SessionHandle
    handler: Handler
    peers: "SessionLoops"  # those of its session, with itself until it ends
    number: int  # they are counted as they begin
    cancel: Cancel | None = None  # stops whatever it is doing or waiting for
    call: HandlerCall | None = None  # the one that is running now
    countdown: Countdown | None = None
    timeout: float = 0  # the seconds that it counts down
    cancel_timeout: Cancel | None = None

    def depth(self) -> int:
        """See `effects.Depth`. It is read without the lock."""
        depths = self.peers.depths
        return max((depth for depth in depths if self.number <= depths[depth]), default=0)

    def is_retrying(self) -> bool:
        return self.call is None and self in self.peers.taken


class SessionLoops(dict[HandlerLoop, None]):
    """Oldest first. Its methods are called under the engine's lock."""

    __slots__ = ("_begun", "by_message", "depths", "free", "taken")

    def __init__(self) -> None:
        self.free: set[HandlerLoop] = set()  # those that are about to take a message
        self.by_message: dict[str, HandlerLoop] = {}  # those with a call
        # The message that each waits to try again, or whose halted call has yet to end.
        self.taken: dict[HandlerLoop, str] = {}
        self.depths: dict[int, int] = {}  # the last loop to have each depth
        self._begun = 0

    def begin(self, handle: SessionHandle, handler: Handler) -> HandlerLoop:
        self._begun += 1
        self[loop := HandlerLoop(handle, handler, self, self._begun)] = None
        self.free.add(loop)
        return loop

    def end(self, loop: HandlerLoop) -> None:
        del self[loop]
        self.free.discard(loop)
        self.taken.pop(loop, None)

    def begin_call(self, loop: HandlerLoop, call: HandlerCall) -> None:
        loop.call, self.by_message[call.id] = call, loop
        self.free.discard(loop)

    def end_call(self, loop: HandlerLoop, call: HandlerCall) -> None:
        loop.call = None
        if self.by_message.get(call.id) is loop:
            del self.by_message[call.id]
        if loop in self:
            self.set_free(loop)

    def set_free(self, loop: HandlerLoop) -> None:
        self.free.add(loop)
        self.taken.pop(loop, None)

    def hold(self, loop: HandlerLoop, id: str) -> None:
        """No other loop is to take this message."""
        self.free.discard(loop)
        self.taken[loop] = id

    def deepen(self, depth: int) -> None:
        """Give each loop that there is now at least this depth."""
        self.depths = self.depths | {depth: self._begun}
