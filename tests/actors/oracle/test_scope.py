import json
import sys

import cattrs
import pytest

from callboard.actors.errors import BadArgument
from callboard.actors.oracle.catalog import Catalog
from callboard.core.config.catalog import load_catalog

LIBRARY = {
    "start": "/desk",
    "views": {"Desk": "/desk", "Book": "/books/:id", "New": "/books/new", "Vault": "/vault"},
    "tools": [
        {"name": "donate", "ensure_view": "New"},
        {"name": "find", "ensure_view": "Desk", "guidance": ["lend", "help", "donate", "find"]},
        {"name": "help", "input_schema": {"properties": {"topic": {"enum": ["fees"]}}}},
        {"name": "queue", "ensure_view": "Desk", "steps": [], "guidance": ["donate", "peek"]},
        {"name": "lend", "ensure_view": "Book", "guidance": ["unlock"]},
        {"name": "peek", "ensure_view": "Book"},
        {"name": "unlock", "ensure_view": "Vault", "atomic": True},
    ],
}


def shown(path):
    return " ".join(f"{t.name}:{t.distance}" for t in load_catalog(LIBRARY).scope(path).tools)


def fragment(step):
    return load_catalog({"tools": [{"name": "t", "steps": [step]}]}).scope("/").fragments[0]


def test_the_horizon_is_one_hop_once_each_in_order_of_first_mention():
    assert shown("/desk") == "find:0 help:0 queue:0 lend:1 donate:1 peek:1"


def test_every_matching_view_is_at_distance_0_in_catalog_order():
    assert shown("/books/new") == "donate:0 help:0 lend:0 peek:0 unlock:1"


def test_a_path_with_no_view_has_the_view_agnostic_tools():
    assert shown("/roof") == "help:0"


def test_a_fragment_has_its_tools_view_and_a_stepless_tool_has_none():
    fragments = load_catalog(LIBRARY).scope("/desk").fragments
    assert [(each.id, each.view) for each in fragments] == [
        ("find.0", "Desk"),
        ("help.0", None),
        ("lend.0", "Book"),
        ("donate.0", "New"),
        ("peek.0", "Book"),
    ]


def test_json_is_plain_and_omits_the_view_of_an_agnostic_tool():
    plain = load_catalog(LIBRARY).scope("/roof").to_json()
    assert plain == json.loads(json.dumps(plain))
    step = {"op": "call", "label": "call", "uses": [], "distance": 0}
    assert plain["fragments"] == [{"id": "help.0", "tool": "help", "index": 0, **step}]
    assert "view" not in plain["tools"][0]


QUERY = {
    "parts": [
        {"locators": ["ul", "ol"], "preds": [{"property": "id", "op": "=", "value": "{{n}}"}]},
        {"preds": [{"op": "*=", "value": "x", "ci": True}]},
    ]
}


@pytest.mark.parametrize(
    ("keys", "label", "uses"),
    [
        ({"target": "Row[{{t}}]", "query": QUERY}, "do Row[{{t}}]", ("n",)),
        ({"query": QUERY, "view": "V"}, 'do ul[id="{{n}}"] *[*="x" i]', ("n",)),
        ({"view": "V", "route": "/r"}, "do V", ()),
        ({"route": "/r", "url": "/u"}, "do route /r", ()),
        ({"url": "/{{ b.c }}", "key": "{{a}}"}, "do /{{ b.c }}", ("a", "b.c")),
        ({"key": 5, "value": "{{a}}{{a}}{{no-t}}", "when": "{{Z}}"}, "do key 5", ("Z", "a")),
        ({"target": "do", "key": "K"}, "do", ()),
        ({"query": {"parts": 3}, "value": [1]}, "do", ()),
    ],
)
def test_label_and_uses(keys, label, uses):
    found = fragment({"op": "do", **keys})
    assert (found.label, found.uses) == (label, uses)


def test_a_navigate_step_uses_the_templates_of_its_path():
    assert fragment({"op": "navigate", "path": "/books/{{id}}"}).uses == ("id",)


def test_changing_what_scope_gave_leaves_the_catalog_alone():
    catalog = load_catalog(LIBRARY)
    catalog.scope("/").tools[0].input_schema["properties"]["topic"]["enum"].clear()
    catalog.scope("/").to_json()["tools"][0]["input_schema"].clear()
    assert catalog == load_catalog(LIBRARY)
    assert catalog.scope("/") == load_catalog(LIBRARY).scope("/")


def test_a_catalog_survives_json_with_only_its_fields():
    catalog = load_catalog(LIBRARY)
    before = catalog.scope("/desk")
    stored = json.loads(json.dumps(cattrs.unstructure(catalog)))
    assert list(stored) == ["start", "views", "tools", "log_values", "mounted"]
    restored = cattrs.structure(stored, Catalog)
    assert restored == catalog
    assert restored.scope("/desk") == before


def test_the_empty_catalog_offers_nothing_but_checks_the_path():
    assert Catalog().scope("/x").tools == ()
    with pytest.raises(BadArgument):
        Catalog().scope(None)


@pytest.mark.parametrize("route", ["/v{}", "/:org/v{}/**", "/v{}-*", "/**/v{}"])
def test_scope_does_the_same_work_however_many_other_views_there_are(route):
    def lines_run(size):
        names = [f"{n:04}" for n in range(size)]
        catalog = load_catalog(
            {
                "views": {name: route.format(name) for name in names},
                "tools": [{"name": f"t{name}", "ensure_view": name} for name in names],
            }
        )
        path = route.format("0003").replace("**", "x")
        assert [tool.name for tool in catalog.scope(path).tools] == ["t0003"]
        events = []

        def trace(frame, event, arg):
            events.append(event)
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            catalog.scope(path)
        finally:
            sys.settrace(previous)
        return len(events)

    assert lines_run(500) < 2 * lines_run(10)
