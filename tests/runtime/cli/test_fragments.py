import json

import pytest

from callboard.cli import main
from callboard.core.config.catalog import load_catalog

SHOP = {
    "views": {"Cart": "/cart", "Till": "/till"},
    "tools": [
        {"name": "leave", "ensure_view": "Cart", "guidance": ["pay"]},
        {
            "name": "pay",
            "description": "[red]Pay\x1b[2J",
            "ensure_view": "Till",
            "steps": [{"op": "fill", "target": "Card", "value": "{{card}}"}],
        },
    ],
}


@pytest.fixture
def fragments(tmp_path, capsys):
    def run(catalog, *args):
        file = tmp_path / "catalog.json"
        file.write_text(json.dumps(catalog))
        with pytest.raises(SystemExit) as end:
            main(["fragments", str(file), *args])
        return end.value.code, *capsys.readouterr()

    return run


def test_json_is_the_scope(fragments):
    status, out, err = fragments(SHOP, "/cart", "--json")
    assert (status, err) == (0, "")
    assert json.loads(out) == load_catalog(SHOP).scope("/cart").to_json()


def test_text_shows_tools_and_fragments_and_cannot_drive_the_terminal(fragments):
    _, out, _ = fragments(SHOP, "/cart")
    rows = [" ".join(line.split()) for line in out.splitlines()]
    assert rows[0] == "/cart matches Cart. Tools: 1 callable, 1 one hop away, 2 in the catalog."
    assert r"1 pay Till [red]Pay\x1b[2J" in rows
    assert "1 pay.0 fill Card card" in rows


def test_a_path_with_no_view_is_no_error(fragments):
    status, out, _ = fragments(SHOP, "/roof")
    assert status == 0
    assert "matches no view" in out


def test_a_warning_is_one_line_on_standard_error(fragments):
    ir = {"version": 1, "tools": [{"name": "a", "guidance": [{"tool": "gone"}]}]}
    status, out, err = fragments(ir, "/", "--json")
    assert (status, len(json.loads(out)["tools"])) == (0, 1)
    (line,) = err.splitlines()
    assert line.startswith("warning: ")
    assert "no tool 'gone'" in line


@pytest.mark.parametrize(
    ("catalog", "path", "cause"),
    [({"tools": [{}]}, "/", "'name' is missing"), (SHOP, "/a" * 3000, "the limit is 4096")],
    ids=["catalog", "path"],
)
def test_bad_input_exits_2_with_its_cause(fragments, catalog, path, cause):
    status, out, err = fragments(catalog, path)
    assert (status, out) == (2, "")
    assert cause in err
