"""What an agent's own programs call beside `/mcp`: waiting for mail, and staying online."""

from attrs import frozen
from starlette.requests import Request
from starlette.responses import JSONResponse

from callboard.actors.errors import BadArgument, NotFound
from callboard.actors.names import listed

from ..host import arguments
from ..host.runtime import AsyncRuntime
from . import inside
from .attendance import Attendance
from .calls import LONGEST_WAIT, Polls, call_of
from .requests import groups_in, json_fields, query_numbers
from .tokens import Kind


@frozen
class AgentApi:
    _board: AsyncRuntime
    _attendance: Attendance
    _polls: Polls

    async def wait(self, request: Request) -> JSONResponse:
        call, wait = call_of(request), query_numbers(request, wait=LONGEST_WAIT)["wait"]
        alias = call.token.alias
        if call.token.kind is Kind.WAIT and inside.card_of(self._board, alias) is None:
            aliases = listed(peer.alias for peer in await self._board.peers())
            raise NotFound(f"no session has the alias {alias!r}. The board has: {aliases}")
        seat = await self._attendance.arrive(call.token)
        try:
            poll = inside.unread(self._board, seat.session, wait)
            unread = await self._polls.run(call, poll)
        finally:
            self._attendance.depart(seat)
        return JSONResponse(
            {
                "alias": alias,
                "count": len(unread),
                "ids": [message.id for message in unread],
                "senders": list(dict.fromkeys(message.sender for message in unread)),
            }
        )

    async def presence(self, request: Request) -> JSONResponse:
        token = call_of(request).token
        fields = await json_fields(request, optional=("groups", "online"))
        online = arguments.flag("online", fields.get("online", True))
        groups = groups_in(fields)
        if groups and not online:
            raise BadArgument("add groups and go offline in separate requests")
        if groups:
            await self._attendance.enrol(token.alias, groups)
        if online:
            self._attendance.depart(await self._attendance.arrive(token))
        else:
            await self._attendance.dismiss([token.alias])
        card = inside.card_of(self._board, token.alias)
        return JSONResponse(
            {
                "alias": token.alias,
                "online": online,
                "groups": card.groups if card else [],
                "lease_seconds": self._attendance.lease,
            }
        )
