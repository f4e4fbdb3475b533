"""Nothing is visible before its commit, commits are shared, and a failed one stops everything."""

import asyncio

import pytest
from hosting import Background, Gate, Watch, eventually
from logfiles import (
    commits_held,
    connection_of,
    engine_of,
    fill_the_disk,
    in_full,
    logged,
    run_to_end,
    sql,
)
from mailroom import bodies, team

from callboard import AsyncRuntime, LogError, RuntimeStopped, events

BIG = "x" * 50_000


def decided(board):
    return engine_of(board).view.n


def start(board, function, *args):
    """Make a call on another thread, and return once its command has been decided."""
    before = decided(board)
    call = Background(function, *args)
    eventually(lambda: decided(board) > before)
    return call


def watch_inserts(board):
    """For each insert of records from now on, SQLite's `synchronous` setting at the time."""
    db, inserts = connection_of(board), []
    with engine_of(board).journal._writing:
        setting = [{1: "NORMAL", 2: "FULL"}[db.execute("PRAGMA synchronous").fetchone()[0]]]

        def trace(statement):
            if statement.startswith("PRAGMA synchronous ="):
                setting.append(statement.split()[-1])
            elif statement.startswith("INSERT INTO records"):
                inserts.append(setting[-1])

        db.set_trace_callback(trace)
    return inserts


def watch_commits(board):
    """The records of each commit from now on."""
    writer, commits = engine_of(board).journal._writer, []
    append = writer.append
    writer.append = lambda rows, *more: commits.append(rows) or append(rows, *more)
    return commits


def test_nobody_sees_a_send_before_its_commit(open_log, log):
    board = open_log()
    a, reader, waiter = team(board, "a reader waiter")

    def after(call):
        call()
        return "send" in logged(log)

    seen = []
    board.join("handler", groups=["team"], on_message=lambda *_: seen.append(after(bool)))
    board.subscribe(lambda event: seen.append(after(bool)))
    calls = [Background(after, lambda: waiter.inbox(wait=20))]
    with commits_held(log):
        calls.append(start(board, after, lambda: a.send("#team", "hello")))
        calls += [Background(after, look) for look in (board.usage, board.peers, board.settle)]
        calls.append(Background(after, reader.inbox))
        # The send, the handler's start and a read have been decided. In PostgreSQL, the reader
        # that was waiting may wait for this commit before it reads.
        eventually(lambda: decided(board) >= len(logged(log)) + 3)
        assert not seen
        assert not any(call.done() for call in calls)
    assert [call.outcome() for call in calls] == [True] * 6
    board.settle()
    assert set(seen) == {True}


def test_a_repeated_key_waits_for_the_commit_of_the_first_send(open_log, log):
    board = open_log()
    a, _ = team(board, "a b")

    def send():
        return a.send("b", "hello", key="k").repeated, logged(log).count("send")

    with commits_held(log):
        first, second = start(board, send), Background(send)
    assert (first.outcome(), second.outcome()) == ((False, 1), (True, 1))


def test_callers_that_wait_together_share_a_commit(open_log, log):
    board = open_log()
    a, _ = team(board, "a b")
    commits = watch_commits(board)
    with commits_held(log):
        calls = [start(board, a.send, "b", str(number)) for number in range(20)]
    assert all(call.outcome().ok for call in calls)
    assert logged(log).count("send") == 20
    assert len(commits) <= 2


@pytest.mark.parametrize(("durability", "setting"), [("disk", "FULL"), ("process", "NORMAL")])
@pytest.mark.sqlite_only
def test_a_send_is_fsynced_unless_durability_is_process(open_log, log, durability, setting):
    board = open_log(durability=durability)
    a, b = team(board, "a b")
    inserts = watch_inserts(board)
    for number in range(1, 4):
        a.send("b", str(number))
        assert (inserts[-1], logged(log)[-1]) == (setting, "send")
        b.ack(*b.inbox())
        eventually(lambda: logged(log)[-1] == "ack")


@pytest.mark.sqlite_only
def test_a_handlers_reply_is_fsynced_in_one_record_with_its_ack(open_log, log):
    board, gate = open_log(), Gate("done")
    board.join("b", on_message=gate)
    board.join("a").send("b", "work")
    gate.entered()
    assert logged(log)[-1] == "start"
    inserts = watch_inserts(board)
    gate.open()
    board.settle()
    ((entry,),) = sql(log, "SELECT entry FROM records ORDER BY n DESC LIMIT 1")
    assert [event["type"] for event in in_full(entry)["events"]] == ["acked", "sent", "decided"]
    assert inserts == ["FULL"]


@pytest.mark.sqlite_only  # where processes share a log, they do wait
def test_reads_and_acks_wait_for_no_commit_and_are_logged_with_no_further_call(open_log, log):
    a, b = team(open_log(), "a b")
    a.send("b", "hello")
    with commits_held(log):
        b.ack(*b.inbox())
        assert b.inbox() == []
        assert logged(log)[-1] == "send"
    eventually(lambda: logged(log)[-3:] == ["send", "read", "ack"])


def test_close_commits_the_last_acks_and_idle_calls_log_nothing(open_log, log):
    with open_log() as board:
        a, b = team(board, "a b")
        a.send("b", "hello")
        (message,) = b.inbox()
        for call in (a.inbox, b.inbox, board.peers, board.usage, board.held, board.settle):
            call()
        b.ack(message)
        b.ack(message)
    assert logged(log) == ["configure", "join", "join", "send", "read", "ack", "shutdown"]


def test_every_send_that_races_with_close_is_logged_or_raises(open_log, log):
    board, confirmed = open_log({"limits": {"rate_per_minute": None, "mailbox": None}}), []
    board.join("sink")

    def send_until_stopped(session):
        for number in range(100_000):
            confirmed.append(session.send("sink", str(number)).id)

    senders = [Background(send_until_stopped, s) for s in team(board, "a b c d")]
    eventually(lambda: len(confirmed) > 40)
    board.close()
    assert all(isinstance(sender.error(), RuntimeStopped) for sender in senders)
    assert sorted(m.id for m in open_log().join("sink").inbox()) == sorted(confirmed)


def test_async_senders_share_commits_and_never_block_their_loop(log, store):
    async def main():
        async with AsyncRuntime(log=log) as board:
            a, b = await board.join("a"), await board.join("b")
            commits, before = watch_commits(board), decided(board)
            inserts = None if store == "postgres" else watch_inserts(board)
            with commits_held(log):
                sends = [asyncio.create_task(a.send("b", str(n))) for n in range(50)]
                while decided(board) < before + 50:
                    await asyncio.sleep(0)
                assert not any(send.done() for send in sends)
            assert all(outcome.ok for outcome in await asyncio.gather(*sends))
            assert logged(log).count("send") == 50
            assert inserts is None or set(inserts) == {"FULL"}
            assert len(commits) <= 2
            await b.ack(*await b.inbox(limit=48))
        async with AsyncRuntime(log=log) as board:
            return await (await board.join("b")).inbox()

    assert len(asyncio.run(main())) == 2


def test_async_sends_started_in_order_arrive_in_order(log):
    async def main():
        async with AsyncRuntime(log=log) as board:
            a, b = await board.join("a"), await board.join("b")
            await asyncio.gather(*[a.send("b", str(number)) for number in range(50)])
            return [int(message.body) for message in await b.inbox()]

    assert asyncio.run(main()) == list(range(50))


def test_a_send_cancelled_during_its_commit_is_still_made_once(log):
    async def main():
        async with AsyncRuntime(log=log) as board:
            a, b = await board.join("a"), await board.join("b")
            with commits_held(log):
                before, send = decided(board), asyncio.create_task(a.send("b", "hi", key="k"))
                while decided(board) == before:
                    await asyncio.sleep(0)
                send.cancel()
            assert (await a.send("b", "hi", key="k")).repeated
            return await b.inbox()

    assert len(asyncio.run(main())) == 1


@pytest.mark.sqlite_only
def test_a_failed_commit_stops_the_runtime_and_shows_its_command_to_nobody(open_log):
    board, handled = open_log(), []
    a, b = team(board, "a b")
    board.join("c", groups=["team"], on_message=lambda session, message: handled.append(message))
    a.send("operator", "before")
    watch, waiting = Watch(board), Background(b.inbox, wait=20)
    fill_the_disk(board)
    with pytest.raises(LogError, match="full"):
        a.send("#team", BIG, key="k")
    assert isinstance(waiting.error(), LogError)
    for call in (b.inbox, board.usage, board.peers, board.settle, lambda: a.send("b", "more")):
        with pytest.raises(LogError, match="full"):
            call()
    board.close()
    assert (handled, watch.of(events.Sent)) == ([], [])

    board = open_log()
    assert bodies(board.operator) == ["before"]
    assert [peer.waiting for peer in board.peers()] == [0, 0, 0]
    assert not board.join("a").send("#team", BIG, key="k").repeated


@pytest.mark.sqlite_only
def test_all_who_share_a_failed_commit_get_the_error(log):
    async def main():
        async with AsyncRuntime(log=log) as board:
            a, _ = await board.join("a"), await board.join("b")
            fill_the_disk(board)
            sends = [a.send("b", f"{number}{BIG}") for number in range(8)]
            return await asyncio.gather(*sends, return_exceptions=True)

    assert [isinstance(result, LogError) for result in asyncio.run(main())] == [True] * 8
    assert "send" not in logged(log)


@pytest.mark.sqlite_only
def test_close_raises_for_a_failed_commit_that_no_caller_has_heard_of(open_log):
    board, gate = open_log(), Gate(BIG)
    board.join("b", on_message=gate)
    board.join("a").send("b", "work")
    gate.entered()
    fill_the_disk(board)
    gate.open()
    eventually(lambda: engine_of(board).stopped)
    with pytest.raises(LogError, match="full"):
        board.close()


@pytest.mark.parametrize("size", [100_000, 333_333])
@pytest.mark.sqlite_only
def test_an_io_error_keeps_exactly_the_confirmed_sends(open_log, log, size):
    program = """
        import itertools, resource, sys
        from callboard import LogError, Runtime

        with Runtime(log=sys.argv[1]) as board:
            a, *_ = [board.join(alias, groups=["team"]) for alias in "abc"]
            resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
            try:
                for number in itertools.count():
                    print(a.send("#team", f"{number} " + "x" * 5000).id)
            except LogError as error:
                print(error)
    """
    status, (*confirmed, error) = run_to_end(program, log, size)
    assert status == 0
    assert confirmed
    assert f"cannot write to {log}" in error
    board = open_log()
    assert [[m.id for m in board.join(alias).inbox()] for alias in "bc"] == [confirmed] * 2
