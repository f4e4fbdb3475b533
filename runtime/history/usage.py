"""What a stretch of one or more logs cost, in total and broken down one way."""

from collections import defaultdict
from collections.abc import Iterable

from attrs import Factory, define

from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.model_call import TOKEN_KINDS
from callboard.actors.names import listed
from callboard.actors.plain_json import Json
from callboard.actors.usage import UsageRow, UsageTable, by_cost_descending, total_of, used_in
from callboard.actors.view import BoardView
from callboard.core.base.times import shown

from .source import History, day_of
from .tool_usage import ToolCounts, ToolUsage
from .transcripts.aliases import is_same_name


@define
class UsageReport:
    table: str  # "sessions", "groups", "threads", "models", "jobs", "accounts", "days" or "tools"
    since: float
    until: float
    total: UsageRow = Factory(UsageRow)
    rows: dict[str, UsageRow] = Factory(dict)
    notes: list[str] = Factory(list)
    names: dict[str, str] = Factory(dict)  # as a transcript writes them, by alias or #group
    tools: dict[str, ToolCounts] = Factory(dict)
    has_tokens: bool = False  # any of the logs has
    has_cost: bool = False
    _without_tokens: set[str] = Factory(set)  # sessions
    _lacks_some: bool = False  # so a row with no tokens, such as a thread's, may have used some
    _parents: dict[str, str] = Factory(dict)  # of child jobs
    _nodes: set[str] = Factory(set)  # whose logs were counted
    _reported: dict[str, UsageRow] = Factory(dict)  # for jobs, by the node that reported it

    def count(self, history: History, records: Iterable[Record], *, alone: bool) -> None:
        """Unless the log is read `alone`, its thread and job ids get its path as a prefix.

        A cluster node's do not: they are unique, and a thread that crosses nodes is one thread.
        """
        self.notes += history.placed_notes(alone=alone)
        base = history.base().view
        usage, identity = self._pruned_usage(history, base), base.identity
        if self.table == "jobs":
            self._prepare_for_jobs(history, base, usage)
        self.has_tokens |= history.has_tokens
        self.has_cost |= history.has_cost
        if self.table != "sessions":
            self._lacks_some |= not history.has_all_tokens
        days, tools = defaultdict[str, UsageTable](UsageTable), ToolUsage()
        if self.table == "days" and (totals := history.quick_days(self.since, self.until)):
            days.update({day: UsageTable(total=total) for day, total in totals.items()})
            usage, records = UsageTable(total=total_of(totals.values())), ()
        elif self.table != "tools":
            quick = history.quick_usage(self.since, self.until, threads=self.table == "threads")
            usage, records = (quick, ()) if quick else (usage, records)
        for record in records:
            if record.at >= self.until:
                break
            for event in record.events:
                if isinstance(event, ev.Enlisted):
                    identity = event
                elif isinstance(
                    event, ev.JobStarted | ev.JobRetried
                ):  # earlier too, for its parent
                    usage.apply(event)
                elif record.at >= self.since:
                    self._count_event(usage, event)
                    if self.table == "tools":
                        tools.apply(event)
                    elif self.table == "days":
                        days[day_of(record.at)].apply(event)
        self.total.add(usage.total)
        if identity:
            self._nodes.add(identity.node)
        has_ids = self.table in ("threads", "jobs")
        prefix = f"{history.path}:" if has_ids and not (alone or identity) else ""
        self._parents |= {prefix + job: prefix + parent for job, parent in usage.parents.items()}
        if self.table == "days":
            rows = {day: each.total for day, each in days.items() if each.total != UsageRow()}
        elif self.table == "tools":
            rows = self._add_tools(tools)
        else:
            rows = _top_jobs(usage) if self.table == "jobs" else getattr(usage, self.table)
        keys = self._add_names(history)
        if self.table == "sessions":
            self._without_tokens.update(keys.get(alias, alias) for alias in history.without_tokens)
        for name, row in rows.items():
            key = keys.get(name, name) if self.table == "sessions" else prefix + name
            if (kept := self.rows.setdefault(key, row)) is not row:
                kept.add(row)

    def _add_tools(self, tools: ToolUsage) -> dict[str, UsageRow]:
        tools.finish()
        for name, counts in tools.counts.items():
            self.tools.setdefault(name, ToolCounts()).add(counts)
        return tools.rows

    def fields_of(self, row: UsageRow, name: str | None = None) -> Json:
        """What was not recorded is None. `name` is the row's, if it is one of `rows`."""
        fields = row.fields()
        is_unknown = name in self._without_tokens or (row.uncounted and not row.tokens)
        is_unknown = is_unknown or (self._lacks_some and name is not None)
        if not row.tokens and (is_unknown or not self.has_tokens):
            fields |= dict.fromkeys(("tokens", *TOKEN_KINDS))
        if not row.nanos and (fields["tokens"] is None and (is_unknown or not self.has_cost)):
            fields["cost"] = None
        return fields | (self.tools[name].fields() if name in self.tools else {})

    def _add_names(self, history: History) -> dict[str, str]:
        """Two files may give one alias to different names. The later gets its path as a prefix."""
        keys = {}
        for alias, name in history.names.items():
            if alias[0] != "#" and not is_same_name(self.names.get(alias, name), name):
                keys[alias] = f"{history.path}:{alias}"
            self.names.setdefault(keys.get(alias, alias), name)
        return keys

    def finish(self) -> None:
        """Call it after the last log. Only a child job's own node knows its parent."""
        if self.table != "jobs":
            return
        for child in [job for job in self.rows if job in self._parents]:
            top = child
            while top in self._parents:
                top = self._parents[top]
            self.rows.setdefault(top, UsageRow()).add(self.rows.pop(child))
        missing = {
            node: row
            for node, row in sorted(self._reported.items())
            if node not in self._nodes and row != UsageRow()
        }
        if missing:
            used = total_of(missing.values()).fields()
            self.notes.append(
                "These figures leave out what other nodes reported for jobs "
                f"(turns {used['turns']}, tokens {used['tokens']}, cost {used['cost']:.10g}). "
                f"To count it, also give the log of {listed(missing)}."
            )

    def _count_event(self, usage: UsageTable, event: ev.Event) -> None:
        """What another node reports is in that node's log, and is counted only there."""
        if isinstance(event, ev.JobReported):
            self._reported.setdefault(event.node, UsageRow()).add(used_in(event.report))
        else:
            usage.apply(event)

    def _prepare_for_jobs(self, history: History, base: BoardView, usage: UsageTable) -> None:
        usage.parents = base.usage_table(0).parents
        if base.identity and (usage.jobs or usage.running_jobs):
            usage.jobs.clear()
            usage.running_jobs.clear()
            self.notes.append(
                f"What was pruned from {history.path} is under (no job), since it no longer tells "
                "this node's part of a job from the other nodes'."
            )

    def ranked(self) -> list[tuple[str, UsageRow]]:
        return sorted(self.rows.items(), key=lambda item: by_cost_descending([item[1]]))

    def rest(self, rows: Iterable[UsageRow]) -> UsageRow:
        """What the total has and these rows have not, such as direct mail among groups."""
        rest = self.total.copy()
        for row in rows:
            rest.add(row, -1)
        return rest

    def _pruned_usage(self, history: History, base: BoardView) -> UsageTable:
        """Pruned history has totals but no times, so a period takes all of it or none."""
        if not history.pruned or self.since > base.at:
            return UsageTable()
        pruned = f"{history.path} was pruned through {shown(base.at)}"
        if self.since <= 0 and self.until > base.at:
            self.notes.append(f"{pruned}. These figures include what was pruned.")
            return base.usage_table()
        lost = base.total()
        self.notes.append(
            f"{pruned}, and a time filter cannot see into that part. These figures leave out all "
            f"of it (turns {lost.turns}, tokens {lost.tokens}, cost {lost.cost:.10g})."
        )
        return UsageTable()


def _top_jobs(usage: UsageTable) -> dict[str, UsageRow]:
    """A child job's usage is in its parent's row already."""
    rows = usage.jobs | usage.running_jobs
    return {job: row for job, row in rows.items() if job not in usage.parents and row != UsageRow()}
