"""The `retry` step, of a job and of a dead letter."""

import pytest

from callboard import ConfigError

CASHIERS = """
def old(session, message):
    session.once("refund", lambda: session.charge(cost=40))
    raise ConnectionError


def new(session, message):
    session.once("refund", lambda: session.charge(cost=400))
    return "refunded"
"""


def test_a_job_and_its_child_go_on_after_their_sessions_restart_and_pay_once(passes):
    passes("""
        sessions:
          lead: {on_message: [{start: {to: cashier, body: pay, wait: true}, reply: closed}]}
          cashier: {on_message: [{once: refund, charge: {cost: 40}, fail: the ledger is down}]}
        steps:
          - {start: {from: operator, to: lead, body: go}, as: order, expect: {state: failed}}
          - close: lead
          - close: cashier
          - {retry: order, expect: {state: running, waiting_on: [lead]}}
          - {retry: order, expect: {error: AskFailed, reason: cannot_retry, detail: is running}}
          - join: {alias: cashier, on_message: [{once: refund, charge: {cost: 40}, reply: paid}]}
          - join:
              alias: lead
              on_message: [{start: {to: cashier, body: pay, wait: true}, reply: closed}]
          - {result: order, expect: {result: closed, usage: {cost: 40}}}
          - expect: {dead_letters: {}}
    """)


def test_a_retrys_deadline_counts_from_the_retry(passes):
    passes("""
        sessions: {slow: {on_message: [{after: 20, reply: done}]}}
        steps:
          - {start: {from: operator, to: slow, body: go, deadline: 5}, as: job}
          - wait: 100
          - {retry: {job: job, deadline: 10}, expect: {state: running}}
          - {result: job, expect: {error: JobFailed, reason: deadline, detail: of 10 s}}
          - retry: {job: job, deadline: 60}
          - {result: job, expect: {result: done}}
    """)


@pytest.mark.parametrize("what", ["job: order", "alias: cashier"])
@pytest.mark.parametrize(("choice", "cost"), [("keep: refund", 40), ("redo: [refund]", 440)])
def test_changed_code_needs_keep_or_redo(passes, tmp_path, what, choice, cost):
    (tmp_path / "cashiers.py").write_text(CASHIERS)
    passes(f"""
        sessions: {{cashier: {{handler: "cashiers:old"}}}}
        steps:
          - {{start: {{from: operator, to: cashier, body: go}}, as: order}}
          - close: cashier
          - join: {{alias: cashier, handler: "cashiers:new"}}
          - {{retry: order, expect: {{state: failed, reason: changed}}}}
          - retry: {{{what}, {choice}}}
          - {{result: order, expect: {{result: refunded, usage: {{cost: {cost}}}}}}}
    """)


def test_a_name_that_is_both_an_alias_and_a_label_means_the_dead_letter(passes):
    passes("""
        sessions: {db: {on_message: [{times: 1, fail: true}]}}
        steps:
          - {send: {from: operator, to: db, body: go}, as: db}
          - {retry: db, expect: {delivered: db}}
    """)


@pytest.mark.parametrize(
    ("step", "problem"),
    [
        ("retry: {job: nothing}", "is no label"),
        ("retry: {alias: a, budget: {cost: 1}}", "budget"),
        ("{retry: {job: {id: m1}}, expect: {delivered: a}}", "delivered"),
    ],
)
def test_mistakes_are_found_on_reading(play, step, problem):
    with pytest.raises(ConfigError, match=problem):
        play(f"sessions: {{a: {{}}}}\nsteps:\n  - {step}\n")
