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
    _an_ended_job_does_nothing_until_it_is_retried(events)
    _costs_add_up(team, events, board.view)
    _budgets_and_pauses_hold(records)
    _state_changes_once_per_message(team, records, board.view)
    _no_send_is_repeated(events)
    nothing_is_left(board._state, process.live)
    replay_and_recovery_agree(records, board)


def _an_ended_job_does_nothing_until_it_is_retried(events):
    running, ended, job_of = set(), {}, {}
    for event in events:
        if isinstance(event, ev.MailEvent):
            job_of[event.message.id] = event.message.job
        match event:
            case ev.JobStarted(terms=terms):
                assert terms.id not in running | ended.keys(), f"{terms.id} started twice"
                assert terms.parent not in ended, f"{terms.id} started after its job had ended"
                running.add(terms.id)
            case ev.JobEnded(id=id):
                assert id in running, f"{id} ended twice"
                running.remove(id)
                ended[id] = event.state
            case ev.JobRetried(terms=terms):
                state = ended.pop(terms.id, "running")
                assert state in ("failed", "cancelled"), f"{terms.id} was retried while {state}"
                assert terms.parent not in ended, f"{terms.id} went on after its job had ended"
                running.add(terms.id)
            case ev.Started(id=id):
                assert job_of[id] not in ended, f"{id} started after its job had ended"
            case ev.Sent(message=message):
                assert message.job not in ended, f"{message.id} was sent after its job had ended"
    assert not running, f"these jobs never ended: {sorted(running)}"


def _with_ancestors(terms, job):
    while job:
        yield job
        job = terms[job].parent


def _costs_add_up(team, events, view):
    """Handlers give their job as the model's name, so each charge says where it belongs."""
    terms = {e.terms.id: e.terms for e in events if isinstance(e, ev.JobStarted)}
    own, with_children = Counter(), Counter()
    for charge in (event for event in events if isinstance(event, ev.Charged)):
        own[charge.model] += charge.tokens
        for job in _with_ancestors(terms, charge.model):
            with_children[job] += charge.tokens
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
                case ev.JobStarted() | ev.JobRetried():
                    terms[event.terms.id] = event.terms
                case ev.Retried(message=message, turns=1) if message.job:
                    turns.update(_with_ancestors(terms, message.job))
                case ev.Decided(message=message, turns=1):
                    for job in _with_ancestors(terms, message.job):
                        turns[job] += 1
                        most = terms[job].budget and terms[job].budget.turns
                        allowed = not most or turns[job] <= most or message.id in awaited
                        assert allowed, f"{message.id} took a turn past the budget of {job}"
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
    """A handler sends again only after a failure that it retries, or an ask that got no reply."""
    sent, failed_asks = defaultdict(dict), defaultdict(list)
    for event in events:
        if isinstance(event, ev.Requeued):
            sent.pop((event.alias, event.id), None)
        elif isinstance(event, ev.Retried):
            for key in failed_asks.pop(handling := (event.alias, event.message.id), ()):
                sent[handling].pop(key, None)
        elif isinstance(event, ev.Keyed) and (step := step_of(event.key)):
            first = sent[event.alias, step].setdefault(event.key, event.outcome.id)
            assert first == event.outcome.id, f"{event.outcome.id} repeats the send {first}"
        elif isinstance(event, ev.AskEnded) and event.final:
            failed_asks[event.asker, step_of(event.key)].append(event.key)
        elif isinstance(event, ev.AskEnded):
            sent.get((event.asker, step_of(event.key)), {}).pop(event.key, None)


def nothing_is_left(state, live):
    """At rest, all that is kept is for a dead letter or a stopped job, and those are bounded."""
    router, jobs = state.router, state.router.jobs
    stopped = jobs.retryable | jobs.with_parent
    children = {child for each in stopped.values() for child in each.children}
    for_retries = {*router.dead, *(name for each in stopped.values() for name in each.job.shelved)}
    left = {
        "work": router.work.scopes,
        "losses": router.work.losses,
        "debts": router.work.debts,
        "asks": router.asks,
        "deferred": router.deferred,
        "send lines": router.send_lines.places | router.send_lines.lines,
        "steps": router.steps.keys() - router.shelf.jobs.keys(),
        "shelf": (router.shelf.jobs | router.shelf.sizes).keys() - for_retries,
        "stopped jobs": jobs.retryable.keys() - jobs.ended.keys(),
        "stopped children": jobs.with_parent.keys() - children,
        "job keys": [name for name, used in router.job_keys.items() if used.job not in stopped],
        "job sends": [id for id, sent in router.job_sends.items() if sent.job not in stopped],
        "usage": router.usage.running_jobs,
        "parents": router.usage.parents.keys() - router.usage.jobs.keys(),
        "sends to other nodes": [
            n for queue in router.remote.outgoing.values() for n in queue.pending
        ],
        "job waits": live.job_waits,
        "handlers": live.handlers.loops,
        "lingering calls": live.handlers._lingering._calls,
    }
    for alias, handle in live.handles.items():
        left[f"asks of {alias}"], left[f"waits of {alias}"] = handle.asks, handle.waits
        if alias != "operator":
            mail = state.sessions[alias].mailbox
            left[f"mail of {alias}"] = [e.letter.message.id for e in mail if e.letter.wakes]
    left = {name: list(items) for name, items in left.items() if items}
    assert not left, f"something is left: {left}"
    assert len(router.dead) <= router.config.limits.dead_letters, "too many dead letters are left"
    assert len(jobs.retryable) <= router.config.limits.dead_letters, "too many jobs are left"
    assert jobs.stopped_bytes == sum(each.size for each in stopped.values()), "a size has drifted"
    assert router.shelf.size == sum(router.shelf.sizes.values()), "a size has drifted"


def replay_and_recovery_agree(records, live):
    replayed = Board()
    replayed.has_archive = True
    for record in records:
        again = replayed.execute(record.command, record.at, record.n)[1]
        assert (again and again.events) == record.events, f"replay differs at command {record.n}"
    if not live.view.archive:  # or some of the state is only there: see `upkeep_checks.py`
        assert replayed._state == live._state, "replay ends in another state"
