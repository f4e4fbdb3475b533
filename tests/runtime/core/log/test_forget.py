"""`forget` leaves none of its subject's texts anywhere, and all else as it was."""

import queue
import re
import sqlite3
import tempfile
import threading
from contextlib import closing

import attrs
import pytest
from archiving import all_bytes, all_rows, archive_now, engine_of
from hosting import PATIENCE, Background, eventually
from logfiles import back_up
from recordings import cli

from callboard import AskFailed, BadArgument, JobFailed, LogError, NotFound, Runtime, Views, replay
from callboard.actors import commands, erasure, events
from callboard.core.base.clock import ManualClock
from callboard.core.log import sqlite_file
from callboard.core.operations import upkeep

CONFIG = {"limits": {"rate_per_minute": None}, "sessions": {"gate": {"inbound": "hold"}}}


def secrets_in(text, account):
    return sorted(set(re.findall(rf"{account}-secret-[a-z]{{3}}".encode(), text)))


def support(session, message):
    """It puts a text of its account in every place that can hold one."""
    secret = f"{message.account}-secret-".__add__
    if message.sender != "operator":
        return None
    session.state["served"] = session.state.get("served", 0) + 1
    session.conversation.setdefault(secret("name"), []).append(secret("memory"))
    session.emit(secret("said"))
    session.once(
        secret("step"), lambda text: session.emit(secret("told")) or text, secret("result")
    )
    session.charge(tokens=10, cost=1)
    session.execute("lookup", {"what": secret("argument")})
    session.ask("helper", f"{secret('ask')} {message.id}", key=secret("key") + message.id)
    session.start("helper", secret("child") + message.id).result()
    session.send("reader", secret("mail") + message.id, data={"x": secret("data")})
    session.send("nobody", secret("refused"))
    if "fail" in message.body:
        raise ValueError(secret("error"))
    if "wait" in message.body:
        session.send("gate", secret("held"))
        session.send("reader", secret("later"), delay=3600)
        session.ask("operator", secret("question"), timeout=None)
    return secret("answer") + "." * 1000


def serve(board):
    views = Views(log_values=True)
    views.add(lambda what: what, name="lookup")
    board.mount(views)
    board.join("support", on_message=support, concurrency=4)
    board.join("helper", on_message=lambda _, message: f"re: {message.body}")
    board.join("gate")
    board.join("reader", on_message=lambda *_: None)


def start(board, account, word, conversation="jane"):
    text, key = f"{account}-secret-{word}", f"{account}-secret-start {word} {conversation}"
    names = {"account": account, "conversation": conversation}
    return board.operator.start("support", text, data=[f"{text}ish"], key=key, **names)


def fill(board):
    """For each of two accounts: a job that is done, one that failed, and one that waits."""
    jobs = {}
    for account in ("acme", "globex"):
        done, failed = start(board, account, "plain"), start(board, account, "fail")
        done.result(PATIENCE)
        with pytest.raises(JobFailed):
            failed.result(PATIENCE)
        jobs[account] = done, failed, start(board, account, "wait")
    eventually(lambda: len(board.operator.inbox()) == 2)
    board.settle(allow_waiting=True)
    return jobs


def shown_by(board):
    seen = board.jobs(), board.dead_letters(), board.held(), board.operator.inbox(), board.usage()
    with (engine := engine_of(board)).lock:
        return repr((seen, engine.board.snapshot())).encode()


@pytest.mark.parametrize("before", ["nothing", "archive", "prune", "archive and prune"])
def test_no_text_of_the_account_is_left_and_the_other_is_untouched(new_log, tmp_path, before):
    log = new_log()
    with Runtime(CONFIG, log=log) as board:
        serve(board)
        jobs = fill(board)
        if "archive" in before:
            archive_now(board)
        if "prune" in before:
            assert cli("prune", log, "--before", "0s").code == 0
        costs, others = board.usage().accounts, board.jobs(account="globex")
        had = secrets_in(all_rows(log), "globex")
        assert min(len(secrets_in(all_bytes(log), "acme")), len(had)) > 12

        assert board.forget(account="acme") == 6

        assert secrets_in(all_bytes(log) + shown_by(board), "acme") == []
        assert secrets_in(all_rows(log), "globex") == had
        assert (board.usage().accounts, board.jobs(account="globex")) == (costs, others)
        assert [job.status().state for job in jobs["acme"]] == ["done", "failed", "cancelled"]
        for job in jobs["acme"]:
            with pytest.raises(JobFailed, match="forgotten"):
                job.result()
            with pytest.raises(AskFailed, match="forgotten"):
                job.retry()
            assert list(job.stream()) == []
        with pytest.raises(AskFailed, match="forgotten"):
            start(board, "acme", "plain")
        (question,) = board.operator.inbox()
        board.reject(board.held()[0].id, "gate")
        board.operator.send("support", "yes", reply_to=question)
        assert jobs["globex"][2].result(PATIENCE).body.startswith("globex-secret-answer")
        assert jobs["globex"][0].result().body.startswith("globex-secret-answer")
        board.close(0)
    assert cli("report", log, "--output", report := tmp_path / "report.html").code == 0
    exported = cli("export", log).out.encode()
    assert secrets_in(all_bytes(log) + exported + report.read_bytes(), "acme") == []
    assert secrets_in(exported, "globex")
    assert [cli(name, log).code for name in ("log", "usage", "audit")] == [0, 0, 0]
    assert replay(log).ok
    assert replay(log, {}).commands
    with Runtime(log=log) as board:
        assert board.usage().accounts["acme"].cost == 3
        assert board.forget(account="acme") == 6


def test_a_board_with_no_log_forgets_too():
    with Runtime(CONFIG) as board:
        serve(board)
        fill(board)
        assert board.forget(account="acme") == 6
        assert secrets_in(shown_by(board), "acme") == []
        assert secrets_in(shown_by(board), "globex")
        board.close(0)


def remember(session, message):
    said = session.conversation.setdefault("said", [])
    said.append(message.body)
    session.state["turns"] = session.state.get("turns", 0) + 1
    return f"{session.state['turns']}: {' '.join(said)}"


@pytest.fixture
def chat(new_log):
    with Runtime(log=(log := new_log())) as board:
        board.join("chat", on_message=remember)

        def say(text, conversation="jane", account="acme"):
            job = board.operator.start("chat", text, conversation=conversation, account=account)
            return job.id, job.result(PATIENCE).body

        yield board, log, say
    assert replay(log).ok


def talk_as_two_janes(board):
    """With `remember: 1`, the job of the one who has no account is then no longer listed."""
    for text, account in ("unlisted", None), ("theirs", "acme"), ("too", "acme"):
        board.operator.start("chat", text, conversation="jane", account=account).result(PATIENCE)


@pytest.mark.parametrize("is_idle", [False, True])
def test_a_conversation_with_no_job_listed_is_erased_beside_an_accounts_namesake(new_log, is_idle):
    with Runtime({"limits": {"remember": 1}}, log=(log := new_log())) as board:
        board.join("chat", on_message=remember)
        talk_as_two_janes(board)
        if is_idle:
            archive_now(board)
            assert cli("prune", log, "--before", "0s").code == 0
        assert b"unlisted" in all_bytes(log)

        assert board.forget(conversation="jane") == 0

        assert b"unlisted" not in all_bytes(log)
        job = board.operator.start("chat", "more", conversation="jane", account="acme")
        assert job.result(PATIENCE).body == "4: theirs too more"


def test_what_was_named_is_erased_even_if_it_looks_like_a_slip(new_log):
    with Runtime({"limits": {"remember": 1}}, log=(log := new_log())) as board:
        board.join("chat", on_message=lambda *_: "Noted.")
        talk_as_two_janes(board)
        assert b"unlisted" in all_bytes(log)
        with pytest.raises(BadArgument, match="known by both names"):
            board.forget(conversation="jane")
        assert b"unlisted" not in all_bytes(log)
        assert b"theirs" in all_bytes(log)


def test_a_conversation_is_known_by_both_names_and_starts_afresh(chat):
    board, log, say = chat
    say("hers"), say("his", "joe"), say("theirs", account="globex")
    archive_now(board)
    with pytest.raises(BadArgument, match="known by both names"):
        board.forget(conversation="jane")
    assert board.forget(account="acme", conversation="jane") == 1
    assert b"hers" not in all_bytes(log)
    assert say("new")[1] == "4: new"
    assert say("more", "joe")[1] == "5: his more"
    assert say("more", account="globex")[1] == "6: theirs more"


def test_a_job_takes_the_memory_of_its_conversation_with_it(chat):
    board, log, say = chat
    board.join("chat", on_message=lambda s, m: remember(s, m)[:1], takeover=True)
    (kept, _), (gone, _), _ = say("one"), say("card number"), say("three")
    assert board.forget(job=gone) == 1
    assert b"card number" not in all_bytes(log)
    assert board.job(kept).result().body == "1"


@pytest.mark.parametrize("names", [{}, {"account": "a", "job": "m1"}, {"account": ""}])
def test_it_needs_one_subject(chat, names):
    with pytest.raises(BadArgument):
        chat[0].forget(**names)


def test_a_job_that_never_was_is_not_found(chat):
    with pytest.raises(NotFound):
        chat[0].forget(job="m999")


def test_a_job_under_way_does_not_write_forgotten_memory_back(chat):
    board, log, say = chat
    has_read, is_forgotten = threading.Event(), threading.Event()

    def slow(session, message):
        answer = remember(session, message)
        has_read.set()
        is_forgotten.wait(PATIENCE)
        return answer[:1]

    gone, _ = say("card number")
    board.join("chat", on_message=slow, takeover=True)
    job = board.operator.start("chat", "two", conversation="jane", account="acme")
    has_read.wait(PATIENCE)
    board.forget(job=gone)
    is_forgotten.set()
    job.result(PATIENCE)
    board.join("chat", on_message=remember, takeover=True)
    assert say("three")[1] == "3: two three"
    assert b"card number" not in all_bytes(log)


def test_a_key_that_has_outlasted_its_job_is_forgotten_too():
    with Runtime({"limits": {"remember": 1}}) as board:
        board.join("echo", on_message=lambda *_: "ok")
        board.operator.start("echo", "hi", key="acme-secret-key", account="acme").result(PATIENCE)
        board.operator.start("echo", "another's").result(PATIENCE)
        board.settle()
        board.forget(account="acme")
        assert secrets_in(shown_by(board), "acme") == []


def test_a_log_replays_to_the_same_state_after_one_forget_and_then_another(new_log):
    with Runtime(log=(log := new_log())) as board:
        board.join("echo", on_message=lambda *_: "ok")
        board.join("broken", on_message=lambda *_: 1 / 0)
        for account in ("acme", "globex"):
            board.operator.start("echo", "hi", account=account).result(PATIENCE)
        board.operator.start("broken", "hi", account="globex")
        board.settle()
        for account in ("acme", "globex"):
            board.forget(account=account)
            archive_now(board)
        with (engine := engine_of(board)).lock:
            assert not engine.board._state.router.kept_replies.letters
    assert replay(log).ok


def test_a_log_replays_after_memory_is_erased_that_was_archived_for_its_size(new_log):
    with Runtime(log=(log := new_log())) as board:
        board.join("desk", on_message=lambda s, m: s.conversation.update(note=m.body) or "ok")
        for name, text in (("jane", "long " * 10_000), ("joe", "short")):
            board.operator.start("desk", text, conversation=name).result(PATIENCE)
        with (engine := engine_of(board)).lock:
            engine.archiver.archive(keep=1)
            assert [*engine.board._state.router.archive.conversations] == ["\njoe"]
        eventually(lambda: replay(log).applied == 1)
        board.forget(conversation="jane")
    assert replay(log).ok


def test_a_handler_that_runs_on_logs_no_more_of_its_text(new_log):
    log, begun, forgotten = new_log(), threading.Event(), threading.Event()

    def stubborn(session, message):
        begun.set()
        forgotten.wait(PATIENCE)
        for late in (
            lambda: session.send("operator", message.body),
            lambda: session.send("operator", message.body, new_thread=True),
            lambda: session.once("late", lambda: message.body),
            lambda: session.emit(message.body),
            lambda: session.conversation.update(x=message.body),
        ):
            try:
                late()
            except Exception:
                continue
        session.charge(cost=2)
        return message.body

    with Runtime(log=log) as board:
        board.join("stubborn", on_message=stubborn)
        job = board.operator.start("stubborn", "acme-secret-late", account="acme")
        begun.wait(PATIENCE)
        board.forget(account="acme")
        forgotten.set()
        board.settle()
        assert (list(job.stream()), board.usage().accounts["acme"].cost) == ([], 2)
    assert secrets_in(all_bytes(log), "acme") == []


@pytest.mark.parametrize("dies_in", ["write", "scrub"])
def test_a_process_that_dies_while_erasing_finishes_when_it_is_back(new_log, monkeypatch, dies_in):
    log, crashed, erase = new_log(), new_log("crashed"), upkeep.erase

    def dying(store, *rest):
        work = getattr(store.tables, dies_in)
        setattr(store.tables, dies_in, lambda *each: back_up(log, crashed) and work(*each))
        erase(store, *rest)

    with Runtime(CONFIG, log=log) as board, monkeypatch.context() as patch:
        serve(board)
        fill(board)
        archive_now(board)
        patch.setattr(upkeep, "erase", dying)
        board.forget(account="acme")
        board.close(0)
    assert bool(secrets_in(all_bytes(crashed), "acme")) == (dies_in == "write")
    with Runtime(log=crashed) as board:
        assert secrets_in(shown_by(board), "acme") == []
        eventually(lambda: not engine_of(board).view.erasing())
        assert secrets_in(all_bytes(crashed), "acme") == []
        assert board.forget(account="acme") == 6
    assert replay(crashed).ok


@pytest.mark.sqlite_only
def test_it_does_not_return_while_a_reader_keeps_old_pages_alive(new_log, monkeypatch):
    monkeypatch.setattr(sqlite_file._connect, "__defaults__", (0.05,))
    with Runtime(log=(log := new_log())) as board:
        board.join("chat", on_message=remember)
        board.operator.start("chat", "acme-secret-read", account="acme", conversation="j").result(
            PATIENCE
        )
        with closing(sqlite3.connect(log)) as reader:
            reader.executescript("BEGIN; SELECT * FROM records")
            with pytest.raises(LogError, match="another program has a transaction open"):
                board.forget(account="acme")
        assert board.forget(account="acme") == 1
        assert secrets_in(all_bytes(log), "acme") == []


def test_no_room_for_its_temporary_file_fails_the_call_and_not_the_board(chat, monkeypatch):
    board, log, say = chat
    say("acme-secret")
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", "/no/such/folder")
        with pytest.raises(LogError, match="set TMPDIR"):
            board.forget(account="acme")
        assert say("hi", account="globex")[1] == "2: hi"
    assert board.forget(account="acme") == 1
    assert b"acme-secret" not in all_bytes(log)


def test_two_calls_at_once_both_end_on_a_paused_board(chat):
    board, log, say = chat
    say("acme-secret"), say("globex-secret", account="globex")
    board.pause()
    calls = [Background(board.forget, account=name) for name in ("acme", "acme", "globex")]
    assert [call.outcome() for call in calls] == [1, 1, 1]
    assert b"-secret" not in all_bytes(log)


def test_a_log_replays_after_a_customer_who_was_waiting_is_forgotten_too(chat):
    board, _, _ = chat
    board.join("idle")
    for account in ("acme", "globex"):
        board.operator.start("idle", "hello", account=account)
    assert [board.forget(account=account) for account in ("acme", "globex")] == [1, 1]


def test_a_handler_may_forget_its_own_customer(new_log):
    counts = []

    def leaving(session, message):
        session.state["callboard.memory.job." + message.job] = message.body
        counts.append(board.forget(account=message.account))
        return message.body

    with Runtime(log=(log := new_log())) as board:
        board.join("desk", on_message=leaving)
        with pytest.raises(JobFailed, match="forgotten"):
            board.operator.start("desk", "acme-secret", account="acme").result(PATIENCE)
        assert eventually(lambda: counts) == [1]
    assert b"acme-secret" not in all_bytes(log)


def test_a_child_job_alone_is_forgotten_and_its_parent_goes_on(new_log):
    children = queue.Queue()

    def parent(session, message):
        children.put((child := session.start("idle", "child-secret")).id)
        try:
            child.result()
        except JobFailed as failed:
            return failed.reason

    with Runtime(log=(log := new_log())) as board:
        board.join("parent", on_message=parent), board.join("idle")
        job = board.operator.start("parent", "parent-secret")
        assert board.forget(job=children.get(timeout=PATIENCE)) == 1
        assert job.result(PATIENCE).body == "forgotten"
    assert (b"child-secret" in all_bytes(log), b"parent-secret" in all_bytes(log)) == (False, True)
    assert replay(log).ok


def test_the_command_forgets_in_a_log_that_is_closed(new_log):
    with Runtime(log=(log := new_log())) as board:
        board.join("chat", on_message=remember)
        board.operator.start("chat", "acme-secret-closed", account="acme", conversation="j").result(
            PATIENCE
        )
    assert cli("forget", log, "--account", "acme").out == "Forgot 1 job.\n"
    assert secrets_in(all_bytes(log), "acme") == []
    assert "operator forgets the account" in cli("log", log).out


def test_the_command_fails_for_a_name_with_no_job_and_starts_no_schedule(new_log):
    nightly = {"schedules": {"nightly": {"cron": "0 3 * * *", "to": "chat", "body": "sum up"}}}
    with Runtime(nightly, log=(log := new_log()), clock=ManualClock(1e9)) as board:
        board.join("chat")
    assert cli("forget", log, "--account", "acmee").code == 1
    assert cli("jobs", log, "--json").json["jobs"] == []
    with Runtime(log=log) as board:
        assert [job.schedule for job in board.jobs()] == ["nightly"]


def test_each_field_that_can_hold_text_is_erased_or_known_to_be_only_a_name():
    names = {
        *("alias", "id", "ids", "to", "by", "sender", "asker", "recipient", "recipients", "had"),
        *("cause", "handling", "thread", "job", "turn", "ask", "asks", "aliases", "only", "wakes"),
        *("account", "conversation", "group", "pin", "branch", "commit", "trace", "digest"),
        *("process", "staying", "spared", "waiting", "run_id", "node", "log", "board", "scope"),
        *("notes", "reserved", "lost", "waits_for", "unless", "candidates", "line", "why"),
        *("title", "role", "skills", "groups", "names", "kind", "tool", "reason", "model"),
        *("unpriced", "jobs", "threads", "conversations", "charges"),
    }
    fields = {
        field.name
        for module in (commands, events)
        for kind in vars(module).values()
        if isinstance(kind, type) and issubclass(kind, commands.Command | events.Event)
        for field in attrs.fields(kind)
        if re.search(r"\bstr\b|Any", str(field.type))
    }
    assert fields - erasure.TEXTS - erasure.VALUES - erasure.NAMES == names
