"""Reads a line from the terminal without blocking, and leaves showing it to the caller."""

import asyncio
import codecs
import os
import re
import sys
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_KEY_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|O.)?")  # an arrow key, say
_ERASE, _ERASE_LINE = "\x7f\b", "\x15"


def has_terminal() -> bool:
    """False in the background too, where reading the terminal would stop the process."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:  # it is not the controlling terminal, so there is no background
        return True


class Keyboard:
    def __init__(self, on_line: Callable[[str], None]) -> None:
        self.typed = ""
        self._on_line = on_line
        self._input = sys.stdin.fileno()
        self._decoder = codecs.getincrementaldecoder(sys.stdin.encoding)("replace")

    @contextmanager
    def reading(self) -> Iterator[None]:
        loop, before = asyncio.get_running_loop(), termios.tcgetattr(self._input)
        tty.setcbreak(self._input)
        loop.add_reader(self._input, self._read)
        try:
            yield
        finally:
            loop.remove_reader(self._input)
            with suppress(termios.error):  # the terminal has gone
                termios.tcsetattr(self._input, termios.TCSAFLUSH, before)

    def _read(self) -> None:
        data = b""
        with suppress(OSError):
            data = os.read(self._input, 4096)
        if not data:
            asyncio.get_running_loop().remove_reader(self._input)
        for key in _KEY_SEQUENCE.sub("", self._decoder.decode(data)):
            if key in "\r\n":
                line, self.typed = self.typed.strip(), ""
                if line:
                    self._on_line(line)
            elif key in _ERASE:
                self.typed = self.typed[:-1]
            elif key == _ERASE_LINE:
                self.typed = ""
            elif key.isprintable():
                self.typed += key
