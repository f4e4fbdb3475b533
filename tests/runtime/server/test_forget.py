"""After `forget`, the server gives none of the customer's text, whichever way it is asked."""

import pytest
from serving import Embedded, Served, eventually, finish

pytestmark = pytest.mark.integration


async def support(session, message):
    await session.emit(f"{message.account}-secret-said")
    reply = await session.ask("operator", f"{message.account}-secret-question", timeout=None)
    if "fail" in message.body:
        raise ValueError(f"{message.account}-secret-error")
    return reply.body


class Operator:
    def __init__(self, server):
        self._server, self.token = server, server.token("operator")

    def get(self, path):
        return self._server.request("GET", f"/api/{path}", self.token)

    def post(self, path, **fields):
        return self._server.request("POST", f"/api/{path}", self.token, fields).json

    def serve(self, account, word):
        """The ids of the job, and of its question."""
        id = self.post("start", to="support", body=f"{account}-secret-{word}", account=account)[
            "id"
        ]
        (question,) = self.get("inbox?wait=30").json["questions"]
        if word != "wait":
            self.post("send", to="support", body=f"{account}-secret-reply", reply_to=question)
            eventually(lambda: self.get(f"job?id={id}").json["state"] != "running")
        return id, question

    def everything(self, ids):
        paths = ["jobs", "inbox", "dead", "held", "peers", "usage", "console"]
        for job, question in ids:
            paths += [f"job?id={job}", f"console/answer?id={question}"]
            paths += [f"console/message?id={job}&step={job[1:]}"]
        return " ".join(self.get(path).text for path in paths)


@pytest.mark.parametrize("has_log", [True, False])
def test_no_route_has_its_text(tmp_path, has_log):
    with Embedded(tmp_path, log=tmp_path / "b.db" if has_log else None) as server:
        server.run(server.board.join("support", on_message=support))
        operator = Operator(server)
        ids = [operator.serve("globex", "plain")]
        ids += [operator.serve("acme", word) for word in ("plain", "fail", "wait")]
        assert "acme-secret-reply" in operator.get(f"console/answer?id={ids[1][1]}").text
        stream = server.begin("GET", f"/api/stream?id={ids[-1][0]}", operator.token)
        server.await_polls(1)

        assert operator.post("forget", account="acme") == {"ok": True, "result": 3}

        assert "forgotten" in finish(stream).text
        shown = operator.everything(ids)
        shown += "".join(operator.get(f"stream?id={job}").text for job, _ in ids)
        assert "acme-secret" not in shown
        assert "globex-secret-said" in shown
        assert "globex-secret-reply" in operator.get(f"console/answer?id={ids[0][1]}").text
        assert server.metric("callboard_dead_letters") == 0


def test_the_command_forgets_through_the_server_and_an_open_console_starts_again(tmp_path):
    with Served(tmp_path) as server:
        operator, agent = Operator(server), server.token("support")
        server.call(agent, "peer_list")
        for account in ("acme", "globex"):
            operator.post("start", to="support", body=f"{account}-secret", account=account)
        page = operator.get("console").json
        assert "acme-secret" in str(page)

        assert server.command("forget", "--account", "acme").stdout == "Forgot 1 job.\n"

        update = operator.get(f"console?run={page['run']}&after={page['n']}&wait=30").json
        assert update["run"] != page["run"]
        for shown in (str(update), str(server.call(agent, "peer_inbox"))):
            assert ("acme-secret" in shown, "globex-secret" in shown) == (False, True)
        files = (file for file in server.home.path.rglob("*") if file.is_file())
        assert not [file for file in files if b"acme-secret" in file.read_bytes()]
