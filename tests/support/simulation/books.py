"""Whose each text is, and what has been forgotten, going by the records as they were written.

Each text of a customer has the name of its task, such as `t3`. Each turn in a conversation's memory
is a text of its own, such as `<w0 m12>`.
"""

import re
from collections import Counter, defaultdict

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.messages import OPERATOR, conversation_id

_TASK = re.compile(r"(?<!\\)t\d+\b")  # but not a tab in JSON
_TURN = re.compile(r"<\w+ m[^ >]+>")


def tasks_in(text):
    return _TASK.findall(text)


def marks_in(text):
    return {*_TASK.findall(text), *_TURN.findall(text)}


def take_turn(session, message):
    if message.conversation:
        memory = session.conversation()
        memory["turns"] = [*memory.get("turns", []), f"<{session.alias} {message.id}>"]


class Books:
    def __init__(self, log):
        self.starts = {}  # by task: the operator's command, and the job's id
        self.times_started = Counter()  # by task
        self.task_of = {}  # by job, for children too
        self.answers = {}  # by job
        self.memories = defaultdict(list)  # by `conversation_id` and alias
        self.forgotten = {}  # by task or turn, the number of the record that forgot it
        self.erased = set()  # those numbers, once the log is said to be clean
        self._log, self._read, self._mail = log, 0, {}

    def catch_up(self):
        for record in self._log.records[self._read :]:
            for event in record.events:
                self._note(record, event)
            finish = record.command  # one turn may take several messages
            if isinstance(finish, cmd.Finish) and finish.turn in (None, finish.id):
                message = self._mail[finish.id]
                if message.conversation and not isinstance(record.events[0], ev.Postponed):
                    name = conversation_id(message.account, message.conversation)
                    self.memories[name, finish.alias].append(f"<{finish.alias} {finish.id}>")
        self._read = len(self._log.records)

    def _note(self, record, event):
        if isinstance(event, ev.MailEvent):
            self._mail.setdefault(event.message.id, event.message)
        match event:
            case ev.JobStarted(terms=terms) if terms.parent:
                self.task_of[terms.id] = self.task_of.get(terms.parent)
            case ev.JobStarted(terms=terms) if terms.starter == OPERATOR and not terms.home:
                self.task_of[terms.id] = task = tasks_in(record.command.body)[0]
                self.starts[task] = record.command, terms.id
                self.times_started[task] += 1
                self.forgotten.pop(task, None)
            case ev.JobAnswered(message=message):
                self.answers[message.reply_to] = message
            case ev.Left():
                for (_, alias), turns in self.memories.items():
                    if alias == event.alias:
                        turns.clear()
            case ev.Forgotten(subject=subject):
                self._forget(subject, record.n)
            case ev.ErasureEnded():
                self.erased.add(event.record)

    def _forget(self, subject, n):
        names = set()
        for task, (start, id) in self.starts.items():
            is_named = start.account == subject.account and (
                subject.conversation in (None, start.conversation)
            )
            if id == subject.jobs[0] if subject.jobs else is_named:
                self.forgotten.setdefault(task, n)
                names.add(conversation_id(start.account, start.conversation))
        for (name, _), turns in self.memories.items():
            if name in names:
                self.forgotten |= dict.fromkeys(turns, n)
                turns.clear()
