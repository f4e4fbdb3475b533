"""A job that spans nodes: its answer, its end, and what it may spend."""

import threading

import pytest
from brokers import drained, in_step, seen_by
from hosting import PATIENCE, Gate, echo, eventually
from mailroom import bodies, fail, take
from model_calls import BOTH, PRICED, UNPRICED, calls, details

from callboard import AskFailed, Halted, JobFailed, NotFound, Reply


def failure_of(job):
    with pytest.raises(JobFailed) as raised:
        job.result(PATIENCE)
    return raised.value.reason


def ending(job):
    eventually(lambda: job.status().state != "running")
    return job.status().state, job.status().reason


def passes_to(alias, cost=0):
    def handler(session, message):
        session.charge(10, cost)
        return session.ask(alias, message.body).body

    return handler


def stop(b, a):
    b.close(0)
    eventually(lambda: not seen_by(a, "b").online)


def test_a_job_over_three_nodes_costs_what_it_would_on_one(nodes, board):
    def run(a, b, c):
        b.join("lead", on_message=passes_to("db", 0.5))
        c.join("db", on_message=passes_to("cache", 0.25))
        a.join("cache", on_message=lambda _, m: Reply(m.job, data=[1]))
        api = a.join("api")
        if a is not b:
            in_step(a, b, c)
        job = api.start("lead", "go", budget={"turns": 3})
        assert (job.result(PATIENCE).body, ending(job)) == (job.id, ("done", None))
        assert api.inbox() == []
        return job

    a, b, c = nodes.several("abc")
    job = run(a, b, c)
    usage, alone = job.status().usage, run(board, board, board).status().usage
    assert (usage.sends, usage.turns, usage.tokens, usage.cost) == (6, alone.turns, 20, 0.75)
    drained(a, b, c)
    assert (job.status().usage, b.jobs(), c.jobs()) == (usage, [], [])
    with pytest.raises(NotFound, match="node a"):
        b.job(job.id).status()


def test_a_job_is_done_only_when_every_node_is_quiet(nodes):
    def lead(session, message):
        session.send("audit", "check this")
        return Reply("shipped", data={"rows": 3})

    a, b, c = nodes.several("abc")
    b.join("lead", on_message=lead)
    audit = c.join("audit")
    in_step(a, b, c)
    job = a.operator.start("lead", "ship it")
    assert job.result(PATIENCE).data == {"rows": 3}
    drained(a, b, c)
    assert (job.status().state, job.status().waiting_on) == ("running", ("lead",))
    take(audit)
    assert ending(job) == ("done", None)


@pytest.mark.parametrize("helper_node", "ac")
def test_an_answer_from_another_node_releases_the_reader_that_was_asked(nodes, helper_node):
    a, b, c = nodes.several("abc")
    lead, api = b.join("lead"), a.join("api")
    helper = {"a": a, "c": c}[helper_node]
    helper.join("db", on_message=lambda s, m: s.send("api", "done", reply_to=m.job) and None)
    in_step(a, b, c)
    job = api.start("lead", "ship it")
    (first,) = lead.inbox(PATIENCE)
    lead.send("db", "answer this for me", reply_to=first)
    lead.ack(first)
    assert (job.result(PATIENCE).sender, ending(job)) == ("db", ("done", None))


def test_a_first_message_that_gets_no_answer_says_why_and_sends_no_notice(nodes):
    a, b = nodes.several("ab")
    b.join("no_answer", on_message=lambda *_: None)
    b.join("failed", on_message=fail)
    b.join("too_large", on_message=lambda *_: "x" * 300_000)
    b.join("inbound", inbound="refuse")
    reader, api = b.join("left"), a.join("api")
    in_step(a, b)
    reasons = ["no_answer", "failed", "too_large", "left"]
    jobs = [api.start(alias, "work") for alias in reasons]
    reader.ack(*reader.inbox(PATIENCE))
    reader.leave()
    assert [failure_of(job) for job in jobs] == reasons
    with pytest.raises(AskFailed, match="inbound"):
        api.start("inbound", "work")
    stop(b, a)
    pending = api.start("inbound", "work")
    drained(a, nodes.open("b"))
    assert (failure_of(pending), api.inbox(), a.jobs("running")) == ("inbound", [], [])


def test_a_pool_passes_a_refused_first_message_to_another_node(nodes):
    a, b, c = nodes.several("abc", {"groups": {"pool": {"topology": "pool"}}})
    b.join("w1", groups=["pool"], inbound="refuse")
    c.join("w2", groups=["pool"], on_message=echo)
    in_step(a, b, c)
    job = a.operator.start("#pool", "work")
    assert (job.result(PATIENCE).sender, ending(job)) == ("w2", ("done", None))


@pytest.mark.parametrize("reason", ["cancelled", "deadline"])
def test_a_stopped_job_is_withdrawn_on_every_node_and_late_charges_count(nodes, clock, reason):
    halts = []

    def db(session, message):
        session.send("slow", "queued")
        session.send("slow", "delayed", delay=1000)
        try:
            session.ask("operator", "may I?", timeout=None)
        except Halted as halt:
            halts.append(halt.reason)
            session.charge(cost=1)

    a, b, c = nodes.several("abc", clock=clock)
    b.join("lead", on_message=passes_to("db"))
    c.join("db", on_message=db)
    slow = b.join("slow")
    in_step(a, b, c)
    job = a.operator.start("lead", "work", deadline=60)
    assert c.operator.inbox(PATIENCE)
    job.cancel() if reason == "cancelled" else clock.advance(60)
    assert failure_of(job) == reason
    eventually(lambda: job.status().usage.cost == 1)
    clock.advance(2000)
    drained(a, b, c)
    assert (halts, job.status().usage.tokens) == ([reason], 10)
    assert slow.inbox() == c.operator.inbox() == a.operator.inbox() == []
    assert a.dead_letters() == b.dead_letters() == c.dead_letters() == []


@pytest.mark.parametrize("reason", ["cancelled", "deadline"])
def test_the_end_of_a_job_reaches_a_node_that_was_down(nodes, clock, reason):
    a, b = nodes.several("ab", clock=clock)
    b.join("db")
    in_step(a, b)
    taken = a.operator.start("db", "taken", deadline=60)
    stop(b, a)
    pending = a.operator.start("db", "pending", deadline=60)
    for job in (taken, pending):
        job.cancel() if reason == "cancelled" else clock.advance(60)
    a.close()
    b, a = nodes.open("b", clock=clock), nodes.open("a", clock=clock)
    drained(a, b)
    assert b.join("db").inbox() == []
    assert [status.reason for status in a.jobs()] == [reason, reason]


def test_a_deadline_holds_while_the_jobs_own_node_is_down(nodes, clock):
    a, b = nodes.several("ab", clock=clock)
    db = b.join("db")
    in_step(a, b)
    a.operator.start("db", "work", deadline=60)
    a.close()
    clock.advance(60)
    eventually(lambda: db.inbox() == [])


def test_a_job_goes_on_through_restarts_and_repeats_no_step(nodes):
    calls = []

    def lead(session, message):
        session.once("plan", lambda: calls.append(session.charge(cost=1)))
        session.send("db", "note", mode="context")
        return session.ask("db", "migrate").body

    a, b, c = nodes.several("abc")
    b.join("lead", on_message=lead)
    db = c.join("db")
    in_step(a, b, c)
    id = a.operator.start("lead", "ship it").id
    eventually(lambda: len(bodies(db)) == 2)
    a.close(0), b.close(0)
    b = nodes.open("b")
    b.join("lead", on_message=lead)
    db.send("lead", "migrated", reply_to=db.inbox()[-1])
    a = nodes.open("a")
    job = a.job(id)
    assert (job.result(PATIENCE).body, ending(job)) == ("migrated", ("done", None))
    assert (len(calls), job.status().usage.cost, b.usage().sessions["lead"].sends) == (1, 1, 3)


def test_a_child_on_another_node_counts_against_its_parent_and_is_cancelled_with_it(nodes):
    def db(session, message):
        session.charge(cost=0.5)
        session.send("slow", "child's work")

    a, b, c = nodes.several("abc")
    b.join("lead", on_message=lambda session, _: session.start("db", "child").result().body)
    c.join("db", on_message=db)
    slow = a.join("slow")
    in_step(a, b, c)
    job = a.operator.start("lead", "parent")
    assert slow.inbox(PATIENCE)
    eventually(lambda: job.status().usage.cost == 0.5)
    job.cancel()
    drained(a, b, c)
    assert [(child.parent, child.state) for child in b.jobs()] == [(job.id, "cancelled")]
    assert (slow.inbox(), job.status().usage.cost, job.status().usage.turns) == ([], 0.5, 3)


class Spender:
    """A handler that checks, and makes a call that costs 1, each time that it is let."""

    def __init__(self):
        self.calls, self.halted = 0, False
        self._turn, self._done = threading.Semaphore(0), threading.Semaphore(0)

    def __call__(self, session, message):
        while not self.halted and self._turn.acquire(timeout=PATIENCE):
            try:
                session.check()
                session.charge(cost=1)
                self.calls += 1
            except Halted:
                self.halted = True
            self._done.release()

    def step(self):
        if not self.halted:
            self._turn.release()
            assert self._done.acquire(timeout=PATIENCE)


def two_spenders(nodes, how="send"):
    def lead(session, message):
        for alias in ("w1", "w2"):
            getattr(session, how)(alias, "work")

    a, b, c = nodes.several("abc")
    spenders = Spender(), Spender()
    a.join("lead", on_message=lead)
    b.join("w1", on_message=spenders[0])
    c.join("w2", on_message=spenders[1])
    in_step(a, b, c)
    job = a.operator.start("lead", "go", budget={"cost": 4})
    eventually(lambda: job.status().usage.sends == 3)
    heard(a, b, c)
    return (a, b, c), job, spenders


def heard(*boards):
    eventually(lambda: not any(n.pending for board in boards * 3 for n in board.nodes()))


@pytest.mark.parametrize("how", ["send", "start"])
def test_nodes_that_hear_each_other_share_one_budget(nodes, how):
    boards, job, spenders = two_spenders(nodes, how)
    for spender in spenders * 3:
        spender.step()
        heard(*boards)
    assert (failure_of(job), job.status().usage.cost) == ("budget", 4)
    assert "cost: 4" in job.status().detail
    assert [spender.halted for spender in spenders] == [True, True]


def test_each_node_that_is_cut_off_spends_at_most_what_was_left(nodes):
    (a, _, _), job, spenders = two_spenders(nodes)
    a.close(0)
    for spender in spenders * 5:
        spender.step()
    assert [(spender.calls, spender.halted) for spender in spenders] == [(4, True)] * 2
    job = nodes.open("a").job(job.id)
    assert failure_of(job) == "budget"
    eventually(lambda: job.status().usage.cost == 8)


def test_a_node_that_is_brought_back_into_a_job_gets_no_fresh_budget(nodes):
    def db(session, message):
        for _ in range(3):
            session.check()
            session.charge(cost=1)

    def lead(session, message):
        for alias in ("slow", "db"):
            session.send(alias, "work")

    a, b, c = nodes.several("abc")
    a.join("lead", on_message=lead)
    b.join("db", on_message=db)
    slow = c.join("slow")
    in_step(a, b, c)
    a.operator.start("lead", "go", budget={"cost": 4})
    (work,) = slow.inbox(PATIENCE)
    drained(a, b, c)
    slow.send("db", "more", reply_to=work)
    drained(a, b, c)
    assert b.usage().cost == 4


def test_an_answer_is_kept_although_it_spent_the_budget(nodes):
    a, b = nodes.several("ab")
    gate = Gate("worth it")
    b.join("db", on_message=lambda s, m: s.charge(cost=2) or gate(s, m))
    in_step(a, b)
    job = a.operator.start("db", "work", budget={"cost": 1})
    eventually(lambda: job.status().usage.cost == 2)
    heard(a, b)
    gate.open()
    assert (job.result(PATIENCE).body, ending(job)) == ("worth it", ("done", None))


def test_a_burst_to_another_node_stops_at_the_budget_of_turns(nodes):
    def lead(session, message):
        for n in range(8):
            session.send("db", f"task {n}")

    a, b = nodes.several("ab")
    a.join("lead", on_message=lead)
    b.join("db")
    in_step(a, b)
    stop(b, a)
    job = a.operator.start("lead", "go", budget={"turns": 3})
    a.settle(PATIENCE)
    b = nodes.open("b")
    assert failure_of(job) == "budget"
    drained(a, b)
    assert (job.status().usage.turns, b.join("db").inbox()) == (3, [])


def test_eviction_ends_the_wait_for_a_node_that_is_down(nodes):
    def lead(session, message):
        session.send("db", "carry on")
        return message.body if message.id == message.job else None

    a, b = nodes.several("ab")
    a.join("lead", on_message=lead)
    b.join("db"), b.join("cache")
    in_step(a, b)
    taken, answered = a.operator.start("db", "one"), a.operator.start("lead", "two")
    drained(a, b)
    stop(b, a)
    pending = a.operator.start("db", "three")
    a.evict("db")
    assert (failure_of(taken), failure_of(pending)) == ("left", "left")
    assert answered.status().state == "running"
    a.evict("cache")
    assert ending(answered) == ("done", None)


def test_a_provisional_reply_waits_for_the_node_that_it_sent_work_to(nodes):
    def lead(session, message):
        if message.id == message.job:
            session.send("db", "migrate")
        return Reply(f"after {message.body}", final=False)

    a, b, c = nodes.several("abc")
    b.join("lead", on_message=lead)
    c.join("db", on_message=(gate := Gate("migrated")))
    in_step(a, b, c)
    job = a.operator.start("lead", "go")
    gate.entered()
    heard(a, b, c)
    gate.open()
    assert (job.result(PATIENCE).body, ending(job)) == ("after migrated", ("done", None))


def test_a_provisional_reply_does_not_wait_for_the_node_that_awaits_it(nodes):
    a, b = nodes.several("ab")
    b.join("lead", on_message=passes_to("db"))
    a.join("db", on_message=lambda *_: Reply("so far", final=False))
    in_step(a, b)
    assert a.operator.start("lead", "go").result(PATIENCE).body == "so far"


@pytest.mark.parametrize(("budget", "state"), [(None, "done"), ({"cost": 1}, "failed")])
def test_a_jobs_split_and_unpriced_tokens_reach_its_own_node_once(nodes, budget, state):
    a, b = nodes.several("ab")
    b.join("coder", on_message=calls(PRICED, UNPRICED))
    in_step(a, b)
    job = a.operator.start("coder", "go", budget=budget)
    assert ending(job)[0] == state
    drained(a, b)
    usage = job.status().usage
    assert (usage.tokens, details(usage)) == (1300, BOTH)
