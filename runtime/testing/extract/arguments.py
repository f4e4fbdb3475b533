"""Recorded commands, messages and configs, as a scenario writes them."""

import json
import re
from collections.abc import Iterable
from typing import Any

from attrs import evolve

from callboard.actors import commands as cmd
from callboard.actors.config import Account, Config, Schedule
from callboard.actors.messages import OPERATOR, Letter, Mode, step_of
from callboard.actors.model_call import TOKEN_KINDS
from callboard.actors.plain_json import Json
from callboard.history.audit.settings import non_default, settings_of

_MATCHED_CHARACTERS = 60


def given(**values: Any) -> Json:
    return {key: value for key, value in values.items() if value not in (None, (), [], {})}


def kind_of(send: cmd.Send) -> str:
    if isinstance(send, cmd.AskAll):
        return "ask_all"
    return "start" if send.starts else "ask" if send.ask else "send"


def of_send(send: cmd.Send) -> Json:
    to = list(send.aliases) if isinstance(send, cmd.AskAll) and send.aliases else send.to
    return {
        "to": to,
        "body": send.body,
        **({} if send.data is None else {"data": send.data}),
        **given(
            mode=None if send.mode is Mode.FOLLOWUP else send.mode.value,
            new_thread=(send.new_thread and not send.starts) or None,
            key=_users_key(send),
            need=getattr(send, "need", None),
            budget=non_default(send.budget),
            deadline=send.deadline,
            delay=send.delay,
            expires=send.expires,
            force=send.force or None,
            pin=send.pin,
            question=send.question or None,
            account=send.account,
            conversation=send.conversation,
        ),
    }


def _users_key(send: cmd.Send) -> str | None:
    """In an account or a conversation, the log has it after those names."""
    if not send.key or step_of(send.key):
        return None
    return json.loads(send.key)[-1] if send.account or send.conversation else send.key


def of_approval(send: cmd.Send) -> Json:
    return {key: send.data["permission"][key] for key in ("tool", "arguments")}


def start_by(schedule: Schedule) -> cmd.Send:
    """The start that a schedule makes."""
    names = ("to", "body", "data", "budget", "deadline", "account", "conversation")
    return cmd.Send(OPERATOR, starts=True, **{name: getattr(schedule, name) for name in names})


def of_retry(retry: cmd.RetryJob) -> Json:
    """`keep` and `redo` are left out, since each try has a rule for what it really did."""
    return given(budget=non_default(retry.budget), deadline=retry.deadline)


def of_tests(report: cmd.ReportTests) -> Json:
    result, reason = report.result and report.result.value, report.reason and report.reason.value
    return given(result=result, reason=reason, detail=report.detail or None)


def of_charge(charge: cmd.Charge) -> Json:
    call = charge.call
    if call is None:
        return {"tokens": charge.tokens, **given(cost=charge.cost or None, model=charge.model)}
    split = {kind: count for kind in TOKEN_KINDS if (count := getattr(call, kind))}
    return (split or {"input": 0}) | given(
        tokens=charge.tokens if call.unsplit else None,
        cost=None if charge.unpriced else charge.cost,
        model=charge.model,
    )


def filter_for(letter: Letter, others: Iterable[Letter]) -> Json:
    """The sender, and enough of the body to tell it from that sender's other mail."""
    sender, body = letter.message.sender, letter.message.body
    if letter.is_notice:  # its words have ids, which differ from run to run
        return {"from": sender}
    rivals = {each.message.body for each in others if each.message.sender == sender} - {body}
    start = body[:_MATCHED_CHARACTERS].partition("\n")[0]
    is_whole = not start or any(rival.startswith(start) for rival in rivals)
    escaped = re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", body if is_whole else start)
    return {"from": sender, "match": f"^{escaped}\\Z" if is_whole else f"^{escaped}"}


def of_config(
    config: Config, aliases: Iterable[str], groups: Iterable[str], accounts: Iterable[str]
) -> Json:
    """What differs from the defaults, and bears on these sessions, groups and accounts."""
    budgets = {name: config.budget_of_account(name) for name in accounts}
    bearing = evolve(
        config,
        groups={name: config.groups[name] for name in groups if name in config.groups},
        sessions={alias: config.sessions[alias] for alias in aliases if alias in config.sessions},
        accounts={name: Account(budget=budget) for name, budget in budgets.items() if budget},
        schedules={},
    )
    return settings_of(bearing)
