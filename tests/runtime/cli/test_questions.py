"""A model's question to the operator, on the command line and over the routes behind it."""

import json

import pytest
from recordings import cli
from serving import Embedded


@pytest.fixture(params=["log.db", None])
def server(request, tmp_path, monkeypatch):
    """`api` has a job, has sent a note, and has asked the question `server.question`."""
    monkeypatch.setenv("CALLBOARD_HOME", str(tmp_path / ".callboard"))
    with Embedded(tmp_path, log=request.param and tmp_path / request.param) as server:
        server.request("GET", "/healthz")
        api = server.api = server.token("api")
        server.job = cli("start", "api", "clean up", "--json").json["id"]
        page = server.call(api, "peer_inbox")
        server.note = server.call(api, "peer_send", to="operator", message="starting")["id"]
        asked = server.call(api, "peer_send", to="operator", message="drop it?", question=True)
        server.question = asked["id"]
        server.call(api, "peer_inbox", ack=page["cursor"])
        yield server


def heard(server):
    return [each["body"] for each in server.call(server.api, "peer_inbox")["messages"]]


def test_a_question_is_shown_as_waiting_and_outlasts_ack(server):
    ran = cli("inbox", "--ack")
    assert ran.out.count("waits for your answer") == 1
    assert f"callboard send api TEXT --reply-to {server.question}" in ran.out
    assert ran.err == f"Kept until you answer or decline: {server.question}\n"
    inbox = cli("inbox", "--json").json
    assert [each["id"] for each in inbox["messages"]] == inbox["questions"] == [server.question]
    assert heard(server) == []


def test_a_reply_takes_the_question_away_and_a_second_is_not_sent(server):
    first = cli("send", "api", "yes", "--reply-to", server.question)
    assert (first.code, first.err) == (0, "")
    assert cli("inbox", "--ack", "--json").json["questions"] == []
    second = cli("send", "api", "no", "--reply-to", server.question)
    assert (second.code, second.out) == (1, "")
    assert second.err.startswith(f"Already answered: {server.question} got 'yes'.")
    assert heard(server) == ["yes"]


def test_mail_that_is_no_question_takes_replies_even_once_it_is_removed(server):
    cli("inbox", "--ack")
    for text in ("good", "and hurry"):
        assert cli("send", "api", text, "--reply-to", server.note).code == 0
    assert heard(server) == ["good", "and hurry"]


def test_a_reply_that_is_sent_again_with_its_key_is_told_how_the_first_went(server):
    words = "send", "api", "yes", "--reply-to", server.question, "--key", "once"
    assert [cli(*words).code, cli(*words).code] == [0, 0]
    assert heard(server) == ["yes"]


def test_declining_tells_the_model_that_there_is_no_answer(server):
    assert cli("inbox", "--decline", server.note, "--decline", server.question).code == 2
    assert heard(server) == []
    assert "drop it?" not in cli("inbox", "--decline", server.question).out
    (notice,) = heard(server)
    assert "gave no answer" in notice
    assert cli("inbox", "--decline", server.question).code == 2


def test_a_reply_to_a_cancelled_jobs_question_is_refused_until_the_job_is_retried(server):
    cli("cancel", server.job)
    refused = cli("send", "api", "yes", "--reply-to", server.question, "--force")
    assert (refused.code, f"the job {server.job} was cancelled" in refused.err) == (1, True)
    cli("retry", server.job)
    assert cli("inbox", "--json").json["questions"] == [server.question]
    assert cli("send", "api", "yes", "--reply-to", server.question, "--json").json["answered"]


@pytest.mark.parametrize("ending", ["answer", "cancel"])
def test_a_late_reply_to_a_handlers_question_wakes_nobody(server, ending):
    woken = []

    async def clerk(session, message):
        woken.append(message.body)
        return (await session.ask("operator", "pay it?")).body

    server.run(server.board.join("clerk", on_message=clerk))
    cli("inbox", "--decline", server.question, "--ack")
    job = cli("start", "clerk", "pay", "--json").json["id"]
    (id,) = cli("inbox", "--wait", 30, "--json").json["questions"]
    first = ("cancel", job) if ending == "cancel" else ("send", "clerk", "yes", "--reply-to", id)
    assert cli(*first).code == 0
    late = cli("send", "clerk", "no", "--reply-to", id, "--json")
    reason = "job_stopped" if ending == "cancel" else "not_waiting"
    assert (late.code, json.loads(late.out)["reason"], woken) == (1, reason, ["pay"])
