"""Sightkick's own answers on real catalogs, from the folder that CALLBOARD_TEST_SIGHTKICK names."""

import json
import os
from pathlib import Path

import pytest

from callboard.actors.oracle.routes import RouteIndex
from callboard.core.config.catalog import load_catalog

CASES = os.environ.get("CALLBOARD_TEST_SIGHTKICK", "")

pytestmark = pytest.mark.skipif(not CASES, reason="CALLBOARD_TEST_SIGHTKICK is not set")


def cases(name):
    found = json.loads(Path(CASES, name).read_bytes())
    assert found
    return found


@pytest.mark.filterwarnings("ignore::callboard.core.config.catalog.CatalogWarning")
@pytest.mark.parametrize("name", ["burrito", "edge", "search", "todo"])
def test_scope_gives_sightkicks_answer(name):
    catalog = load_catalog(Path(CASES, f"{name}.ir.json"))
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
