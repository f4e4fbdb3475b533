"""What must be true of a simulation that has run to its end."""

import json
from collections import Counter, defaultdict

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Board
from callboard.actors.messages import step_of

from .team import COST_PER_TOKEN


def check_all(team, records, process):
    board = process.engine.board
    events = [event for record in records for event in record.events]
    _jobs_end_once_and_then_start_nothing(events)
    _costs_add_up(team, events, board.view)
    _budgets_and_pauses_hold(records)
    _state_changes_once_per_message(team, records, board.view)
    _no_send_is_repeated(events)
    _nothing_is_left(board._state, process.live)
    _replay_and_recovery_agree(records, board)


def _jobs_end_once_and_then_start_nothing(events):
    running, ended, job_of = set(), set(), {}
    for event in events:
        if isinstance(event, ev.MailEvent):
            job_of[event.message.id] = event.message.job
        match event:
            case ev.JobStarted(terms=terms):
                assert terms.id not in running | ended, f"{terms.id} started twice"
                assert terms.parent not in ended, f"{terms.id} started after its job had ended"
                running.add(terms.id)
            case ev.JobEnded(id=id):
                assert id in running, f"{id} ended twice"
                running.remove(id)
                ended.add(id)
            case ev.Started(id=id):
                assert job_of[id] not in ended, f"{id} started after its job had ended"
            case ev.Sent(message=message):
                assert message.job not in ended, f"{message.id} was sent after its job had ended"
    assert not running, f"these jobs never ended: {sorted(running)}"


def _costs_add_up(team, events, view):
    """Handlers give their job as the model's name, so each charge says where it belongs."""
    terms = {e.terms.id: e.terms for e in events if isinstance(e, ev.JobStarted)}
    own, with_children = Counter(), Counter()
    for charge in (event for event in events if isinstance(event, ev.Charged)):
        own[job := charge.model] += charge.tokens
        while job:
            with_children[job] += charge.tokens
            job = terms[job].parent
    assert team.tokens_confirmed <= own <= team.tokens_offered, "a charge was lost or doubled"
    usage = view.usage()
    assert usage.tokens == own.total(), "the total cost is wrong"
    assert round(usage.cost / COST_PER_TOKEN) == own.total(), "the total cost is wrong"
    for id in terms if view.config.limits.remember > len(events) else ():
        assert view.job(id).usage.tokens == with_children[id], f"the cost of {id} is wrong"


def _budgets_and_pauses_hold(records):
    """The reply to a waiting ask takes a turn, but is never refused. Nor is a release."""
    terms, turns, paused = {}, Counter(), set()
    for record in records:
        awaited = {e.message.id for e in record.events if isinstance(e, ev.Answered) and e.awaited}
        for event in record.events:
            match event:
                case ev.JobStarted():
                    terms[event.terms.id] = event.terms
                case ev.Decided(message=message, turns=1):
                    job = message.job
                    while job:
                        turns[job] += 1
                        most = terms[job].budget and terms[job].budget.turns
                        allowed = not most or turns[job] <= most or message.id in awaited
                        assert allowed, f"{message.id} took a turn past the budget of {job}"
                        job = terms[job].parent
                case ev.OperatorPaused():
                    paused.add(event.alias)
                case ev.OperatorResumed():
                    paused.remove(event.alias)
                case ev.Started() | ev.Seen():
                    assert not paused & {event.alias, "callboard"}, f"{event.alias} was paused"


def _state_changes_once_per_message(team, records, view):
    handled = defaultdict(list)
    for record in records:
        command = record.command
        if any(isinstance(event, ev.Left) for event in record.events):
            handled[command.alias].clear()
        elif isinstance(command, cmd.Finish) and not isinstance(record.events[0], ev.Postponed):
            handled[command.alias].append(command.id)
    for alias in team.handlers:
        stored = view.state_text(alias, "handled")[0] or "[]"
        ids = json.loads(stored)
        assert ids == handled[alias] == [*dict.fromkeys(ids)], f"the state of {alias} is wrong"


def _no_send_is_repeated(events):
    """Only a failure lets a handler make a send again, or an ask that was cut short."""
    sent = defaultdict(dict)
    for event in events:
        if isinstance(event, ev.Requeued):
            sent.pop((event.alias, event.id), None)
        elif isinstance(event, ev.Retried):
            sent.pop((event.alias, event.message.id), None)
        elif isinstance(event, ev.Keyed) and (step := step_of(event.key)):
            first = sent[event.alias, step].setdefault(event.key, event.outcome.id)
            assert first == event.outcome.id, f"{event.outcome.id} repeats the send {first}"
        elif isinstance(event, ev.AskEnded) and not event.final:
            sent.get((event.asker, step_of(event.key)), {}).pop(event.key, None)


def _nothing_is_left(state, live):
    router = state.router
    left = {
        "work": router.work.scopes,
        "asks": router.asks,
        "deferred": router.deferred,
        "steps": router.steps.keys() - router.shelf.jobs.keys(),
        "usage": router.usage.running_jobs,
        "parents": router.usage.parents.keys() - router.usage.jobs.keys(),
        "job waits": live.job_waits,
        "handlers": live.handlers.loops,
    }
    for alias, handle in live.handles.items():
        left[f"asks of {alias}"], left[f"waits of {alias}"] = handle.asks, handle.waits
        if alias != "operator":
            mail = state.sessions[alias].mailbox
            left[f"mail of {alias}"] = [e.letter.message.id for e in mail if e.letter.wakes]
    left = {name: list(items) for name, items in left.items() if items}
    assert not left, f"something is left: {left}"


def _replay_and_recovery_agree(records, live):
    replayed = Board()
    for record in records:
        again = replayed.execute(record.command, record.at, record.n)[1]
        assert (again and again.events) == record.events, f"replay differs at command {record.n}"
    assert replayed._state == live._state, "replay ends in another state"
