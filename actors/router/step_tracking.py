"""How events change a message's steps, and when they are shelved or forgotten."""

from attrs import evolve

from .. import events as ev
from ..dispatcher import TypeRegistry
from ..messages import OPERATOR, Letter, step_of
from .keys import UsedKey
from .recent_sends import SendSummary, key_name
from .state import RouterState
from .steps import Fallen, Question, StepResult, Steps

# Applied before `applies`, so that each sees the asks and keys as they were.
tracks_steps = TypeRegistry()


def _steps_for(state: RouterState, alias: str, id: str) -> Steps:
    name = key_name(alias, id)
    return state.steps.get(name) or state.steps.setdefault(name, Steps())


@tracks_steps(ev.Started)
def _started(state: RouterState, event: ev.Started) -> None:
    if state.steps and (steps := state.steps.get(key_name(event.alias, event.id))):
        steps.run += 1


@tracks_steps(ev.Remembered)
def _remembered(state: RouterState, event: ev.Remembered) -> None:
    steps = _steps_for(state, event.alias, event.id)
    steps.results[event.name] = StepResult(event.result, event.size, state.record, event.mark)
    steps.result_bytes += event.size
    if (name := key_name(event.alias, event.id)) in state.shelf.jobs:
        state.shelf.weigh(name, state.steps)


@tracks_steps(ev.StepsReviewed)
def _reviewed(state: RouterState, event: ev.StepsReviewed) -> None:
    steps = _steps_for(state, event.alias, event.id)
    for use in event.kept:
        steps.results[use].kept = True
    steps.forget(event.redone)


@tracks_steps(ev.FellBack)
def _fell_back(state: RouterState, event: ev.FellBack) -> None:
    steps = _steps_for(state, event.alias, event.id)
    if event.reason:
        steps.fallen[event.key] = Fallen(event.to, event.reason, event.detail, steps.run)
    else:
        del steps.fallen[event.key]


@tracks_steps(ev.Keyed)
def _keyed(state: RouterState, event: ev.Keyed) -> None:
    sent = None if step_of(event.key) else state.sent(event.outcome.id)
    if sent and sent.led_by and not sent.job:  # its steps show `thread_tracking` that it is in hand
        _steps_for(state, event.alias, sent.led_by)


@tracks_steps(ev.Asked)
def _asked(state: RouterState, event: ev.Asked) -> None:
    if event.handling and (event.blocks or event.approval) and not event.job:
        steps = _steps_for(state, event.alias, event.handling)
        steps.questions[event.id] = Question(event.recipient, event.key, steps.run)


def _steps_behind(state: RouterState, asker: str, id: str, key: str | None) -> Steps | None:
    """Those of the handler that asked a question."""
    ask, sent = state.asks.get(id), state.sent(id)
    handling = (ask and ask.handling) or step_of(key) or (sent and (sent.cause or sent.led_by))
    return state.steps.get(key_name(asker, handling or ""))


@tracks_steps(ev.Answered)
def _answered(state: RouterState, event: ev.Answered) -> None:
    id = event.message.reply_to or ""
    if steps := _steps_behind(state, event.alias, id, event.key):
        steps.questions.pop(id, None)
    question = None if event.awaited else state.sent(id)
    if question and (ended := ended_ask(state, question, id)):
        ended.late = state.kept_replies.keep_for_key(event.letter, state.record)


def ended_ask(state: RouterState, question: SendSummary, id: str) -> UsedKey | None:
    """A handler's ask that it has stopped waiting for, and that has had no reply."""
    key = question.ask_key
    if not (key and (steps := _steps_behind(state, question.sender, id, key))):
        return None
    used = steps.used.get(key)
    used = used if used and used.ended else None if used else steps.failed.get(key)
    return used if used and used.outcome.id == id and not used.late else None


@tracks_steps(ev.AskEnded)
def _ask_ended(state: RouterState, event: ev.AskEnded) -> None:
    if event.stale and (question := state.sent(event.id)):
        question.withdrawn = True
    steps = _steps_behind(state, event.asker, event.id, event.key)
    if steps is None or not (event.key or event.stale):  # with no key, its wait may be resumed
        return
    steps.questions.pop(event.id, None)
    used = state.unanswered_key(event.asker, event.key, event.id)
    if event.key and event.stale:
        steps.replaced.append(event.key)
    elif event.key and used and not step_of(event.key):  # a user's key is about to be freed
        steps.failed[event.key] = _without_ending(used, None)


@tracks_steps(ev.Requeued)
def _requeued(state: RouterState, event: ev.Requeued) -> None:
    """After a failure its sends are made afresh, or the next try could only fail the same way.

    Its approvals stand, or the operator would be asked for each again.
    """
    if steps := state.steps.get(key_name(event.alias, event.id)):
        approvals = {}
        for key, used in steps.used.items():
            if (sent := state.sent(used.outcome.id)) and sent.approval:
                approvals[key] = used
            elif not (used.ended or used.outcome.id in steps.questions):
                steps.earlier[key] = used
        steps.used, steps.failed, steps.fallen = approvals, {}, {}


@tracks_steps(ev.Acked)
def _acked(state: RouterState, event: ev.Acked) -> None:
    for id in event.ids if state.steps else ():
        if steps := state.steps.pop(key_name(event.alias, id), None):
            state.stale_questions += [(event.alias, *each) for each in steps.stale_questions()]


@tracks_steps(ev.Dropped)
def _dropped(state: RouterState, event: ev.Dropped) -> None:
    if state.jobs.being_stopped(event.message.job, state.record):
        _shelve(state, event)
    elif steps := state.steps.pop(key_name(event.alias, event.message.id), None):
        _withdraw_approvals(state, event.alias, steps)


def _withdraw_approvals(state: RouterState, alias: str, steps: Steps) -> None:
    for id, question in steps.questions.items():
        if id in state.asks and state.asks[id].approval:
            state.stale_questions.append((alias, id, question))


@tracks_steps(ev.DeadLettered)
def _dead_lettered(state: RouterState, event: ev.DeadLettered) -> None:
    if steps := state.steps.get(key_name(event.alias, event.message.id)):
        steps.doubted = event.doubted
        # It may have failed before it came to a question. A session's work on one is kept.
        stale = (each for each in steps.stale_questions() if each[1].recipient == OPERATOR)
        state.stale_questions += [
            (event.alias, *each) for each in stale if each[0] not in state.asks
        ]
        _withdraw_approvals(state, event.alias, steps)
    _shelve(state, event)


def _shelve(state: RouterState, event: ev.MailEvent) -> None:
    """Even with no steps, since one that is running may yet give its result."""
    name = key_name(event.alias, event.message.id)
    state.shelf.jobs[name] = event.message.job
    state.shelf.weigh(name, state.steps)
    if job := state.jobs.unfinished(event.message.job):
        job.shelved[name] = True


@tracks_steps(ev.Retried)
def _retried(state: RouterState, event: ev.Retried) -> None:
    name = key_name(event.alias, event.message.id)
    state.shelf.remove(name)
    if job := state.jobs.unfinished(event.message.job):
        job.shelved.pop(name, None)
    if steps := state.steps.get(name):
        steps.retried_in = state.record
        steps.used, steps.earlier = steps.earlier | steps.used, {}
        for key in [key for key, used in steps.used.items() if used.ended]:
            steps.failed[key] = steps.used.pop(key)
    if event.letter.ask:
        reopen_ask(state, event.message.sender, event.message.id, event.letter.key)


def reopen_ask(state: RouterState, asker: str, id: str, key: str | None) -> None:
    """Work on a failed ask goes on, so its handler is to wait for that, and not ask anew."""
    steps, used = _steps_behind(state, asker, id, key), state.used_key(asker, key)
    if steps and key and (used := used or steps.failed.get(key)) and used.outcome.id == id:
        state.put_key(asker, key, _without_ending(used, used.reply))
        steps.questions[id] = Question(used.outcome.deliveries[0].alias, key, steps.run)


def reopen_ask_behind(state: RouterState, reply: Letter) -> None:
    if question := state.sent(reply.message.reply_to):
        reopen_ask(state, question.sender, reply.message.reply_to or "", question.ask_key)


def _without_ending(used: UsedKey, reply: Letter | None) -> UsedKey:
    return evolve(used, reply=reply, failure=None, notice=None, ended=None, late=None)
