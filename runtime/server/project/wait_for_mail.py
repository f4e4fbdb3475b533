"""Waiting for an agent's unread mail, from a command on the server's machine."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait as wait_for
from contextlib import contextmanager

from attrs import frozen

from .client import Client, NoServer, ServerRefused, find_server
from .home import Home
from .tokens import Kind, TokenStore

POLL_SECONDS = 50
_RETRY_SECONDS = 0.25
# A token expires in the middle of a poll if the machine sleeps.
_RETRIED = ("too_many_requests", "too_many_connections", "expired")


@frozen
class Unread:
    senders: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    unacknowledged: tuple[str, ...] = ()  # the ids of waking mail that has been read

    @property
    def count(self) -> int:
        return len(self.ids)


def require_board(home: Home) -> None:
    """Where no server has ever run, the folder is more likely the wrong one."""
    if home.last_server() is None:
        find_server(home)


@contextmanager
def hook_client(home: Home, alias: str) -> Iterator[Client]:
    """A token for each request: hooks get killed, and a lasting one would be left behind."""
    find_server(home)
    with TokenStore(home).temporary(alias, Kind.WAIT) as secret:
        yield Client(home, secret)


def polls(home: Home, alias: str, deadline: float) -> Iterator[Unread | None]:
    """Each poll's answer, or `None` while the server is away. The first does not wait."""
    require_board(home)
    wait = 0.0
    while True:
        yield (unread := poll(home, alias, wait))
        if unread is None:
            time.sleep(_RETRY_SECONDS)
        if (wait := min(deadline - time.monotonic(), POLL_SECONDS)) <= 0:
            return


def poll(
    home: Home, alias: str, wait: float, meanwhile: Callable[[], None] = lambda: None
) -> Unread | None:
    """`meanwhile` is called a few times a second, and may raise to abandon the poll."""
    try:
        with (
            hook_client(home, alias) as client,
            client.in_background("GET", f"/api/wait?wait={wait:f}", None, timeout=70) as pending,
        ):
            while not wait_for([pending], _RETRY_SECONDS).done:
                meanwhile()
            answer = pending.result()
    except NoServer:
        return None
    except ServerRefused as error:
        if error.reason not in _RETRIED:
            raise
        return None
    return Unread(tuple(answer["senders"]), tuple(answer["ids"]), tuple(answer["unacknowledged"]))


def wake_line(alias: str, count: int) -> str:
    """A model takes this for its user's words, so no peer chooses any of it, not even a name."""
    messages = "message" if count == 1 else "messages"
    return f"callboard: {alias} has {count} unread {messages}. Read with peer_inbox."
