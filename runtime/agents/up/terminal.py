"""Standard error: plain lines, and in a terminal what stays below them, with the prompt."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from rich.console import Console, Group, RenderableType
from rich.live import Live

from callboard.core.base.terminal import safe

from . import live_table
from .keyboard import Keyboard, has_terminal
from .questions import Prompt


def say(line: str) -> None:
    """While the live table is shown, rich takes `sys.stderr` and prints above the table."""
    with suppress(OSError):  # losing the terminal or a pipe's reader must not lose the run
        print(safe(line), file=sys.stderr)


def say_lines(text: str, to: Callable[[str], None] = say) -> None:
    for line in text.split("\n"):
        to(line)


class Terminal:
    """Unless it `is_live`, it draws nothing and has no answers."""

    def __init__(self) -> None:
        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self.is_live = has_terminal() and not console.is_dumb_terminal
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._keyboard = Keyboard(self._take_line) if self.is_live else None
        self._asking: str | None = None  # the id of the prompt that is on the screen
        self._answer: tuple[str, str] | None = None
        self._drawn: object = None
        self._held = ExitStack()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._held:
            if self._keyboard:
                self._held.enter_context(self._keyboard.reading())
                self._held.enter_context(self._live)
            yield

    def restore(self) -> None:
        self._held.close()

    def take_answer(self) -> tuple[str, str] | None:
        """The id of a prompt, and the line that was typed for it."""
        answer, self._answer = self._answer, None
        return answer

    def draw(
        self, prompt: Prompt | None, state: object, above: Callable[[int], list[RenderableType]]
    ) -> None:
        """`above` is given the height, and is called only if `state` or the prompt has changed."""
        if (keyboard := self._keyboard) is None:
            return
        if (id := prompt.id if prompt else None) != self._asking and not self._answer:
            # What was typed for one question must never answer the next.
            self._asking, keyboard.typed = id, ""
        size = self._live.console.size
        if (drawn := (state, prompt, keyboard.typed, size)) != self._drawn:
            self._drawn = drawn
            asking = [live_table.prompt(prompt, keyboard.typed)] if prompt else []
            self._live.update(Group(*above(size.height), *asking), refresh=True)

    def _take_line(self, line: str) -> None:
        if self._asking:
            self._answer, self._asking = (self._asking, line), None
