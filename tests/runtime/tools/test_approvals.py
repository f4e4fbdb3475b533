"""A client with no handler waits in its call for the operator's approval."""

import pytest
from serving import PATIENCE, Embedded, finish

CONFIG = {"tools": {"tools": [{"name": "refund", "approve": True}]}}


@pytest.mark.parametrize(("answer", "reason"), [("yes", None), ("not today", "refused")])
def test_an_mcp_clients_call_waits_for_the_answer(tmp_path, answer, reason):
    made = []
    with Embedded(tmp_path, CONFIG) as server:
        binding = server.board.bind("refund", lambda _, step, args: made.append(args["amount"]))
        server.run(binding)
        call = {"name": "exec_actions", "arguments": {"refs": ["refund"], "args": {"amount": 30}}}
        waiting = server.begin_rpc(server.token("clerk"), "tools/call", call)
        (question,) = server.run(server.board.operator.inbox(wait=PATIENCE / 2))
        assert (question.data["permission"]["arguments"], made) == ({"amount": 30}, [])
        server.run(server.board.operator.send("clerk", answer, reply_to=question))
        result = finish(waiting).json["result"]["structuredContent"]
    assert (result.get("reason"), made) == (reason, [] if reason else [30])
