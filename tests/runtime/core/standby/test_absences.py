"""Who counts as being on the board, for a process that is new, behind, or has been away."""

import asyncio
import subprocess
import sys
from contextlib import closing

import pytest
from databases import PASSWORD, Postgres, Proxy
from hosting import PATIENCE, Background, Gate, eventually

from callboard import AskFailed, AsyncRuntime, LogError, Runtime
from callboard.actors import commands as cmd
from callboard.api.runtime import board_operations_of
from callboard.api.session import operations_of
from callboard.core.engine.drivers.threads import drive
from callboard.core.operations import agent, session_state
from callboard.core.standby import calls, election


def upper(session, message):
    return message.body.upper()


def test_a_close_keeps_the_session_and_the_ask_of_a_process_that_has_just_come(
    processes, monkeypatch
):
    monkeypatch.setattr(election, "BEAT_SECONDS", 2 * PATIENCE)
    monkeypatch.setattr(election, "SURE_SECONDS", 3 * PATIENCE)
    old = processes.open()
    person = old.join("person")
    new = processes.open()
    api = new.join("api")
    asking = Background(api.ask, "person", "ok?")
    (question,) = person.inbox(wait=PATIENCE)
    old.close()
    assert [peer.alias for peer in new.peers() if peer.online] == ["api"]
    new.join("person").send("api", "yes", reply_to=question)
    assert asking.outcome().body == "yes"


def test_a_process_that_a_take_over_left_out_has_its_sessions_back(processes, monkeypatch):
    monkeypatch.setattr(election, "_GRACE_TO_STRIKE_OFF", 0)
    old = processes.open()
    person = old.join("person")
    away, proxy = processes.behind_proxy()
    api = away.join("api")
    asks = [Background(each.ask, "person", "ok?", timeout=None) for each in (api, away.operator)]
    eventually(lambda: len(person.inbox()) == 2)
    proxy.cut(refuse=True)
    old.close()
    processes.sql("UPDATE processes SET seen = now() - interval '1 hour'")
    new = processes.open()
    new.join("worker", on_message=upper)
    proxy.restore()
    for asking in asks:
        assert isinstance(asking.error(), AskFailed)
        assert "cut off" in asking.error().detail
    assert api.ask("worker", "back").body == "BACK"
    assert [peer.alias for peer in new.peers() if peer.online] == ["api", "worker"]


def test_a_process_that_starts_with_the_server_lets_the_active_one_come_back(monkeypatch):
    monkeypatch.setattr(election, "_GRACE_TO_TAKE_OVER", 10 * PATIENCE)
    with closing(Postgres()) as server, closing(Proxy(server.port)) as proxy:
        with Runtime(log=server.url(port=proxy.port)) as old:
            old.join("worker", on_message=(gate := Gate("done")))
            job = old.operator.start("worker", "long")
            gate.entered()
            proxy.cut(refuse=True)
            server.sql("UPDATE callboard.callboard SET seen = now() - interval '1 hour'")
            server.stop("fast"), server.start()
            with Runtime(log=server.url()) as new:
                was_active = new.active
                proxy.restore(), gate.open()
                assert not was_active
                assert new.job(job.id).result(PATIENCE).body == "done"
        assert len(gate.messages) == 1


@pytest.fixture
def limited(processes, postgres):
    """The URL of a role that has only so many connections."""
    role = f"user_of_{processes.schema}"
    postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    postgres.sql(f"CREATE SCHEMA {processes.schema} AUTHORIZATION {role}")

    def limit(connections):
        postgres.sql(f"ALTER ROLE {role} CONNECTION LIMIT {connections}")
        return postgres.url(processes.schema, login=f"{role}:{PASSWORD}")

    return limit


def test_a_first_process_with_no_connection_for_its_commits_says_so(processes, limited):
    error = Background(processes.open, url=limited(1)).error()
    assert isinstance(error, LogError)
    assert "max_connections" in str(error)
    assert processes.open(url=limited(9)).active


def test_so_does_a_call_that_waits_for_that_connection(processes, limited, monkeypatch):
    old, new = processes.open(url=limited(9)), processes.open(url=limited(9))
    limited(1)
    old.close()
    eventually(lambda: new.active)
    eventually(lambda: board_operations_of(new).engine.sharing.calls.trouble)
    with monkeypatch.context() as patch:
        patch.setattr(calls, "PATIENCE_SECONDS", 0.05)
        with pytest.raises(LogError, match="max_connections"):
            new.pause()
    limited(9)
    new.resume()
    assert not board_operations_of(new).engine.sharing.calls.trouble


def test_a_standby_does_not_stop_waiting_for_mail_that_was_acknowledged_elsewhere(processes):
    active = processes.open()
    standby, proxy = processes.behind_proxy()
    here, there = active.join("person"), standby.join("person")
    active.operator.send("person", "old")
    (old,) = there.inbox()
    proxy.stall("replies")
    here.ack(old)
    waiting = Background(there.inbox, wait=PATIENCE)
    shared = board_operations_of(standby).engine.sharing.calls
    eventually(lambda: shared._queued or shared._sent or shared.wanted > shared.refreshed)
    proxy.restore()
    standby.peers()
    active.operator.send("person", "new")
    assert [message.body for message in waiting.outcome()] == ["new"]


def test_reading_state_does_not_hold_an_event_loop_while_the_database_is_away(
    processes, postgres, monkeypatch
):
    async def main(proxy):
        async with AsyncRuntime(log=postgres.url(processes.schema, port=proxy.port)) as board:
            session = await board.join("reader")
            proxy.cut(refuse=True)
            with monkeypatch.context() as patch:
                patch.setattr(session_state, "_LOOP_PATIENCE_SECONDS", 0.05)
                with pytest.raises(LogError, match="to_thread"):
                    session.state.get("count")
            reading = asyncio.ensure_future(asyncio.to_thread(dict, session.state))
            proxy.restore()
            return await reading

    processes.open()
    with closing(Proxy(postgres.port)) as proxy:
        assert Background(asyncio.run, main(proxy)).outcome() == {}


def test_a_page_of_mail_never_shows_a_lost_message_whose_id_was_used_again(
    processes, quick_elections, monkeypatch
):
    def query_and_then_lose_mail(session, look):
        monkeypatch.setattr(agent, "query", query)
        found = yield from query(session, look)
        proxy.cut(refuse=True)
        with session.engine.lock:
            for to in (*["nobody"] * 5, "reader"):
                outcome = session.engine.execute(cmd.Send("operator", to=to, body="lost"))
        lost.append(outcome.id)
        return found

    old, proxy = processes.behind_proxy()
    new, reader, query, lost = processes.open(), old.join("reader"), agent.query, []
    old.operator.send("reader", "first")
    monkeypatch.setattr(agent, "query", query_and_then_lose_mail)
    reading = Background(drive, agent.read_page(operations_of(reader), 9, len, lambda _, m: m))
    eventually(lambda: lost and new.active)
    while board_operations_of(new).engine.view.n + 1 < int(lost[0][1:]):
        new.operator.send("nobody", "filler")
    assert new.operator.send("reader", "kept").id == lost[0]
    proxy.restore()
    assert [each.message.body for each in reading.outcome()] == ["first", "kept"]


_FORKS = """
import os, sys
from callboard import Runtime
board = Runtime(log=sys.argv[1])
if os.fork():
    board.join("worker", on_message=lambda session, message: "old")
    print("ready", flush=True)
sys.stdin.read()
os._exit(0)
"""


def test_a_forked_child_does_not_make_its_killed_parent_look_alive(
    processes, quick_elections, monkeypatch
):
    monkeypatch.setattr(election, "FROZEN_SECONDS", 10 * PATIENCE)
    command = [sys.executable, "-c", _FORKS, processes.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"ready\n"
        new = processes.open()
        new.join("worker", on_message=upper)
        parent.kill()
        eventually(lambda: new.active)


def test_a_cancelled_close_does_not_wait_for_a_database_that_is_away(processes, postgres):
    async def main(proxy):
        async def endless(session, message):
            began.set()
            await asyncio.Event().wait()

        board, began = (
            AsyncRuntime(log=postgres.url(processes.schema, port=proxy.port)),
            asyncio.Event(),
        )
        await board.join("worker", on_message=endless)
        await board.operator.send("worker", "go")
        await began.wait()
        proxy.cut(refuse=True)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(board.close(10 * PATIENCE), 0.05)

    with closing(Proxy(postgres.port)) as proxy:
        Background(asyncio.run, main(proxy)).outcome()
