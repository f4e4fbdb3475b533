"""A node that keeps its log in PostgreSQL has standbys, and stays one node through a takeover."""

from contextlib import closing

import pytest
from archiving import archive_now, engine_of
from brokers import in_step
from databases import Proxy
from hosting import PATIENCE, Background, eventually

from callboard import AliasTaken, LogError, Runtime, events, read_log, replay


def upper(session, message):
    return message.body.upper()


@pytest.fixture
def open_a(nodes, postgres):
    """Opens one more process of the node `a`."""
    schema = postgres.new_schema()

    def open_process(port=None):
        log = postgres.url(schema, port=port)
        nodes.opened.append(board := Runtime(log=log, cluster=nodes.cluster(), node="a"))
        return board

    open_process.url = postgres.url(schema)
    yield open_process
    for board in nodes.opened:
        board.close(0)
    assert replay(open_process.url).differences == []


def test_a_standby_sends_asks_and_joins_across_nodes(nodes, open_a):
    active, standby, b = open_a(), open_a(), nodes.open("b")
    in_step(active, standby, b, count=2)
    api, far = standby.join("api"), b.join("far", on_message=upper)
    assert not standby.active
    assert [each.status for each in api.send("far", "hello").deliveries] == ["delivered"]
    assert api.ask("far", "question").body == "QUESTION"
    assert api.start("far", "job").result(PATIENCE).body == "JOB"
    assert far.send("api", "back").ok
    with pytest.raises(AliasTaken, match="node b"):
        standby.join("far")
    with pytest.raises(AliasTaken, match="node a"):
        b.join("api")
    assert [(node.name, node.online) for node in standby.nodes()] == [("a", True), ("b", True)]


def test_processes_of_a_new_node_start_together(nodes, open_a):
    def start():
        (board := open_a()).join("worker", on_message=upper)
        return board

    boards = [each.outcome() for each in [Background(start) for _ in range(3)]]
    in_step(*boards, (b := nodes.open("b")), count=2)
    assert b.join("far").ask("worker", "hi").body == "HI"


def test_the_node_goes_on_in_its_standby_after_a_close(nodes, open_a):
    old, new, b = open_a(), open_a(), nodes.open("b")
    for board, word in ((old, "old"), (new, "new")):
        board.join("worker", on_message=lambda session, message, word=word: word)
    in_step(old, new, b, count=2)
    far = b.join("far")
    assert far.ask("worker", "one").body == "old"
    old.close()
    assert far.ask("worker", "two").body == "new"


def test_nothing_that_a_replaced_process_decided_reaches_another_node(nodes, open_a, postgres):
    with closing(Proxy(postgres.port)) as proxy:
        old, new, b = open_a(proxy.port), open_a(), nodes.open("b")
        for board in (old, new):
            board.join("worker", on_message=upper)
        in_step(old, new, b, count=2)
        api, far = old.join("api"), b.join("far")
        assert api.send("far", "first").ok
        proxy.cut(refuse=True)
        outward = Background(api.send, "far", "outward")
        inward = Background(far.ask, "worker", "inward")
        eventually(lambda: new.active)
        assert inward.outcome().body == "INWARD"
        proxy.restore()
        assert outward.outcome().ok
        eventually(lambda: len(far.inbox()) == 2)
        assert [message.body for message in far.inbox()] == ["first", "outward"]
        started = [event for event in read_log(open_a.url) if isinstance(event, events.Started)]
        assert len(started) == 1
        new.close()
        assert far.ask("worker", "again").body == "AGAIN"
        old.close()


def test_the_log_opens_only_as_its_node(open_a):
    open_a().join("here")
    with pytest.raises(LogError, match="log of node a"):
        Runtime(log=open_a.url)


def test_mail_that_needs_the_archive_waits_while_the_database_is_away(nodes, open_a, postgres):
    with closing(Proxy(postgres.port)) as proxy:
        a, b = open_a(proxy.port), nodes.open("b")
        a.join("worker", on_message=upper)
        in_step(a, b, count=2)
        far = b.join("far")
        assert far.ask("worker", "one").body == "ONE"
        a.operator.ask("worker", "latest")
        a.settle()
        archive_now(a)
        a.peers()
        proxy.cut(refuse=True)
        eventually(lambda: engine_of(a).is_log_away)
        asking = Background(far.ask, "worker", "two")
        with pytest.raises(TimeoutError):
            asking.result(0.5)
        proxy.restore()
        assert asking.outcome().body == "TWO"
        a.close()
