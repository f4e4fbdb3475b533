"""An outside judge. Its books hold only what the team and its operator were given or did."""

from collections import Counter

from callboard.actors import commands as cmd
from callboard.actors import events as ev

from .tasks import root_of
from .team import COST_PER_TOKEN


class Judge:
    def __init__(self, counts, *, resends):
        """With `resends`, a task may come in a second message, which has steps of its own."""
        self.tasks = {}  # by name
        self.counts = counts
        self.gave_up = set()  # the trees in which a lead was told of a failure, and said so
        self._resends = resends
        self._finished = set()
        self._accepted, self._handled, self._reported = {}, set(), set()
        self._charges, self._confirmed = {}, set()  # by label

    def add(self, root):
        self.tasks.update({task.name: task for task in root.tree()})

    # Results

    def check_answer(self, name, text, where):
        """True for the right value. The only other answer is that of a lead that gave up."""
        if text == f"gave-up {name}" and root_of(name) in self.gave_up:
            return False
        right = f"value {name} {self.tasks[name].value()}"
        assert text == right, f"{where} has the wrong answer {text!r}, and not {right!r}"
        return True

    def check_jobs(self, records):
        """Gives the last end of each job that was started on this node."""
        names, answers, ends = {}, {}, {}
        for event in (event for record in records for event in record.events):
            match event:
                case ev.JobStarted(terms=terms):
                    names[terms.id] = ends[terms.id] = None
                case ev.Sent(message=message) if message.id in names:
                    names[message.id] = message.body.split()[1]
                case ev.JobAnswered(message=message):
                    answers[message.reply_to] = message.body
                case ev.JobRetried(terms=terms):
                    ends[terms.id] = None
                case ev.JobEnded(id=id) if id in names:
                    ends[id] = event
                    if event.state == "done":
                        self.check_answer(names[id], answers.get(id), f"the done job {id}")
        hung = [id for id, end in ends.items() if end is None]
        assert not hung, f"these jobs never ended: {hung}"
        return ends

    # Steps

    def _step(self, message, step):
        return step, message.id if self._resends else None

    def step_began(self, message, step):
        assert self._step(message, step) not in self._finished, f"the finished {step} ran again"
        self.counts["steps"] += 1

    def step_gave(self, message, step, result, right):
        assert result == right, f"{step} got the result of another step"
        self._finished.add(self._step(message, step))

    # Mail

    def accepted(self, id, job):
        self._accepted[id] = job

    def handled(self, message):
        self._handled.add(message.id)

    def was_handed(self, message):
        if message.sender == "callboard" and message.data["reason"] != "paused":
            self._reported.update(message.data.get("ids", [message.reply_to]))

    def check_mail(self, ends, dead):
        """A failure is reported by a notice, by a dead letter, or by the end of the job."""
        settled = self._handled | self._reported | dead
        for id, job in self._accepted.items():
            is_stopped = job in ends and ends[job].reason
            assert id in settled or is_stopped, f"{id} was neither handled nor reported"
        self.counts["accepted sends"] = len(self._accepted)

    # Cost

    def will_charge(self, job, tokens):
        self._charges[label := f"charge {len(self._charges)}"] = job, tokens
        return label

    def charged(self, label):
        self._confirmed.add(label)

    def check_costs(self, records, total, by_job):
        """A crash leaves a charge in doubt, and then it counts if it reached the disk."""
        written = {r.command.model for r in records if isinstance(r.command, cmd.Charge)} - {None}
        events = (event for record in records for event in record.events)
        parents = {e.terms.id: e.terms.parent for e in events if isinstance(e, ev.JobStarted)}
        spent = Counter()  # by the outermost job
        for label in self._confirmed | written:
            job, tokens = self._charges[label]
            while parents.get(job):
                job = parents[job]
            spent[job] += tokens
        assert total == spent.total(), f"the total cost is wrong: {total}, for {spent.total()}"
        for job, usage in by_job.items():
            shown = usage.tokens, round(usage.cost / COST_PER_TOKEN)
            assert shown == (spent[job],) * 2, f"the cost of {job} is {shown}, not {spent[job]}"
