import http.server
import threading

import pytest

from callboard.actors.oracle.execute.refs import MOST_ARGUMENT_BYTES, MOST_STEPS
from callboard.actors.oracle.execute.run import CallTool, SetPath, execution
from callboard.core.config.catalog import load_catalog


def needs(*names, **more):
    properties = {name: {"type": "string"} for name in names}
    return {"type": "object", "properties": properties, "required": list(names), **more}


LEAVE = [{"op": "click", "target": "SetPath"}, {"op": "navigate", "view": "Till"}, {"op": "wait"}]
FORM = [{"op": "fill", "value": "{{city}}"}, {"op": "wait"}, {"op": "click"}]
SHOP = {
    "views": {"Cart": "/cart", "Till": "/till/**", "Item": "/items/:id"},
    "tools": [
        {"name": "leave", "ensure_view": "Cart", "steps": LEAVE, "guidance": ["pay"]},
        {"name": "rush", "ensure_view": "Cart", "steps": LEAVE, "atomic": True},
        {
            "name": "pay",
            "ensure_view": "Till",
            "input_schema": needs("card", additionalProperties=False),
        },
        {"name": "ship.to", "input_schema": needs("city"), "steps": FORM},
        {"name": "open", "steps": [{"op": "navigate", "path": "/items/{{id}}?from={{via}}"}]},
        {"name": "show", "steps": [{"op": "navigate", "view": "Item"}]},
        {"name": "look", "ensure_view": "Till", "steps": []},
    ],
}


class Host:
    def __init__(self, catalog=SHOP, path="/cart", **functions):
        self.catalog = load_catalog(catalog)
        self.path = path
        self.calls = []
        plain = dict.fromkeys(["click", "fill", "wait", "pay"], lambda host, step, args: step.id)
        self.functions = plain | functions

    def execute(self, refs, args=None):
        run = execution(self.catalog, refs, args, self.functions)
        resume, value = run.send, None
        while True:
            try:
                effect = resume(value)
            except StopIteration as end:
                return end.value
            resume, value = run.send, self.path
            if isinstance(effect, SetPath):
                self.path = effect.path
            elif isinstance(effect, CallTool):
                self.calls.append((effect.step.id, dict(effect.args)))
                try:
                    value = self.functions[effect.name](self, effect.step, effect.args)
                except Exception as error:
                    resume, value = run.throw, error


def fails_once():
    errors = [OSError("line busy")]

    def function(host, step, args):
        if errors:
            raise errors.pop()

    return function


def one_tool(**keys):
    return {"tools": [{"name": "pay", **keys}]}


@pytest.mark.parametrize("refs", [["leave", "pay"], ("leave.0", "leave.1", "leave.2", "pay.0")])
def test_one_call_crosses_the_view_boundary(refs):
    result = Host().execute(refs, {"card": "visa"})
    assert (result.done, result.remaining, result.error, result.path) == (True, [], None, "/till")
    assert result.results == ["leave.0", "/till", "leave.2", "pay.0"]
    assert str(result) == "ran leave.0, leave.1, leave.2, pay.0; now at /till"


@pytest.mark.parametrize("ref", ["ship.to.1", {"ref": "ship.to.1"}])
def test_a_single_ref_needs_no_list_and_a_fragment_needs_only_what_it_uses(ref):
    assert Host().execute(ref).ran == ["ship.to.1"]


def test_the_horizon_is_not_callable_and_the_error_names_the_way():
    host = Host()
    result = host.execute(["ship.to.1", "pay", "look"], {"card": "visa"})
    assert (result.reason, result.ran) == ("out_of_scope", ["ship.to.1"])
    assert "view Till" in result.error
    assert "from leave" in result.error
    assert result.remaining == ["pay", "look"]
    assert host.execute(["leave", *result.remaining], {"card": "visa"}).done


@pytest.mark.parametrize("refs", [["leave", "leave"], ["leave.1", "leave.0"], ["look"]])
def test_each_new_run_of_a_tool_is_checked_again(refs):
    result = Host().execute(refs)
    assert (result.reason, result.remaining) == ("out_of_scope", refs[-1:])


def test_a_bound_function_may_navigate():
    host = Host(click=lambda host, step, args: setattr(host, "path", "/till/card"))
    result = host.execute(["leave.0", "pay"], {"card": "visa"})
    assert (result.done, result.path) == (True, "/till/card")


@pytest.mark.parametrize(
    ("ref", "args", "reason", "advice"),
    [
        ("pya", None, "unknown_ref", "did you mean pay"),
        ("leave.3", None, "unknown_ref", "leave.0 to leave.2"),
        ("leave.-1", None, "unknown_ref", "leave.0 to leave.2"),
        ("leave." + "9" * 5000, None, "unknown_ref", "leave.0 to leave.2"),
        ("rush.1", None, "atomic", "use rush"),
        ("pay", None, "bad_args", "'card' is a required property"),
        ("pay.0", None, "bad_args", "'card' is a required property"),
        ("ship.to.0", None, "bad_args", "'city' is a required property"),
        ("pay", {"card": 4}, "bad_args", "card: 4 is not of type 'string'"),
        ("pay", {"card": "visa", "crad": 1}, "bad_args", "'crad' was unexpected"),
        ("open", {"id": 1}, "bad_args", "open.0 uses the argument 'via'"),
        ("open", {"id": "..", "via": ""}, "bad_args", "cannot be part of a path"),
        ("open", {"id": "", "via": ""}, "bad_args", "cannot be part of a path"),
        ("show", {"id": [1]}, "bad_args", "cannot be part of a path"),
        ("show", {"id": "x" * 5000}, "bad_args", "the limit is 4096"),
        ("look", ["card"], "bad_args", "give a mapping"),
        ("look", {"a": float("nan")}, "bad_args", "plain JSON"),
        ("look", {"a": "\ud800"}, "bad_args", "plain JSON"),
        ("look", {"a": "x" * MOST_ARGUMENT_BYTES}, "bad_args", "send less"),
        (7, None, "bad_refs", "is not a ref"),
        ({"ref": "pay", "arg": {}}, None, "bad_refs", "is not a ref"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_fault_anywhere_refuses_the_call_before_anything_runs(ref, args, reason, advice):
    host = Host()
    result = host.execute(["leave", ref], args)
    assert (result.done, result.reason, result.path, host.calls) == (False, reason, "/cart", [])
    assert advice in result.error
    assert len(result.error.encode()) < 600


def test_every_unbound_name_is_reported_at_once():
    host = Host()
    del host.functions["wait"], host.functions["pay"]
    result = host.execute(["leave", "pay"], {"card": "visa"})
    assert (result.reason, result.remaining, host.calls) == ("unbound", ["leave", "pay"], [])
    assert "bind('wait'" in result.error
    assert "bind('pay'" in result.error


def test_a_function_bound_to_the_call_op_serves_tools_without_their_own():
    host = Host({"tools": [{"name": "pay"}, {"name": "tip"}]}, call=lambda *_: "general")
    assert host.execute(["pay", "tip"]).results == ["pay.0", "general"]


def test_the_bound_on_a_call_counts_steps():
    assert Host().execute(["ship.to.1"] * MOST_STEPS).done
    for refs in (["ship.to.1"] * (MOST_STEPS + 1), ["ship.to"] * (MOST_STEPS // 2)):
        assert f"the limit is {MOST_STEPS}" in Host().execute(refs, {"city": "Oslo"}).error


def test_own_args_go_on_top_and_a_closed_schema_is_spared_another_tools_args():
    host = Host(path="/till")
    refs = ["ship.to.0", {"ref": "pay", "args": {"card": "amex"}}]
    assert host.execute(refs, {"city": "Oslo", "card": "visa"}).done
    assert host.calls == [
        ("ship.to.0", {"city": "Oslo", "card": "visa"}),
        ("pay.0", {"card": "amex"}),
    ]


def test_remaining_resumes_at_the_failed_step_with_its_own_args():
    host = Host(path="/till", wait=fails_once())
    own = {"city": "Oslo"}
    result = host.execute([{"ref": "ship.to", "args": own}, "pay"], {"card": "visa"})
    assert (result.reason, type(result.exception)) == ("failed", OSError)
    assert "ship.to.1 raised OSError: line busy" in result.error
    steps = [{"ref": f"ship.to.{index}", "args": own} for index in (1, 2)]
    assert result.remaining == [*steps, "pay"]
    resumed = host.execute(result.remaining, {"card": "visa"})
    assert resumed.ran == ["ship.to.1", "ship.to.2", "pay.0"]


@pytest.mark.parametrize("refs", [["rush"], ["rush.0", "rush.1", "rush.2"]])
def test_an_atomic_tool_that_failed_midway_resumes_whole_from_where_it_began(refs):
    host = Host(wait=fails_once())
    result = host.execute(refs)
    assert (result.remaining, result.path) == (refs, "/cart")
    assert host.execute(result.remaining).ran == ["rush.0", "rush.1", "rush.2"]


def test_a_tool_that_failed_outside_its_view_says_where_to_resume():
    result = Host(wait=fails_once()).execute("leave")
    assert (result.remaining, result.path) == (["leave.2"], "/till")
    assert "navigate back to '/cart'" in result.error


def test_an_argument_adds_no_segment_query_or_template_to_a_path():
    result = Host().execute("open", {"id": "../till?x#{{via}}", "via": "a&b=c"})
    assert result.path == "/items/..%2Ftill%3Fx%23%7B%7Bvia%7D%7D?from=a%26b%3Dc"


def test_a_routes_parameter_is_filled_from_the_args():
    assert Host().execute("show", {"id": 7}).path == "/items/7"


def test_a_function_bound_to_navigate_runs_before_the_move():
    host = Host(navigate=lambda host, step, args: (host.path, step.path))
    result = host.execute("leave.1")
    assert (result.results, result.path) == ([("/cart", "/till")], "/till")


def test_templates_take_defaults_and_nested_keys_and_when_may_test_an_absent_argument():
    schema = {"properties": {"size": {"default": 2}, "note": {}}}
    step = {"op": "fill", "value": "{{size}} {{to.city}}{{note}}", "when": "{{note}}"}
    catalog = one_tool(input_schema=schema, steps=[step])
    host = Host(catalog, fill=lambda host, step, args: step.fill("value", args))
    assert host.execute("pay", {"to": {"city": "Oslo"}}).results == ["2 Oslo"]


def test_a_step_has_its_place_and_all_its_own_keys():
    host = Host(one_tool(steps=[{"op": "wait", "ms": 5}]), wait=lambda host, step, args: step)
    (step,) = host.execute("pay").results
    assert (step.op, step.id, step.tool, step.index) == ("wait", "pay.0", "pay", 0)
    assert (step.ms, step["ms"], step.get("target"), dict(step)["op"]) == (5, 5, None, "wait")
    assert not hasattr(step, "target")


def test_a_function_cannot_change_the_catalog_or_anothers_args():
    def spoil(host, step, args):
        return step["rows"].pop(), args["rows"].pop()

    host = Host(one_tool(steps=[{"op": "wait", "rows": [1]}]), wait=spoil)
    assert host.execute(["pay", "pay"], {"rows": [2]}).results == [(1, 2), (1, 2)]


def test_a_local_ref_is_followed_and_an_endless_one_is_refused():
    local = {"properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "integer"}}}
    assert "not of type" in Host(one_tool(input_schema=local)).execute("pay", {"n": "x"}).error
    assert "back to itself" in Host(one_tool(input_schema={"$ref": "#"})).execute("pay").error


def test_a_ref_to_something_that_is_no_schema_is_a_refusal():
    catalog = one_tool(input_schema={"title": "Pay", "$ref": "#/title"})
    assert "correct the schema" in Host(catalog).execute("pay").error


def test_a_remote_ref_is_never_fetched():
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        schema = {"$ref": f"http://127.0.0.1:{server.server_port}/card.json"}
        result = Host(one_tool(input_schema=schema)).execute("pay")
        server.shutdown()
    assert requests == []
    assert "never fetched" in result.error
