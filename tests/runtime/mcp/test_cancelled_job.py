"""An outside agent whose job is cancelled under it, over real stdio."""

import pytest
from attaching import Project
from serving import LEGACY, MODERN, Served

pytestmark = pytest.mark.integration


@pytest.mark.parametrize(("era", "way_on"), [(MODERN, "new_thread"), (LEGACY, "other mail")])
def test_its_sends_are_refused_with_the_reason_until_it_moves_on(tmp_path, era, way_on):
    with Project(tmp_path) as project, Served(tmp_path) as server:
        operator, db = server.token("operator"), server.token("db")
        api = project.attach("api", era=era)
        api.call("peer_inbox")

        def post(path, **fields):
            return server.request("POST", f"/api/{path}", operator, fields).json

        id = post("start", to="api", body="migrate")["id"]
        assert api.call("peer_inbox")["messages"][0]["job"] == id
        post("cancel", id=id)
        for _ in range(2):
            refused = api.call("peer_send", to="db", message="drop the table")
            assert (refused["ok"], refused["reason"]) == (False, "cancelled")
            assert refused["error"] == (
                f"The job {id} has ended: It was cancelled. Stop work on it. "
                "New work needs new_thread."
            )
            assert api.call("peer_inbox")["messages"] == []
            server.kill()
            server.start()

        if way_on == "new_thread":
            assert api.call("peer_send", to="operator", message="stopped", new_thread=True)["ok"]
        else:
            post("send", to="api", body="something else")
            api.call("peer_inbox")
        assert api.call("peer_send", to="db", message="hello")["ok"]
        got = server.call(db, "peer_inbox")["messages"]
        assert [(each["body"], each.get("job")) for each in got] == [("hello", None)]
