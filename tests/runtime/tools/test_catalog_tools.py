"""`get_fragments` and `exec_actions`."""

import dataclasses
import datetime

import pytest

from callboard import Card

SHOP = {
    "start": "/cart",
    "views": {"Cart": "/cart", "Checkout": "/checkout/**"},
    "tools": [
        {
            "name": "begin",
            "ensure_view": "Cart",
            "steps": [{"op": "navigate", "view": "Checkout"}],
            "guidance": [{"tool": "pay", "reason": "finish"}],
        },
        {"name": "pay", "ensure_view": "Checkout"},
    ],
}


@dataclasses.dataclass
class Receipt:
    day: datetime.date


class Unprintable:
    def __repr__(self):
        raise RuntimeError


@pytest.fixture
def shopper(make_board, agent):
    def join(pay):
        board = make_board({"tools": SHOP})
        board.bind("pay", lambda session, step, args: pay(args))
        return agent(board, "a")

    return join


def test_the_horizon_is_shown_and_runs_only_once_a_step_has_led_there(shopper):
    a = shopper(lambda args: args)
    assert a.get_fragments() == {"ok": True, **a.session.scope().to_json()}
    early = a.exec_actions(refs=["pay"])
    assert (early["ok"], early["reason"], early["remaining"]) == (False, "out_of_scope", ["pay"])
    done = a.exec_actions(refs=["begin", {"ref": "pay.0", "args": {"sum": 3}}])
    assert (done["ok"], done["results"]) == (True, ["/checkout", {"sum": 3}])


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (Receipt(datetime.date(2020, 1, 2)), {"day": "2020-01-02"}),
        (Card(title="t"), {"title": "t", "role": "", "skills": [], "groups": []}),
        ({2, 1}, [1, 2]),
        ([float("nan")], ["NaN"]),
        ("\ud800", "\ufffd"),
        ({(1, 2): 3}, "{(1, 2): 3}"),
        (Unprintable(), "<Unprintable>"),
    ],
    ids=["dataclass", "attrs", "set", "nan", "surrogate", "keys", "unprintable"],
)
def test_a_result_that_is_not_json_is_still_reported(shopper, value, shown):
    assert shopper(lambda args: value).exec_actions(refs=["begin", "pay"])["results"][1] == shown


def test_a_huge_result_is_marked_as_cut_and_small_ones_stay_whole(shopper):
    result = shopper(lambda args: '"' * 2_000_000).exec_actions(refs=["begin", "pay"])
    small, huge = result["results"]
    assert (small, huge["truncated"], huge["characters"]) == ("/checkout", True, 2_000_000)
    assert set(huge["start"]) == {'"'}


def test_a_step_that_raises_gives_what_remains_without_its_huge_arguments(shopper):
    refs = ["begin", {"ref": "pay", "args": {"note": "x" * 900_000}}]
    result = shopper(lambda args: 1 / 0).exec_actions(refs=refs)
    assert (result["ok"], result["ran"], result["remaining"]) == (False, ["begin.0"], ["pay"])
    assert "ZeroDivisionError" in result["error"]
    assert "give those again" in result["error"]


def test_a_large_scope_is_paged_with_each_tool_beside_its_fragments(make_board, agent):
    names = [f"t{n}" for n in range(300)]
    catalog = {"tools": [{"name": name, "description": "x" * 500} for name in names]}
    a, seen, offset = agent(make_board({"tools": catalog}), "a"), [], 0
    while offset is not None:
        page = a.get_fragments(offset=offset)
        shown = [tool["name"] for tool in page["tools"]]
        assert [fragment["tool"] for fragment in page["fragments"]] == shown != names
        seen, offset = seen + shown, page.get("next_offset")
    assert seen == names


def test_the_compact_form_has_a_line_for_each_tool_and_only_names_the_horizon(shopper):
    assert shopper(lambda args: args).get_fragments(compact=True) == {
        "ok": True,
        "path": "/cart",
        "tools": ["begin()", "pay: only in the view Checkout"],
    }


def test_a_change_of_path_gives_the_new_tools_even_if_a_later_step_fails(shopper):
    a = shopper(lambda args: 1 / 0)
    assert "new_tools" not in a.exec_actions(refs=["pay"])
    moved = a.exec_actions(refs=["begin", "pay"])
    assert (moved["ok"], moved["new_tools"]) == (False, ["pay()"])
    assert "new_tools" not in a.exec_actions(refs=["pay"])


def test_new_tools_leave_out_the_known_ones_and_count_those_that_do_not_fit(make_board, agent):
    many = [{"name": f"t{n}", "ensure_view": "B", "description": "x" * 500} for n in range(200)]
    leave = {"name": "leave", "steps": [{"op": "navigate", "view": "B"}]}
    catalog = {"start": "/a", "views": {"A": "/a", "B": "/b"}, "tools": [leave, *many]}
    a = agent(make_board({"tools": catalog}), "a")
    moved, lines, offset = a.exec_actions(refs=["leave"]), [], 0
    while offset is not None:
        page = a.get_fragments(compact=True, offset=offset)
        lines, offset = lines + page["tools"], page.get("next_offset")
    assert lines == ["leave()", *(f"t{n}() {'x' * 500}" for n in range(200))]
    assert moved["new_tools"] == lines[1 : -moved["more_new_tools"]]


@pytest.mark.parametrize(
    ("schema", "shown"),
    [
        ({"type": "string", "title": "X", "description": "Why."}, "string /* Why. */"),
        ({"type": "integer", "minimum": 1, "default": 2}, 'integer {"minimum":1} = 2'),
        ({"type": "string", "enum": ["a", "b"]}, '"a"|"b"'),
        ({"anyOf": [{"type": "number"}, {"type": "null"}]}, "number|null"),
        ({"type": ["array", "null"], "items": {"type": "string"}}, "[string]|null"),
        (
            {"type": "object", "properties": {"a b": {}}, "required": ["c"]},
            '{"a b"?: any, c: any}',
        ),
        ({"not": {"const": 1}}, 'any {"not":{"const":1}}'),
    ],
)
def test_a_compact_line_keeps_the_rules_of_the_schema(make_board, agent, schema, shown):
    arguments = {"type": "object", "properties": {"x": schema}, "required": ["x"]}
    tool = {"name": "t", "description": "Do it.", "input_schema": arguments}
    a = agent(make_board({"tools": {"tools": [tool]}}), "a")
    assert a.get_fragments(compact=True)["tools"] == [f"t(x: {shown}) Do it."]
