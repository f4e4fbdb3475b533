"""What the audit flags, and what it leaves alone."""

import json
import os
import random
from pathlib import Path

import pytest

import callboard
from callboard.core.base.clock import ManualClock
from callboard.core.config.board import load_config
from callboard.history import open_history
from callboard.history.audit.auditor import Auditor
from callboard.history.audit.summary import audit_of
from callboard.testing import run_scenario

TASKS = [
    "Please review src/{area}/{n}.py and report any problem with error handling.",
    "Run the {area} test suite on build {n}, then tell me which tests fail and why they do.",
    "请检查{area}模块的第{n}号工单",
    "Проверь, пожалуйста, заявку {n} в модуле {area}.",
]
RESULTS = ["Done.", "LGTM", "Checked {n}: no problem in {area}.", "Build {n} has 2 failures."]
AREAS = ["billing", "search", "auth", "export"]


def line(sender, to, body, **more):
    return {"from": sender, "to": to, "body": body, **more}


def written(tmp_path, lines):
    path = tmp_path / "log.jsonl"
    path.write_text("".join(json.dumps(each) + "\n" for each in lines), "utf-8")
    return path


def found(tmp_path, *lines):
    result = callboard.audit(written(tmp_path, [line(*each) for each in lines]), what_if=False)
    return [(finding.kind, finding.count) for finding in result.findings]


def clean_lines(linked):
    """3,000 sends: templated tasks, several under way at once, and stock answers."""
    chance, lines = random.Random(14), []
    for batch in range(500):
        lead, answers = f"lead{batch % 2}", []
        for n in range(batch * 3, batch * 3 + 3):
            worker, fields = f"w{chance.randrange(6)}", {"n": n, "area": chance.choice(AREAS)}
            lines.append(line(lead, worker, chance.choice(TASKS).format(**fields), id=f"t{n}"))
            link = {"reply_to": f"t{n}"} if linked else {}
            answers.append(line(worker, lead, chance.choice(RESULTS).format(**fields), **link))
        lines += chance.sample(answers, 3)
    return lines


def loop_lines(aliases, rounds, linked, body="Over to you, {to}: is the plan ready?"):
    lines = []
    for n in range(rounds * len(aliases)):
        sender, to = aliases[n % len(aliases)], aliases[(n + 1) % len(aliases)]
        link = {"reply_to": f"{aliases[0]}{n - 1}"} if linked and n else {}
        lines.append(line(sender, to, body.format(to=to, n=n), id=f"{aliases[0]}{n}", **link))
    return lines


@pytest.mark.parametrize("linked", [True, False])
def test_a_clean_log_has_no_finding(tmp_path, linked):
    result = callboard.audit(written(tmp_path, clean_lines(linked)))
    assert result.findings == ()
    assert result.turns == 3000
    assert len(result.pairs) == 10


@pytest.mark.parametrize("linked", [True, False])
def test_planted_loops_and_repeats_are_found_among_3000_sends(tmp_path, linked):
    lines = clean_lines(linked)
    planted = [
        loop_lines(["ann", "bob"], 10, linked),
        loop_lines(["cy", "di", "ed"], 5, linked),
        [line("nag", "w1", "Send me the figures for the third quarter.")] * 6,
    ]
    for each in planted:
        for n, entry in enumerate(each):
            lines.insert(1000 + 25 * n, entry)
    result = callboard.audit(written(tmp_path, lines), what_if=False)
    assert [(f.kind, set(f.aliases), f.turns) for f in result.findings] == [
        ("loop", {"ann", "bob"}, 18),
        ("loop", {"cy", "di", "ed"}, 12),
        ("repeat", {"nag", "w1"}, 5),
    ]
    assert result.share == pytest.approx(35 / 3041, rel=0.05)


@pytest.mark.parametrize(
    "again",
    [
        "Send me the report on the billing outage of last week",
        "Reminder: please send me the report on the billing outage of last week!",
        "Send me the full report on the billing outage of last week (attempt 2)",
    ],
)
def test_exact_and_near_repeats(tmp_path, again):
    first = "Send me the report on the billing outage of last week"
    assert found(tmp_path, ("a", "b", first), ("a", "b", again)) == [("repeat", 1)]


@pytest.mark.parametrize(
    "other",
    [
        "Do deploy build 41 of the billing service to the staging cluster",
        "Do deploy build 40 of the search service to the staging cluster",
        "Do not deploy build 40 of the billing service to the staging cluster",
    ],
)
def test_one_word_can_make_another_message(tmp_path, other):
    first = "Do deploy build 40 of the billing service to the staging cluster"
    assert found(tmp_path, ("a", "b", first), ("a", "b", other)) == []


@pytest.mark.parametrize(
    "body",
    [
        "",
        " ... ",
        "TERMINATE",
        "Thanks!",
        "谢谢",
        "ok, got it",
        "Thanks for the quick review!",
        '{"type": "idle_notification"}',
    ],
)
def test_empty_messages(tmp_path, body):
    assert found(tmp_path, ("a", "b", "The total is 42."), ("b", "a", body)) == [("empty", 1)]


def test_an_ok_that_was_asked_for_is_an_answer(tmp_path):
    assert found(tmp_path, ("a", "b", "Shall I drop the table?"), ("b", "a", "ok")) == []


def test_talk_after_the_answer(tmp_path):
    talk = [
        ("a", "#team", "What is the capital of Peru?"),
        ("b", "#team", "FINAL ANSWER: the capital of Peru is Lima."),
        ("c", "#team", "The capital of Peru is Lima."),
    ]
    assert found(tmp_path, *talk) == [("empty", 1)]
    assert found(tmp_path, *talk[:2], ("c", "#team", "That is wrong: it is Cusco.")) == []


def test_a_broadcast_is_waste_only_if_nobody_acts_on_it(tmp_path):
    start = [("b", "#team", "Who has the key?"), ("c", "#team", "It is in the vault.")]
    news = [("a", "d", "Rotate key 7."), ("d", "a", "Rotated."), ("a", "#team", "Key 7 is new.")]
    assert found(tmp_path, *start, *news) == [("unanswered_broadcast", 1)]
    assert found(tmp_path, *start, *news, ("b", "a", "I have reloaded it.")) == []


def test_a_suggested_config_saves_turns_and_loses_no_answer(tmp_path):
    path = written(tmp_path, loop_lines(["ann", "bob"], 20, linked=True))
    [finding] = callboard.audit(path).findings
    tried = callboard.replay(path, finding.config)
    assert (tried.what_if.verdict, tried.what_if.answers_lost) == ("saves", 0)
    assert tried.what_if.summary in finding.advice
    assert tried.turns.replayed < tried.turns.recorded / 2
    assert "limits.hops" in finding.advice


def test_a_suggested_config_keeps_the_logs_own_so_its_what_if_says_the_same(tmp_path):
    config = {
        "limits": {"hops": None, "duplicate_seconds": 0, "rate_per_minute": None},
        "default_topology": None,
        "budget": {"turns": 1000, "per_seconds": 60},
        "prices": {"free": {"input": 0, "output": 0}},
        "groups": {"team": {"topology": "star", "lead": "ann", "fanout": None, "open": False}},
        "sessions": {"bob": {"inbound": {"default": "hold", "accept": ["ann"]}}},
        "accounts": {"acme": {"budget": {"cost": 5}}},
        "schedules": {
            "nightly": {"cron": "0 3 * * *", "to": "ann", "body": "Tidy up.", "data": {}}
        },
    }
    with callboard.Runtime(config, log=tmp_path / "team.db", clock=ManualClock()) as board:
        pair, last = [board.join("ann"), board.join("bob")], None
        for n in range(40):
            me, other = pair[n % 2], pair[1 - n % 2]
            last = me.send(other.alias, f"Is the plan ready, {other.alias}?", reply_to=last).id
            other.charge(100, 0.01, message=last)
            other.ack(*other.inbox())
    [finding] = callboard.audit(tmp_path / "team.db").findings
    config["limits"]["hops"] = finding.config["limits"]["hops"]
    assert load_config(finding.config) == load_config(config)
    tried = callboard.replay(tmp_path / "team.db", finding.config).what_if
    assert (tried.verdict, tried.stops_only_waste) == ("saves", True)
    assert tried.summary in finding.advice


def test_no_limit_is_suggested_that_would_cut_useful_talk(tmp_path):
    useful = loop_lines(["cy", "di"], 20, True, "Here is draft {n}, with your changes.")
    path = written(tmp_path, loop_lines(["ann", "bob"], 20, True) + useful)
    assert [(f.kind, f.config) for f in callboard.audit(path).findings] == [("loop", None)]
    tried = callboard.replay(path, {"limits": {"hops": 4}}).what_if
    assert (tried.verdict, tried.stops_only_waste) == ("cannot_tell", False)


def test_feeding_records_gives_the_same_audit(tmp_path):
    path = written(tmp_path, loop_lines(["ann", "bob"], 5, linked=False))
    with open_history(path) as history:
        auditor = Auditor(history)
        for record in history.records():
            auditor.feed(record)
        auditor.finish()
    result = audit_of([auditor])
    assert result.findings
    assert result == callboard.audit(path, what_if=False)


def test_thanks_with_a_request_is_not_empty(tmp_path):
    assert found(tmp_path, ("a", "b", "Thanks for the patch, now merge it.")) == []


def test_thanks_for_an_approval_is_empty(tmp_path):
    assert found(tmp_path, ("a", "b", "Approved."), ("b", "a", "Thanks!")) == [("empty", 1)]


def test_a_detailed_request_made_again_is_a_repeat_unless_it_gets_a_new_answer(tmp_path):
    order = (
        "Please open the archive and export all daily figures from June 2020 to June 2023 as CSV."
    )
    talk = [("a", "b", order), ("b", "a", "I opened the menu."), ("a", "b", order)]
    assert found(tmp_path, *talk) == [("repeat", 1)]
    assert ("repeat", 1) in found(tmp_path, *talk, ("b", "a", "I opened the menu."))
    assert found(tmp_path, *talk, ("b", "a", "I clicked on Export.")) == []


def test_a_long_stock_answer_to_a_new_request_is_no_repeat(tmp_path):
    answer = "I ran all checks on this change and found no problem at all, so review it and merge."
    talk = [("a", "b", "Check 1."), ("b", "a", answer), ("a", "b", "Check 2."), ("b", "a", answer)]
    assert found(tmp_path, *talk) == []


def test_no_limit_is_suggested_that_would_lose_an_answer(tmp_path):
    nag = [{"send": {"from": "lead", "to": "db", "body": "Rebuild the index."}}, {"wait": 100}]
    poll = [{"ask": {"from": "lead", "to": "api", "body": "How many orders?"}}, {"wait": 100}]
    sessions = {"lead": {}, "db": {}, "api": {"on_message": [{"reply": "There are 7."}]}}
    assert run_scenario(
        {"sessions": sessions, "steps": nag * 4 + poll * 2}, log=tmp_path / "team.db"
    ).ok
    [finding] = callboard.audit(tmp_path / "team.db").findings
    assert (finding.kind, finding.count) == ("repeat", 3)
    tried = callboard.replay(tmp_path / "team.db", {"limits": {"duplicate_seconds": 360}})
    assert tried.what_if.answers_lost
    assert finding.config is None


def test_no_limit_is_suggested_whose_what_if_is_in_doubt(tmp_path):
    """Without the repeats the mailbox has room for new work, whose cost the log does not have."""
    nag = [{"send": {"from": "lead", "to": "db", "body": "Rebuild the index."}}, {"wait": 100}]
    steps = [*nag * 4, {"send": {"from": "lead", "to": "db", "body": "Now migrate every table."}}]
    team, log = {"sessions": {"lead": {}, "db": {}}, "steps": steps}, tmp_path / "team.db"
    assert run_scenario(team, {"limits": {"mailbox": 4}}, log=log).ok
    tried = callboard.replay(log, {"limits": {"mailbox": 4, "duplicate_seconds": 360}}).what_if
    assert (tried.answers_lost, "new_work" in tried.doubts) == (0, True)
    assert [(f.kind, f.config) for f in callboard.audit(log).findings] == [("repeat", None)]


def chat_findings(tmp_path, *turns):
    path = tmp_path / "chat.json"
    path.write_text(json.dumps([{"role": "user", "name": n, "content": c} for n, c in turns]))
    return [(f.kind, f.aliases[0], f.turns, f.config) for f in callboard.audit(path).findings]


@pytest.mark.parametrize(("last", "own_turns"), [("writer", 0), ("critic", 1)])
def test_a_chats_last_stop_word_costs_the_turn_that_wrote_it(tmp_path, last, own_turns):
    turns = [("critic", "Write a title."), ("writer", "Version two is out"), (last, "TERMINATE")]
    assert chat_findings(tmp_path, *turns) == [("empty", last, own_turns, None)]
    audit = callboard.audit(path := tmp_path / "chat.json")
    assert audit.findings[0].tokens > 0
    assert audit.turns == callboard.replay(path).turns.recorded == 1 + own_turns


def test_a_loop_in_a_chat_counts_each_turn_once(tmp_path):
    turns = [("writer", "Is the plan ready?"), ("critic", "Send me the plan first.")] * 4
    assert chat_findings(tmp_path, *turns) == [("loop", "writer", 6, None)]


@pytest.mark.parametrize(
    ("sample", "kinds"),
    [
        ("ag2-chat-history/scripted-group-chat.json", ["empty"] * 3),
        ("whowhen-ag2/1.json", ["empty"]),
        ("whowhen-magentic/12.json", []),
        ("whowhen-magentic/13.json", ["repeat"]),
    ],
)
def test_other_systems_logs(sample, kinds):
    if not (folder := os.environ.get("CALLBOARD_TEST_TRANSCRIPTS")):
        pytest.skip("CALLBOARD_TEST_TRANSCRIPTS is not set")
    assert [finding.kind for finding in callboard.audit(Path(folder, sample)).findings] == kinds


def test_an_unanswered_question_is_a_repeat_whatever_came_between(tmp_path):
    nag = ("a", "b", "Where are the figures?")
    assert found(tmp_path, nag, ("c", "a", "Build 7 passed."), nag) == [("repeat", 1)]
