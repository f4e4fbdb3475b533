"""The work that is under way in each job, and in each thread that has a provisional reply.

An item is named by who has it and by a message's id. It is had by a session, or by one of the
holders below, whose names no alias can have.
"""

from collections.abc import Iterator
from enum import IntEnum

from attrs import Factory, define, field

from .. import events as ev
from ..messages import Letter
from .losses import Loss

DEFERRED = "deferred:"  # a send that is kept for later
ASK = "ask:"  # a question whose asker waits
ANSWER = "answer:"  # a job's first message, until it is answered or a handler starts on it
CHILD = "job:"  # a child job
PENDING = "pending:"  # with a node's name: a send that has no verdict yet
NODE = "node:"  # with a node's name: its part of a job
REMOTE = (
    "remote:"  # with a node's name, a `seq` and any sole recipient: all that a send causes there
)
TURN = "turn:"  # with an alias: a message whose handler may yet reply provisionally
WHOLE_PART = "part:"  # with a job's id, the id of a `NODE` item that no one send stands behind


class Hold(IntEnum):
    NONE = 0  # it goes with its job, but does not keep it open
    WAITING = 1
    IN_HANDLER = 2


@define
class Debts:
    """The sends from other nodes whose effects here are not yet quiet, in one job or thread."""

    owed: dict[str, ev.Owed] = Factory(dict)  # by `key_name(node, seq)`
    via: dict[str, str] = Factory(dict)  # by a message's id, the one of those that it came of


@define
class OpenWork:
    # By scope, which is a job's id or `thread_scope`, and then by the holder, a space and the id.
    scopes: dict[str, dict[str, Hold]] = Factory(dict)
    losses: dict[str, dict[str, Loss]] = Factory(dict)  # by scope, then by a name of their own
    debts: dict[str, Debts] = Factory(dict)  # by scope
    _scope_of: dict[str, str] = field(factory=dict, init=False, eq=False)
    # The scopes that the command in hand may have made quiet.
    touched: dict[str, None] = field(factory=dict, init=False, eq=False)
    # The jobs of conversations. New work touches them too, since it may need its turn.
    watched: set[str] = field(factory=set, init=False, eq=False)
    # The threads that are tracked no longer, unless that command goes on to reply provisionally.
    released: list[str] = field(factory=list, init=False, eq=False)

    def __attrs_post_init__(self) -> None:
        self._scope_of = {item: scope for scope, items in self.scopes.items() for item in items}

    def scope_for(self, job: str | None, thread: str) -> str | None:
        scope = job or thread_scope(thread)
        return scope if scope in self.scopes else None

    def add_for(self, letter: Letter, holder: str, hold: Hold = Hold.WAITING) -> None:
        message = letter.message
        self.add(message.job or thread_scope(message.thread), holder, message.id, hold)

    def add(self, scope: str | None, holder: str, id: str, hold: Hold = Hold.WAITING) -> None:
        if scope is not None and scope in self.scopes:
            item = f"{holder} {id}"
            self.scopes[scope][item], self._scope_of[item] = hold, scope
            if scope in self.watched:
                self.touched[scope] = None

    def scope_of(self, holder: str, id: str) -> str | None:
        return self._scope_of.get(f"{holder} {id}")

    def sent_to(self, scope: str, node: str, seq: int | None = None) -> list[tuple[str, str]]:
        """The items for what this scope's sends, or one of them, cause on another node."""
        start = f"{REMOTE}{node}:" if seq is None else f"{REMOTE}{node}:{seq}:"
        return [item for item in self.items(scope) if item[0].startswith(start)]

    def hold_of(self, holder: str, id: str) -> Hold | None:
        scope = self._scope_of.get(item := f"{holder} {id}")
        return None if scope is None else self.scopes[scope][item]

    def change(self, holder: str, id: str, hold: Hold) -> None:
        if scope := self._scope_of.get(item := f"{holder} {id}"):
            self.scopes[scope][item] = hold
            if not hold:
                self.touched[scope] = None

    def remove(self, holder: str, id: str) -> None:
        if scope := self._scope_of.pop(item := f"{holder} {id}", None):
            del self.scopes[scope][item]
            self.touched[scope] = None

    def items(self, scope: str, least: Hold = Hold.NONE) -> list[tuple[str, str]]:
        """Each as its holder and its id."""
        found = (item.partition(" ") for item, hold in self.scopes[scope].items() if hold >= least)
        return [(holder, id) for holder, _, id in found]

    def with_children(self, job: str, least: Hold = Hold.NONE) -> Iterator[tuple[str, str, str]]:
        """The job, holder and id of each item, in the job and then in its children."""
        jobs = [job]
        for each in jobs:
            for holder, id in self.items(each, least):
                if holder == CHILD:
                    jobs.append(id)
                else:
                    yield each, holder, id

    def close(self, scope: str) -> None:
        for item in self.scopes.pop(scope):
            del self._scope_of[item]
        self.watched.discard(scope)
        self.losses.pop(scope, None)
        self.debts.pop(scope, None)


def recipient_in(holder: str) -> str:
    """The alias that has an item, here or on another node."""
    return holder.rpartition(":")[2] if holder.startswith(REMOTE) else holder


def thread_scope(thread: str) -> str:
    return f"thread:{thread}"
