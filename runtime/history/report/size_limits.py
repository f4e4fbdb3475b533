"""How much detail a page holds. Totals are exact whatever these leave out."""

import sys
from collections.abc import Iterable

from attrs import frozen

from callboard.actors.messages import Letter, Mode
from callboard.actors.plain_json import Json
from callboard.core.log.codec import to_text


@frozen(kw_only=True)
class SizeLimits:
    mail: int = 4_000_000  # roughly in characters, for all threads together
    thread_messages: int = 300
    body: int = 4_000  # characters that a body keeps, however full the page is
    step_text: int = 200  # the same for a tool's arguments
    queue: int = 100  # of each: held mail, dead letters, the operator's mail
    queue_mail: int = 500_000  # characters in each of them, before its bodies are cut
    queue_body: int = 20_000
    jobs: int = 500  # of each: running, and ended
    job_answer: int = 1_000  # characters, for when its thread is left out
    job_approval: int = 2_000  # characters. The console can fetch the rest.
    accounts: int = 100
    diff: int = 200_000  # characters of one job's
    branch_texts: int = 1_000_000  # of all diffs and tests' output together
    markdown_effort: int = 1_000_000  # see `effort_of`
    sessions: int = 500
    agent_work_entries: int = 60  # one run agent's turns, tool calls and other notes
    work_entries: int = 1_200  # those of all run agents together
    edges: int = 4_000
    models: int = 50
    findings: int = 100
    finding_threads: int = 8  # links from one finding
    intervals: int = 200  # of the time axis
    frames: int = 400
    frame_cells: int = 150_000  # figures in all frames together
    usage_rows: int | None = None


UNLIMITED = sys.maxsize
REPORT = SizeLimits()
FULL = SizeLimits(
    mail=UNLIMITED,
    thread_messages=UNLIMITED,
    body=UNLIMITED,
    queue=UNLIMITED,
    queue_mail=UNLIMITED,
    jobs=UNLIMITED,
    job_approval=UNLIMITED,
    accounts=UNLIMITED,
    diff=UNLIMITED,
    branch_texts=UNLIMITED,
    markdown_effort=UNLIMITED,
    sessions=UNLIMITED,
    edges=UNLIMITED,
)
# The console is sent again and again, by a server that runs for months.
LIVE = SizeLimits(
    mail=1_500_000,
    jobs=200,
    diff=20_000,
    branch_texts=150_000,
    edges=2_000,
    frames=200,
    frame_cells=20_000,
    markdown_effort=150_000,
    usage_rows=100_000,
)


def message_json(letter: Letter, longest: int) -> Json:
    """A message as the page shows it. `cut` counts the characters that did not fit."""
    message = letter.message
    data = "" if message.data is None or letter.is_notice else to_text(message.data)
    optional = {
        "origin": message.origin != message.sender and message.origin,
        "mode": message.mode is not Mode.FOLLOWUP and message.mode,
        "reply_to": message.reply_to,
        "job": message.job,
        "hops": message.hops,
        "ask": letter.ask,
        "question": message.question,
        "data": data[:longest],
        "cut": max(0, len(message.body) - longest) + max(0, len(data) - longest),
    }
    return {
        "id": message.id,
        "at": message.at,
        "from": message.sender,
        "to": message.to[:200],
        "body": message.body[:longest],
    } | {name: value for name, value in optional.items() if value}


def length_that_fits(lengths: Iterable[int], room: int) -> int:
    """The most that each text may keep, for all to fit in `room`. Short ones stay whole."""
    left = sorted(lengths, reverse=True)
    while left and left[-1] * len(left) <= room:
        room -= left.pop()
    return max(0, room // len(left)) if left else UNLIMITED


def text_lengths(message: Json) -> tuple[int, int]:
    return len(message["body"]), len(message.get("data", ""))


def cut_message(message: Json, longest: int) -> int:
    """Shorten what `message_json` made. It gives the number of characters that went."""
    cut = 0
    for name in ("body", "data"):
        if (excess := len(message.get(name, "")) - longest) > 0:
            message[name] = message[name][:longest]
            message["cut"] = message.get("cut", 0) + excess
            cut += excess
    return cut
