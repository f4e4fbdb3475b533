"""Asking the operator before a tool runs, and running it once after a yes.

`actors/router/approvals.py` says how a handler waits. Each answer and each run is a step, so a
handler that is run again, for whatever reason, neither asks again nor repeats the tool.
"""

import inspect
import json
import re
from collections.abc import Callable, Sequence
from hashlib import blake2b
from secrets import token_hex
from typing import Any

from attrs import evolve, frozen

from callboard.actors import commands as cmd
from callboard.actors.errors import AskFailed, BadArgument, Halted, RetryLater
from callboard.actors.messages import OPERATOR, Reason, step_key
from callboard.actors.oracle.catalog import Catalog
from callboard.actors.oracle.execute.errors import ArgumentsRefused
from callboard.core.base import validation
from callboard.core.base.jsonable import jsonable
from callboard.core.base.permission import PermissionRequest, Verdict, refusal_in, verdict_of
from callboard.core.engine.effects import Operation

from .ask import refusal_of, whole_reply
from .calling_session import CallingSession
from .live_session import MOST_STEPS, HandlerCall, counted_apart
from .once import once, recorded

_MOST_SUMMARY_CHARACTERS = 8_000
_CATALOG_STEP = re.compile(r"/tool ([^/]+)/approval#\d+$")


@frozen
class ToolRequest:
    tool: str
    arguments: Any
    id: str = ""  # the model's own for this call, if it has one
    in_catalog: bool = False


def ask_approvals(
    session: CallingSession, requests: Sequence[ToolRequest]
) -> Operation[list[str | None]]:
    """For each, `None` if it may run, or else why not, in words for a model.

    In a handler it raises `Halted` while any has no answer. The handler then does nothing more,
    whatever becomes of that error, and is run again after an answer.
    """
    call, refusals, is_open = session.calling_handler(), list[str | None](), False
    for request in requests:
        if session.alias == OPERATOR:
            refusals.append(None)
        elif call is None:
            refusals.append((yield from _ask_and_wait(session, request, token_hex(8))))
        elif isinstance(refusal := (yield from _ask_as_step(session, call, request)), _Open):
            is_open = True
        else:
            refusals.append(refusal)
    if call and is_open:
        raise call.halt_for_approval()
    return refusals


def keeping_approvals(session: CallingSession, catalog: Catalog) -> Catalog:
    """The catalog, in which each tool that the caller's message has asked about needs approval.

    A deploy may have dropped that need, but a no must still stop the tool. Call it under the lock.
    """
    call = session.calling_handler()
    if not (call and call.message and call.message.redelivered):
        return catalog
    names = session.engine.view.step_names(session.alias, call.id)
    asked = {found[1] for name in names if (found := _CATALOG_STEP.search(name))}
    if not any(tool.name in asked and not tool.approve for tool in catalog.tools):
        return catalog
    tools = (evolve(tool, approve=True) if tool.name in asked else tool for tool in catalog.tools)
    return evolve(catalog, tools=tuple(tools))


def _step_name(request: ToolRequest) -> str:
    tool = f"/tool {request.tool}" if request.in_catalog else ""
    content = digest(request.tool, request.arguments, request.id)
    return counted_apart(f"{content}{tool}/approval")


class _Open:
    """The question has no answer yet."""


def _ask_as_step(
    session: CallingSession, call: HandlerCall, request: ToolRequest
) -> Operation[str | _Open | None]:
    engine, alias = session.engine, session.alias
    call.check_step_known(f"the approval of {request.tool}")
    with engine.lock:
        use = call.next_use(_step_name(request))
        is_answered = use and engine.view.step_result(alias, call.id, use)
    if use is None:
        raise BadArgument(f"one message may have {MOST_STEPS} steps: split the work")
    if is_answered:
        kept: str | None = yield from recorded(session.live, alias, call.id, use)
        return kept
    refusal = yield from (
        _ask_and_wait(session, request, use)
        if call.waits_in_place
        else _ask_and_go(session, call, request, step_key(call.id, use))
    )
    if not isinstance(refusal, _Open):
        with engine.lock:
            if session.live.handlers.may_record(call):
                engine.execute(cmd.Remember(alias, call.id, use, refusal, len(refusal or "")))
        yield from engine.confirmed()
    return refusal


def _ask_and_wait(
    session: CallingSession, request: ToolRequest, unique: str
) -> Operation[str | None]:
    asked = _permission(request)
    data, in_handler = asked.to_data() | {"request": unique}, session.calling_handler() is not None
    try:
        reply = yield from session.ask(
            OPERATOR, asked.question, data=data, timeout=None, new_thread=in_handler
        )
    except AskFailed as failed:
        return _unanswered(failed)
    return _refusal(reply.body)


def _ask_and_go(
    session: CallingSession, call: HandlerCall, request: ToolRequest, key: str
) -> Operation[str | _Open | None]:
    engine, alias, asked = session.engine, session.alias, _permission(request)
    send = cmd.Send(
        alias,
        to=OPERATOR,
        body=asked.question,
        data=asked.to_data(),
        cause=call.id,
        handling=call.id,
        new_thread=True,  # or a long task's questions would reach a thread's limit
        key=key,
        ask=True,
        approval=True,
    )
    with engine.lock:
        engine.catch_up()  # its job's deadline may have passed
        call.check(may_wait=True)
        if not call.current:
            raise Halted(Reason.INTERRUPTED, "its message is no longer this call's")
        failed = refusal_of(outcome := engine.execute(send))
        call.check(may_wait=True)  # the question may have found its job's budget spent
        if failed and failed.reason is Reason.PAUSED:
            call.told_to_halt = True
            raise Halted(failed.reason, failed.detail)
        if failed:
            return _unanswered(failed)
        if (kept := engine.view.kept_reply(alias, key)) is None:
            call.await_approval(outcome.id)
            return _Open()
    reply = yield from whole_reply(session.live, kept)
    return _unanswered(reply) if isinstance(reply, AskFailed) else _refusal(reply.body)


def _permission(request: ToolRequest) -> PermissionRequest:
    """The operator's data has the arguments whole, even if the text has only their start."""
    arguments = jsonable(request.arguments)
    summary = json.dumps(arguments, ensure_ascii=False)
    if (more := len(summary) - _MOST_SUMMARY_CHARACTERS) > 0:
        summary = f"{summary[:_MOST_SUMMARY_CHARACTERS]}… ({more} more characters are in its data)"
    return PermissionRequest(validation.mended(request.tool), summary, arguments)


def _refusal(answer: str) -> str | None:
    return refusal_in(answer) if verdict_of(answer) is Verdict.NO else None


def _unanswered(failed: AskFailed) -> str:
    if failed.reason is Reason.NO_ANSWER:
        return "The operator read the request, and did not approve it."
    return f"The operator could not be asked, so it is not approved: {failed}"


def digest(*parts: object) -> str:
    text = json.dumps(jsonable(parts), sort_keys=True)
    return blake2b(text.encode(), digest_size=8).hexdigest()


def run_approved(
    session: CallingSession,
    call: HandlerCall,
    request: ToolRequest,
    run: Callable[[], Any],
    *,
    is_async: bool,
) -> Operation[Any]:
    """Gives the result as JSON. A failure is kept too, since one yes allows one run."""
    raised: list[Exception] = []

    def failure(error: Exception) -> dict[str, str]:
        if isinstance(error, Halted | RetryLater | ArgumentsRefused):
            raise error
        raised.append(error)
        return {"error": validation.mended(f"{type(error).__name__}: {error}")}

    def plainly() -> Any:
        try:
            value = run()
        except Exception as error:
            return failure(error)
        return driven(value) if inspect.isgenerator(value) else {"value": jsonable(value)}

    def driven(work: Any) -> Operation[Any]:
        return {"value": jsonable((yield from work))}

    async def awaited() -> Any:
        try:
            return {"value": jsonable(await run())}
        except Exception as error:
            return failure(error)

    name = counted_apart(f"{digest(request.arguments, request.id)}/{request.tool}")
    function = awaited if is_async else plainly
    kept = yield from once(session.live, session.alias, call, name, function, by_order=True)
    if "error" in kept:
        raise raised[0] if raised else RuntimeError(f"in its earlier run, {kept['error']}")
    return kept["value"]
