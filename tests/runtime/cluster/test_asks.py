"""Asks, notices and the operator's mail, between nodes."""

import asyncio

import pytest
from brokers import drained, seen_by
from hosting import PATIENCE, Background, Gate, Watch, echo, eventually, failure
from mailroom import bodies, fail, notices, take, verdict

from callboard import AsyncRuntime, events


@pytest.fixture
def pair(nodes):
    return nodes.several("ab")


def test_an_ask_returns_the_reply_and_its_key_gives_it_again(pair):
    a, b = pair
    x, _ = a.join("x"), b.join("y", on_message=echo)
    reply = x.ask("y", "q", key="k")
    assert (reply.body, reply.sender, reply.hops) == ("re: q", "y", 1)
    assert x.ask("y", "q", key="k").id == reply.id
    drained(a, b)
    assert (x.inbox(), b.usage().turns) == ([], 1)


def test_an_explicit_reply_ends_an_ask_and_no_notice_follows(pair):
    a, b = pair
    b.join("y", on_message=lambda session, message: session.send("x", "42", reply_to=message))
    x = a.join("x")
    assert x.ask("y", "q").body == "42"
    drained(a, b)
    assert x.inbox() == []


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"inbound": "refuse"}, "inbound"),
        ({"on_message": fail}, "failed"),
        ({"on_message": lambda session, message: None}, "no_answer"),
    ],
)
@pytest.mark.parametrize("key", [None, "k"])
def test_an_ask_that_fails_says_why_and_may_be_asked_again(pair, options, reason, key):
    a, b = pair
    x, _ = a.join("x"), b.join("y", **options)
    assert failure(x, "y", "q", key=key) == reason
    b.join("y", inbound="accept", on_message=echo, takeover=True)
    assert x.ask("y", "q", key=key).body == "re: q"
    drained(a, b)
    assert x.inbox() == []


def test_an_ask_whose_answer_is_refused_fails_and_the_answer_is_a_dead_letter(pair):
    a, b = pair
    x, _ = a.join("x", inbound="refuse"), b.join("y", on_message=echo)
    assert failure(x, "y", "q") == "inbound"
    drained(a, b)
    assert [dead.message.body for dead in a.dead_letters() + b.dead_letters()] == ["re: q"]


def test_an_ask_waits_out_another_nodes_rate(nodes, clock):
    a, b = nodes.several("ab", {"limits": {"rate_per_minute": 1}}, clock=clock)
    x, _, watch = a.join("x"), b.join("y", on_message=echo), Watch(a)
    x.ask("y", "one")
    asking = Background(x.ask, "y", "two")
    assert watch.wait(events.AskEnded).reason == "rate"
    clock.advance(60)
    assert asking.outcome().body == "re: two"


def test_an_ask_that_times_out_withdraws_unread_mail_and_frees_its_key(pair):
    a, b = pair
    x, y = a.join("x"), b.join("y")
    with pytest.raises(TimeoutError):
        x.ask("y", "q", timeout=0, key="k")
    drained(a, b)
    assert (y.inbox(), x.inbox()) == ([], [])
    b.join("y", on_message=echo, takeover=True)
    assert x.ask("y", "q", key="k").body == "re: q"


def test_an_ask_resumed_by_its_key_survives_the_withdrawal_of_its_first_try(nodes):
    a, b = nodes.several("ab")
    x, _, watch = a.join("x"), b.join("y"), Watch(a)
    b.close()
    with pytest.raises(TimeoutError):
        x.ask("y", "q", timeout=0, key="k")
    asking = Background(x.ask, "y", "q", key="k")
    watch.wait(events.Asked, 2)
    b = nodes.open("b")
    watch.wait(events.Asked, 3)
    b.join("y", on_message=echo)
    assert asking.outcome().body == "re: q"


def test_work_begun_is_not_withdrawn_and_its_reply_is_ordinary_mail(nodes, clock):
    a, b = nodes.several("ab", clock=clock)
    x, _ = a.join("x"), b.join("y", on_message=(gate := Gate("late")))
    asking = Background(x.ask, "y", "q", timeout=5, key="k")
    gate.entered()
    clock.advance(5)
    assert isinstance(asking.error(), TimeoutError)
    gate.open()
    drained(a, b)
    assert (bodies(x), x.ask("y", "q", key="k").body, len(gate.messages)) == (["late"], "late", 1)


def test_two_sessions_that_ask_each_other_across_nodes_are_told_of_the_cycle(pair):
    a, b = pair
    b.join("y", on_message=lambda session, message: str(failure(session, "x", "and you?")))
    assert a.join("x").ask("y", "q", timeout=PATIENCE).body == "ask_cycle"


def test_the_fate_of_mail_on_another_node_comes_as_a_notice(pair):
    a, b = pair
    x, leaver = a.join("x"), b.join("leaver")
    b.join("broken", on_message=fail)
    b.join("wary", inbound="hold")
    ids = {to: x.send(to, "hi").id for to in ("broken", "wary", "leaver")}
    b.settle()
    b.reject(ids["wary"], "wary")
    leaver.leave()
    drained(a, b)
    assert notices(x) == [
        ("failed", "broken", ids["broken"]),
        ("rejected", "wary", ids["wary"]),
        ("left", "leaver", ids["leaver"]),
    ]


def test_held_mail_is_released_on_its_recipients_node(pair):
    a, b = pair
    x, _ = a.join("x"), b.join("y", inbound="hold", on_message=echo)
    asking = Background(x.ask, "y", "q")
    (held,) = eventually(b.held)
    assert a.held() == []
    b.release(held.id, "y")
    assert asking.outcome().body == "re: q"


def test_an_answer_finds_the_operator_who_asked_and_other_mail_the_nearest(pair):
    a, b = pair
    y = b.join("y", on_message=echo)
    b.join("broken", on_message=fail)
    assert a.operator.ask("y", "status?", timeout=PATIENCE).body == "re: status?"
    sent = a.operator.send("broken", "hi")
    y.send("operator", "help")
    drained(a, b)
    assert (notices(a.operator), bodies(b.operator)) == ([("failed", "broken", sent.id)], ["help"])


def test_a_keyed_ask_resumes_after_its_nodes_restart_without_a_second_turn(nodes):
    a, b = nodes.several("ab")
    y = b.join("y")
    asking = Background(a.join("x").ask, "y", "q", key="k")
    y.inbox(PATIENCE)
    a.close(0)
    assert asking.error()
    eventually(lambda: not seen_by(b, "a").online)
    assert verdict(y.send("x", "42", reply_to=take(y))) == "pending"
    assert nodes.open("a").join("x").ask("y", "q", key="k", timeout=PATIENCE).body == "42"
    assert y.inbox() == []


def test_async_runtimes_on_one_loop_make_a_board_and_keep_the_order_of_sends(nodes):
    async def reply(session, message):
        return message.body.upper()

    async def main():
        async with (
            AsyncRuntime(log=nodes.log("a"), cluster=nodes.cluster(), node="a") as a,
            AsyncRuntime(log=nodes.log("b"), cluster=nodes.cluster(), node="b") as b,
        ):
            x, reader = await a.join("x"), await b.join("reader")
            await b.join("y", on_message=reply)
            assert (await x.ask("y", "q")).body == "Q"
            outcomes = await asyncio.gather(*(x.send("reader", str(n)) for n in range(50)))
            assert all(outcome.ok for outcome in outcomes)
            assert [m.body for m in await reader.inbox()] == [str(n) for n in range(50)]
            assert [node.online for node in await a.nodes()] == [True, True]

    asyncio.run(main())
