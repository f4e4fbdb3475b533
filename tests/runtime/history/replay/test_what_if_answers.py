"""What a what-if says is lost, what it costs, and its verdict."""

import threading

import pytest
from recordings import write_lines
from replaying import STAR, recording

from callboard import Range, replay
from callboard.actors import commands as cmd
from callboard.actors.board import Board
from callboard.actors.outcomes import FinalText
from callboard.core.config.board import load_config
from callboard.core.operations.turn import TurnOperations
from callboard.history import open_history
from callboard.history.replay.run import replay_records
from callboard.testing import run_scenario

WORKERS = ["w1", "w2", "w3"]


def pool(topology="pool", members=WORKERS, **more):
    return {"groups": {"work": {"topology": topology, "members": members}}} | more


def delegating(jobs=3, after=0, concurrency=1, **terms):
    """For each job, the lead asks the pool and then answers. Each turn costs 1."""
    ask = {"to": "#work", "body": "part"}
    lead = {"charge": {"cost": 1}, "ask": ask, "reply": "shipped"}
    worker = {"after": after, "charge": {"cost": 1}, "reply": "done"}
    starts = [{"from": "operator", "to": "lead", "body": f"job {n}"} | terms for n in range(jobs)]
    return {
        "config": pool(),
        "sessions": {"lead": {"on_message": [lead], "concurrency": concurrency}}
        | {alias: {"groups": ["work"], "on_message": [worker]} for alias in WORKERS},
        "steps": [*({"start": start} for start in starts), {"wait": 200}],
    }


def test_a_pool_turned_into_a_mesh_loses_every_ask_and_the_jobs_that_waited(log):
    run_scenario(delegating(), log=log)
    what_if = replay(log, config=pool("mesh")).what_if
    assert (what_if.answers_lost, what_if.asks_lost, what_if.jobs_lost) == (6, 3, 3)
    assert (what_if.verdict, what_if.ranges["cost"]) == ("loses_answers", Range(low=3, high=6))
    assert what_if.summary == "Loses 6 of 6 answers: 3 asks and 3 jobs."
    ask, job = what_if.lost[:2]
    assert (ask.kind, ask.asker, ask.to, ask.reason) == ("ask", "lead", "#work", "fanout")
    assert (job.kind, job.body, job.reason, job.needs) == ("job", "job 0", "ask_failed", ask.id)


def test_the_recorded_config_loses_nothing(log):
    run_scenario(delegating(), log=log)
    what_if = replay(log, config=pool()).what_if
    assert (what_if.answers_lost, what_if.answers_recorded) == (0, 6)
    assert what_if.verdict == "no_change"


def test_a_smaller_pool_does_the_same_tasks_at_the_same_cost(log):
    run_scenario(delegating(jobs=11), log=log)
    result = replay(log, config=pool(members=["w1", "w2"]))
    assert (result.cost.recorded, result.cost.replayed) == (22, 22)
    assert [result.sessions[alias].cost.replayed for alias in WORKERS] == [6, 5, 0]
    what_if = result.what_if
    assert (what_if.verdict, what_if.answers_lost, what_if.unheard_count) == ("no_change", 0, 0)
    assert what_if.moved_tasks == 7


def test_a_smaller_pool_loses_the_jobs_that_would_queue_past_their_deadline(log):
    run_scenario(delegating(after=10, concurrency=3, deadline=15), log=log)
    what_if = replay(log, config=pool(members=["w1", "w2"])).what_if
    assert [(each.kind, each.body, each.reason) for each in what_if.lost] == [
        ("ask", "part", "deadline"),
        ("job", "job 2", "deadline"),
    ]


def test_a_pool_member_that_leads_a_star_does_the_tasks_of_the_others(log):
    run_scenario(delegating(), log=log)
    star = {"groups": {"work": {"topology": "star", "lead": "w1"}}}
    result = replay(log, config=star)
    assert (result.what_if.answers_lost, result.sessions["w1"].cost.replayed) == (0, 3)


def test_a_longer_queue_with_no_deadline_is_a_doubt(log):
    run_scenario(delegating(after=10, concurrency=3), log=log)
    what_if = replay(log, config=pool(members=["w1"])).what_if
    assert (what_if.verdict, list(what_if.doubts)) == ("cannot_tell", ["delays"])
    assert (what_if.answers_delayed, what_if.longest_delay) == (4, 20)


def chat(tmp_path, topology, *, names_nobody=False):
    """Four speakers in turn, each of whom answers the one before."""
    names = ["lead", "b", "d", "c"]
    lines = [
        {"id": str(n), "from": names[n % 4], "to": "#team", "body": f"point {n}"}
        | ({"reply_to": str(n - 1)} if n and not names_nobody else {})
        for n in range(12)
    ]
    write_lines(path := tmp_path / "chat.jsonl", *lines)
    group = {"topology": topology, "members": sorted(names)}
    config = load_config(
        {"groups": {"team": group | ({"lead": "lead"} if topology == "star" else {})}}
    )
    with open_history(path, config=config) as history:
        history.infers_recipients = names_nobody
        return replay_records(history, history.records(), config, None)


def test_a_ring_does_not_win_on_a_group_chat(tmp_path):
    result = chat(tmp_path, "ring", names_nobody=True)
    assert result.turns.replayed < result.turns.recorded <= result.what_if.ranges["turns"].high
    assert result.what_if.verdict == "cannot_tell"
    assert "inferred_recipients" in result.what_if.doubts


def test_a_conversation_that_dies_is_no_saving(tmp_path):
    result = chat(tmp_path, "star")
    assert result.turns.replayed < result.turns.recorded
    assert result.what_if.verdict == "cannot_tell"
    assert result.what_if.doubts["conversation_ends"].startswith("10 of 12 sends would not")


def announcing(recorded):
    """A job whose handler tells the team, where each listener costs 1."""
    rule = {"match": "job", "send": {"to": "#team", "body": "news"}, "reply": "done"}
    listener = {"groups": ["team"], "on_message": [{"charge": {"cost": 1}}]}
    return {
        "config": recorded,
        "sessions": {"api": {"groups": ["team"], "on_message": [rule]}}
        | {"lead": listener, "db": listener},
        "steps": [{"start": {"from": "operator", "to": "api", "body": "job"}}, {"wait": 1}],
    }


def test_waking_fewer_with_every_answer_kept_is_a_saving(log):
    run_scenario(announcing({}), log=log)
    what_if = replay(log, config=STAR).what_if
    assert what_if.verdict == "saves"
    assert what_if.summary == "No answer is lost. It lowers cost from 2 to 1."


def test_new_mail_makes_the_cost_a_range_that_holds_the_real_one(log):
    run_scenario(announcing(STAR), log=log)
    what_if = replay(log, config={}).what_if
    assert (what_if.verdict, what_if.ranges["cost"]) == ("costs_more", Range(low=1, high=3))


@pytest.mark.parametrize(
    "tight",
    [
        {"limits": {"hops": 3}},
        {"budget": {"cost": 2}},
        {"sessions": {"a": {"budget": {"turns": 2}}}},
        {"sessions": {"a": {"inbound": "hold"}}},
        {"sessions": {"a": {"inbound": "refuse"}}},
    ],
)
def test_work_that_the_record_stopped_has_no_known_cost(log, tight):
    echo = {"on_message": [{"after": 10, "charge": {"cost": 1}, "reply": "and you?"}]}
    steps = [{"send": {"from": "a", "to": "b", "body": "hello"}}, {"wait": 100}]
    run_scenario({"sessions": {"a": echo, "b": echo}, "steps": steps}, tight, log=log)
    what_if = replay(log, config={}).what_if
    assert (what_if.verdict, list(what_if.doubts)) == ("cannot_tell", ["new_work"])
    assert replay(log, config=tight).what_if.verdict == "no_change"


def test_a_job_that_would_no_longer_spend_its_budget_is_no_saving(log):
    team = announcing({})
    parts = [{"send": {"to": "#team", "body": "news"}}, {"after": 5}]
    parts += [{"check": True}, {"charge": {"cost": 9}}]
    team["sessions"]["api"]["on_message"] = [{"match": "job", "do": parts, "reply": "done"}]
    team["steps"][0]["start"]["budget"] = {"cost": 1.5}
    team["steps"].append({"wait": 10})
    run_scenario(team, log=log)
    what_if = replay(log, config=STAR).what_if
    assert (what_if.verdict, "new_work" in what_if.doubts) == ("cannot_tell", True)


def test_a_session_that_a_budget_would_no_longer_pause_has_no_known_cost(log):
    with recording(log, {"sessions": {"db": {"budget": {"tokens": 5}}}}) as team:
        team.lead.send("db", "first")
        team.db.charge(tokens=5)
    assert list(replay(log, config={}).what_if.doubts) == ["new_work"]


@pytest.mark.parametrize(("budget", "charged", "lost"), [(20, 20, 1), (100, 50, 0)])
def test_a_handler_is_charged_only_until_a_tighter_budget_halts_it(log, budget, charged, lost):
    def work(session, message):
        for _ in range(5):
            session.check()
            session.charge(tokens=10)
        return "done"

    with recording(log, db=work) as team:
        team.lead.start("db", "job")
    result = replay(log, config={"sessions": {"db": {"budget": {"tokens": budget}}}})
    assert (result.tokens.recorded, result.tokens.replayed) == (50, charged)
    assert result.what_if.lost_by_reason == ({"budget": 1} if lost else {})


@pytest.mark.parametrize("fails", [False, True])
def test_a_model_turn_ends_with_the_id_that_its_message_has_here(log, monkeypatch, fails):
    relayed = threading.Event()

    def turn(session, message):
        TurnOperations(session._operations)
        relayed.wait()
        if fails:
            raise RuntimeError("no model")
        return FinalText("noted")

    with recording(log, db=turn) as team:
        team.api.send("#team", "frozen")
        relay = team.lead.relay(*team.lead.inbox())
        relayed.set()
    given, execute = [], Board.execute
    monkeypatch.setattr(Board, "execute", lambda b, c, *a: given.append(c) or execute(b, c, *a))
    replay(log, config=STAR)  # db has the lead's relay, and not the message itself
    ends = [c for c in given if isinstance(c, cmd.Finish | cmd.Fail) and c.alias == "db"]
    assert (relay.id, True if fails else relay.id) in [(c.id, c.turn) for c in ends]


@pytest.mark.parametrize(
    ("final", "replies"),
    [(FinalText("noted"), 1), (FinalText("noted", frozenset({"lead"})), 0), (FinalText(" "), 0)],
)
def test_a_final_text_is_a_reply_only_if_it_was_one_in_the_record(log, final, replies):
    def turn(session, message):
        TurnOperations(session._operations)
        return final

    with recording(log, STAR, db=turn) as team:
        team.api.send("#team", "frozen")
        team.lead.relay(*team.lead.inbox())
    sends = replay(log, config={}).sessions["db"].sends  # db has it before the relay
    assert (sends.recorded, sends.replayed) == (replies, replies)


def test_two_models_do_not_answer_each_others_final_texts(log):
    def turn(session, message):
        TurnOperations(session._operations)
        return FinalText("noted")

    with recording(log, {"sessions": {"db": {"inbound": "hold"}}}, db=turn, api=turn) as team:
        sent = team.api.send("db", "frozen")
        team.board.release(sent.id, "db")
    sends = replay(log, config={}).sessions["api"].sends
    assert (sends.recorded, sends.replayed) == (1, 1)
