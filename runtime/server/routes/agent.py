"""What an agent's own programs call beside `/mcp`: waiting for mail, presence and charges."""

import asyncio
from typing import Any

from attrs import frozen
from starlette.requests import Request
from starlette.responses import JSONResponse

from callboard.actors.commands import Charge
from callboard.actors.config import Config
from callboard.actors.errors import AliasTaken, BadArgument, NotFound
from callboard.actors.model_call import COUNTS, ModelCall
from callboard.actors.names import listed
from callboard.actors.view import BoardView
from callboard.api.served import ServedBoard
from callboard.core.base import validation
from callboard.server.project.defaults import MOST_CHARGES
from callboard.server.project.tokens import Kind

from ..http.long_polls import LONGEST_WAIT, Polls, authed_request
from ..http.params import groups_in, json_fields, query_numbers
from ..leases import Leases


@frozen
class AgentApi:
    _board: ServedBoard
    _leases: Leases
    _polls: Polls

    async def wait(self, request: Request) -> JSONResponse:
        call, wait = authed_request(request), query_numbers(request, wait=LONGEST_WAIT)["wait"]
        alias = call.token.alias
        if call.token.kind is Kind.WAIT:
            await self._require(alias)
        lease = await self._leases.acquire(call.token)
        try:
            await self._polls.run(call, self._board.wait_for_unread(lease.session, wait))
            return JSONResponse(await self._board.query(lambda view: _waking_mail(view, alias)))
        finally:
            self._leases.release(lease)

    async def charges(self, request: Request) -> JSONResponse:
        alias = authed_request(request).token.alias
        given = (await json_fields(request, "charges"))["charges"]
        if not isinstance(given, list) or len(given) > MOST_CHARGES:
            raise BadArgument(f"charges must be a list of at most {MOST_CHARGES}")
        config = self._board.view.config
        # Not on the loop, as the price list is slow to load.
        charges = await asyncio.to_thread(lambda: [_charge_in(alias, g, config) for g in given])
        await self._require(alias)
        if alias not in self._board.view.aliases(local=True):
            raise AliasTaken(f"{alias} lives on another node: report its tokens there")
        await self._board.charge(alias, charges)
        return JSONResponse({"ok": True})

    async def presence(self, request: Request) -> JSONResponse:
        token = authed_request(request).token
        fields = await json_fields(request, optional=("groups", "online"))
        online = validation.flag("online", fields.get("online", True))
        groups = groups_in(fields)
        if groups and not online:
            raise BadArgument("add groups and go offline in separate requests")
        if groups:
            await self._leases.enrol(token.alias, groups)
        if online:
            self._leases.release(await self._leases.acquire(token))
        else:
            await self._leases.go_offline(token)
        card = self._board.view.card(token.alias)
        return JSONResponse(
            {
                "alias": token.alias,
                "online": online,
                "groups": card.groups if card else [],
                "lease_seconds": self._leases.seconds,
            }
        )

    async def _require(self, alias: str) -> None:
        if self._board.view.card(alias) is None:
            aliases = await self._board.query(lambda view: listed(sorted(view.aliases())))
            raise NotFound(f"no session has the alias {alias!r}. The board has: {aliases}")


def _waking_mail(view: BoardView, alias: str) -> dict[str, object]:
    unread = [letter.message for letter in view.unread(alias)]
    return {
        "alias": alias,
        "count": len(unread),
        "ids": [message.id for message in unread],
        "senders": list(dict.fromkeys(message.sender for message in unread)),
        "unacknowledged": [m.message.id for m in view.mail(alias) if m.wakes and m.seen],
    }


def _charge_in(alias: str, given: object, config: Config) -> Charge:
    """A `call` is priced here. A total of `tokens` is taken as it is, with its `cost`."""
    names = ("call", "tokens", "cost", "model", "key")
    fields = validation.fields("a charge", given, optional=names)
    cost = validation.amount("cost", fields.get("cost", 0))
    key = validation.label("key", fields.get("key"))
    if "call" not in fields:
        tokens = validation.whole("tokens", fields.get("tokens", 0))
        return Charge(alias, tokens, cost, validation.label("model", fields.get("model")), key=key)
    if "tokens" in fields or "model" in fields:
        raise BadArgument("a charge's call has its tokens and model: leave them out of the charge")
    from callboard.models.charging import charge_for

    reported = cost if "cost" in fields else None
    return charge_for(alias, _call_in(fields["call"]), config, reported=reported, key=key)


def _call_in(given: object) -> ModelCall:
    labels, counts = ("provider", "model", "tier"), COUNTS
    fields = validation.fields("a charge's call", given, optional=(*labels, *counts))
    checked: dict[str, Any] = {name: validation.label(name, fields.get(name)) for name in labels}
    checked |= {name: validation.whole(name, fields.get(name, 0)) for name in counts}
    return ModelCall(**checked)
