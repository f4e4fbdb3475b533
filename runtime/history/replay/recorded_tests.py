"""The log's test results, for a board on which tests may fall due at other times.

A what-if and a rerun never run tests. Each job gets its recorded results in their order, and none
sooner than the record had it.
"""

from collections import deque

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Record
from callboard.actors.jobs import TestResult
from callboard.actors.view import BoardView


class RecordedTests:
    def __init__(self, view: BoardView) -> None:
        self._view = view
        self._unplayed: dict[str, deque[cmd.ReportTests]] = {}
        # A pass holds for work that comes later only here, until the record tests again.
        self._passes: dict[str, cmd.ReportTests] = {}

    def note(self, record: Record) -> None:
        """Call it before the record is played."""
        if isinstance(report := record.command, cmd.ReportTests):
            for table in self._unplayed, self._passes:
                for job in [job for job in table if not self._view.job_terms(job)]:
                    del table[job]
            self._unplayed.setdefault(report.job, deque()).append(report)
        for event in record.events:
            if isinstance(event, ev.TestsDue | ev.JobRetried):
                job = event.job if isinstance(event, ev.TestsDue) else event.terms.id
                self._passes.pop(job, None)

    def take(self, job: str) -> cmd.ReportTests | None:
        """The next result, if the job's tests are due here and the record has had one."""
        unplayed = self._unplayed.get(job)
        if not ((unplayed or job in self._passes) and (round := self.rounds_due().get(job))):
            return None
        report = unplayed.popleft() if unplayed else self._passes[job]
        self._passes.pop(job, None)
        if not (report.reason or report.result is TestResult.FAILED):
            self._passes[job] = report
        return evolve(report, round=round)

    def rounds_due(self) -> dict[str, int]:
        return {each.job: each.round_due for each in self._view.open_branches() if each.round_due}
