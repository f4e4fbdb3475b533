"""The operator's JSON API. Its values have the fields of the Python API's."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from attrs import asdict, frozen
from starlette.requests import Request
from starlette.responses import JSONResponse

from callboard.actors.config import Budget
from callboard.actors.errors import AskFailed, BadArgument, JobFailed, NotFound
from callboard.actors.messages import OPERATOR, Message
from callboard.actors.names import listed, session_alias_of
from callboard.actors.outcomes import IN_MAILBOX, Outcome
from callboard.actors.view import BoardView
from callboard.api.job import AsyncJob
from callboard.api.runtime import AsyncRuntime
from callboard.api.served import ServedBoard
from callboard.core.base import validation
from callboard.core.operations.table import TABLE, Row, outcome_json
from callboard.history.report.inbox import waits_for_answer

from ..http.long_polls import Polls, authed_request
from ..http.params import groups_in, json_fields, query_numbers
from ..leases import Leases
from .stale_replies import CONDITIONS, stale_reply

Handler = Callable[[Request], Awaitable[JSONResponse]]


@frozen
class OperatorApi:
    _board: AsyncRuntime
    _leases: Leases
    _polls: Polls

    def routes(self) -> list[tuple[str, str, Handler]]:
        return [
            *(self._route(row) for row in TABLE.values() if row.name != "retry"),
            ("POST", "/api/peers", self._enrol),
            ("POST", "/api/budget", self._raise_budget),
            ("POST", "/api/send", self._send),
            ("POST", "/api/start", self._start),
            ("POST", "/api/retry", self._retry),
            ("GET", "/api/job", self._job),
            ("GET", "/api/inbox", self._inbox),
            ("POST", "/api/inbox/ack", self._ack),
        ]

    def _route(self, row: Row) -> tuple[str, str, Handler]:
        required, optional = row.names(required=True), row.names(required=False)

        async def handle(request: Request) -> JSONResponse:
            if row.read_only:
                query = request.query_params
                arguments = {name: query.get(name) for name in required}
                arguments |= {name: query[name] for name in optional if name in query}
            else:
                arguments = await json_fields(request, *required, optional=optional)
            result = await getattr(self._board, row.method.__name__)(**arguments)
            return JSONResponse(row.to_json(result))

        return "GET" if row.read_only else "POST", row.path, handle

    async def _enrol(self, request: Request) -> JSONResponse:
        fields = await json_fields(request, "alias", optional=("groups",))
        await self._leases.enrol(session_alias_of(fields["alias"]), groups_in(fields))
        return JSONResponse({"ok": True})

    async def _raise_budget(self, request: Request) -> JSONResponse:
        fields = await json_fields(request, "budget", optional=("alias",))
        alias = None if fields.get("alias") is None else session_alias_of(fields["alias"])
        wanted = validation.job_budget(fields["budget"]) or Budget()
        await ServedBoard(self._board).raise_budget(alias, wanted)
        return JSONResponse({"ok": True})

    async def _send(self, request: Request) -> JSONResponse:
        optional = ("data", "mode", "reply_to", "new_thread", "key", "delay", "expires", "force")
        fields = await json_fields(request, "to", "body", optional=(*optional, "pin", "only_if"))
        if fields.get("pin") is None:  # blank text unpins
            validation.refuse_blank(validation.text("body", fields["body"]), fields.get("data"))
        condition = fields.pop("only_if", None)
        if condition is not None and (refusal := await self._unmet(condition, fields)):
            return JSONResponse(refusal)
        outcome = await self._board.operator.send(**fields)
        answer = outcome_json(outcome)
        if fields.get("reply_to") is not None and _has_arrived(outcome) and not outcome.answered:
            answer["note"] = f"No waiting question took this reply to {fields['reply_to']}."
        return JSONResponse(answer)

    async def _unmet(self, condition: object, send: dict[str, Any]) -> dict[str, object] | None:
        """A used key goes through, so that a second try is told how the first one went."""
        if condition not in CONDITIONS:
            raise validation.wrong("only_if", condition, " or ".join(CONDITIONS))
        id = validation.message_id("reply_to", send.get("reply_to"))
        key = validation.label("key", send.get("key"))

        def check(view: BoardView) -> dict[str, object] | None:
            if key and view.has_used_key(OPERATOR, key):
                return None
            return stale_reply(view, id, str(condition))

        board = ServedBoard(self._board)
        await board.catch_up()
        return board.read(check)  # it does not wait, so no other request comes before the send

    async def _start(self, request: Request) -> JSONResponse:
        optional = ("data", "key", "budget", "deadline", "account", "conversation")
        fields = await json_fields(request, "to", "body", optional=optional)
        validation.refuse_blank(validation.text("body", fields["body"]), fields.get("data"))
        _refuse_zero_limits(fields)
        try:
            job = await self._board.operator.start(**fields)
        except AskFailed as refused:
            return JSONResponse(_refusal_json(refused))
        return JSONResponse(await job_json(job))

    async def _retry(self, request: Request) -> JSONResponse:
        """It answers as a start does, which its row alone would not."""
        fields = await json_fields(request, "id", optional=TABLE["retry"].names(required=False))
        _refuse_zero_limits(fields)
        try:
            await self._board.retry_job(**fields)
        except AskFailed as refused:
            return JSONResponse(_refusal_json(refused))
        return JSONResponse(await job_json(await self._board.job(fields["id"])))

    async def _job(self, request: Request) -> JSONResponse:
        wait = query_numbers(request, "id", wait=0)["wait"]
        job = await self._board.job(request.query_params["id"])
        with suppress(JobFailed, TimeoutError):
            await self._polls.run(authed_request(request), job.result(wait))
        return JSONResponse(await job_json(job))

    async def _inbox(self, request: Request) -> JSONResponse:
        query = query_numbers(request, wait=0, limit=0)
        poll = self._board.operator.inbox(query["wait"], int(query["limit"]) or None)
        messages = await self._polls.run(authed_request(request), poll)
        waiting = self._open_questions([message.id for message in messages])
        return JSONResponse(
            {"messages": [asdict(message) for message in messages], "questions": list(waiting)}
        )

    async def _ack(self, request: Request) -> JSONResponse:
        """To acknowledge a model's question tells it to go on unanswered, so that must be meant."""
        fields = await json_fields(request, "ids", optional=("decline",))
        if not isinstance(fields["ids"], list):
            raise BadArgument("ids must be a list of message ids")
        ids = [validation.message_id("an id", id) for id in fields["ids"]]
        questions = [id for id, message in self._open_questions(ids).items() if message.question]
        if validation.flag("decline", fields.get("decline", False)):
            if others := [id for id in ids if id not in questions]:
                raise NotFound(f"no model's question waits as {listed(others)}: see the inbox")
            questions = []
        await self._board.operator.ack(*(id for id in ids if id not in questions))
        return JSONResponse({"ok": True} | ({"kept": questions} if questions else {}))

    def _open_questions(self, ids: list[str]) -> dict[str, Message]:
        def read(view: BoardView) -> dict[str, Message]:
            found = filter(None, (view.find_mail(OPERATOR, id) for id in ids))
            return {m.message.id: m.message for m in found if waits_for_answer(view, m.letter)}

        return ServedBoard(self._board).read(read)


def _refuse_zero_limits(fields: dict[str, Any]) -> None:
    """People write 0 for "no limit", and the job would end before it had done anything."""
    budget = validation.job_budget(fields.get("budget")) or Budget()
    limits = {
        "a budget": 0 in (budget.cost, budget.tokens),
        "a deadline": validation.seconds("deadline", fields.get("deadline")) == 0,
    }
    for name, is_zero in limits.items():
        if is_zero:
            raise BadArgument(f"{name} of 0 would end the job at once: give more, or leave it out")


def _has_arrived(outcome: Outcome) -> bool:
    return outcome.ok and all(each.status in IN_MAILBOX for each in outcome.deliveries)


def _refusal_json(refused: AskFailed) -> dict[str, Any]:
    return {"ok": False, "reason": refused.reason, "detail": refused.detail}


async def job_json(job: AsyncJob) -> dict[str, Any]:
    """The status is read first, so that a job shown as done always has its answer."""
    status, answer = await job.status(), None
    with suppress(JobFailed, TimeoutError):
        answer = asdict(await job.result(0))
    return {"ok": answer is not None or status.reason is None, **asdict(status), "answer": answer}
