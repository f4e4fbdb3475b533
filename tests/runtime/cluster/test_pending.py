"""Sends whose verdict is late, repeats, and a broker that is away or has lost its data."""

import asyncio
import sys
from contextlib import ExitStack

import pytest
from brokers import drained, in_step, seen_by
from hosting import PATIENCE, Background, eventually
from logfiles import back_up, commits_held
from mailroom import bodies, notices, take, verdict, verdicts

from callboard import AliasTaken, ClusterError, ClusterWarning, events, read_log

NO_DUPLICATE_RULE = {"limits": {"duplicate_seconds": None}}


def go_down(board, name, witness):
    in_step(board, witness)
    board.close()
    eventually(lambda: not seen_by(witness, name).online)


def cut_off(nodes, *boards):
    nodes.broker.kill()
    for board, name in zip(boards, "ab", strict=False):
        eventually(lambda board=board, name=name: not seen_by(board, name).online)


def test_a_delivery_that_is_shown_before_its_sender_commits_it_outlasts_a_crash(nodes):
    a, b = nodes.several("ab")
    x, y = a.join("x"), b.join("y")
    in_step(a, b)
    with ExitStack() as held:
        with commits_held(nodes.log("b")):
            sending = Background(x.send, "y", "hi", key="k")
            eventually(lambda: logged(nodes, "a", events.Forwarded))
            held.enter_context(commits_held(nodes.log("a")))
        assert verdict(sending.outcome()) == "delivered"
        back_up(nodes.log("a"), nodes.log("crashed"))
    assert not logged(nodes, "crashed", events.Settled)
    go_down(a, "a", b)

    a = nodes.open("a", log="crashed")
    drained(a, b)
    x = a.join("x")
    again = x.send("y", "hi", key="k")
    assert (again.repeated, verdict(again), x.inbox()) == (True, "delivered", [])
    assert bodies(y) == ["hi"]


@pytest.fixture
def long_numbers():
    """Ask for it before `nodes`, which reads the logs as it ends."""
    limit = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(0)
    yield
    sys.set_int_max_str_digits(limit)


def test_a_number_of_any_length_crosses_and_holds_up_no_later_send(long_numbers, nodes):
    a, b = nodes.several("ab")
    x, y = a.join("x"), b.join("y")
    in_step(a, b)
    assert verdict(x.send("y", "the product", data=7**6000)) == "delivered"
    assert verdict(x.send("y", "the next")) == "delivered"
    assert [message.data for message in y.inbox()] == [7**6000, None]


def test_a_send_to_a_node_that_is_down_is_pending_and_holds_its_key(nodes):
    a, b = nodes.several("ab", NO_DUPLICATE_RULE)
    x, _ = a.join("x"), b.join("y")
    go_down(b, "b", a)
    first, second = (x.send("y", "hi", key="k") for _ in range(2))
    assert (str(first), first.ok, first.turns) == ("pending for y", False, 0)
    assert (second.id, second.repeated, verdict(second)) == (first.id, True, "pending")
    assert verdict(x.send("y", "other", key="k")) == "key_conflict"
    assert seen_by(a, "b").pending == 1

    b = nodes.open("b")
    drained(a, b)
    third = x.send("y", "hi", key="k")
    assert (third.id, third.repeated, verdict(third), third.turns) == (first.id, True, "queued", 1)
    assert (bodies(b.join("y")), x.inbox()) == (["hi"], [])


def test_a_verdict_that_takes_longer_than_the_wait_is_settled_later(nodes):
    a, b = nodes.several("ab", wait=0)
    x, y = a.join("x"), b.join("y")
    assert "pending" in [verdict(x.send("y", str(n))) for n in range(10)]
    drained(a, b)
    assert bodies(y) == [str(n) for n in range(10)]


def test_a_late_refusal_is_a_notice_and_frees_the_key(nodes):
    a, b = nodes.several("ab")
    x, _ = a.join("x"), b.join("y", inbound="refuse")
    go_down(b, "b", a)
    sent = x.send("y", "hi", key="k")
    b = nodes.open("b")
    assert "takes no mail from x" in x.inbox(PATIENCE)[0].body
    assert notices(x) == [("inbound", "y", sent.id)]
    b.join("y", inbound="accept")
    again = x.send("y", "hi", key="k")
    assert (again.ok, again.repeated) == (True, False)


def test_a_refusal_that_comes_in_time_is_no_notice(nodes):
    a, b = nodes.several("ab")
    x, _ = a.join("x"), b.join("y", inbound="refuse")
    assert verdict(x.send("y", "hi")) == "inbound"
    drained(a, b)
    assert x.inbox() == []


def test_a_group_send_waits_only_for_the_nodes_that_are_up(nodes):
    a, b, c = nodes.several("abc")
    w, *_ = (n.join(alias, groups=["team"]) for n, alias in zip((a, a, b, c), "wxyz", strict=True))
    go_down(c, "c", a)
    in_step(a, b)
    outcome = w.send("#team", "news")
    assert verdicts(outcome) == {"x": "delivered", "y": "delivered", "z": "pending"}
    assert outcome.turns == 2


def test_past_the_backlogs_bound_sends_to_that_node_alone_are_refused(nodes):
    a, b, c = nodes.several("abc", {"limits": {"pending": 2}})
    x, _, _ = a.join("x"), b.join("y"), c.join("z")
    go_down(b, "b", a)
    assert [verdict(x.send("y", body)) for body in "123"] == ["pending", "pending", "backlog_full"]
    assert x.send("z", "hi").ok
    b = nodes.open("b")
    drained(a, b)
    assert x.send("y", "4").ok
    assert bodies(b.join("y")) == ["1", "2", "4"]


def test_a_backlog_longer_than_the_window_outlives_its_senders_restart_in_order(nodes):
    a, b = nodes.several("ab", {"limits": {"mailbox": None, "rate_per_minute": None}})
    x, _ = a.join("x"), b.join("y")
    go_down(b, "b", a)
    sent = [x.send("y", str(n)).id for n in range(2200)]
    a.close()
    a, b = nodes.open("a"), nodes.open("b")
    drained(a, b)
    assert [message.id for message in b.join("y").inbox()] == sent


def test_a_node_that_closes_as_soon_as_it_has_read_still_gives_its_verdict(nodes):
    a = nodes.open("a", wait=0)
    x = a.join("x")
    for n in range(10):
        with nodes.open("b") as b:
            y = b.join("y")
            x.send("y", str(n))
            y.ack(*y.inbox(PATIENCE))
        eventually(lambda: not seen_by(a, "b").pending)


def test_a_repeat_gets_the_stored_verdict_with_no_help_from_the_broker(nodes):
    """The broker is given no message id, so it drops no repeat, however soon that comes."""
    a, b = nodes.several("ab", {"limits": {"duplicate_seconds": None, "mailbox": 1}})
    x, _ = a.join("x"), b.join("y")
    go_down(b, "b", a)
    _, refused = x.send("y", "fits"), x.send("y", "does not")
    stream, subject = f"callboard-{nodes.board}", f"callboard.{nodes.board}"

    async def waiting_for_b(jetstream):
        while True:
            state = (await jetstream.stream_info(stream)).state
            numbers = range(state.first_seq, state.last_seq + 1) if state.messages else ()
            found = [(await jetstream.get_msg(stream, n)).data for n in numbers]
            if any(b"does not" in payload for payload in found):
                return found
            await asyncio.sleep(0.01)

    published = nodes.broker.do(waiting_for_b)
    a.close(0)
    with nodes.open("b") as b:
        y = b.join("y")
        eventually(lambda: logged(nodes, "b", events.Receipted) == 2)
        take(y)  # so that deciding again would let both in
    nodes.broker.do(lambda jetstream: jetstream.purge_stream(stream))  # the verdicts are lost

    a, b = nodes.open("a"), nodes.open("b")
    drained(a, b)
    x, y = a.join("x"), b.join("y")
    assert (notices(x), y.inbox()) == ([("mailbox_full", "y", refused.id)], [])

    y.ack(x.send("y", "lets b forget the verdicts").id)
    for payload in (*published, b"not a batch", b'{"version":1,"node":"a b","log":"","floor":0}'):
        nodes.broker.do(lambda jetstream, data=payload: jetstream.publish(f"{subject}.b", data))
    assert x.send("y", "last").ok
    assert (bodies(y), len(notices(x))) == (["last"], 1)


def logged(nodes, name, kind):
    return sum(type(event) is kind for event in read_log(nodes.log(name)))


def test_local_work_goes_on_while_the_broker_is_away(fragile):
    a, b = fragile.several("ab")
    x, near, far = a.join("x"), a.join("near"), b.join("far")
    in_step(a, b)
    cut_off(fragile, a, b)
    assert [verdict(x.send(to, "hi")) for to in ("near", "far")] == ["delivered", "pending"]
    near.close()
    a.join("near", title="changed meanwhile")
    with pytest.raises(ClusterError, match="is away"):
        a.join("new")
    fragile.broker.start()
    assert [message.body for message in far.inbox(PATIENCE)] == ["hi"]
    in_step(a, b)
    assert b.peers()[1].card.title == "changed meanwhile"


def test_without_the_broker_a_known_node_opens_and_a_new_one_does_not(fragile):
    a, b = fragile.several("ab")
    a.join("x")
    far = b.join("far")
    in_step(a, b)
    a.close()
    fragile.broker.kill()
    with pytest.raises(ClusterError, match="A new node needs the broker"):
        fragile.open("c")
    with pytest.warns(ClusterWarning, match="pending until the broker is back"):
        a = fragile.open("a")
    assert verdict(a.join("x").send("far", "hi")) == "pending"
    fragile.broker.start()
    assert [message.body for message in far.inbox(PATIENCE)] == ["hi"]


def test_a_broker_that_lost_its_data_costs_no_session_and_no_mail(fragile):
    a, b = fragile.several("ab", NO_DUPLICATE_RULE)
    x, y, leaver = a.join("x"), b.join("y"), b.join("leaver")
    x.send("y", "before")
    in_step(a, b)
    cut_off(fragile, a, b)
    x.send("y", "meanwhile")
    leaver.leave()
    fragile.broker.lose_data()
    fragile.broker.start()
    drained(a, b)
    assert bodies(y) == ["before", "meanwhile"]
    assert verdict(x.send("leaver", "hi")) == "unknown_recipient"
    c = fragile.open("c", NO_DUPLICATE_RULE)
    in_step(a, b, c)
    assert [(peer.alias, peer.node) for peer in c.peers()] == [("x", "a"), ("y", "b")]


def test_a_down_nodes_alias_stays_its_own_though_the_broker_lost_it(fragile):
    a, b = fragile.several("ab")
    b.join("y")
    go_down(b, "b", a)
    cut_off(fragile, a)
    fragile.broker.lose_data()
    fragile.broker.start()
    in_step(a)
    with pytest.raises(AliasTaken, match="which is down"):
        a.join("y")
    a.evict("y")
    assert a.peers() == []


def test_a_node_notices_that_its_consumer_was_deleted(nodes):
    a, b = nodes.several("ab", lease=1)
    x, y = a.join("x"), b.join("y")
    nodes.broker.do(lambda jetstream: jetstream.delete_consumer(f"callboard-{nodes.board}", "b"))
    x.send("y", "hi")
    assert [message.body for message in y.inbox(PATIENCE)] == ["hi"]


def test_mail_up_to_the_brokers_limit_crosses_and_more_is_refused(nodes):
    a, b = nodes.several("ab", {"limits": {"body_bytes": None}})
    x, y, _ = a.join("x"), b.join("y"), a.join("near")
    for body, data in (("\x00" * 800_000, None), ("\n\u00e9", "\u2028" * 266_000)):
        assert x.send("y", body, data=data).ok
        message = take(y)
        assert (message.body, message.data) == (body, data)
    assert [verdict(x.send(to, "x" * 800_001)) for to in ("y", "near")] == [
        "too_large",
        "delivered",
    ]


def dead_letter_for_a_session_that_moved(a, b, **options):
    x = a.join("x")
    id = a.join("sender").send("x", "work").id
    x.leave()
    x = b.join("x", **options)
    in_step(a, b)
    return id, x


def test_a_retry_that_another_node_refuses_stays_a_dead_letter(nodes):
    a, b = nodes.several("ab")
    id, x = dead_letter_for_a_session_that_moved(a, b, inbound="refuse")
    assert verdicts(a.retry(id, "x")) == {"x": "inbound"}
    assert [dead.id for dead in a.dead_letters()] == [id]
    x = b.join("x", inbound="accept", takeover=True)
    assert a.retry(id, "x").ok
    assert (bodies(x), a.dead_letters()) == (["work"], [])


def test_a_retry_that_is_pending_is_not_sent_twice(nodes):
    a, b = nodes.several("ab", NO_DUPLICATE_RULE)
    id, _ = dead_letter_for_a_session_that_moved(a, b)
    go_down(b, "b", a)
    assert [verdicts(a.retry(id, "x")) for _ in range(2)] == [{"x": "pending"}] * 2
    assert seen_by(a, "b").pending == 1
    b = nodes.open("b")
    drained(a, b)
    assert (bodies(b.join("x")), a.dead_letters()) == (["work"], [])
