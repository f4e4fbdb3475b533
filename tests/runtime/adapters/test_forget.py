"""`forget` erases all that an adapter keeps of a job: its history, steps, approvals and notes."""

import pytest
from archiving import all_bytes, archive_now
from billed_agents import FRAMEWORKS
from hosting import PATIENCE
from model_api import Call
from recordings import cli

from callboard import Runtime, replay


def refund(order: str) -> str:
    """Refund the order."""
    return f"{order}-refunded"


def serve(board, name, **names):
    job = board.operator.start("a", f"{name}-secret-request", **names)
    (question,) = board.operator.inbox(wait=PATIENCE)
    board.operator.send("a", "yes", reply_to=question)
    assert job.result(PATIENCE).body == f"{name}-secret-answer"
    board.settle()
    return job


def script(*names):
    return [
        each
        for name in names
        for each in (Call("refund", order=f"{name}-secret"), f"{name}-secret-answer")
    ]


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize(
    ("memory", "names", "is_old"),
    [
        ("job", {"account": "acme"}, False),
        ("job", {"account": "acme"}, True),
        ("job", {}, False),
        ("session", {"account": "acme"}, False),
        ("job", {"account": "acme", "conversation": "jane"}, False),
    ],
)
def test_no_text_of_the_job_is_left(scripted, framework, tmp_path, memory, names, is_old):
    provider = scripted(*script("globex", "acme", "globex"))
    with Runtime(log=(log := tmp_path / "log.db")) as board:
        handler = framework(provider).service(approved=[refund], memory=memory)
        session = board.join("a", on_message=handler)
        serve(board, "globex", account="globex", conversation="al")
        job = serve(board, "acme", **names)
        if is_old:
            board.join("echo", on_message=lambda *_: "ok")
            board.operator.start("echo", "later").result(PATIENCE)
            archive_now(board)
            assert cli("prune", log, "--before", "0s").code == 0
        assert board.forget(**names or {"job": job.id}) == 1
        assert b"acme-secret" not in all_bytes(log) + str(session.state).encode()
        serve(board, "globex", account="globex")
    assert "acme-secret" not in str(provider.requests[-1])
    assert b"globex-secret" in all_bytes(log)
    assert replay(log).ok
