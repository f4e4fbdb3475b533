"""Runtimes that share one log. Each has its own connections, as another process would."""

import contextlib

import pytest
from databases import Proxy
from hosting import eventually

from callboard import CallboardError, Runtime, replay
from callboard.core.standby import election


class Processes:
    def __init__(self, postgres, stack):
        self.schema = postgres.new_schema()
        self.url = postgres.url(self.schema)
        self._postgres, self._stack = postgres, stack

    def open(self, config=None, *, url=None, **options):
        board = Runtime(config, log=url or self.url, **options)
        self._stack.callback(self._close, board)
        return board

    def behind_proxy(self, config=None, **options):
        proxy = self._stack.enter_context(contextlib.closing(Proxy(self._postgres.port)))
        board = self.open(config, url=self._postgres.url(self.schema, port=proxy.port), **options)
        self._stack.callback(proxy.cut)
        return board, proxy

    def sql(self, query, *values):
        return self._postgres.sql(query, *values, schema=self.schema)

    def until_with_handlers(self, count):
        """So that the active process, which looks at once, knows of them too."""
        query = "SELECT count(*) FROM processes WHERE has_handlers"
        eventually(lambda: self.sql(query) == [(count,)])

    @staticmethod
    def _close(board):
        with contextlib.suppress(CallboardError):
            board.close(0)


@pytest.fixture
def processes(postgres):
    """When the test ends, its log must replay with no difference."""
    with contextlib.ExitStack() as stack:
        yield (made := Processes(postgres, stack))
    if made.sql("SELECT to_regclass('records')") != [(None,)]:
        assert not replay(made.url).differences


@pytest.fixture
def quick_elections(monkeypatch):
    """A process without its connection is replaced sooner. One with it keeps its 15 seconds."""
    for name in ("BEAT_SECONDS", "DEAD_SECONDS", "SURE_SECONDS", "_GRACE_TO_TAKE_OVER"):
        monkeypatch.setattr(election, name, getattr(election, name) / 4)
