"""A budget that the operator raises lasts until a config changes that budget."""

import pytest
from serving import callboard

from callboard import Runtime, replay
from callboard.actors import commands as cmd
from callboard.actors.config import Budget


@pytest.fixture(params=[None, "db"])
def owner(request):
    return request.param


def config(owner, turns, **more):
    budget = {"budget": {"turns": turns}}
    return ({"sessions": {owner: budget}} if owner else budget) | more


def raise_to(board, owner, turns):
    board.raise_budget(owner, turns=turns)


def limit(board, owner):
    return board._operations.engine.view.budget(owner, 0)[0].turns


@pytest.fixture
def log(tmp_path, owner):
    """Its budget of one turn was raised twice, and two turns were then used."""
    with Runtime(config(owner, 1), log=tmp_path / "team.db") as board:
        board.join("db")
        api = board.join("api")
        raise_to(board, owner, 2)
        raise_to(board, owner, 3)
        assert [api.send("db", body).turns for body in "ab"] == [1, 1]
    return tmp_path / "team.db"


def test_it_outlasts_restarts_and_configs_that_leave_that_budget_as_it_was(log, owner):
    for given in config(owner, 1), None, config(owner, 1, limits={"hops": 5}):
        with Runtime(given, log=log) as board:
            assert limit(board, owner) == 3
    with Runtime(config(owner, 1), log=log) as board:
        board.configure(config(owner, 1, limits={"hops": 6}))
        api = board.join("api")
        assert [api.send("db", body).turns for body in "cd"] == [1, 0]
    assert replay(log).difference_count == 0


@pytest.mark.parametrize("turns", [2, 3, 9])
def test_a_config_that_changes_that_budget_ends_it_for_good(log, owner, turns):
    with Runtime(config(owner, turns), log=log) as board:
        assert limit(board, owner) == turns
        board.configure(config(owner, 1))
        assert limit(board, owner) == 1


def test_a_config_that_drops_that_budget_ends_it(log, owner):
    with Runtime(config(owner, 1), log=log) as board:
        board.configure({})
        assert board._operations.engine.view.budget(owner, 0) is None


def test_a_scenario_can_raise_one(tmp_path):
    (scenario := tmp_path / "raise.yaml").write_text(
        """
        config: {sessions: {db: {budget: {turns: 1}}}}
        sessions: {api: {}, db: {}}
        steps:
          - send: {from: api, to: db, body: one}
          - raise: {alias: db, turns: 2}
          - send: {from: api, to: db, body: two}
            expect: {ok: true}
          - send: {from: api, to: db, body: three}
            expect: {ok: false}
        """
    )
    done = callboard(tmp_path, "run", scenario)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_what_if_keeps_it_by_the_same_rule(log, owner):
    assert replay(log, config(owner, 1, limits={"hops": 5})).turns.replayed == 2
    changed = {"budget": {"turns": 1, "tokens": 5}}
    assert replay(log, {"sessions": {owner: changed}} if owner else changed).turns.replayed == 1


def test_a_raised_default_budget_lasts_until_the_config_gives_one(tmp_path):
    with Runtime({}, log=tmp_path / "team.db") as board:
        join = cmd.Join("db", default_budget=Budget(turns=1))
        board._drive(board._operations.join_with(join, None, True))
        raise_to(board, "db", 3)
    with Runtime({}, log=tmp_path / "team.db") as board:
        assert limit(board, "db") == 3
        board.configure(config("db", 1))
        assert limit(board, "db") == 1
