"""What a service for many customers uses either works across nodes, or is refused clearly."""

import pytest
from brokers import in_step
from hosting import PATIENCE, Background, eventually
from streams import text_of

from callboard import AskFailed, ClusterError, NotFound, Views

DAY = 86_400


def saying(session, message):
    session.emit(message.body)
    return "ok"


@pytest.mark.parametrize("name", ["account", "conversation"])
@pytest.mark.parametrize("to", ["near", "far"])
def test_a_start_with_an_account_or_a_conversation_is_refused(nodes, name, to):
    a, b = nodes.several("ab")
    a.join("near", on_message=saying), b.join("far", on_message=saying)
    in_step(a, b)
    with pytest.raises(AskFailed, match=r"unsupported: .*cluster"):
        a.operator.start(to, "go", **{name: "acme"})
    assert a.jobs() == b.jobs() == []


def test_a_job_on_one_node_has_a_stream_there_alone(nodes):
    a, b = nodes.several("ab")
    a.join("near", on_message=saying)
    job = a.operator.start("near", "hello")
    assert text_of(job.stream()) == {"near": "hello"}
    with pytest.raises(NotFound, match="@a"):
        list(b.job(job.id).stream())


@pytest.mark.parametrize("when", ["before", "during", "after"])
@pytest.mark.parametrize("how", ["ask", "start"])
def test_the_stream_of_a_job_that_spans_nodes_is_refused_and_never_cut_short(
    nodes, gate, when, how
):
    def near(session, message):
        session.emit("near")
        if when == "before":
            gate(session, message)
        asked = getattr(session, how)("far", "far")
        return (asked if how == "ask" else asked.result()).body

    def far(session, message):
        gate(session, message)
        return saying(session, message)

    a, b = nodes.several("ab")
    a.join("near", on_message=near), b.join("far", on_message=far)
    in_step(a, b)
    stream = (job := a.operator.start("near", "go")).stream()
    gate.entered()
    if when == "before":
        assert next(stream).text == "near"
    if when != "during":
        gate.open()
        eventually(lambda: job.status().state == "done")
    with pytest.raises(ClusterError, match="a stream does not cross nodes"):
        Background(list, stream).outcome()


def test_a_schedule_that_every_node_has_starts_its_job_on_one(nodes, clock):
    def at(to):
        return {"cron": "0 3 * * *", "to": to, "body": "go"}

    config = {"schedules": {"one": at("clerk"), "pooled": at("#clerks")}}
    config["groups"] = {"clerks": {"topology": "pool"}}
    a, b = nodes.several("ab", config, clock=clock)
    b.join("clerk", groups=["clerks"], on_message=saying)
    in_step(a, b)
    clock.advance(DAY)
    assert len(eventually(lambda: b.jobs("done"))) == len(b.jobs()) == 1
    assert a.jobs() == []
    for board in (a, b):
        (notice,) = board.operator.inbox(wait=PATIENCE)
        assert "Give the schedule one alias" in notice.body


def test_an_approval_is_asked_of_the_operator_of_the_tools_node_and_holds_the_job(nodes):
    a, b = nodes.several("ab")
    views, refunds = Views(), []
    views.add(lambda amount: refunds.append(amount), name="refund", approve=True)
    b.mount(views)
    b.join("far", on_message=lambda s, _: s.execute("refund", {"amount": 5}).error or "paid")
    in_step(a, b)
    job = a.operator.start("far", "go")
    (question,) = b.operator.inbox(wait=PATIENCE)
    b.settle()
    assert (job.status().state, a.operator.inbox()) == ("running", [])
    assert not a.operator.send("far", "yes", reply_to=question.id).answered
    b.settle()
    assert refunds == []
    assert b.operator.send("far", "yes", reply_to=question).answered
    assert (job.result(PATIENCE).body, refunds) == ("paid", [5])
