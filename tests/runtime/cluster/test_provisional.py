"""A provisional reply waits for its work on any node, and fails if that was cut off."""

from itertools import product

import pytest
from brokers import drained, in_step
from hosting import PATIENCE, Gate, eventually
from mailroom import bodies, fail

from callboard import AskFailed, JobFailed, Reply


def delegating_to(alias):
    def lead(session, message):
        if message.sender == "callboard":
            return None
        if message.reply_to:
            return Reply(f"{alias}: {message.body}", final=False)
        session.send(alias, message.body)
        return Reply(f"I have asked {alias}", final=False)

    return lead


def chain(nodes, places, tester, config=None):
    """The starter is on node a. `places` has the nodes of the lead, the coder and the tester."""
    boards = dict(zip("abc", nodes.several("abc", config), strict=True))
    handlers = {"lead": delegating_to("coder"), "coder": delegating_to("tester"), "tester": tester}
    for place, (alias, handler) in zip(places, handlers.items(), strict=True):
        boards[place].join(alias, on_message=handler)
    api = boards["a"].join("api")
    in_step(*boards.values())
    return api, list(boards.values())


PLACES = ["baa", "bab", "bca", "abc", "aba", "bbc"]


@pytest.mark.parametrize(("places", "in_job"), list(product(PLACES, [True, False])))
def test_the_conclusion_is_the_answer_wherever_the_work_is_done(nodes, places, in_job):
    api, boards = chain(nodes, places, tester := Gate("passed"))
    job = api.start("lead", "go") if in_job else api.send("lead", "go")
    tester.entered()
    eventually(lambda: not any(node.pending for board in boards for node in board.nodes()))
    tester.open()
    answer = job.result(PATIENCE) if in_job else api.inbox(PATIENCE)[0]
    assert answer.body == "coder: tester: passed"
    works = [board._operations.engine.board._state.router.work for board in boards]
    eventually(lambda: not any(work.scopes or work.debts or work.losses for work in works))


@pytest.mark.parametrize("places", PLACES)
@pytest.mark.parametrize(
    ("tester", "hops", "reason"), [(fail, 32, "failed"), (fail, 1, "hop_limit")]
)
def test_work_that_is_cut_off_on_any_node_fails_the_job(nodes, places, tester, hops, reason):
    api, _ = chain(nodes, places, tester, {"limits": {"hops": hops}})
    with pytest.raises(JobFailed) as raised:
        api.start("lead", "go").result(PATIENCE)
    assert raised.value.reason == reason
    assert "another node: Work on" not in raised.value.detail


def test_a_lead_that_is_told_by_another_node_has_the_last_word(nodes):
    def lead(session, message):
        if message.sender == "callboard":
            return Reply("the coder is down", final=False)
        return delegating_to("coder")(session, message)

    a, b = nodes.several("ab")
    a.join("coder", on_message=fail)
    b.join("lead", on_message=lead)
    assert a.operator.start("lead", "go").result(PATIENCE).body == "the coder is down"


def test_mail_for_an_asker_that_waits_does_not_hold_up_its_answer(nodes):
    def tester(session, message):
        session.send("lead", "for later")
        return "passed"

    a, b, c = nodes.several("abc")
    a.join("lead", on_message=lambda s, m: s.ask("coder", "go").body if m.id == m.job else None)
    b.join("coder", on_message=delegating_to("tester"))
    c.join("tester", on_message=tester)
    in_step(a, b, c)
    assert a.operator.start("lead", "go").result(PATIENCE).body == "tester: passed"


def test_a_reply_across_nodes_acknowledges_its_question_and_says_that_it_was_taken(nodes):
    a, b = nodes.several("ab")
    a.join("lead", on_message=lambda session, _: session.ask("reviewer", "ok?").body)
    reviewer = b.join("reviewer")
    job = a.operator.start("lead", "go")
    assert reviewer.send("lead", "yes", reply_to=reviewer.inbox(PATIENCE)[0]).answered
    assert (job.result(PATIENCE).body, bodies(reviewer)) == ("yes", [])


def test_a_reworded_question_is_withdrawn_on_its_node(nodes):
    a, b = nodes.several("ab")
    reviewer = b.join("reviewer")
    a.join("lead", on_message=lambda session, _: session.ask("reviewer", "ok?").body)
    a.operator.start("lead", "go")
    (old,) = reviewer.inbox(PATIENCE)
    a.join("lead", on_message=lambda s, _: s.ask("reviewer", "all right?").body, takeover=True)
    eventually(lambda: bodies(reviewer) == ["all right?"])
    assert reviewer.send("lead", "no", reply_to=old).refusal.reason == "withdrawn"


def test_a_job_that_spans_nodes_is_refused_a_retry(nodes):
    a, b = nodes.several("ab")
    b.join("lead", on_message=fail)
    job = a.operator.start("lead", "go")
    eventually(lambda: job.status().ended and b.dead_letters())
    drained(a, b)
    with pytest.raises(AskFailed, match="spans nodes"):
        job.retry()
    assert "spans nodes" in b.retry(job.id, "lead").refusal.detail


def test_a_job_whose_child_failed_on_another_node_is_refused_a_retry(nodes):
    a, b = nodes.several("ab")
    b.join("coder", on_message=fail)
    a.join("lead", on_message=lambda session, _: session.start("coder", "go").result().body)
    in_step(a, b)
    job = a.operator.start("lead", "go")
    eventually(lambda: job.status().ended)
    drained(a, b)
    with pytest.raises(AskFailed, match="spans nodes"):
        job.retry()
