import json

import cattrs
import pytest

from callboard.actors.errors import ConfigError
from callboard.actors.oracle.catalog import Catalog
from callboard.actors.oracle.definitions import Guidance, Tool, View
from callboard.core.config.catalog import CatalogWarning, load_catalog

NATIVE = """\
start: /cart
views: {Cart: /cart, Till: /till/**}
tools:
  - name: leave
    description: Go to the café's till.
    ensure_view: Cart
    steps: [{op: click, target: Go, timeoutMs: 50}, {op: navigate, view: Till}]
    guidance: [{tool: pay, reason: finish}]
  - {name: pay, ensure_view: Till, atomic: true}
"""

IR = {
    "version": 1,
    "name": "kiosk",
    "views": [{"name": "Home", "route": "/", "title": "Kiosk"}],
    "tools": [
        {
            "name": "menu.read",
            "mode": "live",
            "inputSchema": {"type": "object", "properties": {}},
            "ensureView": {"view": "Home", "route": "/"},
            "steps": [],
            "returns": {"kind": "list"},
            "guidance": [{"tool": "wave", "when": "now", "weight": 2}],
        },
        {"name": "wave", "steps": [{"op": "gesture", "hand": {"side": "left"}}], "guidance": None},
    ],
}


@pytest.fixture
def saved(tmp_path):
    def save(text, name="catalog.yaml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


def problems(source):
    with pytest.raises(ConfigError) as caught:
        load_catalog(source)
    return str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_native_format_loads_however_it_was_saved(saved, encoding, newline):
    leave = Tool(
        name="leave",
        description="Go to the café's till.",
        view="Cart",
        steps=(
            {"op": "click", "target": "Go", "timeoutMs": 50},
            {"op": "navigate", "view": "Till"},
        ),
        guidance=(Guidance(tool="pay", reason="finish"),),
    )
    assert load_catalog(saved(NATIVE.replace("\n", newline), encoding=encoding)) == Catalog(
        start="/cart",
        views=(View(name="Cart", route="/cart"), View(name="Till", route="/till/**")),
        tools=(leave, Tool(name="pay", view="Till", steps=({"op": "call"},), atomic=True)),
    )


def test_a_catalog_is_its_own_source():
    catalog = Catalog()
    assert load_catalog(catalog) is catalog


def test_an_ir_file_loads_unchanged_and_keeps_other_keys(saved):
    catalog = load_catalog(saved(json.dumps(IR, indent="\t"), "kiosk.ir.json"))
    assert catalog == load_catalog(IR)
    read, wave = catalog.tools
    assert (read.view, read.steps) == ("Home", ())
    assert read.extra == {"mode": "live", "returns": {"kind": "list"}}
    assert wave.steps == ({"op": "gesture", "hand": {"side": "left"}},)
    assert cattrs.structure(json.loads(json.dumps(cattrs.unstructure(catalog))), Catalog) == catalog


def test_ir_guidance_naming_no_tool_is_a_warning_and_skipped():
    with pytest.warns(CatalogWarning, match="no tool 'wave'"):
        catalog = load_catalog(IR | {"tools": IR["tools"][:1]})
    assert catalog.tools[0].guidance == ()


def test_an_ir_file_needs_its_views_and_a_known_version():
    assert "no view 'Home'" in problems(IR | {"views": []})
    assert "only version 1" in problems(IR | {"version": 2})


def test_all_problems_come_at_once_with_their_lines(saved):
    text = NATIVE.replace("view: Cart", "view: cart").replace("tool: pay", "tool: pya")
    lines = problems(saved(text.replace("atomic", "atomc"))).splitlines()
    expected = [(6, "'Cart'"), (8, "'pay'"), (9, "'atomic'")]
    for line, (number, fix) in zip(lines, expected, strict=True):
        assert f"catalog.yaml:{number}: " in line
        assert f"did you mean {fix}" in line


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "'tools' is missing"),
        ("- name: a", "expected a mapping"),
        ("tools: {a: {description: x}}", "a list of tools"),
        ("tools: [{description: x}]", "'name' is missing"),
        ("tools: [{name: ''}]", "is not a name"),
        ("tools: [{name: a}, {name: a}]", "a second tool is named 'a'"),
        ("tools: [{name: a}, {name: a.0}]", "also the id of a step of a"),
        ("tools: [{name: a, ensure_view: V}]", "declare it under `views`"),
        ("{views: {V: /}, tools: [{name: a, ensureView: V}]}", "did you mean 'ensure_view'"),
        ("{version: 1, tools: [{name: a, input_schema: {}}]}", "version: unknown key"),
        ("views: {V: '/#/tab'}", "never matched"),
        ("views: {V: }", "views.V: expected"),
        ("tools: [{name: a, steps: [click]}]", "such as {op: click"),
        ("tools: [{name: a, steps: [{target: x}]}]", "'op' is missing"),
        ("tools: [{name: a, steps: [{op: navigate}]}]", "goes nowhere"),
        ("tools: [{name: a, steps: [{op: navigate, view: V}]}]", "no view 'V'"),
        ("tools: [{name: a, steps: [{op: fill, value: {{x}} }]}]", "unquoted template"),
        ("tools: [{name: a, input_schema: text}]", "a JSON Schema"),
        ("tools: [{name: a, input_schema: {type: string}}]", "use `type: object`"),
        ("tools: [{name: a, input_schema: {required: x}}]", "required: not valid JSON Schema"),
        ("tools: [{name: a, input_schema: {$schema: []}}]", "JSON Schema draft"),
        ("tools: [{name: a, input_schema: {pattern: '('}}]", "pattern: not valid JSON Schema"),
    ],
)
def test_a_slip_gets_a_message_that_names_its_cause(saved, text, cause):
    assert cause in problems(saved(text))


def test_names_that_yaml_would_guess_at_stay_text(saved):
    catalog = load_catalog(saved("{views: {404: /lost}, tools: {name: no, ensure_view: 404}}"))
    assert [(tool.name, tool.view) for tool in catalog.scope("/lost").tools] == [("no", "404")]
