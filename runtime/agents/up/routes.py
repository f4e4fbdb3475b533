"""The routes by which another `up` gives this one its task, and follows it."""

from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import JSONResponse

from callboard.actors.errors import BadArgument, NotFound
from callboard.core.base import validation
from callboard.server.http.errors import stopping
from callboard.server.http.params import json_fields
from callboard.server.routes.operator import Handler

from .task import Task
from .tasks import Tasks

ADMIT, FOLLOW = "/api/up/task", "/api/up/follow"


def routes(tasks: Callable[[], Tasks | None]) -> list[tuple[str, str, Handler]]:
    """`tasks` gives `None` while the process is starting."""

    async def admit(request: Request) -> JSONResponse:
        fields = await json_fields(request, "id", "task", "terminal")
        task, id = _task_in(fields["task"]), validation.text("id", fields["id"])
        if (host := tasks()) is None or not host.is_open:
            raise stopping()
        host.admit(id, task, has_terminal=validation.flag("terminal", fields["terminal"]))
        return JSONResponse({"ok": True})

    async def follow(request: Request) -> JSONResponse:
        fields = await json_fields(request, "id", optional=("prompt", "answer", "stop"))
        host, id = tasks(), validation.text("id", fields["id"])
        if host is None or (guest := host.guests.get(id)) is None:
            raise NotFound("this `up` has no such task: give it again")
        if fields.get("answer") is not None:
            prompt = validation.text("prompt", fields.get("prompt"))
            await guest.answer(prompt, validation.text("answer", fields["answer"]))
        if validation.flag("stop", fields.get("stop", False)):
            host.interrupt(guest.run)
        return JSONResponse(guest.news())

    return [("POST", ADMIT, admit), ("POST", FOLLOW, follow)]


def _task_in(given: object) -> Task:
    readers: dict[str, Callable[[str, object], object]] = {
        **dict.fromkeys(("text", "to", "job"), validation.text),
        **dict.fromkeys(("budget", "deadline"), validation.amount),
        **dict.fromkeys(("continues", "only_follows"), validation.flag),
    }
    fields = validation.fields("task", given, optional=readers)
    for name, value in fields.items():
        if value is not None:
            readers[name](name, value)
    if not ((task := Task(**fields)).continues or (task.text and task.to)):
        raise BadArgument("a task needs text and to, unless it continues a job")
    return task
