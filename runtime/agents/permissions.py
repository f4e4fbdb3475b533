"""A permission is a question to the operator. No answer in time is a no, but in `up --task`."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from callboard.actors.errors import AskFailed
from callboard.actors.messages import OPERATOR, Message
from callboard.actors.view import BoardView
from callboard.core.base.permission import PermissionRequest, Verdict, refusal_in, verdict_of
from callboard.core.engine.effects import Operation
from callboard.core.engine.engine import Engine
from callboard.core.operations.agent import query
from callboard.core.operations.session import SessionOperations
from callboard.tools.results import well_formed

from .driver import Permission, ToolUse
from .grants import key_of, rule_for
from .job_permissions import JobPermissions, change_permissions

_T = TypeVar("_T")
_MOST_CHARACTERS = 8_000  # of a summary, of a diff, and of the arguments as JSON


def ask_operator(
    session: SessionOperations,
    use: ToolUse,
    request: str,
    timeout: float | None,
    job: str | None = None,
) -> Operation[Permission]:
    """`request` is unique, so that asking the same thing again is no duplicate.

    Outside a handler, give the `job` that it is for.
    """
    engine, rule, key = session.engine, rule_for(use), key_of(use)

    def find_job(view: BoardView) -> tuple[str | None, bool]:
        outermost = view.outermost_job(job or view.running_job_of(session.cause()))
        return outermost, session.live.handlers.is_attended(outermost)

    job, is_attended = yield from query(session, find_job)

    def record(change: Callable[[JobPermissions], _T]) -> Operation[_T | None]:
        return (yield from change_permissions(engine, session.alias, job, change)) if job else None

    def refuse(why: str, advice: str = "") -> Operation[Permission]:
        what = well_formed(f"{use.name}: {use.summary}")
        yield from record(lambda kept: kept.note_refusal(what, why))
        return Permission(False, f"{why} {advice}".rstrip())

    answer = yield from record(
        lambda kept: "yes" if rule.key in kept.rules else kept.answers.pop(key, None)
    )
    if answer is None:
        if len(use.summary) > _MOST_CHARACTERS:
            return (
                yield from refuse("That is too long for the operator to read.", "Do it in parts.")
            )
        asked = PermissionRequest(
            well_formed(use.name),
            well_formed(use.summary),
            bounded(use.arguments),
            _cut(well_formed(use.diff)),
            use.leaves_sandbox,
            well_formed(rule.words) if job else "",
        )
        try:
            reply = yield from session.ask(
                OPERATOR,
                asked.question,
                data=asked.to_data()
                | {"request": request, "job": job, "use": key, "rule": rule.key},
                timeout=None if is_attended else timeout,
                new_thread=True,  # or a long task's questions would reach a thread's limit
            )
        except TimeoutError:
            return (
                yield from refuse(
                    f"The operator did not answer in {timeout:g} s.", "Do without it."
                )
            )
        except AskFailed as failed:
            return (yield from refuse(f"The operator could not be asked: {failed}"))
        answer = reply.body
    if (verdict := verdict_of(answer)) is Verdict.NO:
        return (yield from refuse(refusal_in(answer)))
    if verdict is Verdict.ALWAYS:
        yield from record(lambda kept: kept.rules.append(rule.key))
    return Permission(True)


def job_asked_for(question: Message) -> str | None:
    """callboard's own questions between turns name their job, since they are not part of it."""
    named = question.data.get("job") if PermissionRequest.from_data(question.data) else None
    return question.job or (named if isinstance(named, str) else None)


def is_from_ask_operator(question: Message) -> bool:
    """A Python handler's own ask may only look like one."""
    if PermissionRequest.from_data(question.data) is None:
        return False
    return all(isinstance(question.data.get(name), str) for name in ("job", "use", "rule"))


def answer_ahead(engine: Engine, question: Message, answer: str) -> Operation[str]:
    """Keep the answer to a permission whose turn has stopped, for when it is asked again.

    It gives what to tell the model, which has seen only that its call was interrupted.
    """
    asked, verdict = PermissionRequest.from_data(question.data), verdict_of(answer)
    assert asked
    what = f"{asked.tool}: {asked.summary}"

    def keep(kept: JobPermissions) -> None:
        if verdict is Verdict.ALWAYS:
            kept.rules.append(question.data["rule"])
        else:
            kept.answers[question.data["use"]] = answer
        if verdict is Verdict.NO:
            kept.note_refusal(what, refusal_in(answer))

    yield from change_permissions(engine, question.sender, question.data["job"], keep)
    told = "It is granted. If that call was yours, make exactly the same call again."
    return (
        f"Work stopped to wait for permission to use {what}\n"
        f"{refusal_in(answer) if verdict is Verdict.NO else told}"
    )


def bounded(arguments: Any) -> Any:
    text = json.dumps(arguments, ensure_ascii=False, default=str).encode(errors="replace").decode()
    return _cut(text) if len(text) > _MOST_CHARACTERS else json.loads(text)


def _cut(text: str) -> str:
    if len(text) <= _MOST_CHARACTERS:
        return text
    return f"{text[:_MOST_CHARACTERS]}… ({len(text)} characters in all)"
