"""`callboard up`: serve a board, and run the agents of its file."""

import json
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from callboard.actors.errors import BadArgument
from callboard.server.project.defaults import LEASE_SECONDS, MAX_REQUEST_BYTES, REQUESTS_PER_MINUTE

from .live_options import HomeOption
from .mail import body_of
from .output import FAILED, JsonFlag, print_error, print_json, print_line, safe
from .serve import Durability, console_link, report_warnings

if TYPE_CHECKING:
    from callboard.agents.up.ending import Ending
    from callboard.agents.up.members import Members
    from callboard.server.project.home import Home, ServerInfo

_USUAL_FILE = "team.yaml"
# The progress lines say these in words.
_SHOWN_AS_PROGRESS = ("closed_while_busy", "handler_timed_out", "late_handler_result_ignored")


def up(
    config: Annotated[
        str, typer.Argument(metavar="[CONFIG]", help="A config file that has agents.")
    ] = _USUAL_FILE,
    task: Annotated[
        str | None,
        Option(
            metavar="TEXT",
            help="Run this as one job, print its answer and stop. The same text resumes its "
            "unfinished job. With --continue, an answer or a follow-up. - reads standard input.",
        ),
    ] = None,
    continues: Annotated[
        bool,
        Option("--continue", help="Take up the latest job, with its branch and conversations."),
    ] = False,
    job: Annotated[
        str | None, Option(metavar="ID", help="The job to continue, if not the latest.")
    ] = None,
    to: Annotated[
        str | None,
        Option(metavar="ALIAS", help="Who gets the task. Default: the only lead, or only agent."),
    ] = None,
    budget: Annotated[
        float | None, Option(metavar="COST", help="Stop the job once it has cost this much in all.")
    ] = None,
    deadline: Annotated[
        float | None, Option(metavar="SECONDS", help="End the job after this long.")
    ] = None,
    log: Annotated[
        str | None, Option(metavar="FILE", help="The log. Default: board.db in the state folder.")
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
    from callboard.server.project.log_source import log_named
    from callboard.server.project.require_extra import require_extra

    given = {"--to": to, "--budget": budget, "--deadline": deadline, "--json": as_json or None}
    if job is not None and not continues:
        raise BadArgument("--job names a job to continue: give --continue too")
    text = _task_text(task, continues, given)
    require_extra(extra="agents")
    from callboard.agents.up.run import TeamRun, check_recipient, members_of
    from callboard.agents.up.task import Task, default_recipient
    from callboard.server.serve import Options

    if (file := config_file(config)) is None or not file.exists():
        raise BadArgument(f"there is no file {config}: write one with callboard init")
    folder, settings = Home.find(home), load_config(config)
    if not isinstance(log_file := log_named(log) if log else folder.log, Path):
        raise BadArgument(
            "up keeps its log in a file, as its agents' worktrees and conversations are on this "
            "machine: leave out --log, or use callboard serve for a log in PostgreSQL"
        )
    options = Options(
        config=config,
        log=log_file,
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
        members, asked = members_of(file), None
        if text is not None and to is None and not continues:
            to = default_recipient(settings, members.specs)
        if to is not None:
            check_recipient(to := to.strip().lower(), members, folder)
        if text is not None or continues:
            asked = Task(
                text=text, to=to, budget=budget, deadline=deadline, continues=continues, job=job
            )
        run = TeamRun(members, file, folder, asked)
        ending = asyncio.run(run.run(options, partial(_greet, folder)))
    if ending:
        again = ["callboard", "up", *([] if config == _USUAL_FILE else [config])]
        again += [f"--{name}={path}" for name, path in (("log", log), ("home", home)) if path]
        _print_ending(ending, as_json, again, _git_for(members))
        if ending.state != "done":
            raise typer.Exit(FAILED)


def _task_text(task: str | None, continues: bool, given: Mapping[str, object]) -> str | None:
    """It checks the options that are `given` for the job, too."""
    from callboard.core.base import validation

    names = [name for name, value in given.items() if value is not None]
    if names and task is None and not continues:
        raise BadArgument(f"{names[0]} is for one job: give --task too, or --continue")
    for name in {"--budget", "--deadline"}.intersection(names):
        if not validation.amount(name, given[name]):
            raise BadArgument(f"{name} 0 would end the job at once: give more, or leave it out")
    if task is None:
        return None
    if not (text := validation.text("--task", body_of(task))).strip():
        raise BadArgument("--task is empty: say what is to be done")
    return text


def _greet(home: "Home", server: "ServerInfo") -> None:
    print_error(f"Console: {console_link(home, home.log, server, sys.stderr)}")
    print_error(f"Log: {server.log}")


def _git_for(members: "Members") -> list[str]:
    """How to run git, from here, on the repository that the agents' worktrees are of."""
    folder = next((spec.cwd for spec in members.specs.values() if spec.worktree), Path.cwd())
    return ["git"] if folder.resolve() == Path.cwd() else ["git", "-C", str(folder)]


def _print_ending(ending: "Ending", as_json: bool, again: list[str], git: list[str]) -> None:
    """Only the answer goes to standard output, so that it can be piped."""
    from callboard.agents.up.summary import summary

    if as_json:
        print_json(ending.to_json())
    else:
        for line in (ending.result or "").splitlines():
            print("\t".join(map(safe, line.split("\t"))))  # a tab is harmless, and code needs it
        if ending.data is not None:
            print_line(f"data: {json.dumps(ending.data, ensure_ascii=False)}")
    for line in summary(ending, again, git):
        print_error(line)
