"""`callboard stream`: show what a job says, as it says it."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from .live_options import HomeOption, job_state, operator_client
from .output import FAILED, print_error, print_json, safe

_Json = dict[str, Any]
_INDENT = "    "


def stream(
    id: Annotated[str, typer.Argument(metavar="JOB", help="Its id: see `callboard jobs`.")],
    home: HomeOption = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each update as a line of JSON.")
    ] = False,
) -> None:
    """Show a job's text as it comes, until the job ends. Exits 1 if it has no answer."""
    if as_json:
        job = _read(home, id, lambda update: print_json(update, indent=None))
    else:
        job = print_stream(home, id, sys.stdout)
    print_error(f"{job['id']} {job_state(job)}. {job['detail']}".rstrip())
    if not job["ok"]:
        raise typer.Exit(FAILED)


def print_stream(home: Path | None, id: str, out: TextIO) -> _Json:
    """Returns the job as it ended."""
    printer = _Printer(out)
    try:
        return _read(home, id, printer.show)
    finally:
        printer.end_line()


def _read(home: Path | None, id: str, show: Callable[[_Json], None]) -> _Json:
    from callboard.server.project.client import AnswerLost, error_in

    last_id = None
    while True:  # a command's own token lasts only minutes, so it goes on with another
        with operator_client(home) as client:
            for name, event_id, data in client.events("/api/stream", {"id": id}, last_id):
                if name == "end":
                    return dict(data)
                if name == "refused":
                    if data["error"] not in ("expired", "unknown_token"):
                        raise error_in(200, data)
                    break
                show(data)
                last_id = event_id
            else:
                raise AnswerLost(f"the stream broke off. To read it again: callboard stream {id}")


class _Printer:
    """Text is indented under its alias, so that it cannot pass for a heading."""

    def __init__(self, out: TextIO) -> None:
        self._out = out
        self._speaker: str | None = None
        self._is_in_line = False

    def show(self, update: _Json) -> None:
        kind, alias, text, data = (update[key] for key in ("kind", "alias", "text", "data"))
        if kind == "text":
            if alias != self._speaker:
                self._heading(f"{alias}:")
                self._speaker = alias
            self._text(text)
        elif kind == "tool":
            arguments = json.dumps(data["arguments"], ensure_ascii=False)
            self._heading(f"{alias} calls {text} {arguments}")
        elif kind == "question":
            self._heading(f"{alias} asks (callboard send {alias} TEXT --reply-to {data['id']}):")
            self._text(text)
        elif kind == "reset":
            self._heading(f"{alias} starts its text again")
        self._out.flush()

    def end_line(self) -> None:
        if self._is_in_line:
            self._out.write("\n")
        self._is_in_line = False

    def _heading(self, words: str) -> None:
        self.end_line()
        self._speaker = None
        self._out.write(f"{safe(words)}\n")

    def _text(self, text: str) -> None:
        for number, line in enumerate(text.split("\n")):
            if number:
                self._out.write("\n")
                self._is_in_line = False
            if line:
                self._out.write(safe(line) if self._is_in_line else _INDENT + safe(line))
                self._is_in_line = True
