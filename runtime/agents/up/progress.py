"""What each agent has done in this run, and the lines that tell of it."""

from collections import Counter, defaultdict
from collections.abc import Callable

from attrs import define

from callboard.actors import events as ev
from callboard.actors.messages import OPERATOR
from callboard.history.tool_twins import bare_name

from .gate import Gate

_MOST_CHARACTERS = 160


@define
class AgentProgress:
    tool: str = ""
    tokens: int = 0
    cost: float = 0.0


class Progress:
    def __init__(self, gate: Gate, say: Callable[[str], None], *, every_step: bool) -> None:
        """Without `every_step`, it says only what a table of the agents would not show."""
        self.agents: defaultdict[str, AgentProgress] = defaultdict(AgentProgress)
        self._unpaired = Counter[tuple[str, str]]()  # starts less executions, by alias and tool
        self._gate = gate
        self._say = say
        self._every_step = every_step

    async def record(self, event: ev.Event) -> None:
        alias = event.alias
        match event:
            case ev.Charged():
                agent = self.agents[alias]
                agent.tokens += event.tokens
                agent.cost += event.cost
                self._step(f"{alias}: tokens {agent.tokens}, cost {agent.cost:.4f} so far")
            case ev.Noted(kind="tool"):
                pass  # it was shown as it started
            case ev.Noted(kind="tool_start"):
                self._tool(alias, event.text, 1)
            case ev.Executed():
                self._tool(alias, event.tool, -1)
            case ev.Noted(kind="program"):
                self._say(f"{alias}: program: {event.text}")
            case ev.Noted():
                self._step(f"{alias}: {event.kind}: {_short(event.text)}")
            case ev.Sent(message=sent) if OPERATOR not in event.recipients:
                self._step(f"{alias} -> {sent.to} ({sent.id}): {_short(sent.body)}")
            case ev.Postponed(until=float(until)) if not self._gate.has_put_off(event.id):
                self._say(f"{alias}: tries {event.id} again in {until - event.at:.0f} s")
            case ev.DeadLettered():
                self._say(f"{alias}: {event.message.id} is a dead letter: {event.detail}")
            case ev.TestsDue():
                self._say(f"{event.job}: checking its branch")
            case ev.TestsEnded(result=result) if result:
                self._say(f"{event.job}: tests {result} in {event.seconds:.0f} s")
            case ev.JobEnded():
                self._step(f"{event.id} has ended: {event.reason or event.state}")

    def _tool(self, alias: str, text: str, side: int) -> None:
        """A view's tool is told of by the program and by the board. The first of them is shown."""
        key = alias, bare_name(text.partition(": ")[0])
        self._unpaired[key] += side
        if self._unpaired[key] * side > 0:
            self.agents[alias].tool = _short(text)
            self._step(f"{alias}: tool: {_short(text)}")

    def _step(self, line: str) -> None:
        if self._every_step:
            self._say(line)


def _short(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."
