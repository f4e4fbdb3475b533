"""The console's own routes. Its actions go to the operator's JSON API."""

import asyncio
from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from callboard.actors.names import alias_of
from callboard.api.served import ServedBoard
from callboard.history.report.accounts import JobFilter
from callboard.history.report.follow import Feed
from callboard.history.report.inbox import Endings
from callboard.history.report.page import console_page
from callboard.history.report.withdrawals import withdrawal

from ..config_status import ConfigStatus
from ..http.errors import HttpError
from ..http.long_polls import Polls, authed_request
from ..http.params import query_numbers

_LOOK_SECONDS = 0.1
_PRIVATE = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Console:
    def __init__(self, board: ServedBoard, config: ConfigStatus, polls: Polls) -> None:
        self._feed = Feed(board.log, board.now) if board.log else None
        self._board = board
        self._endings = Endings()  # where there is no log to look them up in
        if not board.log:
            board.watch(self._endings.note)
        self._config = config
        self._polls = polls
        self._html, policy = console_page()
        self._headers = _PRIVATE | {"Content-Security-Policy": f"{policy}; frame-ancestors 'none'"}

    def lookups(self) -> dict[str, Callable[[Request], Awaitable[Response]]]:
        """What the page asks for beside its updates, by the name under `/api/console/`."""
        return {
            "message": self.message,
            "diff": self.diff,
            "answer": self.answer,
            "withdrawal": self.withdrawal,
            "unsent": self.unsent,
        }

    async def page(self, request: Request) -> Response:
        """It holds nothing of the board, so anyone may have it."""
        return HTMLResponse(self._html, headers=self._headers)

    async def update(self, request: Request) -> Response:
        if self._feed is None:
            raise HttpError(409, "no_log", "the console reads the board's log: open it with log=")
        names = [name for name in ("account", "conversation") if name in request.query_params]
        query = query_numbers(request, *names, run=0, after=0, stale_at=0, config=0, wait=0)
        only = JobFilter(**{name: request.query_params[name] for name in names})
        run, after = int(query["run"]), int(query["after"])
        # Another process's page is as fresh as this one's. Only a whole update can follow it.
        is_from_other = run and self._board.process and after <= self._board.last_committed()
        if run == self._feed.run or is_from_other:
            change = _wait_until(lambda: self._is_outdated(query), query["wait"])
            if not await self._polls.run(authed_request(request), change):
                return Response(status_code=204, headers=_PRIVATE)
        status = self._config
        file = status.path and str(status.path)
        config = {"file": file, "problem": status.problem, "version": status.version}
        text = await asyncio.to_thread(self._feed.update, run, after, {"config": config}, only)
        return Response(text, media_type="application/json", headers=_PRIVATE)

    async def message(self, request: Request) -> Response:
        """The whole of a message that an update had to cut."""
        return await self._fetch(request, Feed.whole_message)

    async def diff(self, request: Request) -> Response:
        """More of a job's diff than an update has."""
        return await self._fetch(request, Feed.longer_diff)

    async def answer(self, request: Request) -> Response:
        """How a question that no longer waits had ended."""
        id = request.query_params.get("id", "")
        if not self._feed and (ending := self._board.read(lambda _: self._endings.of(id))):
            return JSONResponse(ending, headers=_PRIVATE)
        return await self._fetch(request, lambda feed, id, _: feed.closed_question(id))

    async def withdrawal(self, request: Request) -> Response:
        """From the board itself, as a runaway is well ahead of the page's last update."""
        sender = alias_of(request.query_params.get("sender", ""))
        found = await self._board.query(lambda view: withdrawal(view, sender))
        return JSONResponse(found, headers=_PRIVATE)

    async def unsent(self, request: Request) -> Response:
        """By paused sender, how many sends wait to go out."""
        found = await self._board.query(lambda view: view.unsent_by_paused())
        return JSONResponse(found, headers=_PRIVATE)

    async def _fetch(
        self, request: Request, read: Callable[[Feed, str, int], str | None]
    ) -> Response:
        step = int(query_numbers(request, "id", step=0)["step"])
        id = request.query_params["id"]
        text = await asyncio.to_thread(read, self._feed, id, step) if self._feed else None
        if not text:
            raise HttpError(404, "not_found", "the log no longer has it there: reload the page")
        return Response(text, media_type="application/json", headers=_PRIVATE)

    async def close(self) -> None:
        if self._feed:
            await asyncio.to_thread(self._feed.close)

    def _is_outdated(self, seen: dict[str, float]) -> bool:
        return (
            self._board.last_committed() > seen["after"]
            or 0 < seen["stale_at"] <= self._board.now()
            or self._config.version != seen["config"]
        )


async def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    """Looking now and then adds nothing to the cost of a command, as a subscriber would."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    while not condition():
        if clock() >= deadline:
            return False
        await asyncio.sleep(_LOOK_SECONDS)
    return True
