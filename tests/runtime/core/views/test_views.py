"""Typed functions as a catalog, and a view's tools as tools of their own."""

import asyncio
import datetime
import functools
import math
from typing import Annotated

import pytest
from hosting import PATIENCE
from pydantic import BaseModel, Field
from serving import eventually

from callboard import (
    AsyncRuntime,
    AsyncSession,
    BadArgument,
    RetryLater,
    Runtime,
    Session,
    Views,
    events,
    replay,
)


class Receipt(BaseModel):
    order_id: str
    day: datetime.date


def get_order(order_id: str) -> dict:
    """Look an order up."""
    return {"id": order_id}


def refund(order_id: str, day: datetime.date, amount: Annotated[float, Field(gt=0)] = 1) -> Receipt:
    """Give money back."""
    return Receipt(order_id=order_id, day=day + datetime.timedelta(days=1))


def whoami(session: Session, json: int = 0, title: str = "") -> str:
    return session.alias


def shop(**options):
    views = Views(start="orders", **options)
    views.add(refund, view="refunds")
    views.add(get_order, view="orders", next=["refund"])
    views.tool(whoami)
    return views


def tools_of(session, **options):
    return {tool.name: tool for tool in session.scoped_tools(**options)}


def test_a_session_gets_its_views_tools_and_hears_of_those_beyond(board, lead):
    board.mount(shop())
    tools = tools_of(lead)
    assert list(tools) == ["get_order", "whoami", "go_to"]
    assert tools["get_order"].description == "Look an order up. Leads to: refund (in refunds)."
    assert list(tools["whoami"].input_schema["properties"]) == ["json", "title"]
    assert tools["get_order"](order_id="7") == {"ok": True, "result": {"id": "7"}}
    assert tools["whoami"](json=1)["result"] == "lead"


def test_go_to_names_the_new_tools_and_a_kept_tool_is_out_of_scope(board, lead):
    board.mount(shop())
    old = tools_of(lead)
    assert old["go_to"](view="refunds") == {
        "ok": True,
        "result": ["refund", "whoami", "go_to"],
        "path": "/refunds",
    }
    receipt = tools_of(lead)["refund"](order_id="7", day="2026-01-31")["result"]
    assert receipt == {"order_id": "7", "day": "2026-02-01"}
    refused = old["get_order"](order_id="7")
    assert (refused["reason"], "Call go_to" in refused["error"]) == ("out_of_scope", True)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [({"amount": -1}, "amount"), ({"day": "soon"}, "day"), ({"json": 1}, "json")],
)
def test_a_wrong_argument_is_a_result_that_names_it(board, lead, arguments, named):
    board.mount(shop())
    result = tools_of(lead, path="/refunds")["refund"](
        **{"order_id": "7", "day": "2026-01-01"} | arguments
    )
    assert (result["reason"], named in result["error"]) == ("bad_args", True)
    assert "again" not in result["error"]


def test_an_argument_that_cannot_be_converted_after_a_step_has_run_is_a_failure(board, lead):
    board.mount(shop())
    run = lead.execute(["go_to", "refund"], {"view": "refunds", "order_id": "7", "day": "soon"})
    assert (run.reason, run.remaining) == ("failed", ["refund"])
    assert run.error.startswith("the arguments do not fit refund: day:")


def test_a_default_is_passed_itself_and_a_strict_type_is_read_from_json(board, lead):
    days = []

    def note(day: Annotated[datetime.date, Field(strict=True)], into: list = days, most=math.inf):
        into.append((day, most))

    views = Views()
    views.add(note)
    board.mount(views)
    (tool,) = lead.scoped_tools()
    assert tool(day="2026-01-31")["ok"]
    assert days == [(datetime.date(2026, 1, 31), math.inf)]
    assert tool.input_schema["properties"]["most"] == {}


def test_only_the_types_of_arguments_must_resolve_and_a_session_may_be_optional(board, lead):
    def find(db: "Nowhere", day: "datetime.date", me: Session | None = None) -> "Nowhere":  # noqa: F821
        return db, day.year, me.alias

    views = Views()
    views.add(functools.partial(find, "db"))
    board.mount(views)
    (tool,) = lead.scoped_tools()
    assert list(tool.input_schema["properties"]) == ["day"]
    assert tool(day="2026-01-31")["result"] == ["db", 2026, "lead"]


def escalate(session: Session) -> list[str]:
    return [session.scope().path, session.navigate("/refunds").path, session.scoped_tools()[0].name]


async def escalate_async(session: AsyncSession) -> list[str]:
    paths = [(await session.scope()).path, (await session.navigate("/refunds")).path]
    return [*paths, (await session.scoped_tools())[0].name]


@pytest.mark.parametrize("function", [escalate, escalate_async])
def test_a_tool_that_navigates_at_a_given_path_moves_that_and_not_the_session(function):
    async def main():
        views = shop(go_to=False)
        views.add(function, view="desk")
        async with AsyncRuntime() as board:
            await board.mount(views)
            lead = await board.join("lead")
            result = await (await lead.scoped_tools(path="/desk"))[-1]()
            return result, (await lead.scope()).path

    result, path = asyncio.run(main())
    assert result["result"] == ["/desk", "/refunds", "refund"]
    assert (result["path"], result["tools"], path) == ("/refunds", ["refund", "whoami"], "/orders")


def test_tools_at_a_given_path_do_not_move_the_session(board, lead):
    board.mount(shop())
    assert tools_of(lead, path="/orders")["go_to"](view="refunds")["path"] == "/refunds"
    assert lead.scope().path == "/orders"


@pytest.mark.parametrize("log_values", [False, True])
def test_every_execution_is_an_event_with_values_only_if_asked(
    board, lead, watch, clock, log_values
):
    def slow(fails: bool) -> int:
        clock.advance(2)
        return 1 // (not fails)

    views = shop(log_values=log_values)
    views.add(slow)
    board.mount(views)
    for fails in (False, True):
        lead.execute("slow", {"fails": fails})
    board.settle(PATIENCE)
    executed = watch.of(events.Executed)
    assert [(e.alias, e.tool, e.path, e.seconds, e.failed) for e in executed] == [
        ("lead", "slow", "/orders", 2, False),
        ("lead", "slow", "/orders", 2, True),
    ]
    assert executed[0].values == (
        {"args": {"fails": False}, "results": [1]} if log_values else None
    )


def test_a_tool_that_puts_its_handler_off_is_an_event_too(board, lead, watch):
    def busy():
        raise RetryLater(60)

    views = shop()
    views.add(busy, view="refunds")
    board.mount(views)
    board.join("clerk", on_message=lambda s, m: s.execute(["go_to", "busy"], {"view": "refunds"}))
    lead.send("clerk", "go")
    eventually(lambda: len(watch.of(events.Executed)) == 2, "both executions")
    last = watch.of(events.Executed)[-1]
    assert (last.tool, last.path, last.failed) == ("busy", "/refunds", True)


def test_mounting_again_unbinds_the_earlier_tools(board, lead):
    views = Views()
    views.add(get_order, name="navigate")
    board.mount(views)
    board.mount(shop())
    assert lead.execute("go_to", {"view": "refunds"}).done


def test_a_reopened_log_asks_for_its_views_to_be_mounted(tmp_path):
    with Runtime(log=tmp_path / "team.db") as board:
        board.mount(shop())
    with Runtime(log=tmp_path / "team.db") as board:
        assert "mount its Views again" in board.join("lead").execute("whoami").error


def test_views_outlast_a_new_config_and_reopening_and_replay(tmp_path):
    for _ in range(2):
        with Runtime(log=tmp_path / "team.db") as board:
            board.mount(shop(log_values=True))
            board.configure({"limits": {"hops": 3}})
            assert tools_of(board.join("lead"))["whoami"]()["ok"]
    assert not replay(tmp_path / "team.db").differences


def test_async_functions_and_partials_are_tools():
    async def scale(factor: int, value: int) -> int:
        return factor * value

    async def main():
        views = Views()
        views.add(functools.partial(scale, factor=3), name="triple")
        async with AsyncRuntime() as board:
            await board.mount(views)
            (triple,) = await (await board.join("lead")).scoped_tools()
            return list(triple.input_schema["properties"]), await triple(value=2)

    assert asyncio.run(main()) == (["value"], {"ok": True, "result": 6})


def gathers(*values): ...
def opaque(lock: asyncio.Lock): ...
def unresolved(value: "Nowhere"): ...  # noqa: F821


@pytest.mark.parametrize("function", [gathers, opaque, unresolved, get_order, lambda: 1])
def test_a_function_that_cannot_be_a_tool_is_named(function):
    with pytest.raises(BadArgument, match=function.__name__):
        shop().add(function)


def test_guidance_to_an_unknown_tool_is_named_at_mount(board):
    views = shop()
    views.add(whoami, name="me", next=["refnd"])
    with pytest.raises(BadArgument, match="did you mean refund"):
        board.mount(views)
