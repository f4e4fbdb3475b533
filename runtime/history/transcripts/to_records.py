"""A transcript as records: its messages are played on a board that has no limits.

So the records are ones that the real actors decided, and they replay exactly. They are:

- One `Configure`, and a `Join` for each speaker, whose title is its name as written.
- For each message, one `Send`, and at once an `Ack` by each recipient. Only a list of names that
  is no whole group is several sends.
- For each model call, one `Charge`, before the message that it wrote.
- For each remark and each tool call, one `Note`.
- At the end, a `Close` for each speaker, since nobody in a transcript is still there.

Recipients. A message that names nobody goes to #team, whose members are all the speakers unless
the config lists them. A conversation with other speakers has a group of its own, such as #team-2.
`Send.wakes` has just the next speaker, and the rest get the message as context, which costs no
turn. Mail to a person or a code runner (`History.not_models`) wakes nobody either.
A speaker who is alone sends to the operator.

Causes. A stated `reply_to` is a cause with `is_reply`. Any other send, and every charge, has as
its cause the latest mail that its speaker got. A person's message has that cause too, but starts
a new thread. In the plain form a send has only the cause that its line states.
"""

from collections.abc import Iterator
from itertools import groupby, islice

import attrs

from callboard.actors import commands as cmd
from callboard.actors.board import Board, Record
from callboard.actors.config import Config, Group, Limits
from callboard.actors.errors import LogError
from callboard.actors.events import Acked, Charged, Event, Noted
from callboard.actors.messages import CALLBOARD, MOST_NOTED_CHARACTERS, OPERATOR
from callboard.actors.names import listed
from callboard.actors.revisions import LATEST
from callboard.actors.usage import UsageRow, UsageTable

from ..describe import counted
from ..source import NOT_RECORDED, History, day_of
from .steps import UNTIMED_GAP as UNTIMED_GAP
from .steps import ChargeStep, Mail, NoteStep, SendStep, Step, people_of, steps_of
from .survey import Survey
from .tally import tally
from .team import Team

# A command, its time, and its one event if it leaves nothing to decide. Most leave nothing, and a
# board applies an event in a third of the time that it takes to decide it.
_Planned = tuple[cmd.Command, float, Event | None]


class TranscriptHistory(History):
    is_transcript = True

    def __init__(self, survey: Survey, config: Config) -> None:
        self.path = survey.file.path
        if not (survey.addressings or survey.calls):
            raise LogError(f"{self.path} has no messages")
        self._survey = survey
        self._team = team = Team(survey, config)
        self.total = 1 + 2 * len(team.sessions()) + survey.calls + survey.remarks
        for addressing, count in survey.addressings.items():
            self.total += count * sum(1 + len(r.recipients) for r in team.routes[addressing])
        self.has_times = survey.first_at is not None
        self.has_tokens = bool(survey.counted)
        self.has_cost = self.has_tokens or survey.has_cost
        senders = {sender for sender, *_ in survey.addressings}
        self.without_tokens = frozenset(senders - survey.counted - survey.not_models - {OPERATOR})
        lacks_some = self.without_tokens or _uncounted(survey) or _uncounted_replies(survey)
        self.has_all_tokens = self.has_tokens and not lacks_some
        self.shares_times = survey.shares_times
        self.notes = tuple(_notes_of(survey, team))
        self.names = {a: name for a, name in survey.aliases.written.items() if a != name}
        self.not_models = frozenset(survey.not_models)
        self.people = frozenset(people_of(survey))
        self.infers_causes = not survey.is_plain
        self.infers_recipients = bool(survey.next_speakers)

    def records(self, until: int | None = None) -> Iterator[Record]:
        return islice(self._records(), None if until is None else max(until, 0))

    def quick_usage(self, since: float, until: float, *, threads: bool) -> UsageTable:
        return tally(steps_of(self._survey, self._team), since, until, threads=threads)

    def quick_days(self, since: float, until: float) -> dict[str, UsageRow]:
        days = groupby(steps_of(self._survey, self._team), key=lambda step: day_of(_time_of(step)))
        totals = ((day, tally(steps, since, until, threads=False).total) for day, steps in days)
        return {day: total for day, total in totals if total != UsageRow()}

    def _records(self) -> Iterator[Record]:
        board = Board()
        for command, at, event in self._commands():
            record: Record | None
            if isinstance(command, cmd.Ack) and board.view.find_mail(command.alias, command.ids[0]):
                event = Acked(at, command.alias, command.ids)
            if event:
                board.restore(record := Record(board.view.n + 1, at, command, (event,)))
            else:
                result, record = board.execute(command, at)
                if record is None:
                    raise self.damaged(f"a board cannot play it ({result})")
            yield record

    def _commands(self) -> Iterator[_Planned]:
        at = self._survey.first_at or 0.0
        yield cmd.Configure(CALLBOARD, self._config(), LATEST), at, None
        for alias, groups in self._team.sessions().items():
            yield cmd.Join(alias, title=self.names.get(alias), groups=groups), at, None
        for step in steps_of(self._survey, self._team):
            at = _time_of(step)
            if isinstance(step, ChargeStep):
                yield _charge(step)
            elif isinstance(step, NoteStep):
                yield _note(step)
            else:
                yield from ((_send(send), at, None) for send in step)
                for send in step:
                    for alias in send.route.recipients:
                        yield cmd.Ack(alias, (f"m{send.mail.n}",)), at, None
        for alias in self._team.sessions():
            yield cmd.Close(alias), at, None

    def _config(self) -> Config:
        lifted = dict.fromkeys(attrs.fields_dict(Limits))
        return Config(
            limits=Limits(**lifted | {"remember": self._survey.remember}),
            groups={name: Group(members=members) for name, members in self._team.groups.items()},
        )


def _time_of(step: Step) -> float:
    return step[0].at if isinstance(step, list) else step.at


def _id(mail: Mail | None) -> str | None:
    return f"m{mail.n}" if mail else None


def _charge(step: ChargeStep) -> _Planned:
    alias, call, cost, unpriced = step.speaker, step.call, step.cost, step.unpriced
    tokens, cause = call.tokens, step.cause
    thread, group = (f"m{cause.thread}", cause.group) if cause else (None, None)
    return (
        cmd.Charge(alias, tokens, cost, call.model, _id(cause), call=call, unpriced=unpriced),
        step.at,
        Charged(
            step.at, alias, tokens, cost, call.model, thread, group, call=call, unpriced=unpriced
        ),
    )


def _note(step: NoteStep) -> _Planned:
    said, cause = step.said, step.cause
    text, tool = (said, None) if isinstance(said, str) else (said.summary, said)
    thread = f"m{cause.thread}" if cause else None
    return (
        cmd.Note(step.speaker, step.kind, text, _id(cause), tool),
        step.at,
        Noted(step.at, step.speaker, step.kind, text[:MOST_NOTED_CHARACTERS], thread, tool=tool),
    )


def _send(step: SendStep) -> cmd.Send:
    return cmd.Send(
        step.sender,
        to=step.route.to,
        body=step.body,
        data=step.data,
        cause=_id(step.cause),
        is_reply=step.is_reply,
        new_thread=step.cause is not None and step.mail.thread == step.mail.n,
        wakes=None if step.woken == step.route.recipients else step.woken,
    )


def _notes_of(survey: Survey, team: Team) -> Iterator[str]:
    """What was inferred or skipped, as sentences."""
    if inferred := list(_inferred(survey, team)):
        yield f"Inferred: {'; '.join(inferred)}."
    if not survey.counted:
        yield f"Its tokens are {NOT_RECORDED}."
    elif survey.unpriced:
        reasons = listed(f"{why} ({count:,})" for why, count in survey.unpriced.most_common())
        calls = counted(survey.unpriced.total(), "model call")
        yield f"The cost leaves out {calls}: {reasons}."
    if survey.counted and (count := _uncounted(survey)):
        yield f"The totals leave out {counted(count, 'conversation')} with tokens {NOT_RECORDED}."
    if count := _uncounted_replies(survey):
        yield f"The totals leave out {counted(count, 'model call')} with tokens {NOT_RECORDED}."
    if skipped := +survey.skipped:
        yield f"Skipped: {listed(f'{what} ({count:,})' for what, count in skipped.most_common())}."
    if names := survey.aliases.hard_to_guess():
        pairs = listed(f"{name} is {alias}" for alias, name in names.items())
        yield f"In a config and in JSON, {pairs}."


def _uncounted(survey: Survey) -> int:
    """How many conversations have a model's messages, and no tokens."""
    return sum(
        not talk.has_tokens
        and any(s not in survey.not_models for s, *_ in talk.addressings.values())
        for talk in survey.talks.values()
    )


def _uncounted_replies(survey: Survey) -> int:
    """How many replies have no tokens, though their conversation and their speaker have some."""
    return sum(
        count
        for talk in survey.talks.values()
        for speaker, count in talk.without_usage.items()
        if talk.has_tokens and speaker in survey.counted
    )


def _inferred(survey: Survey, team: Team) -> Iterator[str]:
    used = {route.to for routes in team.routes.values() for route in routes}
    if count := len(survey.next_speakers):
        how = f"#{team.name} hears each, and the next speaker takes a turn"
        if f"#{team.name}" not in used:
            how = "the operator, since nobody else speaks"
        yield f"the recipients of {counted(count, 'message')} ({how})"
    if groups := [f"#{name}" for name in team.inferred if f"#{name}" in used]:
        written = (survey.aliases.written.get(group, group) for group in groups)
        yield f"the members of {listed(written)} (every speaker)"
    if (survey.calls or not survey.is_plain) and survey.replies < len(survey.last_reply) - 1:
        whose = "the causes of model calls" if survey.is_plain else "causes"
        yield f"{whose} (the speaker's latest mail)"
    if survey.priced:
        yield f"the prices of {counted(survey.priced, 'model call')} (today's, from genai-prices)"
    yield from survey.inferred
