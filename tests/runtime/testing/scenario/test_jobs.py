import pytest

from callboard import ConfigError


def test_a_provisional_reply_waits_for_a_child_job_and_the_deadline_ends_another(passes):
    passes("""
        sessions:
          lead:
            on_message:
              - match: plan
                start: {to: db, body: dig}
                reply: {body: soon, data: 1, final: false}
              - {start: {to: db, body: dig, wait: true}, reply: dug}
          db: {on_message: [{after: 10, charge: {tokens: 5}, reply: ok}]}
        steps:
          - {start: {from: operator, to: lead, body: plan}, as: a, expect: {result: null}}
          - {result: {job: a, timeout: 1}, expect: {error: TimeoutError}}
          - {result: a, expect: {result: {body: soon, data: 1}, usage: {tokens: 5}}}
          - {start: {from: operator, to: lead, body: go, deadline: 5}, as: b}
          - {result: b, expect: {error: JobFailed, reason: deadline}}
          - {cancel: b, expect: {state: failed, reason: deadline}}
    """)


def test_once_is_not_repeated_after_retry_later_and_state_commits_once(passes):
    passes("""
        sessions:
          db:
            on_message:
              - {times: 2, state: {add: {n: 1}}, once: model, charge: {tokens: 7}, retry_later: 30}
              - state: {add: {n: 1}, append: {seen: x}, set: {a: 1, b: 2}, delete: b}
                once: model
                charge: {tokens: 7}
                reply: done
        steps:
          - {ask: {from: operator, to: db, body: go}, expect: {reply: done}}
          - expect: {tokens: 7, state: {db: {n: 1, seen: [x], a: 1}}}
    """)


def test_a_state_conflict_does_not_use_up_a_rules_times(passes):
    passes("""
        sessions:
          db: {concurrency: 2, on_message: [{times: 2, state: {add: {n: 1}}, after: 5}]}
        steps:
          - send: {from: operator, to: db, body: one}
          - send: {from: operator, to: db, body: two}
          - settle:
          - expect: {state: {db: {n: 2}}}
    """)


def test_ask_all_tells_replies_from_failures_and_silence(passes):
    passes("""
        sessions:
          a: {on_message: [{reply: fine}]}
          b: {on_message: [{fail: true}]}
          c: {}
        steps:
          - ask_all: {from: operator, to: [a, b, c], body: well?, timeout: 5}
            expect: {replies: {a: fine}, failed: {b: failed}, missing: [c]}
    """)


def test_the_operator_pauses_withdraws_and_forces_and_mail_is_delayed_and_expires(passes):
    passes("""
        sessions: {a: {}, b: {}, shut: {inbound: refuse}}
        steps:
          - pause: a
          - expect: {peers: {a: {activity: paused}}}
          - {check: a, expect: {error: Halted, reason: paused}}
          - resume: a
          - pause:
          - {send: {from: b, to: a, body: hi}, expect: {refusal: paused}}
          - resume:
          - check: a
          - send: {from: a, to: b, body: oops}
          - {withdraw: a, expect: {result: 1}}
          - {send: {from: a, to: b, body: later, delay: 10, expires: 5}, expect: {scheduled: b}}
          - wait: 11
          - expect: {inbox: {b: [later]}}
          - wait: 5
          - expect: {inbox: {b: []}}
          - {send: {from: operator, to: shut, body: hi, force: true}, expect: {delivered: shut}}
    """)


def test_a_wrong_expectation_of_a_job_says_what_happened(play):
    result = play("""
        sessions: {a: {}}
        steps:
          - {start: {from: operator, to: a, body: go}, as: job}
          - expect: {jobs: {job: {state: done, result: hi, usage: {turns: 2}}}, state: {a: {n: 1}}}
    """)
    assert [each.actual for each in result.failures] == ["running", None, {"turns": 1}, {}]


@pytest.mark.parametrize(
    ("session", "step", "problem"),
    [
        ("{}", "cancel: nothing", "is no label"),
        ("{concurrency: 2}", "wait: 1", "add `on_message`"),
        ("{on_message: [{retry_later: 1, reply: x}]}", "wait: 1", "a rule of its own"),
        ("{on_message: [{state: {add: {n: x}}}]}", "wait: 1", "a number"),
        ("{}", "start: {from: a, to: a, body: x, budget: {costs: 1}}", "costs"),
    ],
)
def test_mistakes_are_found_on_reading(play, session, step, problem):
    with pytest.raises(ConfigError, match=problem):
        play(f"sessions: {{a: {session}}}\nsteps:\n  - {step}\n")


def test_a_question_holds_its_job_open_and_only_the_first_reply_answers_it(passes):
    passes("""
        sessions:
          lead:
            on_message:
              - match: plan
                send: {to: operator, body: which one?, question: true}
                reply: {body: planned, final: false}
        steps:
          - start: {from: operator, to: lead, body: plan}
            as: job
            expect: {state: running, waiting_on: [operator]}
          - expect: {inbox: {operator: [{body: which one?, question: true}]}}
          - pause: lead
          - send: {from: operator, to: lead, body: this, reply_to: {match: which}}
            expect: {answered: true}
          - send: {from: operator, to: lead, body: that, reply_to: {match: which}}
            expect: {ok: true, answered: false}
          - expect: {inbox: {operator: []}}
    """)


def test_ask_all_can_begin_a_new_thread(passes):
    passes("""
        sessions:
          lead: {on_message: [{ask_all: {to: [db], body: well?, new_thread: true}}]}
          db: {on_message: [{reply: fine}]}
        steps:
          - send: {from: operator, to: lead, body: go}
          - expect: {heard: {db: [{body: well?, hops: 0}]}}
    """)
