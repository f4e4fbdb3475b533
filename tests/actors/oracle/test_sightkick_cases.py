"""Sightkick's own answers on real catalogs, where a copy lies beside the repository."""

import json
from pathlib import Path

import pytest

from callboard.actors.oracle.routes import RouteIndex
from callboard.files.catalog import load_catalog

CASES = Path(__file__).resolve().parents[3].parent / "shared" / "cases" / "sightkick"

pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason="the sightkick cases are absent")


def cases(name):
    found = json.loads((CASES / name).read_bytes())
    assert found
    return found


@pytest.mark.filterwarnings("ignore::callboard.files.catalog.CatalogWarning")
@pytest.mark.parametrize("name", ["burrito", "edge", "search", "todo"])
def test_scope_gives_sightkicks_answer(name):
    catalog = load_catalog(CASES / f"{name}.ir.json")
    for case in cases(f"{name}.expected.json"):
        scope = catalog.scope(case["path"]).to_json()
        assert case == {
            "path": scope["path"],
            "tools_at_distance_0": [t["name"] for t in scope["tools"] if t["distance"] == 0],
            "fragments": scope["fragments"],
        }


def test_routes_match_as_in_sightkick():
    for case in cases("routes.json"):
        index = RouteIndex([("view", case["route"])])
        assert bool(index.matching(case["path"])) == case["matches"], case
