"""`callboard start` and `retry`: set a job going, and perhaps wait for its answer."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from callboard.actors.messages import OPERATOR

from .live_options import HomeOption, KeepOption, RedoOption, job_state, operator_client
from .mail import MessageArgument, body_of
from .output import FAILED, JsonFlag, print_error, print_json, print_line
from .stream import print_stream

_POLL_SECONDS = 5
_Job = dict[str, Any]
_WaitFlag = Annotated[
    bool, Option("--wait", help="Wait, and print the answer. Ctrl-C leaves the job running.")
]
_StreamFlag = Annotated[
    bool, Option("--stream", help="As --wait, and meanwhile show its text on standard error.")
]


def start(
    to: Annotated[str, typer.Argument(metavar="TO", help="An alias, or a pool in quotes: '#qa'.")],
    message: MessageArgument,
    budget: Annotated[
        float | None, Option(metavar="COST", help="End the job once it has cost this much.")
    ] = None,
    deadline: Annotated[
        float | None, Option(metavar="SECONDS", help="End the job after this long.")
    ] = None,
    wait: _WaitFlag = False,
    stream: _StreamFlag = False,
    key: Annotated[str | None, Option(help="Starting again with it gives the same job.")] = None,
    account: Annotated[str | None, Option(metavar="NAME", help="Who pays for it.")] = None,
    conversation: Annotated[
        str | None, Option(metavar="NAME", help="Its jobs share a memory, and run in order.")
    ] = None,
    home: HomeOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Start a job. Exits 1 if it is refused, or has ended without an answer."""
    limits = {"budget": None if budget is None else {"cost": budget}, "deadline": deadline}
    fields = {"to": to, "body": body_of(message), "key": key, **limits}
    names = {"account": account, "conversation": conversation}
    fields |= {field: name for field, name in names.items() if name is not None}
    with operator_client(home) as client:
        job = client.post("/api/start", fields)
    _report(home, job, wait or stream, stream, as_json)


def retry(
    id: Annotated[str, typer.Argument(metavar="JOB", help="Its id: see `callboard jobs`.")],
    budget: Annotated[
        float | None, Option(metavar="COST", help="Its new total, with what it has spent.")
    ] = None,
    tokens: Annotated[int | None, Option(metavar="N", help="Its new total of tokens.")] = None,
    turns: Annotated[int | None, Option(metavar="N", help="Its new total of turns.")] = None,
    deadline: Annotated[
        float | None, Option(metavar="SECONDS", help="End the job this long from now.")
    ] = None,
    keep: KeepOption = None,
    redo: RedoOption = None,
    wait: _WaitFlag = False,
    stream: _StreamFlag = False,
    home: HomeOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Go on with a failed or cancelled job. Exits 1 if that is refused, or gives no answer."""
    totals = {"cost": budget, "tokens": tokens, "turns": turns}
    given = {name: total for name, total in totals.items() if total is not None}
    fields = {"id": id, "budget": given or None, "deadline": deadline, "keep": keep, "redo": redo}
    with operator_client(home) as client:
        job = client.post("/api/retry", fields)
    _report(home, job, wait or stream, stream, as_json)


def _report(home: Path | None, job: _Job, wait: bool, stream: bool, as_json: bool) -> None:
    if wait and _is_open(job):
        print_error(f"{job['id']} is running. To end it: callboard cancel {job['id']}")
    if stream and "id" in job:
        job = print_stream(home, job["id"], sys.stderr)
    if wait and _is_open(job):
        job = _wait(home, job)
    if as_json:
        print_json(job)
    elif "id" not in job:
        print_line(f"refused ({job['reason']}): {job['detail']}")
    elif wait:
        _print_answer(job)
    else:
        print_line(f"{job['id']} {job_state(job)}")
    if not job["ok"]:
        raise typer.Exit(FAILED)


def _is_open(job: _Job) -> bool:
    return job["ok"] and job["answer"] is None and job["state"] == "running"


def _wait(home: Path | None, job: _Job) -> _Job:
    needed_operator = False
    while _is_open(job):
        with operator_client(home, _POLL_SECONDS) as client:
            job = client.get("/api/job", {"id": job["id"], "wait": _POLL_SECONDS})
        if OPERATOR in job["waiting_on"] and not needed_operator:
            print_error(f"{job['id']} is waiting for you: see callboard inbox")
        needed_operator = OPERATOR in job["waiting_on"]
    return job


def _print_answer(job: _Job) -> None:
    """Only the answer goes to standard output, so that it can be piped."""
    if answer := job["answer"]:
        for line in answer["body"].splitlines():
            print_line(line)
        if answer["data"] is not None:
            print_line(f"data: {json.dumps(answer['data'], ensure_ascii=False)}")
    used = "turns {turns}, tokens {tokens}, cost {cost:.10g}".format(**job["usage"])
    used += f", branch {job['branch']}" if job["branch"] else ""
    used += f", tests {job['tests']}" if job["tests"] else ""
    print_error(f"{job['id']} {job_state(job)}: {used}. {job['detail']}".rstrip())
