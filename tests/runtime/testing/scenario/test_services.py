"""Views, approvals, conversations, accounts, streams and schedules in a scenario."""

import pytest
from scripted_models import HANDLERS, Script
from shop import JANE, answer, desk, shop_views, start

from callboard import BadArgument, ConfigError
from callboard.testing import run_scenario

REFUND = {"tool": "refund", "arguments": {"order": 7}}


async def async_desk(session, message):
    await session.emit("One moment. ")
    return (await session.execute("refund", {"order": 7})).results[0].strip()


def refund_with(words, then, session=None, **options):
    refunds = []
    steps = [
        start("refund it", "job", data=[7], **JANE) | {"expect": {"waits_for": "approval", **JANE}},
        {"wait": 7 * 86_400},
        {"expect": {"inbox": {"operator": [{"permission": REFUND}], "desk": ["refund it"]}}},
        answer(words),
        {"settle": None},
        {"expect": {"jobs": {"job": {"waits_for": None} | then}}},
    ]
    scenario = {"sessions": {"desk": session or {}}, "steps": steps}
    result = run_scenario(scenario, views=shop_views(refunds), **options)
    assert [str(failure) for failure in result.failures] == []
    return refunds


@pytest.mark.parametrize(
    ("handler", "then"),
    [
        (
            desk,
            {"stream": "One moment. Thinking. Done.", "memory": {"desk": {"said": ["refund it"]}}},
        ),
        (async_desk, {"stream": {"desk": "One moment. "}, "result": "refunded 7", "memory": {}}),
    ],
)
def test_a_real_handlers_tool_runs_once_after_a_yes_and_gets_the_message(handler, then):
    assert refund_with("yes", then, handlers={"desk": handler}) == [(*JANE.values(), 7)]


@pytest.mark.parametrize("handler", HANDLERS)
@pytest.mark.parametrize("words", ["yes", "too late"])
def test_a_frameworks_agent_uses_a_mounted_tool_only_after_a_yes(handler, words):
    script = Script(("refund", {"order": 7}), "that is all")
    refunds = refund_with(words, {"result": "that is all"}, handlers={"desk": handler(script)})
    assert len(refunds) == (words == "yes")
    assert ("refunded 7" if words == "yes" else words) in script.seen[1][0]


@pytest.mark.parametrize(
    ("words", "catch", "state"),
    [("yes", False, "done"), ("no", False, "failed"), ("no", True, "done")],
)
def test_a_rules_execute_fails_it_unless_the_tool_runs_or_it_catches(words, catch, state):
    rule = {"execute": {"refs": "refund", "args": {"order": 7}}, "catch": catch, "reply": "ok"}
    assert len(refund_with(words, {"state": state}, {"on_message": [rule]})) == (words == "yes")


def test_the_file_names_its_views_and_they_outlast_a_config(passes, tmp_path):
    (tmp_path / "own_tools.py").write_text(
        "from callboard import Views\nviews = Views()\n"
        "@views.tool\ndef double(n: int):\n    return 2 * n\n"
    )
    result = passes("""
        views: own_tools:views
        sessions: {a: {}, b: {on_message: [{execute: {refs: double, args: {n: 1}}}]}}
        steps:
          - configure: {limits: {hops: 3}}
          - execute: {alias: a, refs: double, args: {n: 21}}
            expect: {results: [42]}
          - send: {from: a, to: b, body: go}
    """)
    assert "b runs double" in result.transcript


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("views: tools", "views are module:name"),
        ("views: no_such_module:views", "could not import no_such_module"),
        ("views: json:loads", "has no Views called loads"),
        ("start_time: soon", "is not a time"),
    ],
)
def test_a_bad_key_is_reported_with_its_line(play, line, problem):
    with pytest.raises(ConfigError, match=f"scenario.yaml:2: .*{problem}"):
        play(f"steps: []\n{line}\n")


def test_views_are_checked_before_anything_runs():
    with pytest.raises(BadArgument, match="views"):
        run_scenario({"steps": []}, views="shop:views")


def test_a_job_waits_for_its_turn_and_then_for_its_accounts_budget(passes):
    passes("""
        config: {accounts: {Acme: {budget: {cost: 1, per_seconds: 3600}}}}
        sessions:
          desk:
            concurrency: 2
            on_message:
              - {conversation: {add: {n: 1}}, emit: [a, b], after: 10, charge: {cost: 1}, reply: ok}
        steps:
          - state: {alias: desk, account: Acme, conversation: jane, set: {n: 40}}
          - start: {from: operator, to: desk, body: one, account: Acme, conversation: jane}
            expect: {stream: ab, waits_for: null}
          - start: {from: operator, to: desk, body: two, account: Acme, conversation: jane}
            as: two
            expect: {stream: "", waits_for: conversation}
          - wait: 20
          - expect: {jobs: {two: {waits_for: budget}}, state: {desk: {}}}
          - result: two
            expect: {memory: {desk: {n: 42}}}
          - expect: {usage: {accounts: {Acme: {cost: 2}, acme: {cost: 0}}}}
    """)


def test_a_wrong_expectation_of_each_new_kind_fails(play):
    result = play("""
        sessions: {desk: {on_message: [{conversation: {set: {n: 1}}, emit: hi, reply: ok}]}}
        steps:
          - start: {from: operator, to: desk, body: one, conversation: jane}
            expect:
              {stream: ho, memory: {}, waits_for: budget, account: a,
               result: {permission: {tool: t}}}
    """)
    actual = ["hi", {"desk": {"n": 1}}, None, None, {"permission": None}]
    assert [failure.actual for failure in result.failures] == actual


def test_schedules_fire_from_the_start_time_as_the_clock_moves(passes):
    result = passes("""
        start_time: 2020-03-28T00:00:00Z
        config: {schedules: {nightly: {cron: "0 9 * * *", timezone: Europe/Oslo, to: a, body: go}}}
        sessions: {a: {on_message: [{times: 1, reply: first}, {reply: second}]}}
        steps:
          - wait: 172800
          - expect: {heard: {a: [go, go]}, jobs: {nightly: {result: second}}}
    """)
    times = [(e.at - result.entries[0].at) / 3600 for e in result.entries if e.kind == "job_start"]
    assert times == [8, 24 + 7]  # the clocks went forward in between


def test_a_step_that_waits_in_vain_does_not_spin_on_a_schedule(play):
    result = play("""
        config: {schedules: {often: {cron: "* * * * *", to: a, body: go, deadline: 30}}}
        sessions:
          a: {on_message: [{after: 5, reply: ok}]}
          b: {on_message: [{approval: {tool: t}}]}
        steps:
          - start: {from: operator, to: b, body: go}
            as: job
          - wait: 600
          - result: job
    """)
    (failure,) = result.failures
    for words in ("can never happen", "approval", "often"):
        assert words in failure.problem
    assert 10 < len(result.heard["a"]) < 20


def test_a_step_with_a_timeout_outlasts_any_number_of_scheduled_jobs(passes):
    passes("""
        config: {schedules: {monthly: {cron: "0 0 1 * *", to: a, body: go}}}
        sessions:
          a: {on_message: [{reply: done}]}
        steps:
          - inbox: {alias: operator, wait: 11000000}
            expect: {messages: []}
          - expect: {heard: {a: [go, go, go, go]}}
    """)
