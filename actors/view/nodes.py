"""Reading this node's place in a cluster, and its sends to the other nodes."""

from collections.abc import Iterator

from .. import events as ev
from .base import BaseView


class NodesView(BaseView):
    @property
    def identity(self) -> ev.Enlisted | None:
        """Set if this is a node of a cluster."""
        return self._router.remote.identity

    def is_unused(self) -> bool:
        return not (self._directory.members or self._router.recent_sends)

    def pending_counts(self) -> dict[str, int]:
        """For each node that has ever been sent to, the sends that have no verdict yet."""
        return {node: len(queue.pending) for node, queue in self._router.remote.outgoing.items()}

    def pending(self, node: str) -> Iterator[ev.Forwarded]:
        return iter(self._router.remote.queue_for(node).pending.values())

    def find_pending(self, node: str, seq: int) -> ev.Forwarded | None:
        return self._router.remote.queue_for(node).pending.get(str(seq))

    def last_forwarded(self, node: str) -> int:
        return self._router.remote.queue_for(node).last
