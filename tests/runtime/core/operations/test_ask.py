import pytest
from hosting import PATIENCE, Background, Watch, bodies, echo, failure, waiting

from callboard import AskFailed, Runtime, SessionClosed, events


def next_mail(session):
    return session.inbox(wait=PATIENCE)[0]


def test_a_returned_str_ends_an_ask_and_stays_out_of_the_inbox(board, lead):
    board.join("worker", on_message=lambda session, message: message.data["word"])
    reply = lead.ask("worker", "say it", data={"word": "hello"})
    assert (reply.sender, reply.body, reply.hops) == ("worker", "hello", 1)
    assert (lead.inbox(), board.usage().turns) == ([], 2)


def test_only_the_recipients_explicit_reply_ends_an_ask(board, lead):
    worker, other = board.join("worker"), board.join("other")
    asked = Background(lead.ask, "worker", "task")
    task = next_mail(worker)
    worker.send("lead", "unrelated")
    other.send("lead", "butting in", reply_to=task.id)
    worker.send("lead", "answer", data=[1], reply_to=task)
    worker.send("lead", "afterthought", reply_to=task)
    assert (asked.outcome().body, asked.outcome().data) == ("answer", [1])
    assert bodies(lead.inbox()) == ["unrelated", "butting in", "afterthought"]


def test_a_progress_report_from_the_handler_does_not_end_an_ask(board, lead):
    board.join("worker", on_message=lambda s, m: s.send("lead", "working") and "done")
    assert lead.ask("worker", "task").body == "done"
    assert bodies(lead.inbox()) == ["working"]


@pytest.mark.parametrize("group", [{"topology": "pool"}, {"topology": "star", "lead": "a"}])
def test_a_pool_or_a_star_can_be_asked(make_board, group):
    board = make_board({"groups": {"team": group}})
    for alias in "ab":
        board.join(alias, groups="team", on_message=echo)
    assert board.join("lead").ask("#team", "task").sender == "a"


def test_an_ask_that_would_reach_several_sessions_reaches_none(board, lead):
    for alias in "ab":
        board.join(alias, groups="team")
    assert failure(lead, "#team", "task") == "fanout"
    assert board.usage().turns == 0


@pytest.mark.parametrize(
    ("to", "options", "reason"),
    [
        ("wroker", {}, "unknown_recipient"),
        ("lead", {}, "self_send"),
        ("worker", {"inbound": "refuse"}, "inbound"),
        ("worker", {"on_message": lambda session, message: 1 / 0}, "failed"),
        ("worker", {"on_message": lambda session, message: None}, "no_answer"),
        ("worker", {"on_message": lambda session, message: "x" * 300_000}, "too_large"),
    ],
)
def test_an_ask_fails_when_no_reply_will_come(board, lead, to, options, reason):
    board.join("worker", **options)
    assert failure(lead, to, "task") == reason
    board.settle(PATIENCE)
    assert lead.inbox() == []


@pytest.mark.parametrize("reason", ["rejected", "expired", "left"])
def test_an_ask_fails_on_a_notice(make_board, clock, reason):
    board = make_board({"limits": {"held_seconds": 60}})
    watch, worker = Watch(board), board.join("worker", inbound="hold")
    asked = Background(board.join("lead").ask, "worker", "task")
    id = watch.wait(events.Asked).id
    {
        "rejected": lambda: board.reject(id, "worker"),
        "expired": lambda: clock.advance(60),
        "left": worker.leave,
    }[reason]()
    assert asked.error().reason == reason


def test_an_ask_fails_when_the_handler_times_out(board, lead, gate, clock):
    board.join("worker", on_message=gate, timeout=100)
    asked = Background(lead.ask, "worker", "task")
    gate.entered()
    clock.advance(100)
    assert asked.error().reason == "timeout"


def test_an_ask_waits_for_held_mail_to_be_released(board, lead, watch):
    board.join("worker", inbound="hold", on_message=echo)
    asked = Background(lead.ask, "worker", "task")
    board.release(watch.wait(events.Asked).id, "worker")
    assert asked.outcome().body == "re: task"


def test_the_rate_limit_delays_honest_asks_and_loses_none(make_board, clock):
    board = make_board({"limits": {"rate_per_minute": 1}})
    watch, lead = Watch(board), board.join("lead")
    board.join("worker", on_message=echo)
    lead.ask("worker", "first")
    asked = Background(lead.ask, "worker", "second")
    assert watch.wait(events.Decided, 3).delivery.reason == "rate"
    clock.advance(60)
    assert asked.outcome().body == "re: second"


def test_an_ask_times_out_while_it_waits_for_the_rate_limit(make_board):
    board = make_board({"limits": {"rate_per_minute": 1}})
    lead, worker = board.join("lead"), board.join("worker")
    lead.send("worker", "first")
    with pytest.raises(TimeoutError, match="rate"):
        lead.ask("worker", "second", timeout=0)
    assert bodies(worker.inbox()) == ["first"]


def test_an_ask_waits_out_a_pause(make_board, clock):
    board = make_board({"sessions": {"worker": {"budget": {"tokens": 10, "per_seconds": 100}}}})
    watch, lead, worker = Watch(board), board.join("lead"), board.join("worker")
    asked = Background(lead.ask, "worker", "task")
    watch.wait(events.Asked)
    worker.charge(tokens=10)
    board.join("worker", on_message=echo, takeover=True)
    board.settle(PATIENCE)
    assert not asked.done()
    clock.advance(101)
    assert asked.outcome().body == "re: task"
    assert lead.inbox() == []


def test_an_ask_that_would_close_a_cycle_fails_at_once(board, lead):
    board.join("a", on_message=lambda session, message: session.ask("b", "task").body)
    board.join("b", on_message=lambda session, message: session.ask("c", "task").body)
    board.join("c", on_message=lambda session, message: failure(session, "a", "task"))
    assert lead.ask("a", "task", timeout=PATIENCE).body == "ask_cycle"


def test_a_session_whose_handler_is_free_can_be_asked_back(board):
    lead = board.join("lead", on_message=lambda session, message: "blue")
    board.join("worker", on_message=lambda session, message: session.ask("lead", "colour?").body)
    assert lead.ask("worker", "paint it", timeout=PATIENCE).body == "blue"


def test_a_timeout_withdraws_mail_not_yet_started(board, lead, gate, watch, clock):
    board.join("worker", on_message=gate)
    lead.send("worker", "first")
    gate.entered()
    asked = Background(lead.ask, "worker", "second")
    watch.wait(events.Asked)
    clock.advance(300)
    assert isinstance(asked.error(), TimeoutError)
    gate.open()
    board.settle(PATIENCE)
    assert bodies(gate.messages) == ["first"]


def test_a_timeout_withdraws_held_mail(board, lead):
    board.join("worker", inbound="hold")
    with pytest.raises(TimeoutError, match="withdrawn"):
        lead.ask("worker", "task", timeout=0)
    assert board.held() == []


def timed_out_in_the_handler(board, lead, gate, clock):
    gate.reply = "late"
    board.join("worker", on_message=gate)
    asked = Background(lead.ask, "worker", "task", key="k")
    gate.entered()
    clock.advance(300)
    assert isinstance(asked.error(), TimeoutError)


def test_a_late_reply_is_ordinary_mail_and_is_stored_under_the_key(board, lead, gate, clock):
    timed_out_in_the_handler(board, lead, gate, clock)
    gate.open()
    assert next_mail(lead).body == "late"
    assert lead.ask("worker", "task", key="k").body == "late"
    assert len(gate.messages) == 1


def test_a_repeated_key_resumes_the_wait(board, lead, gate, watch, clock):
    timed_out_in_the_handler(board, lead, gate, clock)
    again = Background(lead.ask, "worker", "task", key="k")
    watch.wait(events.Asked, 2)
    gate.open()
    assert again.outcome().body == "late"
    assert (len(gate.messages), lead.inbox()) == (1, [])


def test_a_repeated_key_gives_the_stored_reply_and_costs_nothing(board, lead):
    board.join("worker", on_message=echo)
    assert lead.ask("worker", "task", key="k") == lead.ask("worker", "task", key="k")
    assert board.usage().turns == 2
    assert failure(lead, "worker", "other task", key="k") == "key_conflict"


def test_one_waiter_giving_up_on_a_key_leaves_the_other_waiting(board, lead, watch):
    worker = board.join("worker")
    patient = Background(lead.ask, "worker", "task", key="k")
    watch.wait(events.Asked)
    with pytest.raises(TimeoutError):
        lead.ask("worker", "task", key="k", timeout=0)
    worker.send("lead", "done", reply_to=next_mail(worker))
    assert patient.outcome().body == "done"


def test_a_failed_ask_frees_its_key_and_is_no_duplicate(board, lead):
    answers = [None, "done"]
    board.join("worker", on_message=lambda session, message: answers.pop(0).upper())
    assert failure(lead, "worker", "task", key="k") == "failed"
    assert lead.ask("worker", "task", key="k").body == "DONE"


def test_closing_a_session_ends_its_ask_and_the_reply_waits_for_the_next(board, lead):
    worker = board.join("worker")
    asked = Background(lead.ask, "worker", "task")
    task = next_mail(worker)
    lead.close()
    assert isinstance(asked.error(), SessionClosed)
    worker.send("lead", "done", reply_to=task)
    assert bodies(board.join("lead").inbox()) == ["done"]


def test_handlers_waiting_in_ask_never_starve_the_pool(optional_log):
    with Runtime(log=optional_log(), workers=1) as board:
        for n in range(10):
            board.join(f"s{n}", on_message=lambda s, m, n=n: s.ask(f"s{n + 1}", m.body).body)
        board.join("s10", on_message=echo)
        assert board.join("lead").ask("s0", "task", timeout=PATIENCE).body == "re: task"


def test_a_pool_stops_picking_its_broken_worker(make_board):
    board = make_board({"groups": {"pool": {"topology": "pool"}}})
    lead = board.join("lead")
    board.join("broken", groups="pool", on_message=lambda session, message: 1 / 0)
    board.join("sound", groups="pool", on_message=echo)
    assert failure(lead, "#pool", "task") == "failed"
    assert {lead.ask("#pool", f"task {n}").sender for n in range(5)} == {"sound"}


def test_a_session_can_ask_the_operator(board, lead):
    asked = Background(lead.ask, "operator", "may I?")
    board.operator.send("lead", "yes", reply_to=next_mail(board.operator))
    assert asked.outcome().body == "yes"
    assert waiting(board) == {"lead": 0}


def test_a_failure_passed_along_two_asks_gives_its_advice_once(board, lead):
    board.join("c", on_message=lambda session, message: 1 / 0, retries=0)
    board.join("b", on_message=lambda session, message: session.ask("c", "go").body, retries=0)
    with pytest.raises(AskFailed) as raised:
        lead.ask("b", "go", timeout=PATIENCE)
    assert raised.value.detail.count("The operator can retry") == 1
