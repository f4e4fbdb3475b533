"""What a what-if says is lost, what it costs, and its verdict."""

from callboard import replay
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
    ask, job = what_if.lost[:2]
    assert (ask.kind, ask.asker, ask.to, ask.reason) == ("ask", "lead", "#work", "fanout")
    assert (job.kind, job.body, job.reason, job.needs) == ("job", "job 0", "ask_failed", ask.id)


def test_the_recorded_config_loses_nothing(log):
    run_scenario(delegating(), log=log)
    what_if = replay(log, config=pool()).what_if
    assert (what_if.answers_lost, what_if.answers_recorded) == (0, 6)
