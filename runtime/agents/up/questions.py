"""The operator's mail, and the questions among it whose askers still wait."""

import asyncio
import shlex
from collections.abc import Callable, Iterator
from functools import partial

from attrs import frozen

from callboard.actors.messages import OPERATOR, Message
from callboard.actors.view import BoardView
from callboard.agents.permissions import is_from_ask_operator, job_asked_for
from callboard.api.runtime import AsyncRuntime
from callboard.api.served import ServedBoard
from callboard.core.base.permission import PermissionRequest
from callboard.server.project.home import Home

from .task import root_of

_SHORT_ANSWERS = {"y": "yes", "yes": "yes", "n": "no"}


@frozen
class Prompt:
    """What a terminal asks. The whole question is in the lines above it."""

    id: str
    about: str
    ask: str
    others: int = 0  # how many more are to come


class Questions:
    def __init__(
        self,
        runtime: AsyncRuntime,
        home: Home,
        *,
        asked_here: bool,
        shows: Callable[[str | None], bool],
    ) -> None:
        """Without `asked_here`, each question comes with how to answer it from another shell.

        `shows` says whether to show the mail of a job.
        """
        self.asked_here = asked_here
        self._open: dict[str, Message] = {}
        self._own: tuple[Prompt, asyncio.Future[str]] | None = None
        self._runtime = runtime
        self._board = ServedBoard(runtime)
        self._home = home
        self._shows = shows
        self._shown = {mail.message.id for mail in self._board.read(lambda v: v.mail(OPERATOR))}

    @property
    def prompt(self) -> Prompt | None:
        if self._own:
            return self._own[0]
        if (question := next(iter(self._open.values()), None)) is None:
            return None
        about, ask = question.body, "Your answer"
        if asked := PermissionRequest.from_data(question.data):
            about = f"{asked.tool}: {asked.summary}"
            where = " outside the sandbox" if asked.leaves_sandbox else ""
            ask = f"Allow it{where}? y, {'always, ' if asked.always else ''}n, or why not"
        about = f"{question.sender} ({question.id}): {about}"
        return Prompt(question.id, about, ask, len(self._open) - 1)

    def news(self) -> list[str]:
        """Lines about what has come or gone since the last call."""
        return self._board.read(lambda view: list(self._news(view)))

    async def ask(self, prompt: Prompt, is_moot: Callable[[], bool]) -> str | None:
        """A question of `up`'s own. `None` once it is moot, or its terminal has gone."""
        answer = asyncio.get_running_loop().create_future()
        self._own = prompt, answer
        try:
            while self.asked_here and not (answer.done() or is_moot()):
                await asyncio.wait([answer], timeout=0.1)
        finally:
            self._own = None
        return answer.result() if answer.done() else None

    async def answer(self, id: str, text: str) -> str:
        """A line that says what came of it."""
        if self._own and self._own[0].id == id and not self._own[1].done():
            self._own[1].set_result(text)
            return f"You answered: {text}"
        question = self._open.pop(id, None)
        if question is None or not self._board.read(partial(is_awaited, question)):
            return f"Nobody waits for an answer to {id} any longer."
        if refusal := await reply(self._runtime, question, text):
            self._open = {id: question, **self._open}
            return refusal
        return f"You answered {question.sender} ({id}): {text}"

    def _news(self, view: BoardView) -> Iterator[str]:
        for id, question in list(self._open.items()):
            if not self._shows(job_asked_for(question)):
                del self._open[id]
            elif not is_awaited(question, view):
                yield _dropped(self._open.pop(id))
        for mail in view.mail(OPERATOR):
            message = mail.message
            if not self._shows(job_asked_for(message)):
                continue
            # A handler that is run again takes up its earlier question.
            if is_awaited(message, view) and message.id not in self._open:
                self._open[message.id] = message
                yield from self._question(message)
            elif message.id not in self._shown:
                yield f"{message.sender} wrote to you ({message.id}):"
                yield from _indented(message.body)
                yield f"  To reply: {self._reply_command(message, 'TEXT')}"
            self._shown.add(message.id)

    def _question(self, message: Message) -> Iterator[str]:
        if asked := PermissionRequest.from_data(message.data):
            yield f"{message.sender} asks permission ({message.id}):"
            yield from _indented(in_words(message))
            if asked.diff:
                yield from _indented(asked.diff.rstrip("\n").expandtabs(4))
            if asked.leaves_sandbox:
                yield "  This leaves the sandbox."
            if asked.always:
                yield f'  "always" allows {message.sender} {asked.always}, for this job.'
            how = f"  To allow it: {self._reply_command(message, 'yes')}  (other words refuse)"
        else:
            yield f"{message.sender} asks you ({message.id}):"
            yield from _indented(message.body)
            how = f"  To answer: {self._reply_command(message, 'TEXT')}"
        if not self.asked_here:
            yield how
            if message.question:
                yield (
                    "  To have it go on with no answer: "
                    f"callboard inbox --decline {message.id}{self._home_option()}"
                )

    def _reply_command(self, message: Message, text: str) -> str:
        home = self._home_option()
        return f"callboard send {message.sender} {text} --reply-to {message.id}{home}"

    def _home_option(self) -> str:
        return "" if self._home.is_nearest else f" --home {shlex.quote(str(self._home.path))}"


def is_awaited(message: Message, view: BoardView) -> bool:
    """A model's question has no caller that waits: it is open until it is acknowledged."""
    if message.question:
        return view.find_mail(OPERATOR, message.id) is not None
    return view.asker_of(message.id) is not None


def open_questions(view: BoardView, job: str) -> list[Message]:
    """Oldest first, with those whose askers were stopped as they waited."""
    return [
        message
        for message in (mail.message for mail in view.mail(OPERATOR))
        if (own := job_asked_for(message)) and root_of(view, own) == job
        if is_awaited(message, view)
        or view.is_unanswered(message.id)
        or (is_from_ask_operator(message) and not message.job)
    ]


def in_words(question: Message) -> str:
    asked = PermissionRequest.from_data(question.data)
    return f"{asked.tool}: {asked.summary}" if asked else question.body


async def reply(runtime: AsyncRuntime, question: Message, text: str) -> str | None:
    """Why the answer was not taken, if it was not."""
    if PermissionRequest.from_data(question.data):
        text = _SHORT_ANSWERS.get(text.lower(), text)
    outcome = await runtime.operator.send(question.sender, text, reply_to=question.id)
    if not outcome.ok:
        return f"Your answer was not taken: {outcome}"
    await runtime.operator.ack(question.id)
    return None


def _indented(text: str) -> Iterator[str]:
    """So that an agent's text cannot pass for a line of ours."""
    return (f"    | {line}" for line in text.split("\n"))


def _dropped(question: Message) -> str:
    return (
        f"{question.sender} no longer waits for an answer to {question.id}: "
        "it was answered elsewhere, timed out or was withdrawn."
    )
