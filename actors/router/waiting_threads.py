"""The threads in which a session's handlers wait, so that a new ask need not look at each call."""

from attrs import Factory, define


@define
class WaitingThreads:
    """A call is known by the id of its message."""

    _threads: dict[str, str | None] = Factory(dict)  # by call
    _counts: dict[str | None, int] = Factory(dict)

    def __contains__(self, thread: str) -> bool:
        return thread in self._counts

    def add(self, call: str, thread: str | None) -> None:
        if call not in self._threads:
            self._threads[call] = thread
            self._counts[thread] = self._counts.get(thread, 0) + 1

    def remove(self, call: str) -> None:
        self._counts[thread := self._threads.pop(call)] -= 1
        if not self._counts[thread]:
            del self._counts[thread]
