"""The waste in model calls: lost caches, and calls that made only failed or repeated tool calls.

Nothing is counted twice. A call's cost goes first to its cache miss, then what is left to its tool
calls if all of them were waste, and only what is left after that to a message.
"""

import re
from collections.abc import Mapping

from attrs import Factory, define

from callboard.actors import events as ev
from callboard.actors.budgets import nanos
from callboard.actors.config import Price
from callboard.actors.model_call import ModelCall
from callboard.actors.tool_call import ToolCall
from callboard.core.base.times import shown

from ..source import History
from . import carried
from .cache_misses import miss_of
from .contexts import MOST_CONTEXTS, Context, continued
from .mail import PROMPT_TOKENS, Mail, Recent, Spent, Waste
from .rates import Rates
from .tool_repeats import ToolRepeats
from .totals import CallTally, Totals

_MOST_AGENTS = 500
_MOST_TOOLS = 100  # that wait for the verdict on their model call
_FEWEST_CARRIED = 100  # tokens
_REFUSAL = re.compile(
    r"doesn't want to|(user|operator) (rejected|refused|denied)|rejected by (the )?user"
    r"|permission to use|requested permissions|requires approval",
    re.IGNORECASE,
)


@define(eq=False)
class Call:
    """A model call, until its tool calls are all known."""

    alias: str
    cause: str | None
    left: Spent  # what is in no finding so far
    is_charged: bool = True
    context: Context | None = None
    is_useful: bool = False  # one of its tool calls was no waste
    wasted_tools: list[tuple[ToolCall, bool]] = Factory(list)  # each with whether it is a repeat
    executions: int = 0  # of its tool calls, those that only `Executed` has told of
    _claimed: Spent = Factory(Spent)
    _mail: Mail | None = None

    def count_for(self, mail: Mail) -> None:
        """The message has this call's cost, less what a finding here claims."""
        self._mail = mail
        mail.claimed.add(self._claimed)

    def claim(self, part: Spent) -> Spent:
        if self._mail and self._mail.is_counted:
            return Spent()
        self.left = self.left.less(part)
        taken = Spent(tokens=part.tokens, nanos=part.nanos)  # a message has its own estimate
        (self._mail.claimed if self._mail else self._claimed).add(taken)
        return part


class Calls:
    def __init__(
        self, history: History, prices: Mapping[str, Price], total: Spent, totals: Totals
    ) -> None:
        self.rates = Rates(prices)
        self.carried: list[carried.Result] = []
        self.tool_calls = 0
        self.repeats = ToolRepeats()
        self._history = history
        self._total = total
        self._totals = totals
        self._open: Recent[tuple[str, str | None], Call] = Recent()  # by alias and job
        self._contexts: Recent[tuple[str, object], list[Context]] = Recent()
        self._notes_tools: Recent[str, bool] = Recent()

    def charged(self, event: ev.Charged, cause: str | None, conversation: object) -> Call:
        call = Call(event.alias, cause, Spent(tokens=event.tokens, nanos=nanos(event.cost)))
        self._begin(call, event.job)
        if event.call and event.call.whole_input:
            call.context = self._follow(call, event, event.call, conversation)
        return call

    def noted(self, event: ev.Noted, tool: ToolCall, cause: str | None) -> None:
        self.expect_notes(event.alias)
        call = self._asker(event, cause)
        if call and call.executions:  # its notes tell of the same calls, and more fully
            self.tool_calls -= call.executions
            call.executions, call.is_useful, call.wasted_tools = 0, False, []
            self.repeats.forget(event.alias)
        if call is None:
            self._begin(call := Call(event.alias, cause, Spent(), is_charged=False), event.job)
        self._used(call, event, tool)

    def expect_notes(self, alias: str) -> None:
        self._notes_tools.put(alias, True)

    def executed(self, event: ev.Executed, cause: str | None) -> None:
        """A view's tool. With no model call before it, plain code ran it."""
        call = self._asker(event, cause)
        if call and event.alias not in self._notes_tools:
            arguments = event.values.get("args") if isinstance(event.values, dict) else None
            tool = ToolCall(event.tool, arguments, failed=event.failed, error=event.reason or "")
            call.executions += 1
            self._used(call, event, tool)

    def start_afresh(self, alias: str) -> None:
        """In a transcript, it begins another conversation."""
        self._unload(self._contexts.pop((alias, None), []))

    def finish(self) -> None:
        for call in self._open.values():
            self._close(call)
        for contexts in self._contexts.values():
            self._unload(contexts)
        self._open.clear()
        self._contexts.clear()
        self.carried = carried.costliest(self.carried)

    def _begin(self, call: Call, job: str | None) -> None:
        if earlier := self._open.pop((call.alias, job), None):
            self._close(earlier)
        self._open[call.alias, job] = call
        if len(self._open) > _MOST_AGENTS:
            self._close(self._open.popitem(last=False)[1])

    def _asker(self, event: ev.Noted | ev.Executed, cause: str | None) -> Call | None:
        call = self._open.get((event.alias, event.job))
        if not (call and call.is_charged):
            return None
        # A program that charges once, as its turn ends, did not pay there for its next turn.
        is_later_turn = cause and call.cause and cause != call.cause
        return None if is_later_turn and not self._history.is_transcript else call

    # The context

    def _follow(self, call: Call, event: ev.Charged, used: ModelCall, key: object) -> Context:
        contexts = self._contexts.pop((call.alias, key), [])
        self._contexts[call.alias, key] = contexts
        if context := continued(contexts, used):
            contexts.remove(context)
            self._find_miss(call, event, used, context)
            growth = used.whole_input - context.size
            self._keep(context.load.carry(used, self.rates.of(used, call.alias), growth))
        if context is None or used.whole_input < context.size:
            self.repeats.forget(call.alias)
        context = context or Context(used, event.at, event.thread)
        context.go_on(used, event.at, event.thread)
        contexts.append(context)
        if len(contexts) > MOST_CONTEXTS:
            self._unload([contexts.pop(0)])
        if len(self._contexts) > _MOST_AGENTS:
            self._unload(self._contexts.popitem(last=False)[1])
        return context

    def _find_miss(self, call: Call, event: ev.Charged, used: ModelCall, context: Context) -> None:
        history = self._history
        miss = miss_of(context, used, event.at - context.at if history.has_times else 0)
        if miss is None:
            return
        if not (miss.is_explained or history.is_transcript or event.thread == context.thread):
            return  # a handler may build another prompt for other work
        extra = round(call.left.nanos * self.rates.share_saved(used, call.alias, miss.tokens))
        spent = call.claim(Spent(tokens=min(miss.tokens, call.left.tokens), nanos=extra))
        when = f", at {shown(event.at)}" if history.has_times else ""
        tally = self._totals.of_calls(Waste("cache_miss", miss.variety, ()))
        tally.add(call.alias, call.cause, spent)
        tally.offer(f"{miss.tokens:,} tokens {miss.why}{when}", (spent.nanos, spent.tokens))

    def _unload(self, contexts: list[Context]) -> None:
        for context in contexts:
            self._keep(context.load.unload())

    def _keep(self, results: list[carried.Result]) -> None:
        self.carried += results
        if len(self.carried) > 10 * carried.MOST_CARRIED:
            self.carried = carried.costliest(self.carried)

    # Tool calls

    def _used(self, call: Call, event: ev.Noted | ev.Executed, tool: ToolCall) -> None:
        self.tool_calls += 1
        if not (call.left.tokens or call.left.estimate):
            call.left.estimate = PROMPT_TOKENS
            self._total.estimate += PROMPT_TOKENS
        size = (tool.result_size or 0) // carried.CHARACTERS_PER_TOKEN
        if call.context and size >= _FEWEST_CARRIED:
            call.context.load.add(carried.Result(call.alias, tool.name, tool.summary, size))
        at = event.at if self._history.has_times else 0
        place = event.thread if self._history.is_transcript else None  # a folder has many sessions
        is_repeat = self.repeats.is_repeat(call.alias, event.job, tool, at, place)
        if not (is_repeat or tool.failed):
            call.is_useful = True
            return
        call.wasted_tools.append((tool, is_repeat))
        if len(call.wasted_tools) > _MOST_TOOLS:
            self._count(call, *call.wasted_tools.pop(0), None)

    def _close(self, call: Call) -> None:
        tools = call.wasted_tools
        # It is `failed_tools` only if every one failed.
        payer = next((n for n, (tool, _) in enumerate(tools) if not tool.failed), 0)
        for n, (tool, is_repeat) in enumerate(tools):
            pays = n == payer and not call.is_useful
            self._count(call, tool, is_repeat, call.claim(call.left) if pays else None)
        tools.clear()

    def _count(self, call: Call, tool: ToolCall, is_repeat: bool, spent: Spent | None) -> None:
        """Beside useful work a tool call costs no model call, and only a repeat is worth a word."""
        if call.is_useful and not is_repeat:
            return
        tally = self._tally_of(tool)
        tally.add(call.alias, call.cause, spent)
        tally.repeats += is_repeat
        error = " ".join(tool.error.split())
        example = f"{tool.summary[:100]} -> {error}" if error else tool.summary
        tally.offer(example, (is_repeat, spent.nanos if spent else 0))

    def _tally_of(self, tool: ToolCall) -> CallTally:
        if not tool.failed:
            return self._totals.of_calls(Waste("repeated_tool", "repeated_tool", (tool.name,)))
        variety = "refused" if _REFUSAL.search(tool.error) else "failed"
        return self._totals.of_calls(Waste("failed_tools", variety, (tool.name,)))
