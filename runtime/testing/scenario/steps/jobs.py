"""Steps that start a job, wait for, test, cancel or retry it, or check on a session."""

from enum import StrEnum
from typing import Any

from callboard.actors.commands import ReportTests
from callboard.actors.errors import BadArgument
from callboard.actors.jobs import TestResult
from callboard.actors.messages import CALLBOARD, OPERATOR, Reason
from callboard.core.config.load import Field
from callboard.core.engine.effects import Operation
from callboard.core.operations import branches

from .. import actual_values
from ..arguments import (
    RETRY_OPTIONS,
    START_OPTIONS,
    read_seconds_or_none,
    read_send,
)
from ..declared_names import DeclaredNames
from ..expectations import JOB, RESULT
from ..message_refs import Reference, read_reference
from ..run_state import Action, ActualValues, RunState
from .registry import StepKind, StepTable, fields_of

steps = StepTable()


@steps("start", JOB, gives_message=True)
def _start(node: Field, names: DeclaredNames) -> Action:
    fields = node.fields(*START_OPTIONS, required=("from", "to", "body"))
    alias, arguments = names.actor(fields["from"]), read_send(fields)

    def start(run: RunState) -> Operation[ActualValues]:
        job = yield from run.session(alias).start(**arguments)
        return {"id": job.id, "job": job.id}

    return start


@steps("result", JOB, gives_message=True)
def _result(node: Field, names: DeclaredNames) -> Action:
    fields = fields_of(node, "job", "timeout")
    reference, timeout = _read_job(fields["job"], names), read_seconds_or_none(fields["timeout"])

    def result(run: RunState) -> Operation[ActualValues]:
        job = yield from run.board.job(reference.among(run, (), "job"))
        answer = yield from job.result(timeout)
        return {"id": answer.id, "job": job.id, "result": actual_values.of_message(answer)}

    return result


@steps("cancel", JOB)
def _cancel(node: Field, names: DeclaredNames) -> Action:
    reference = _read_job(fields_of(node, "job")["job"], names)

    def cancel(run: RunState) -> Operation[ActualValues]:
        id = reference.among(run, (), "job")
        yield from run.board.cancel(id)
        return {"job": id}

    return cancel


@steps("forget", RESULT)
def _forget(node: Field, names: DeclaredNames) -> Action:
    fields = node.fields("account", "conversation", "job")
    job = fields.pop("job", None)
    reference = _read_job(job, names) if job else None
    given = {name: each.text() for name, each in fields.items()}

    def forget(run: RunState) -> Operation[ActualValues]:
        id = reference.among(run, (), "job") if reference else None
        return {"ok": True, "result": (yield from run.board.forget(job=id, **given))}

    return forget


@steps("tests", JOB)
def _tests(node: Field, names: DeclaredNames) -> Action:
    fields = node.fields("result", "detail", "reason", required=("job",))
    reference, result, reason = _read_job(fields["job"], names), fields["result"], fields["reason"]
    report: dict[str, Any] = {
        "result": None if result.is_null else _choice(result, TestResult),
        "reason": None if reason.is_null else _choice(reason, Reason),
        "detail": fields["detail"].text(),
    }

    def tests(run: RunState) -> Operation[ActualValues]:
        id, operator = reference.among(run, (), "job"), run.session(OPERATOR)
        known = yield from branches.until_changed(operator, None)
        while not (due := [b.round_due for b in known.open if b.job == id and b.round_due]):
            if not run.view.job_terms(id):
                raise BadArgument(f"the job {id} has ended, so no tests are due")
            known = yield from branches.until_changed(operator, known)
        yield from branches.execute(operator, ReportTests(CALLBOARD, id, due[0], **report))
        return {"job": id}

    return tests


def _choice(node: Field, options: type[StrEnum]) -> StrEnum | None:
    by_value = {each.value: each for each in options}
    return by_value.get(node.choice(list(by_value)))


def _retry(node: Field, names: DeclaredNames) -> Action:
    fields = fields_of(node, "job", *RETRY_OPTIONS)
    reference, arguments = _read_job(fields["job"], names), read_send(fields)

    def retry(run: RunState) -> Operation[ActualValues]:
        id = reference.among(run, (), "job")
        yield from run.board.retry_job(id, **arguments)
        return {"job": id}

    return retry


def names_a_job(node: Field, names: DeclaredNames) -> bool:
    """Otherwise it names the recipient of a dead letter."""
    if node.is_mapping:
        return "job" in node.entries()
    labels = (*names.labels, *names.schedules)
    return node.json() in [label for label in labels if label not in names.aliases]


RETRY_JOB = StepKind(_retry, JOB, gives_message=False)


@steps("check")
def _check(node: Field, names: DeclaredNames) -> Action:
    alias = names.actor(fields_of(node, "alias")["alias"])
    return lambda run: run.session(alias).check()


def _read_job(node: Field, names: DeclaredNames) -> Reference:
    reference = read_reference(node, names)
    if node.is_mapping and not reference.id:
        node.problem("name a job by the label of its `start`, or as {id: m7}")
    return reference
