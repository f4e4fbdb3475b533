"""Every method works in a standby, and sessions with no handler belong to every process."""

import asyncio

import pytest
from hosting import PATIENCE, Background, Gate, Watch, eventually

from callboard import (
    AliasTaken,
    AskFailed,
    AsyncRuntime,
    GroupNotAllowed,
    JobFailed,
    NotFound,
    SessionClosed,
    Views,
    events,
)
from callboard.actors.router import steps


def upper(session, message):
    return message.body.upper()


@pytest.fixture
def pair(processes):
    active, standby = processes.open(), processes.open()
    for board in (active, standby):
        board.join("worker", on_message=upper)
    assert (active.active, standby.active) == (True, False)
    return active, standby


def test_a_job_started_in_a_standby_is_the_same_job_everywhere(pair):
    active, standby = pair
    job = standby.operator.start("worker", "a\0b \N{GRINNING FACE}\n'\\", data={"x": ["\0", None]})
    assert job.result().body == "A\0B \N{GRINNING FACE}\n'\\"
    assert active.job(job.id).result() == job.result()
    assert active.jobs() == standby.jobs()
    assert active.usage() == standby.usage()


def test_a_standby_reads_all_that_was_confirmed_elsewhere(pair):
    active, standby = pair
    active.join("slow")
    for n in range(50):
        job = active.operator.start("slow", f"task {n}")
        assert standby.job(job.id).status().state == "running"
        active.cancel(job.id)
        with pytest.raises(JobFailed):
            standby.job(job.id).result(0)


def test_a_standby_has_a_result_and_a_state_as_soon_as_the_active_process_does(pair):
    def count(session, message):
        session.state["count"] = int(message.body)
        return message.body

    active, standby = pair
    _, counter = (board.join("counter", on_message=count) for board in pair)
    active.pause("counter")
    for n in range(20):
        job = standby.operator.start("counter", str(n))
        active.resume("counter")
        active.job(job.id).result(PATIENCE)
        assert job.result(0).body == str(n) if n % 2 else counter.state["count"] == n
        active.pause("counter")


def test_outcomes_and_errors_are_those_of_the_active_process(pair):
    active, standby = pair
    refused = [board.operator.send("nobody", "hello") for board in pair]
    assert refused[0].refusal == refused[1].refusal
    assert refused[0].refusal
    first = standby.operator.send("worker", "once", key="k")
    again = active.operator.send("worker", "once", key="k")
    assert (again.id, again.deliveries, again.repeated) == (first.id, first.deliveries, True)
    with pytest.raises(NotFound, match="m999"):
        standby.cancel("m999")
    with pytest.raises(AskFailed, match="nobody"):
        standby.operator.ask("nobody", "hello")


def test_a_standby_retries_a_job_whose_result_only_the_log_has(pair, monkeypatch):
    monkeypatch.setattr(steps, "MOST_SHELVED_BYTES", 1500)
    (active, standby), made = pair, []

    def lead(session, message):
        text = session.once("read", lambda: made.append(message.body) or message.body * 1000)
        if not message.redelivered:
            raise ConnectionError
        return text[:3]

    active.join("lead", on_message=lead)
    first, _ = (standby.operator.start("lead", letter) for letter in "ab")
    standby.settle(PATIENCE)
    first.retry()
    assert (first.result(PATIENCE).body, made) == ("aaa", ["a", "b"])


def test_a_standby_asks_one_and_all(pair):
    active, standby = pair
    active.join("other", on_message=lambda session, message: "other's")
    assert standby.operator.ask("worker", "hi").body == "HI"
    answers = standby.operator.ask_all(["worker", "other"], "all")
    assert {alias: m.body for alias, m in answers.replies.items()} == {
        "worker": "ALL",
        "other": "other's",
    }


def test_an_ask_that_times_out_in_a_standby_is_withdrawn(pair):
    active, standby = pair
    idle = active.join("idle")
    with pytest.raises(TimeoutError, match="withdrawn unread"):
        standby.operator.ask("idle", "anyone?", timeout=0.05)
    assert idle.inbox() == []


def test_a_session_with_no_handler_is_used_from_every_process(pair):
    here, there = (board.join("api", title="API") for board in pair)
    waiting = Background(there.inbox, wait=PATIENCE)
    pair[0].operator.send("api", "hello", data={"a": [1]})
    (message,) = waiting.outcome()
    assert (message.body, message.data) == ("hello", {"a": [1]})
    assert [m.uid for m in here.inbox()] == [message.uid]
    there.ack(message)
    assert here.inbox() == []
    with pytest.raises(AliasTaken):
        pair[1].join("api")


def test_it_is_online_until_the_last_process_lets_go(pair):
    here, there = (board.join("api") for board in pair)

    def is_online():
        return next(peer.online for peer in pair[0].peers() if peer.alias == "api")

    here.close()
    assert is_online()
    assert there.send("worker", "still here").ok
    with pytest.raises(SessionClosed):
        here.send("worker", "gone")
    pair[1].close()
    eventually(lambda: not is_online())


def test_leaving_ends_a_session_in_every_process(pair):
    here, there = (board.join("api") for board in pair)
    there.leave()
    with pytest.raises(SessionClosed, match="has left"):
        here.send("worker", "hello")


def test_two_processes_wait_for_one_keyed_ask(pair):
    active, standby = pair
    person = active.join("person")
    patient = Background(active.operator.ask, "person", "ok?", key="q")
    (question,) = person.inbox(wait=PATIENCE)
    with pytest.raises(TimeoutError):
        standby.operator.ask("person", "ok?", key="q", timeout=0.05)
    person.send("operator", "yes", reply_to=question)
    assert patient.outcome().body == "yes"


def test_mail_waits_for_a_handler_that_only_a_standby_has(pair, processes):
    active, standby = pair
    standby.join("billing", on_message=upper)
    job = standby.operator.start("billing", "new code")
    assert job.status().state == "running"
    active.close()
    assert job.result(PATIENCE).body == "NEW CODE"


def test_a_standbys_subscriber_hears_every_process(pair):
    active, standby = pair
    watch = Watch(standby)
    active.operator.send("worker", "hello")
    assert watch.wait(events.Sent).message.body == "hello"


def test_a_standby_settles_when_the_active_handlers_do(pair):
    active, standby = pair
    active.join("slow", on_message=(gate := Gate()))
    standby.operator.send("slow", "work")
    with pytest.raises(TimeoutError, match="the active process"):
        standby.settle(0.05)
    gate.open()
    standby.settle(PATIENCE)
    assert [peer.waiting for peer in standby.peers()] == [0, 0]


def test_a_models_tools_work_in_a_standby(pair):
    active, standby = pair
    tools = {tool.name: tool for tool in standby.join("agent").toolset()}
    active.operator.send("agent", "hello")
    page = tools["peer_inbox"]()
    assert [message["body"] for message in page["messages"]] == ["hello"]
    assert tools["peer_inbox"](ack=page["cursor"])["acked"] == 1
    assert tools["peer_send"](to="operator", message="hi")["ok"]
    assert [message.body for message in active.operator.inbox()] == ["hi"]


def views_with(word):
    views = Views()

    @views.tool()
    def say() -> str:
        """Say a word."""
        return word

    return views


def test_the_active_processs_config_handlers_and_tools_are_in_force(processes):
    def use_tool(session, message):
        return f"{session.execute('say').results[0]}"

    old = processes.open({"groups": {"old": {}}, "default_topology": None})
    old.mount(views_with("old"))
    old.join("worker", on_message=use_tool)
    new = processes.open({"groups": {"new": {}}, "default_topology": None})
    new.mount(views_with("new"))
    new.join("worker", on_message=use_tool, groups=["new"])
    api = new.join("api", groups=["new"])
    with pytest.raises(GroupNotAllowed):
        new.join("other", on_message=upper, groups=["neither"])
    assert "old" in api.ask("worker", "say").body
    assert api.send("#new", "anyone?").refusal
    old.close()
    assert "new" in api.ask("worker", "say again").body
    assert new.active
    assert api.send("#new", "anyone?").ok


def test_a_script_is_active_only_while_no_process_has_a_handler(processes):
    script = processes.open()
    api = script.join("api")
    assert script.active
    service = processes.open()
    service.join("worker", on_message=(gate := Gate("done")))
    job = api.start("worker", "work")
    gate.entered()
    assert (script.active, service.active) == (False, True)
    gate.open()
    assert job.result(PATIENCE).body == "done"
    service.close()
    eventually(lambda: script.active)
    assert api.send("worker", "for later").ok


def test_processes_that_start_at_once_on_an_empty_database_all_come_up(processes):
    def start():
        board = processes.open()
        board.join("worker", on_message=upper)
        return board, board.join("api").ask("worker", f"hi {id(board)}").body

    started = [each.outcome() for each in [Background(start) for _ in range(4)]]
    assert [body for _, body in started] == [f"HI {id(board)}" for board, _ in started]
    assert sum(board.active for board, _ in started) == 1


def test_boards_in_one_database_share_nothing(processes, postgres):
    one, other = processes.open(), processes.open(url=postgres.url(postgres.new_schema()))
    one.join("only-here")
    assert one.active
    assert other.active
    assert other.peers() == []


def test_a_cancelled_ask_in_an_async_standby_is_withdrawn(processes):
    active = processes.open()
    idle, watch = active.join("idle"), Watch(active)

    async def main():
        async with AsyncRuntime(log=processes.url) as standby:
            asking = asyncio.create_task(standby.operator.ask("idle", "anyone?"))
            await asyncio.sleep(0)  # it is on its way, and has no answer yet
            asking.cancel()
            await asyncio.to_thread(watch.wait, events.AskEnded)

    asyncio.run(main())
    assert idle.inbox() == []
