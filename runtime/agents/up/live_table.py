"""What a terminal shows below the lines: a row for each agent, and the question being asked."""

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from callboard.actors.outcomes import Activity, Peer
from callboard.actors.usage import JobStatus
from callboard.core.base.terminal import safe

from .progress import AgentProgress, Progress
from .questions import Prompt

_STYLES = {Activity.BUSY: "green", Activity.WAITING: "yellow", Activity.PAUSED: "red"}
_OTHER_LINES = 7  # the heading, the count of agents left out, the job and the question


def agent_table(peers: list[Peer], progress: Progress, height: int) -> RenderableType:
    """Agents at work come first when there are too many, so that the question stays in sight."""
    most = max(1, height - _OTHER_LINES)
    if len(peers) > most:
        peers = sorted(peers, key=lambda peer: peer.activity not in _STYLES)
    table = Table(
        Column("agent", no_wrap=True),
        Column("activity", no_wrap=True, max_width=28),
        Column("tokens", no_wrap=True, justify="right"),
        Column("cost", no_wrap=True, justify="right"),
        Column("latest tool", no_wrap=True, ratio=1),
        box=None,
        pad_edge=False,
        expand=True,
    )
    for peer in peers[:most]:
        done = progress.agents.get(peer.alias, AgentProgress())
        on = f" on {', '.join(peer.waiting_on)}" if peer.activity is Activity.WAITING else ""
        table.add_row(
            Text(safe(peer.alias)),
            Text(
                safe(f"{peer.activity or ''}{on}"), _STYLES.get(peer.activity or Activity.IDLE, "")
            ),
            Text(str(done.tokens)),
            Text(f"{done.cost:.4f}"),
            Text(safe(done.tool)),
        )
    return Group(table, Text(f"and {len(peers) - most} more")) if len(peers) > most else table


def job_line(job: JobStatus) -> str:
    used = job.usage
    tokens = f"{used.tokens} ({used.unpriced} with no price)" if used.unpriced else used.tokens
    cost = f"{used.cost:.4f}{' or more' if used.uncounted else ''}"
    return f"{job.id}: turns {used.turns}, tokens {tokens}, cost {cost}"


def dim(line: str) -> Text:
    return Text(safe(line), "dim")


def prompt(asked: Prompt, typed: str) -> RenderableType:
    more = f" ({asked.others} more to come)" if asked.others else ""
    return Group(
        Text(safe(asked.about), no_wrap=True, overflow="ellipsis"),
        Text.assemble((f"{asked.ask}{more}: ", "bold"), safe(typed), (" ", "reverse")),
    )
