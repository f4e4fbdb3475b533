"""A provisional reply becomes the answer only if the work behind it was done."""

import threading

import pytest
from hosting import PATIENCE, eventually
from mailroom import bodies, fail, notices, take

from callboard import AskFailed, JobFailed, Reply, RetryLater, events


def delegating_to(alias, **options):
    def lead(session, message):
        if message.sender == "callboard":
            return None
        if message.reply_to:
            return Reply(f"{alias} says: {message.body}", final=False)
        session.send(alias, message.body, **options)
        return Reply(f"I have asked {alias}", final=False)

    return lead


def failure_of(job):
    with pytest.raises(JobFailed) as raised:
        job.result(PATIENCE)
    return raised.value


def stepping(words):
    def lead(session, message):
        step = session.state["step"] = session.state.get("step", 0) + 1
        if step > 30:
            return Reply("all 30 done", final=False)
        session.send("coder", words(step))
        return Reply(f"working on step {step}", final=False)

    return lead


@pytest.mark.parametrize(
    ("limits", "words", "reason", "step"),
    [
        ({}, str, "hop_limit", 17),
        ({"hops": 31}, str, "hop_limit", 16),  # here it is the coder's reply that is refused
        ({"thread_turns": 9}, str, "thread_limit", 5),
        ({}, lambda step: "next", "repeat", 3),
    ],
)
def test_a_limit_that_cuts_the_work_off_fails_the_job(make_board, limits, words, reason, step):
    board = make_board({"limits": limits})
    lead = stepping(words)
    board.join("lead", on_message=lambda s, m: None if m.sender == "callboard" else lead(s, m))
    board.join("coder", on_message=lambda session, message: f"did {message.body}")
    failure = failure_of(board.join("api").start("lead", "go"))
    assert failure.reason == reason
    assert f'"working on step {step}"' in failure.detail


@pytest.mark.parametrize(
    ("coder", "reason"),
    [
        ({"on_message": fail}, "failed"),
        ({"inbound": "refuse"}, "inbound"),
        (None, "unknown_recipient"),
    ],
)
def test_work_that_fails_or_is_refused_fails_the_job(board, coder, reason):
    board.join("lead", on_message=delegating_to("coder"))
    if coder:
        board.join("coder", **coder)
    failure = failure_of(board.operator.start("lead", "fix it"))
    assert (failure.reason, '"I have asked coder"' in failure.detail) == (reason, True)


@pytest.mark.parametrize("reason", ["rejected", "withdrawn", "expired", "left"])
def test_mail_that_is_taken_away_unread_fails_the_job(board, clock, reason):
    board.join("lead", on_message=delegating_to("coder", expires=60))
    coder = board.join("coder", inbound="hold")
    job = board.operator.start("lead", "fix it")
    board.settle(PATIENCE)
    {
        "rejected": lambda: board.reject(board.held()[0].id, "coder"),
        "withdrawn": lambda: board.withdraw("lead"),
        "expired": lambda: clock.advance(61),
        "left": coder.leave,
    }[reason]()
    # A withdrawal takes the provisional reply too.
    assert failure_of(job).reason == ("no_answer" if reason == "withdrawn" else reason)


def test_a_lead_that_is_told_of_the_failure_has_the_last_word(board):
    def lead(session, message):
        if message.sender == "callboard":
            return Reply("the coder is down", final=False)
        return delegating_to("coder")(session, message)

    board.join("lead", on_message=lead)
    board.join("coder", on_message=fail)
    assert board.operator.start("lead", "fix it").result(PATIENCE).body == "the coder is down"


def test_work_that_is_given_to_another_after_a_notice_counts_as_done(board):
    def lead(session, message):
        if message.sender == "callboard":
            return session.send("spare", "you do it") and None
        return delegating_to("coder")(session, message)

    board.join("lead", on_message=lead)
    board.join("coder", on_message=fail)
    board.join("spare", on_message=lambda session, message: "fixed")
    assert board.operator.start("lead", "fix it").result(PATIENCE).body == "coder says: fixed"


@pytest.mark.parametrize("reviewers", [("away", "coder"), ("coder", "away")])
def test_the_same_words_to_another_do_not_make_up_for_a_refusal(board, reviewers):
    def lead(session, message):
        for reviewer in () if message.reply_to else reviewers:
            session.send(reviewer, message.body)
        return Reply("still waiting for a review", final=False)

    board.join("lead", on_message=lead)
    board.join("coder", on_message=lambda session, message: "approved")
    assert failure_of(board.operator.start("lead", "review it")).reason == "unknown_recipient"


def test_a_lead_that_goes_round_a_refusal_can_answer_its_job(board):
    def lead(session, message):
        if message.reply_to:
            session.send("operator", message.body, reply_to=message.job)
        elif not session.send("away", message.body).ok:
            session.send("coder", message.body)

    board.join("lead", on_message=lead)
    board.join("coder", on_message=lambda session, message: "fixed")
    assert board.operator.start("lead", "fix it").result(PATIENCE).body == "fixed"


def test_a_lead_that_fails_on_the_reply_does_not_answer_with_its_placeholder(board):
    def lead(session, message):
        return (
            fail(session, message) if message.reply_to else delegating_to("coder")(session, message)
        )

    board.join("lead", on_message=lead)
    board.join("coder", on_message=lambda session, message: "fixed")
    assert failure_of(board.operator.start("lead", "fix it")).reason == "failed"


def test_a_failure_two_steps_down_reaches_the_job(board):
    board.join("lead", on_message=delegating_to("coder"))
    board.join("coder", on_message=delegating_to("tester"))
    board.join("tester", on_message=fail)
    failure = failure_of(board.operator.start("lead", "fix it"))
    assert (failure.reason, "the model is down" in failure.detail) == ("failed", True)


@pytest.mark.parametrize("looks", [False, True])
def test_a_child_that_fails_fails_the_job_unless_its_starter_saw_that(board, looks):
    def lead(session, message):
        child = session.start("coder", "fix it")
        if looks:
            eventually(lambda: child.status().ended)
            failure_of(child)
        return Reply("I have started it", final=False)

    board.join("lead", on_message=lead)
    board.join("coder", on_message=fail)
    job = board.operator.start("lead", "go")
    board.settle(PATIENCE)
    assert job.status().reason == (None if looks else "failed")


def test_outside_a_job_the_asker_is_told_that_no_conclusion_will_come(board):
    board.join("lead", on_message=delegating_to("coder"))
    coder, api = board.join("coder"), board.join("api")
    sent = api.send("lead", "fix it")
    board.settle(PATIENCE)
    coder.leave()
    board.settle(PATIENCE)
    assert (notices(api), len(bodies(api))) == ([("left", "lead", sent.id)], 1)


def test_a_provisional_reply_to_its_own_reminder_replaces_the_earlier_one(board, clock):
    def lead(session, message):
        if message.sender != "lead":
            session.send("lead", "wake up", delay=5)
        return Reply("awake" if message.sender == "lead" else "asleep", final=False)

    board.join("lead", on_message=lead)
    job = board.operator.start("lead", "go")
    board.settle(PATIENCE)
    clock.advance(5)
    assert job.result(PATIENCE).body == "awake"


def test_a_reply_that_a_spent_budget_keeps_as_a_note_holds_its_job_open(make_board):
    config = {"sessions": {"lead": {"budget": {"turns": 20}}}}
    board = make_board(config)
    board.join("lead", on_message=delegating_to("coder"))
    coder = board.join("coder")
    jobs = [board.operator.start("lead", f"task {n}") for n in range(20)]
    board.settle(PATIENCE)
    for task in coder.inbox():
        coder.send("lead", "fixed", reply_to=task)
        coder.ack(task)
    board.settle(PATIENCE)
    assert len(board.jobs("running")) == 8
    board.configure({})
    assert {job.result(PATIENCE).body for job in jobs} == {"coder says: fixed"}


def test_a_job_without_a_budget_gets_the_configs_and_a_child_does_not(make_board):
    def lead(session, message):
        session.charge(cost=3)
        return session.start("coder", "part").result().body

    board = make_board({"job_budget": {"cost": 2}})
    board.join("lead", on_message=lead)
    board.join(
        "coder", on_message=lambda session, _: session.charge(cost=3) or session.check() or "ok"
    )
    assert failure_of(board.operator.start("lead", "go")).reason == "budget"
    assert board.operator.start("lead", "go", budget={"cost": 9}).result(PATIENCE).body == "ok"


def test_a_running_jobs_key_is_not_forgotten(make_board):
    board = make_board({"limits": {"remember": 3}})
    api, db = board.join("api"), board.join("db")
    job = api.start("db", "migrate", key="order-7")
    for n in range(10):
        api.send("operator", str(n), key=str(n))
    assert api.start("db", "migrate", key="order-7") == job
    db.send("api", "done", reply_to=take(db))
    assert (job.status().state, api.start("db", "migrate", key="order-7")) == ("done", job)


def test_half_an_emoji_and_nan_do_not_lose_paid_work(board):
    def lead(session, message):
        found = session.once("fetch", lambda: {"text": "great \ud83d", "score": float("nan")})
        session.state["last"] = "\ude00"
        return Reply("it says \ud83d", data=[found, float("inf"), "\ud83d\ude00"])

    lead_session = board.join("lead", on_message=lead)
    answer = board.operator.start("lead", "read it").result(PATIENCE)
    assert answer.body == "it says \ufffd"
    assert answer.data == [{"text": "great \ufffd", "score": None}, None, "😀"]
    assert lead_session.state["last"] == "\ufffd"


def test_a_copy_of_a_notice_does_not_make_up_for_a_reply_that_was_lost(board):
    def lead(session, message):
        return (fail if message.reply_to else delegating_to("coder"))(session, message)

    def coder(session, message):
        session.send("audit", message.body)
        return "fixed"

    board.join("lead", on_message=lead)
    board.join("coder", on_message=coder)
    board.join("audit", on_message=lambda session, message: None)
    assert failure_of(board.operator.start("lead", "fix it")).reason == "failed"


@pytest.mark.parametrize(
    ("on_notice", "result"),
    [
        (lambda session: Reply("the planner is down", final=False), "the planner is down"),
        (lambda session: session.send("audit", "the planner is down") and None, None),
        (lambda session: session.send("planner", "blue, again") and None, "planned in blue, again"),
    ],
    ids=["renews its reply", "tells another", "answers again"],
)
def test_a_lost_answer_does_not_release_its_askers_placeholder(board, clock, on_notice, result):
    heard = []

    def lead(session, message):
        if message.sender == "callboard":
            is_of_the_answer = "was not handled" in message.body and "concluded" not in message.body
            return on_notice(session) if is_of_the_answer or result else None
        if message.question:
            return "blue"
        if message.sender == "operator":
            session.send("planner", message.body)
        else:
            heard.append(message.body)
        return Reply(message.body, final=False)

    def planner(session, message):
        if message.body == "blue":
            fail(session, message)
        if message.body == "plan it":
            session.send("lead", "which colour?", question=True)
            session.send("planner", "other work, which keeps the reply back", delay=60)
        elif message.sender == "lead":
            session.state["plan"] = f"planned in {message.body}"
        return Reply(session.state.get("plan", "I have asked the lead"), final=False)

    board.join("lead", on_message=lead)
    board.join("planner", on_message=planner)
    board.join("audit", on_message=lambda session, message: None)
    job = board.operator.start("lead", "plan it")
    board.settle(PATIENCE)
    clock.advance(60)
    if result:
        assert job.result(PATIENCE).body == result
    else:
        assert failure_of(job).reason == "failed"
    assert "I have asked the lead" not in heard


@pytest.mark.parametrize(("other", "state"), [("audit", "failed"), ("spare", "done")])
def test_a_go_between_makes_up_for_a_loss_only_by_reporting_back(board, other, state):
    def between(session, message):
        to = {"lead": "coder", "callboard": other, "spare": "lead"}[message.sender]
        if (message.sender, message.body) != ("lead", "fixed"):
            session.send(to, "fixed" if to == "lead" else "fix it")

    def lead(session, message):
        if message.sender == "operator":
            session.send("between", message.body)
        return Reply(message.body, final=False)

    board.join("lead", on_message=lead)
    board.join("between", on_message=between)
    board.join("coder", on_message=fail)
    board.join("spare", on_message=lambda session, message: "fixed")
    board.join("audit", on_message=lambda session, message: None)
    job = board.operator.start("lead", "fix it")
    board.settle(PATIENCE)
    assert job.status().state == state


@pytest.mark.parametrize(("by_lead", "state"), [(False, "failed"), (True, "done")])
def test_a_cancelled_child_is_lost_work_unless_its_starter_cancelled_it(board, by_lead, state):
    def lead(session, message):
        if message.sender == "operator":
            child = session.start("coder", message.body)
            if by_lead:
                child.cancel()
            return Reply("I have asked the coder", final=False)
        return None

    board.join("lead", on_message=lead)
    board.join("coder")
    job = board.operator.start("lead", "fix it")
    board.settle(PATIENCE)
    board.cancel(next(each.id for each in board.jobs() if each.id != job.id))
    board.settle(PATIENCE)
    assert job.status().state == state


@pytest.mark.parametrize("is_postponed", [False, True])
def test_a_turn_that_is_overtaken_does_not_put_its_placeholder_back(board, clock, is_postponed):
    def lead(session, message):
        reply = delegating_to("coder", new_thread=True)(session, message)
        if message.reply_to:
            return reply
        if is_postponed and not message.redelivered:
            raise RetryLater(60)
        eventually(lambda: acked)
        return reply

    acked = []
    board.subscribe(lambda e: isinstance(e, events.Acked) and e.alias == "lead" and acked.append(e))
    board.join("lead", on_message=lead, concurrency=2)
    board.join("coder", on_message=lambda session, message: "fixed")
    job = board.operator.start("lead", "fix it")
    eventually(lambda: acked)
    board.settle(PATIENCE)
    if is_postponed:
        with pytest.raises(TimeoutError):
            job.result(0)
        clock.advance(61)
    assert job.result(PATIENCE).body == "coder says: fixed"


def test_outside_a_job_a_reply_that_is_lost_during_the_first_turn_counts(make_board):
    def lead(session, message):
        if message.sender != "api":
            return None
        session.send("coder", "fix it")
        eventually(board.dead_letters)
        return Reply("I have asked the coder", final=False)

    board = make_board({"sessions": {"lead": {"limits": {"mailbox": 1}}}})
    board.join("lead", on_message=lead)
    board.join("coder", on_message=lambda session, message: "fixed")
    api = board.join("api")
    api.send("lead", "go")
    (told,) = api.inbox(wait=PATIENCE)
    assert (told.sender, told.data["reason"]) == ("callboard", "mailbox_full")


@pytest.mark.parametrize("second", ["fix it", "other words"])
def test_a_send_whose_key_an_earlier_job_used_does_not_release_a_placeholder(board, second):
    board.join("lead", on_message=delegating_to("coder", key="k"))
    board.join("coder", on_message=lambda session, message: "fixed")
    assert board.operator.start("lead", "fix it").result(PATIENCE).body == "coder says: fixed"
    failure = failure_of(board.operator.start("lead", second))
    assert (failure.reason, '"I have asked coder"' in failure.detail) == ("key_conflict", True)


def test_a_send_that_its_key_skips_is_no_loss_to_a_lead_with_other_work(board):
    def lead(session, message):
        if not message.reply_to:
            session.send("audit", "we are open", key="today")
        return delegating_to("coder")(session, message)

    board.join("lead", on_message=lead)
    board.join("audit", on_message=lambda session, message: None)
    board.join("coder", on_message=lambda session, message: "fixed")
    for task in "ab":
        assert board.operator.start("lead", task).result(PATIENCE).body == "coder says: fixed"


@pytest.mark.parametrize("coder", ["away", "asked before"])
def test_outside_a_job_a_keyed_send_that_gets_nowhere_releases_no_placeholder(board, coder):
    board.join("lead", on_message=delegating_to("coder", key="k"))
    api = board.join("api")
    if coder == "asked before":
        board.join("coder", on_message=lambda session, message: "fixed")
        assert api.ask("lead", "fix it", timeout=PATIENCE).body == "coder says: fixed"
    with pytest.raises(AskFailed, match="never concluded"):
        api.ask("lead", "fix that", timeout=PATIENCE)


def test_to_ask_the_operator_about_a_loss_does_not_make_up_for_it(board):
    def lead(session, message):
        if message.sender == "callboard":
            session.send("operator", "what now?", question=True)
        return None if message.reply_to else delegating_to("coder")(session, message)

    board.join("lead", on_message=lead)
    board.join("coder", on_message=fail)
    job = board.operator.start("lead", "fix it")
    (question,) = eventually(board.operator.inbox)
    board.operator.send("lead", "no idea", reply_to=question)
    assert failure_of(job).reason == "failed"


def test_other_mail_does_not_make_up_for_work_that_a_reused_key_skipped(board):
    def lead(session, message):
        if not message.reply_to:
            session.send("coder", "fix it", key="k")
            session.send("tester", "test it")
        return Reply("I am waiting", final=False)

    board.join("lead", on_message=lead)
    for alias in ("coder", "tester"):
        board.join(alias, on_message=lambda session, message: "done")
    board.operator.start("lead", "a").result(PATIENCE)
    assert failure_of(board.operator.start("lead", "b")).reason == "key_conflict"


def test_work_that_is_handed_back_to_the_asker_releases_no_placeholder(board):
    board.join("boss", on_message=lambda s, m: s.ask("lead", "plan").body if not m.hops else None)
    board.join("lead", on_message=delegating_to("boss"))
    assert "ask_cycle" in failure_of(board.operator.start("boss", "go")).detail


@pytest.mark.parametrize("concludes", [False, True])
@pytest.mark.parametrize("meanwhile", ["runs", "is put off"])
@pytest.mark.parametrize("beside", ["renews", "sends"])
def test_only_the_call_that_has_a_notice_makes_up_for_the_loss(
    board, clock, meanwhile, beside, concludes
):
    has_notice, may_go_on, acked = threading.Event(), threading.Event(), []

    def lead(session, message):
        if message.sender == "callboard":
            has_notice.set()
            if meanwhile == "is put off" and not message.redelivered:
                raise RetryLater(120)
            may_go_on.wait(PATIENCE)
            return Reply("no code", final=False) if concludes else fail(session, message)
        if message.sender == "operator":
            session.send("coder", "code")
            session.send("lead", "a reminder", delay=60)
        elif beside == "sends":
            session.send("coder", "other code")
            return None
        return Reply("working", final=False)

    board.subscribe(lambda event: isinstance(event, events.Acked) and acked.append(event.alias))
    board.join("lead", on_message=lead, concurrency=2)
    board.join("coder", on_message=lambda s, m: fail(s, m) if m.body == "code" else None)
    job = board.operator.start("lead", "go")
    assert has_notice.wait(PATIENCE)
    if meanwhile == "is put off":
        board.settle(PATIENCE)
    clock.advance(60)
    eventually(lambda: acked.count("lead") == 2)
    may_go_on.set()
    clock.advance(60)
    if concludes:
        assert job.result(PATIENCE).body == "no code"
    else:
        assert failure_of(job).reason == "failed"


def test_a_send_beside_a_notices_call_counts_once_that_has_finished(board, clock):
    has_notice, may_go_on, resent = threading.Event(), threading.Event(), threading.Event()

    def lead(session, message):
        if message.sender == "callboard":
            has_notice.set()
            may_go_on.wait(PATIENCE)
        elif message.sender == "operator":
            session.send("coder", "code")
            session.send("lead", "a reminder", delay=60)
            return Reply("the coder has it", final=False)
        else:
            session.send("coder", "code again")
            resent.set()
        return None

    board.join("lead", on_message=lead, concurrency=2)
    board.join("coder", on_message=lambda s, m: fail(s, m) if m.body == "code" else None)
    job = board.operator.start("lead", "go")
    assert has_notice.wait(PATIENCE)
    clock.advance(60)
    assert resent.wait(PATIENCE)
    may_go_on.set()
    assert job.result(PATIENCE).body == "the coder has it"


def test_a_reader_that_takes_over_a_notice_can_make_up_for_the_loss(board):
    def lead(session, message):
        if message.sender == "callboard":
            raise RetryLater(60)
        session.send("coder", "code")
        return Reply("the coder has it", final=False)

    handler = board.join("lead", on_message=lead)
    board.join("coder", on_message=lambda s, m: fail(s, m) if m.body == "code" else None)
    job = board.operator.start("lead", "go")
    board.settle(PATIENCE)
    handler.close()
    reader = board.join("lead")
    (notice,) = reader.inbox()
    reader.send("coder", "code again", reply_to=notice)
    reader.ack(notice)
    assert job.result(PATIENCE).body == "the coder has it"


def test_a_call_that_read_a_notice_and_raised_leaves_its_session_untold(board, clock):
    has_begun = threading.Event()

    def lead(session, message):
        if message.sender == "callboard":
            fail(session, message)
        if message.sender == "operator":
            session.send("coder", "code")
            session.send("tester", "test")
        elif not message.redelivered:
            has_begun.set()
            eventually(lambda: any(each.sender == "callboard" for each in session.inbox()))
            raise RetryLater(1)
        return Reply("working", final=False)

    board.join("lead", on_message=lead)
    board.join("coder", on_message=lambda s, m: has_begun.wait(PATIENCE) and fail(s, m))
    board.join("tester", on_message=lambda *_: "tested")
    job = board.operator.start("lead", "go")
    board.settle(PATIENCE)
    clock.advance(1)
    assert failure_of(job).reason == "failed"
