"""Holds a board to the books that were kept outside it. Each check yields what it finds wrong."""

from bisect import bisect_left
from collections import Counter, defaultdict
from contextlib import closing
from types import SimpleNamespace

from callboard import Runtime, events, replay
from callboard.core.log.rows import from_entry

from .ledger import witnessed
from .trial import PATIENCE, Trial

STEPS = {"job": ("draft", "part", "final"), "ask": ("part",), "send": ()}


def put_on_trial(folder, seed, kinds, **options):
    with closing(Trial(folder, seed, **options)) as trial:
        trial.begin()
        for kind in kinds:
            trial.strike(kind)
        trial.end_calls()
        return evidence_of(trial)


def evidence_of(trial):
    url, entries = trial.server.url(), trial.ledger.entries
    with Runtime(log=url) as board:
        board.settle(PATIENCE)
        found = SimpleNamespace(jobs=board.jobs(), dead_letters=board.dead_letters())
        done = (job.id for job in found.jobs if job.state == "done")
        found.answers = {id: board.job(id).result().body for id in done}
    trial.close_processes()
    with Runtime(log=url) as board:
        found.tally = dict(board.join("tally").state)
    rows = trial.server.sql("SELECT * FROM callboard.records ORDER BY n")
    found.events = [(row[0], event) for row in rows for event in from_entry(*row).events]
    found.differences = replay(url).differences
    found.witnessed, found.faults = witnessed(trial.server), trial.faults
    for event in ("called", "started", "returned", "raised", "step", "got", "killed"):
        setattr(found, event, entries(event))
    logs = (path.read_text() for path in trial.folder.glob("*.log"))
    found.output = [line for log in logs for line in log.splitlines()]
    return found


def findings(found):
    """By the name of the check."""
    return {check.__name__: wrong for check in CHECKS if (wrong := list(check(found)))}


def _of(found, kind):
    return [event for _, event in found.events if isinstance(event, kind)]


def _finished_steps(found):
    """The makings whose results are in the log, by name and task, with the time of each commit."""
    commits = [each for each in found.witnessed if each.event == "commit"]
    lasts, makings = [each.last for each in commits], {step.token: step for step in found.step}
    finished = defaultdict(list)
    for n, event in found.events:
        if isinstance(event, events.Remembered):
            step = makings[event.result]
            finished[step.name, step.task].append((step.token, commits[bisect_left(lasts, n)].at))
    return finished


def _right_answer(finished, kind, task):
    return " ".join(token for name in STEPS[kind] for token, _ in finished[name, task])


def calls_complete_once(found):
    killed, returned = {each.name for each in found.killed}, {each.task for each in found.returned}
    sent = Counter(e.message.body for e in _of(found, events.Sent) if e.message.sender == "api")
    yield from (f"{call.task} raised {call.error}" for call in found.raised)
    for call in found.called:
        if call.task not in returned and call.process not in killed:
            yield f"{call.task} never returned"
        if sent[call.task] > 1 or (call.task in returned and not sent[call.task]):
            yield f"{call.task} was sent {sent[call.task]} times"


def jobs_end_once(found):
    ends = Counter(event.id for event in _of(found, events.JobEnded))
    for id in {job.id for job in (*found.started, *found.jobs)}:
        if ends[id] != 1 or id not in found.answers:
            yield f"the job {id} ended {ends[id]} times, or is not done"
    yield from (f"a dead letter: {letter}" for letter in found.dead_letters)


def answers_are_right(found):
    finished = _finished_steps(found)
    given = [(c.kind, c.task, c.answer) for c in found.returned if c.kind != "send"]
    given += [("job", job.task, found.answers.get(job.id)) for job in found.started]
    for kind, task, answer in given:
        if answer != (right := _right_answer(finished, kind, task)):
            yield f"{task} got {answer!r}, and not {right!r}"
    for job in found.jobs:
        if job.usage.tokens != len(STEPS["job"]):
            yield f"the job {job.id} shows {job.usage.tokens} tokens"


def sends_are_handled_once(found):
    confirmed = [call.task for call in found.returned if call.kind == "send"]
    for task in {*confirmed, *(job.task for job in found.started), *found.tally}:
        if found.tally.get(task) != 1:
            yield f"{task} was counted {found.tally.get(task, 0)} times"


def finished_steps_are_not_made_again(found):
    """Nothing can stop a process that was frozen just as it began one."""
    finished, freezes = _finished_steps(found), [f for f in found.faults if f.kind == "freeze"]
    for step in found.step:
        is_late = any(at < step.at for _, at in finished[step.name, step.task])
        # The signal is sent a moment after the fault's time is taken.
        was_frozen = any(
            step.process in f.hit and step.asked - 0.1 < f.at < step.at for f in freezes
        )
        if is_late and not was_frozen:
            yield f"{step.process} made {step.name} of {step.task} again"
    for step in found.got:
        if [step.token] != [token for token, _ in finished[step.name, step.task]]:
            yield f"{step.process} got {step.token} for {step.name}, which is not the logged result"


def a_close_loses_no_step(found):
    logged = {event.result for event in _of(found, events.Remembered)}
    for fault in (fault for fault in found.faults if fault.kind == "close"):
        term = [each for each in found.witnessed if each.event == "term" and each.at < fault.at][-1]
        for step in found.step:
            if step.process in fault.hit and step.at > term.at and step.token not in logged:
                yield f"{step.process} closed, and lost {step.name} of {step.task}"


def only_the_active_process_commits(found):
    active = None
    for each in found.witnessed:
        if each.event != "commit":
            active = each.process if each.event == "term" else None
        elif each.process != active:
            yield f"{each.process} committed record {each.last} while {active} was active"


def replay_shows_no_difference(found):
    yield from map(str, found.differences)


def nothing_is_logged_as_an_error(found):
    yield from (line for line in found.output if " ERROR " in line or "Traceback" in line)
    yield from (line for line in found.output if "handler_failed" in line)


CHECKS = (
    calls_complete_once,
    jobs_end_once,
    answers_are_right,
    sends_are_handled_once,
    finished_steps_are_not_made_again,
    a_close_loses_no_step,
    only_the_active_process_commits,
    replay_shows_no_difference,
    nothing_is_logged_as_an_error,
)
