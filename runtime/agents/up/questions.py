"""The operator's mail, and the questions among it whose askers still wait."""

import shlex
from collections.abc import Iterator
from functools import partial

from callboard.actors.messages import OPERATOR, Message
from callboard.actors.view import BoardView
from callboard.api.runtime import AsyncRuntime
from callboard.api.served import ServedBoard
from callboard.server.project.home import Home

_SHORT_ANSWERS = {"y": "yes", "yes": "yes", "n": "no"}


def is_permission(message: Message) -> bool:
    return isinstance(message.data, dict) and isinstance(message.data.get("permission"), dict)


class Questions:
    def __init__(self, runtime: AsyncRuntime, home: Home, *, asked_here: bool) -> None:
        """Without `asked_here`, each question comes with how to answer it from another shell."""
        self.open: dict[str, Message] = {}
        self._runtime = runtime
        self._board = ServedBoard(runtime)
        self._home = home
        self._asked_here = asked_here
        self._shown = {mail.message.id for mail in self._board.read(lambda v: v.mail(OPERATOR))}

    @property
    def current(self) -> Message | None:
        return next(iter(self.open.values()), None)

    def news(self) -> list[str]:
        """Lines about what has come or gone since the last call."""
        return self._board.read(lambda view: list(self._news(view)))

    async def answer(self, question: Message, text: str) -> str:
        """A line that says what came of it."""
        if self.open.pop(question.id, None) is None or not self._board.read(
            partial(_is_awaited, question)
        ):
            return _dropped(question)
        if is_permission(question):
            text = _SHORT_ANSWERS.get(text.lower(), text)
        operator = self._runtime.operator
        outcome = await operator.send(question.sender, text, reply_to=question.id)
        if not outcome.ok:
            self.open = {question.id: question, **self.open}
            return f"Your answer was not taken: {outcome}"
        await operator.ack(question.id)
        return f"You answered {question.sender} ({question.id}): {text}"

    def _news(self, view: BoardView) -> Iterator[str]:
        for id in [id for id, question in self.open.items() if not _is_awaited(question, view)]:
            yield _dropped(self.open.pop(id))
        for mail in view.mail(OPERATOR):
            message = mail.message
            # A handler that is run again takes up its earlier question.
            if _is_awaited(message, view) and message.id not in self.open:
                self.open[message.id] = message
                yield from self._question(message)
            elif message.id not in self._shown:
                yield f"{message.sender} wrote to you ({message.id}):"
                yield from _indented(message.body)
                yield f"  To reply: {self._reply_command(message, 'TEXT')}"
            self._shown.add(message.id)

    def _question(self, message: Message) -> Iterator[str]:
        if is_permission(message):
            asked = message.data["permission"]
            yield f"{message.sender} asks permission ({message.id}):"
            yield from _indented(f"{asked.get('tool')}: {asked.get('summary')}")
            how = f"  To allow it: {self._reply_command(message, 'yes')}  (any other text refuses)"
        else:
            yield f"{message.sender} asks you ({message.id}):"
            yield from _indented(message.body)
            how = f"  To answer: {self._reply_command(message, 'TEXT')}"
        if not self._asked_here:
            yield how
            if message.question:
                yield (
                    "  It waits until you do, however long. To have it go on with no answer: "
                    f"callboard inbox --decline {message.id}{self._home_option()}"
                )

    def _reply_command(self, message: Message, text: str) -> str:
        home = self._home_option()
        return f"callboard send {message.sender} {text} --reply-to {message.id}{home}"

    def _home_option(self) -> str:
        return "" if self._home.is_nearest else f" --home {shlex.quote(str(self._home.path))}"


def _is_awaited(message: Message, view: BoardView) -> bool:
    """A model's question has no caller that waits: it is open until it is acknowledged."""
    if message.question:
        return view.find_mail(OPERATOR, message.id) is not None
    return view.asker_of(message.id) is not None


def _indented(text: str) -> Iterator[str]:
    """So that an agent's text cannot pass for a line of ours."""
    return (f"    | {line}" for line in text.split("\n"))


def _dropped(question: Message) -> str:
    return (
        f"{question.sender} no longer waits for an answer to {question.id}: "
        "it was answered elsewhere, timed out or was withdrawn."
    )
