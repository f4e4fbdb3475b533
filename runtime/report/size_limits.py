"""How much detail a page holds. Totals are exact whatever these leave out."""

from attrs import frozen

from callboard.actors.messages import Letter, Mode
from callboard.actors.plain_json import Json
from callboard.log.codec import to_text


@frozen(kw_only=True)
class SizeLimits:
    mail: int = 4_000_000  # roughly in characters, for all threads together
    thread_messages: int = 300
    body: int = 4_000  # characters
    queue: int = 100  # of each: held mail, dead letters, the operator's mail
    queue_body: int = 20_000
    jobs: int = 500  # of each: running, and ended
    job_answer: int = 1_000  # characters, for when its thread is left out
    sessions: int = 500
    edges: int = 4_000
    models: int = 50
    findings: int = 100
    finding_threads: int = 8  # links from one finding
    intervals: int = 200  # of the time axis
    frames: int = 400
    frame_cells: int = 150_000  # figures in all frames together
    usage_rows: int | None = None


REPORT = SizeLimits()
# The console is sent again and again, by a server that runs for months.
LIVE = SizeLimits(
    mail=1_500_000, jobs=200, edges=2_000, frames=200, frame_cells=20_000, usage_rows=100_000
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
