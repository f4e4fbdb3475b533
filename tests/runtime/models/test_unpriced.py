"""A model with no price is stopped where only a cost budget would bound it."""

import pytest
from hosting import PATIENCE

from callboard import JobFailed, events
from callboard.actors.model_call import ModelCall
from callboard.core.operations import turn
from callboard.models.charging import charge_for, check_before_call

COST, TOKENS = {"cost": 1}, {"tokens": 10_000}
PRICES = {"prices": {"homemade": {"input": 1000, "output": 0}}}


class Model:
    """A handler that makes three calls, each a step."""

    def __init__(self, named="homemade", known_before=True):
        self.call, self.known_before, self.calls = ModelCall(model=named, input=10), known_before, 0

    def __call__(self, session, message):
        for n in range(3):
            session.once("model", lambda _: self._call(session, message), n)
        return "written"

    def _call(self, session, message):
        operations, model = session._operations, self.known_before and self.call.model
        session._drive(check_before_call(operations, None, model))
        self.calls += 1
        config = operations.engine.view.config
        charge = charge_for(session.alias, self.call, config, cause=message.id)
        session._drive(turn.charge(operations, charge))


@pytest.mark.parametrize(("known_before", "calls"), [(True, 0), (False, 1)])
@pytest.mark.parametrize(
    ("config", "budget"),
    [({}, COST), ({"budget": COST}, None), ({"sessions": {"coder": {"budget": COST}}}, None)],
)
def test_its_job_fails_and_goes_on_once_it_has_a_price(
    make_board, config, budget, known_before, calls
):
    board, model = make_board(config), Model(known_before=known_before)
    board.join("coder", on_message=model)
    job = board.operator.start("coder", "go", budget=budget)
    with pytest.raises(JobFailed, match=r"unpriced.*'homemade'.*`prices`"):
        job.result(PATIENCE)
    board.settle(PATIENCE)
    assert model.calls == calls
    board.configure(config | PRICES)
    job.retry()
    assert (job.result(PATIENCE).body, model.calls) == ("written", 3)
    assert job.status().usage.cost == pytest.approx(0.01 * (3 - calls))


@pytest.mark.parametrize(
    ("config", "budget"),
    [({}, None), ({}, {"turns": 5}), ({}, COST | TOKENS), ({"budget": TOKENS}, COST)],
)
def test_it_runs_where_no_cost_budget_covers_it_or_a_tokens_budget_does(make_board, config, budget):
    board = make_board(config)
    board.join("coder", on_message=Model())
    assert board.operator.start("coder", "go", budget=budget).result(PATIENCE).body == "written"


def test_the_job_whose_budget_it_would_escape_is_the_one_that_fails(board):
    board.join("lead", on_message=lambda session, _: session.start("coder", "go").result().body)
    board.join("coder", on_message=Model())
    with pytest.raises(JobFailed) as raised:
        board.operator.start("lead", "go", budget=COST).result(PATIENCE)
    assert raised.value.reason == "unpriced"


def test_a_model_with_no_name_is_priced_under_its_agents_alias(make_board):
    board = make_board({"prices": {"coder": {"input": 1000, "output": 0}}})
    board.join("coder", on_message=Model(named=None))
    board.operator.start("coder", "go", budget=COST).result(PATIENCE)
    assert board.usage().cost == pytest.approx(0.03)


def test_outside_a_job_its_session_is_paused(make_board):
    board, model, pauses = make_board({"budget": COST}), Model(), []
    board.subscribe(lambda e: isinstance(e, events.OperatorPaused) and pauses.append(e.detail))
    board.join("coder", on_message=model)
    board.operator.send("coder", "go")
    board.settle(PATIENCE)
    assert (model.calls, "`prices`" in pauses[0]) == (0, True)
    board.configure({"budget": COST} | PRICES)
    board.resume("coder")
    board.settle(PATIENCE)
    assert board.operator.inbox()[-1].body == "written"


def test_a_handlers_own_charge_is_taken_as_it_is(board):
    board.join("coder", on_message=lambda s, _: s.charge(10, model="homemade") or "written")
    assert board.operator.start("coder", "go", budget=COST).result(PATIENCE).body == "written"
