"""A transcript's usage, counted from its steps: what its records would give, many times sooner."""

import json
from collections import defaultdict
from collections.abc import Iterable

from callboard.actors.messages import OPERATOR, Reason
from callboard.actors.usage import UsageRow, UsageTable, total_of

from .steps import ChargeStep, Mail, NoteStep, Step

_compact = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def tally(steps: Iterable[Step], since: float, until: float, *, threads: bool) -> UsageTable:
    sessions, groups, by_thread, models = (defaultdict[str, UsageRow](UsageRow) for _ in range(4))

    def rows_of(mail: Mail | None) -> list[UsageRow]:
        rows = [groups[mail.group]] if mail and mail.group else []
        return [*rows, by_thread[f"m{mail.thread}"]] if mail and threads else rows

    for step in steps:
        if isinstance(step, NoteStep):
            continue
        if isinstance(step, ChargeStep):
            if since <= step.at < until:
                rows = [sessions[step.speaker], *rows_of(step.cause)]
                for row in [*rows, models[step.call.model]] if step.call.model else rows:
                    row.charge(step.call.tokens, step.cost, step.call, step.unpriced)
            continue
        for send in step:
            if not since <= send.at < until:
                continue
            if not send.route.recipients:
                mail = send.mail
                reason = Reason.NO_RECIPIENTS if mail.group else Reason.SELF_SEND
                rows = [sessions[send.sender]]
                if threads and mail.thread != mail.n:
                    rows.append(by_thread[f"m{mail.thread}"])
                for row in rows:
                    row.add(UsageRow(refusals={str(reason): 1}))
                continue
            size = len(send.body.encode())
            if send.data is not None:
                size += len(_compact(send.data).encode())
            sessions[send.sender].sends += 1
            turns = 0
            for alias in sorted(send.route.recipients):
                row = sessions[alias]
                row.bytes += size
                if alias in send.woken and alias != OPERATOR:
                    row.turns += 1
                    turns += 1
            if threads or send.mail.group:
                for row in rows_of(send.mail):
                    row.sends += 1
                    row.turns += turns
                    row.bytes += size * len(send.route.recipients)
    table = UsageTable(total=total_of(sessions.values()))
    table.sessions.update(sessions)
    table.groups.update(groups)
    table.threads.update(by_thread)
    table.models.update(models)
    return table
