"""Waiting for an agent's unread mail, and what makes that safe as a client's wake-up hook."""

import json
import os
import time
from collections.abc import Iterator

from attrs import frozen

from .client import Client, NoServer, ServerRefused, find_server
from .home import Home
from .tokens import Kind, TokenStore

MOST_WAKES = 3  # for the same unread mail
_POLL_SECONDS = 50
_RETRY_SECONDS = 0.25
_IGNORED_SECONDS = 5


@frozen
class Unread:
    senders: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()

    @property
    def count(self) -> int:
        return len(self.ids)


def polls(home: Home, alias: str, deadline: float) -> Iterator[Unread | None]:
    """Each poll's answer, or `None` while the server is away. The first does not wait."""
    if home.last_server() is None:
        find_server(home)  # none has ever run here, so this is more likely the wrong folder
    wait = 0.0
    while True:
        yield (unread := _poll(home, alias, wait))
        if unread is None:
            time.sleep(_RETRY_SECONDS)
        if (wait := min(deadline - time.monotonic(), _POLL_SECONDS)) <= 0:
            return


def _poll(home: Home, alias: str, wait: float) -> Unread | None:
    try:
        find_server(home)
        # A token for each poll: hooks get killed, and a lasting one would be left behind.
        with TokenStore(home).temporary(alias, Kind.WAIT) as secret:
            answer = Client(home, secret).get("/api/wait", {"wait": wait})
    except NoServer:
        return None
    except ServerRefused as error:
        if error.reason not in ("too_many_requests", "expired"):  # expired: the machine slept
            raise
        return None
    return Unread(tuple(answer["senders"]), tuple(answer["ids"]))


class Wakes:
    """An alias's record, in the state folder, of its latest hook and the wake-ups it ignored."""

    def __init__(self, home: Home, alias: str) -> None:
        self._owner = home.path / f"hook-{alias}.pid"
        self._ignored = home.path / f"hook-{alias}.wakes"

    def take_over(self) -> None:
        self._owner.write_text(str(os.getpid()))

    def is_mine(self) -> bool:
        return self._owner.read_text() == str(os.getpid())

    def spend(self, unread: Unread) -> bool:
        """Count a wake-up for this mail, unless it has had its share."""
        line = json.dumps(unread.ids)
        with self._ignored.open("a+") as file:
            file.seek(0)
            if (times := file.read().splitlines().count(line)) >= MOST_WAKES:
                return False
            file.truncate(0)
            file.write(f"{line}\n" * (times + 1))
        return True

    def forget(self) -> None:
        """The agent has read its mail."""
        self._ignored.unlink(missing_ok=True)


def mail_to_wake_for(home: Home, alias: str, deadline: float) -> Unread:
    """A client runs its hook after every turn, and each wake-up costs a turn.

    So only the latest hook counts, and a model that cannot read its mail is not woken for ever.
    """
    wakes, client = Wakes(home, alias), os.getppid()
    for number, unread in enumerate(polls(home, alias, deadline)):
        if number == 0:
            wakes.take_over()
        if not wakes.is_mine() or os.getppid() != client:
            break
        if unread is None:
            continue
        if not unread.count:
            wakes.forget()
        elif wakes.spend(unread):
            return unread
        else:
            time.sleep(max(0, min(_IGNORED_SECONDS, deadline - time.monotonic())))
    return Unread()
