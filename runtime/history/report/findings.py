"""What `callboard audit` finds, from the report's own pass, with the threads that show it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from attrs import asdict

from callboard.actors.board import Record
from callboard.actors.plain_json import Json
from callboard.history.audit.auditor import Auditor
from callboard.history.audit.mail import OF_CALLS
from callboard.history.audit.result import Finding
from callboard.history.audit.summary import audit_of
from callboard.history.source import notes_of_all

from .file_names import with_short_names
from .size_limits import SizeLimits
from .sources import Source
from .visible import visible


class Findings:
    def __init__(self, sources: Sequence[Source], limits: SizeLimits) -> None:
        self._sources = sources
        self._limits = limits
        self._auditors = [Auditor(source.history) for source in sources]

    def audited(self, records: Iterable[tuple[Record, int]]) -> Iterator[tuple[Record, int]]:
        """The same records, each audited as it passes."""
        for record, place in records:
            self._auditors[place].feed(record)
            yield record, place
        for auditor in self._auditors:
            auditor.finish()

    def to_json(self, threads: Sequence[Json]) -> Json:
        """`threads` are those that the page holds, and so can link to."""
        audit = audit_of(self._auditors)
        by_log = {str(source.history.path): source for source in self._sources}
        thread_of = {(t["scope"], m["id"]): t for t in threads for m in t["messages"]}
        histories = [source.history for source in self._sources]
        shown_elsewhere = set(notes_of_all(histories))
        notes = [note for note in audit.notes if note not in shown_elsewhere]
        return {
            "count": len(audit.findings),
            "share": audit.share,
            "share_of": audit.share_of,
            "estimated": audit.estimated,
            "turns": audit.turns,
            "tool_calls": audit.tool_calls,
            "kinds": [asdict(total) for total in audit.kinds],
            "carried": [
                asdict(each)
                | {"log": by_log[each.log].history.short_name, "example": visible(each.example)}
                for each in audit.carried
            ],
            "wasted_turns": sum(finding.turns for finding in audit.findings),
            "notes": with_short_names(notes, histories),
            "findings": [
                self._json(finding, by_log[finding.log], thread_of)
                for finding in audit.findings[: self._limits.findings]
            ],
        }

    def _json(
        self, finding: Finding, source: Source, thread_of: Mapping[tuple[str, str], Json]
    ) -> Json:
        links: dict[str, Json] = {}
        for id in finding.messages:
            thread = thread_of.get((source.scope, id))
            if thread and (thread["key"] in links or len(links) < self._limits.finding_threads):
                first = {"key": thread["key"], "id": thread["id"], "message": id, "count": 0}
                links.setdefault(thread["key"], first)["count"] += 1
        return {
            "kind": finding.kind,
            "log": source.history.short_name,
            "count": finding.count,
            "example": visible(finding.example) if finding.kind in OF_CALLS else finding.example,
            "turns": finding.turns,
            "of_calls": finding.kind in OF_CALLS,
            "model_calls": finding.model_calls,
            "tokens": finding.tokens,
            "cost": finding.cost,
            "estimated": finding.estimated,
            "share": finding.share,
            "summary": visible(finding.summary),
            "advice": visible(finding.advice),
            "threads": list(links.values()),
        }
