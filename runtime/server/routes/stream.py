"""`GET /api/stream`: a job's stream for the operator, as server-sent events."""

from collections.abc import AsyncIterator
from contextlib import aclosing

import anyio
from attrs import frozen
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from callboard.actors.errors import CallboardError
from callboard.actors.outcomes import Update
from callboard.api.job import AsyncJob, stream_in_batches
from callboard.api.runtime import AsyncRuntime
from callboard.server.project.tokens import Tokens

from ..http.errors import refusal_of
from ..http.long_polls import AuthedRequest, Polls, authed_request
from ..http.params import query_numbers
from ..http.stream_events import END, KEEP_ALIVE, StreamEvents, event
from .operator import job_json

KEEP_ALIVE_SECONDS = 15.0
_LAST_EVENT_SECONDS = 1.0  # for a client that has stopped reading
_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (b"x-accel-buffering", b"no"),  # or nginx holds the events back
]


@frozen
class StreamRoute:
    _board: AsyncRuntime
    _tokens: Tokens
    _polls: Polls

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        query_numbers(request, "id")
        job = await self._board.job(request.query_params["id"])
        if (last_id := request.headers.get("last-event-id")) == END:
            return await Response(status_code=204)(scope, receive, send)  # an EventSource stops
        call, events = authed_request(request), StreamEvents(last_id)
        async with aclosing(stream_in_batches(job, KEEP_ALIVE_SECONDS)) as batches:
            # Read before the status is sent, so that a refusal has its own.
            so_far: list[Update] = await self._polls.run(call, anext(batches, []))
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            last = b""
            try:
                if request.method != "HEAD":
                    sending = self._send_all(call, events, send, job, so_far, batches)
                    last = await self._polls.run(call, sending)
            except CallboardError as error:
                refused = refusal_of(error)
                last = event("refused", {"error": refused.reason, "detail": str(refused)})
        with anyio.move_on_after(_LAST_EVENT_SECONDS):
            await send({"type": "http.response.body", "body": last})
        return None

    async def _send_all(
        self,
        call: AuthedRequest,
        events: StreamEvents,
        send: Send,
        job: AsyncJob,
        so_far: list[Update],
        batches: AsyncIterator[list[Update]],
    ) -> bytes:
        """Returns the last event."""
        updates: list[Update] | None = events.unsent(so_far)
        while updates is not None:
            self._tokens.check_hash(call.token.hash)  # it may have expired
            body = events.encode(updates) or KEEP_ALIVE
            await send({"type": "http.response.body", "body": body, "more_body": True})
            updates = await anext(batches, None)
        return event(END, await job_json(job), END)
