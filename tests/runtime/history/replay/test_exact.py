import contextlib
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from replaying import pair, recording, rewrite

from callboard import AskFailed, BadArgument, LogError, NotFound, Runtime, replay
from callboard.core.log.pruning import drop_through
from callboard.core.log.store import open_for_upkeep


def test_a_racy_run_of_many_threads_replays_exactly(log):
    config = {
        "limits": {"mailbox": 6, "rate_per_minute": 40, "hops": 3, "held_seconds": 0.005},
        "groups": {"ring": {"topology": "ring"}, "pool": {"topology": "pool"}},
        "sessions": {
            "w0": {"inbound": "hold"},
            "w1": {"budget": {"tokens": 9, "per_seconds": 0.01}},
        },
    }

    def work(session, message):
        session.charge(tokens=3, cost=0.01)
        if message.body.endswith("3"):
            raise ValueError("no")
        session.relay(message)
        return f"re {message.body}"

    def talk(index):
        dice, session = random.Random(index), board.join(f"t{index}")
        for step in range(40):
            to = dice.choice(["#ring", "#pool", "#mesh", "w0", "w1", "t0", "nobody"])
            session.send(to, f"job {step}", key=dice.choice([None, f"k{step % 5}"]))
            session.ack(*session.inbox(limit=2))
            with contextlib.suppress(AskFailed, TimeoutError, NotFound):
                if not step % 10:
                    session.ask("#pool", f"question {step}", timeout=0.02)
                for item in board.held()[:1]:
                    board.release(item.id, item.alias)

    with Runtime(config, log=log, durability="process") as board:
        for index in range(5):
            board.join(f"w{index}", groups=["ring", "pool", "mesh"], on_message=work)
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(talk, range(8)))
        board.settle()
        turns = board.usage().turns

    result = replay(log)
    assert (result.ok, result.differences) == (True, [])
    assert result.commands > 500
    assert result.turns.recorded == result.turns.replayed >= turns > 0
    unchanged = replay(log, config)
    assert (unchanged.differences, pair(unchanged.turns)) == ([], pair(result.turns))


def refuse_last(entry):
    entry["events"][-1].update(status="refused", reason="inbound", detail="no", turns=0)


def test_a_tampered_verdict_is_caught_at_its_position(log):
    with recording(log) as team:
        team.api.send("#team", "frozen")
        team.lead.ack(*team.lead.inbox())
    rewrite(log, refuse_last, n=5)
    result = replay(log)
    [difference] = result.differences
    assert not result.ok
    assert (difference.position, difference.command, difference.alias) == (5, "send", "api")
    verdict = {"type": "decided", "alias": "lead", "id": "m5"}
    assert difference.recorded == (
        {**verdict, "status": "refused", "reason": "inbound", "turns": 0},
    )
    assert difference.replayed == ({**verdict, "status": "delivered", "reason": None, "turns": 1},)
    assert (pair(result.turns), pair(result.refusals)) == ((1, 2), (1, 0))
    assert pair(result.sessions["lead"].turns) == (0, 1)


def test_what_follows_from_a_difference_is_counted_and_not_listed(log):
    with recording(log) as team:
        team.api.send("lead", "first")
        [message] = team.lead.inbox()
        team.lead.send("api", "answer", reply_to=message)
        team.lead.ack(message)
    rewrite(log, lambda entry: entry["command"].update(to="nobody"), n=5)
    result = replay(log)
    assert [difference.position for difference in result.differences] == [5]
    assert (result.difference_count, result.knock_on) == (4, 3)


def test_the_list_of_differences_is_bounded_and_their_count_exact(log):
    with recording(log, {"limits": {"rate_per_minute": None}}) as team:
        for index in range(130):
            team.api.send("lead", f"{index}")
    rewrite(log, lambda entry: entry["command"]["type"] == "send" and refuse_last(entry))
    result = replay(log)
    assert (len(result.differences), result.difference_count) == (100, 130)


def test_a_changed_body_is_a_difference(log):
    with recording(log) as team:
        team.api.send("lead", "pay 10")
    rewrite(log, lambda entry: entry["command"].update(body="pay 99"), n=5)
    assert [difference.position for difference in replay(log).differences] == [5]


def test_reworded_details_and_notices_are_no_difference(log):
    with recording(log, {"sessions": {"db": {"inbound": "hold"}}}) as team:
        team.api.send("nobody", "hello")
        team.board.reject(team.api.send("db", "hello", key="k").id, "db")
        team.api.relay(team.api.inbox()[0])
    reworded = []

    def reword(value):
        if isinstance(value, dict):
            if "detail" in value or value.get("sender") == "callboard":
                reworded.append(name := "detail" if "detail" in value else "body")
                value[name] = "other words"
            value = list(value.values())
        for item in value if isinstance(value, list) else ():
            reword(item)

    rewrite(log, reword)
    assert set(reworded) == {"detail", "body"}
    assert replay(log).ok


def test_replay_calls_no_handler_and_leaves_the_file_alone(log):
    calls = []
    with recording(log, lead=lambda session, message: calls.append(message)) as team:
        team.api.send("lead", "hello")
    before = log.read_bytes()
    assert replay(log).ok
    assert (len(calls), log.read_bytes()) == (1, before)


def test_until_gives_the_state_after_that_command(log):
    with recording(log, {"sessions": {"db": {"inbound": "hold"}}}) as team:
        team.api.send("#team", "frozen")
        team.api.charge(tokens=7, cost=0.5)
        team.api.close()
        team.lead.ack(*team.lead.inbox())
    result = replay(log, until=7)
    state = result.state
    assert {p.alias: p.online for p in state.peers} == {"api": False, "db": True, "lead": True}
    assert [message.body for message in state.mailboxes["lead"]] == ["frozen"]
    assert [(item.id, item.alias) for item in state.held] == [("m5", "db")]
    assert (state.usage.sessions["api"].tokens, state.usage.cost) == (7, 0.5)
    assert result.to_json() == json.loads(json.dumps(result.to_json()))
    assert replay(log).state is None
    assert replay(log, until=99).notes == ("There is no command 99: the last is 10.",)


@pytest.mark.parametrize("until", [-1, True, "3", 2.0])
def test_until_must_be_a_commands_number(log, until):
    with pytest.raises(BadArgument, match="command's number"):
        replay(log, until=until)


def test_a_pruned_log_replays_from_its_base(log):
    with recording(log) as team:
        team.api.send("#team", "old")
        team.api.send("#team", "new")
    with open_for_upkeep(log, alone=True) as store:
        drop_through(store, 5)
    result = replay(log)
    assert (result.ok, result.commands, pair(result.turns)) == (True, 2, (2, 2))
    assert pair(replay(log, {"groups": {"team": {"topology": "pool"}}}).turns) == (2, 1)
    with pytest.raises(BadArgument, match="pruned up to command 5"):
        replay(log, until=4)


def test_a_command_that_no_board_could_run_is_a_log_error(log):
    with recording(log) as team:
        team.api.close()
    rewrite(log, lambda entry: entry["command"].update(alias="callboard"), n=5)
    with pytest.raises(LogError, match="command 5 cannot be replayed"):
        replay(log)
