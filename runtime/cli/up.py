"""`callboard up`: serve a board, and run the agents of its file."""

import json
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from callboard.actors.errors import BadArgument
from callboard.server.project.defaults import LEASE_SECONDS, MAX_REQUEST_BYTES, REQUESTS_PER_MINUTE

from .live_options import HomeOption, job_state
from .mail import body_of
from .output import FAILED, JsonFlag, print_error, print_json, print_line, safe
from .serve import Durability, absolute, console_link, report_warnings

if TYPE_CHECKING:
    from callboard.agents.up.task import Ending
    from callboard.server.project.home import Home, ServerInfo

# The progress lines say these in words.
_SHOWN_AS_PROGRESS = ("closed_while_busy", "handler_timed_out", "late_handler_result_ignored")


def up(
    config: Annotated[
        str, typer.Argument(metavar="[CONFIG]", help="A config file that has agents.")
    ] = "team.yaml",
    task: Annotated[
        str | None,
        Option(
            metavar="TEXT",
            help="Run this as one job, print its answer and stop. The same text resumes its "
            "unfinished job. - reads standard input.",
        ),
    ] = None,
    to: Annotated[
        str | None,
        Option(metavar="ALIAS", help="Who gets the task. Default: the only lead, or only agent."),
    ] = None,
    budget: Annotated[
        float | None, Option(metavar="COST", help="End the job once it has cost this much.")
    ] = None,
    deadline: Annotated[
        float | None, Option(metavar="SECONDS", help="End the job after this long.")
    ] = None,
    log: Annotated[
        Path | None, Option(metavar="FILE", help="The log. Default: board.db in the state folder.")
    ] = None,
    port: Annotated[
        int | None,
        Option(min=0, max=65535, help="Default: the last one used, else 7431. 0: any free one."),
    ] = None,
    home: HomeOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a file's agents, until Ctrl-C or the end of --task. Exits 1 unless that job is done."""
    import asyncio

    from callboard.core.config.board import load_config
    from callboard.server.project.config_source import config_file
    from callboard.server.project.home import Home
    from callboard.server.project.require_extra import require_extra

    text = _task_text(task, to, budget, deadline, as_json)
    require_extra(extra="agents")
    from callboard.agents.up.run import TeamRun, check_recipient, members_of
    from callboard.agents.up.task import Task, default_recipient
    from callboard.server.serve import Options

    if (file := config_file(config)) is None or not file.exists():
        raise BadArgument(f"there is no file {config}: write one with callboard init")
    folder, settings = Home.find(home), load_config(config)
    options = Options(
        config=config,
        log=absolute(log or folder.log),
        durability=Durability.DISK.value,
        host="127.0.0.1",
        port=port,
        tools=None,
        tls_cert=None,
        tls_key=None,
        allow_host=[],
        allow_origin=[],
        lease=LEASE_SECONDS,
        max_request_bytes=MAX_REQUEST_BYTES,
        requests_per_minute=REQUESTS_PER_MINUTE,
    )
    report_warnings(*(f"event='{name}'" for name in _SHOWN_AS_PROGRESS))
    with redirect_stdout(sys.stderr):  # what a Python agent prints is not the answer
        members, job = members_of(file), None
        if text is not None:
            to = default_recipient(settings, members.specs) if to is None else to
            check_recipient(to := to.strip().lower(), members, folder)
            job = Task(text=text, to=to, budget=budget, deadline=deadline)
        run = TeamRun(members, file, folder, job)
        ending = asyncio.run(run.run(options, partial(_greet, folder)))
    if ending:
        _print_ending(ending, as_json)
    if ending and ending.state != "done":
        raise typer.Exit(FAILED)


def _task_text(
    task: str | None, to: str | None, budget: float | None, deadline: float | None, as_json: bool
) -> str | None:
    from callboard.core.base import validation

    given = {"--to": to, "--budget": budget, "--deadline": deadline, "--json": as_json or None}
    if task is None:
        if names := [name for name, value in given.items() if value is not None]:
            raise BadArgument(f"{names[0]} is for one job: give --task too, or leave it out")
        return None
    for name, amount in (("--budget", budget), ("--deadline", deadline)):
        if amount is not None and not validation.amount(name, amount):
            raise BadArgument(f"{name} 0 would end the job at once: give more, or leave it out")
    if not (text := validation.text("--task", body_of(task))).strip():
        raise BadArgument("--task is empty: say what is to be done")
    return text


def _greet(home: "Home", server: "ServerInfo") -> None:
    print_error(f"Console: {console_link(home, server, sys.stderr)}")
    print_error(f"Log: {server.log}")


def _print_ending(ending: "Ending", as_json: bool) -> None:
    """Only the answer goes to standard output, so that it can be piped."""
    summary = ending.to_json()
    if as_json:
        print_json(summary)
    elif answer := ending.answer:
        for line in answer.body.splitlines():
            print("\t".join(map(safe, line.split("\t"))))  # a tab is harmless, and code needs it
        if answer.data is not None:
            print_line(f"data: {json.dumps(answer.data, ensure_ascii=False)}")
    if ending.job is None:
        print_error(f"The task was not started ({ending.reason}). {ending.detail}")
        return
    state = f"stopped ({ending.reason})" if ending.state == "running" else job_state(summary)
    used = "turns {turns}, tokens {tokens}, cost {cost:.10g}".format(**summary)
    if ending.usage.unpriced:
        used += f" (without {ending.usage.unpriced} tokens that had no price)"
    if ending.usage.uncounted:
        used += f" (without calls of unknown cost: {ending.usage.uncounted})"
    print_error(f"{ending.job} {state}: {used}. {ending.detail}".rstrip())
