"""Each test is a scenario whose own expectations state the rule."""


def test_a_closed_session_keeps_its_mail_until_it_joins_again(passes):
    passes("""
        sessions: {a: , b: {title: Builder, groups: crew}}
        steps:
          - close: b
          - send: {from: a, to: b, body: hello}
            expect: {queued: b, delivered: [], refusal: null}
          - expect: {peers: {b: {online: false, waiting: 1, title: Builder, groups: "#crew"}}}
          - send: {from: b, to: a, body: hello}
            expect: {error: SessionClosed}
          - join: b
          - inbox: b
            expect: {messages: [hello]}
          - ack: b
          - expect: {inbox: {}}
    """)


def test_an_alias_that_is_online_needs_a_takeover(passes):
    passes("""
        sessions: {a: }
        steps:
          - join: a
            expect: {error: AliasTaken}
          - join: {alias: a, takeover: true, role: new}
          - expect: {peers: {a: {role: new}}}
    """)


def test_mail_left_behind_is_a_dead_letter_that_can_be_retried(passes):
    passes("""
        sessions: {a: , b: }
        steps:
          - send: {from: a, to: b, body: job}
          - leave: b
          - expect: {peers: [a], dead_letters: {b: [{body: job, reason: left}]}}
          - join: {alias: b, on_message: {reply: done}}
          - retry: b
            expect: {delivered: b}
          - expect: {dead_letters: {}, inbox: {a: [{reason: left}, done]}}
    """)


def test_send_passes_on_all_its_options(passes):
    passes("""
        sessions: {a: , b: }
        steps:
          - send: {from: a, to: b, body: first, key: k, data: {n: [1]}}
            as: first
          - send: {from: a, to: b, body: first, key: k, data: {n: [1]}}
            expect: {repeated: true}
          - send: {from: a, to: b, body: urgent, mode: steer}
          - send: {from: b, to: a, body: by label, reply_to: first}
          - send: {from: b, to: a, body: afresh, reply_to: {match: urg}, new_thread: true}
          - send: {from: b, to: a, body: lost, reply_to: {id: m999}}
            expect: {refusal: unknown_message}
          - inbox: {alias: b, limit: 1}
            expect: {messages: [urgent]}
          - ack: {alias: b, message: {match: urgent}}
          - expect:
              inbox: {b: [{data: {n: [1]}}], a: [{hops: 1}, {hops: 0}]}
              usage: {threads: {first: {turns: 2}}}
    """)


def test_wait_moves_the_clock_past_a_window(passes):
    passes("""
        sessions: {a: , b: }
        steps:
          - send: &ping {from: a, to: b, body: ping}
          - wait: 29
          - send: *ping
            expect: {refused: {b: duplicate}}
          - wait: 2
          - send: *ping
            expect: {delivered: b, refused: []}
    """)


def test_held_mail_expires_at_its_own_time_inside_a_wait(passes):
    result = passes("""
        config: {limits: {held_seconds: 10}}
        sessions: {a: , b: {inbound: hold}}
        steps:
          - send: {from: a, to: b, body: hello}
          - wait: 1000000
          - expect: {held: {}, inbox: {a: [{reason: expired}]}}
    """)
    assert "10s  m4 for b is dropped (expired)" in result.transcript


def test_a_message_can_be_relayed_after_its_ack(passes):
    passes("""
        config: star
        sessions: {lead: &team {groups: team}, a: *team, b: *team}
        steps:
          - send: {from: a, to: "#team", body: news}
          - ack: lead
          - relay: lead
            expect: {delivered: b}
          - expect: {usage: {groups: {"#team": {turns: 2}}, sessions: {a: {sends: 1, turns: 0}}}}
    """)


def test_an_ask_gives_a_reply_or_the_error_that_ended_it(passes):
    passes("""
        sessions:
          boss:
          deaf:
          worker: {on_message: [{match: easy, after: 5, reply: "42"}, {fail: too hard}]}
        steps:
          - ask: {from: boss, to: worker, body: easy}
            expect: {reply: {body: 42, from: worker}}
          - ask: {from: boss, to: worker, body: other}
            expect: {error: AskFailed, reason: failed, detail: too hard}
          - ask: {from: boss, to: deaf, body: anyone, timeout: 3600}
            expect: {error: TimeoutError}
    """)


def test_the_first_rule_that_matches_and_has_times_left_fires(passes):
    passes("""
        sessions:
          a:
          c:
          b:
            on_message:
              - {from: c, reply: for c}
              - {match: "^x", times: 1, reply: once}
              - {match: x, reply: later}
        steps:
          - send: {from: c, to: b, body: x1}
          - send: {from: a, to: b, body: x2}
          - send: {from: a, to: b, body: x3}
          - send: {from: a, to: b, body: unmatched}
          - expect: {inbox: {a: [once, later], b: [], c: [for c]}}
    """)


def test_a_failing_rule_is_retried_once_its_backoff_has_passed(passes):
    passes("""
        sessions:
          a:
          b: {retries: 2, on_message: [{times: 2, fail: true}, {reply: done}]}
        steps:
          - send: {from: a, to: b, body: job}
          - expect: {inbox: {a: []}}
          - inbox: {alias: a, wait: 60}
            expect: {messages: [done]}
    """)


def test_settle_waits_for_a_slow_handler_and_its_timeout(passes):
    passes("""
        sessions: {a: , b: {timeout: 20, on_message: {after: 100, reply: late}}}
        steps:
          - send: {from: a, to: b, body: job}
          - settle: {timeout: 5}
            expect: {error: TimeoutError}
          - settle:
          - wait: 200
          - expect: {heard: {a: [{reason: timeout}]}}
    """)


def test_charges_from_rules_and_steps_spend_a_budget(passes):
    passes("""
        config: {budget: {cost: 0.3}}
        sessions:
          a:
          b:
            on_message: {charge: {tokens: 10, cost: 0.1, model: m}, send: {to: operator, body: hi}}
        steps:
          - send: {from: a, to: b, body: one}
          - charge: {alias: a, tokens: 5, cost: 0.2}
          - send: {from: a, to: b, body: two}
            expect: {refused: {b: budget}}
          - expect:
              cost: 0.3
              usage: {tokens: 15, models: {m: {tokens: 10}}}
              inbox: {operator: [{hops: 1}]}
    """)


def test_bound_tools_give_their_scripted_results_in_turn(passes):
    passes("""
        config:
          tools: {views: {Work: /work}, tools: [{name: roll, ensure_view: Work}]}
        sessions: {a: }
        steps:
          - scope: {path: /work}
            expect: {fragments: [roll.0]}
          - navigate: {alias: a, path: /work}
            expect: {tools: roll}
          - bind: {name: roll, results: [1, 2]}
          - execute: {alias: a, refs: [roll, roll, {ref: roll}]}
            expect: {results: [1, 2, 2]}
          - bind: {name: roll, fail: no dice}
          - execute: {alias: a, refs: roll}
            expect: {done: false, reason: failed, detail: no dice, remaining: roll}
    """)
