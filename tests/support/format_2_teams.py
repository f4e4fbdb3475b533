"""The teams whose logs are in `tests/formats/2`. They stand for a user's code, so leave them be.

Each log has two runs, with sessions of their own. Run `one` was closed, so its work is in the
snapshot. Run `two` was cut off as by a crash, so its work is only in the records.
"""

import asyncio
import json

from callboard import Reply, Session, Views, events, read_log, replay
from callboard.testing import ManualClock, rerun

TAGS = ("one", "two")
HOUR, DAY = 3600, 86_400
FRAMEWORKS = ("pydantic_ai", "openai_agents", "langchain")
WHAT_IF = {"budget": {"turns": 8}}


def later():
    """A clock that is a little past the end of every sample."""
    return ManualClock(ManualClock()() + 1800)


def beside(session, name):
    """The alias of a session of the same run."""
    return f"{name}-{session.alias.rpartition('-')[2]}"


def approval(session, question):
    return session.ask("operator", f"{session.alias}: {question}", timeout=None)


class Team:
    """`ran` has each step that really ran. With `changed`, some handlers have been edited."""

    names = ("audit", "builder", "clerk", "coder", "deployer", "lead", "payer", "ship", "sleeper")

    def __init__(self, *, changed=False):
        self.ran, self.changed = [], changed

    def handlers(self, tags=TAGS):
        return {f"{name}-{tag}": getattr(self, name) for tag in tags for name in self.names}

    def paid(self, session, result):
        self.ran.append((session.alias, result))
        session.charge(100, 0.25, model="small")
        return result

    def step(self, session, name, result):
        return session.once(name, lambda: self.paid(session, result))

    def audit(self, session, message):
        session.state.setdefault("heard", []).append(message.body)

    def clerk(self, session, message):
        session.state["count"] = session.state.get("count", 0) + 1
        total = self.step(session, "model", f"{message.body} 🎭")
        number = session.state["count"] + self.changed
        return Reply(f"{total} is number {number}", data={"rows": [1, 2.5, None]})

    def ship(self, session, message):
        def plan():
            return [self.step(session, "model", "risks"), self.paid(session, "plan")]

        done = [self.step(session, "model", "outline"), self.step(session, "model", "draft")]
        done += session.once("plan", plan)
        session.send(beside(session, "audit"), "dispatching" if self.changed else "shipping")
        done.append(session.ask(beside(session, "clerk"), "invoice").body)
        builder = beside(session, "builder")
        done.append(session.start(builder, "docs").result().body)
        child = session.start(builder, "wheel", budget={"tokens": 1000}, deadline=2 * DAY)
        done.append(child.result().body)
        done.append(self.step(session, "model", "notes"))
        session.state["shipped"] = message.body
        return ", ".join(done)

    def builder(self, session, message):
        built = self.step(session, "build", f"built {message.body}")
        if message.body == "docs":
            return built
        answer = approval(session, "sign it?")
        if answer.data:
            session.charge(**answer.data)
            session.check()
        return f"{built} ({answer.body})"

    def deployer(self, session, message):
        def deploy():
            checked = self.step(session, "check", f"checked {message.body}")
            answer = approval(session, f"deploy to {message.body}?")
            return f"{checked}, {self.paid(session, 'deployed')} ({answer.body})"

        return session.once("deploy", deploy)

    def lead(self, session, message):
        if message.sender.startswith("api"):
            session.send(message.data["coder"], self.step(session, "model", message.body))
            return Reply("I have asked the coder", final=False)
        return Reply(f"the coder says: {message.body}", final=False)

    def coder(self, session, message):
        patch = self.step(session, "model", f"patch for {message.body}")
        return f"{patch} ({approval(session, 'push it?').body})" if "risky" in patch else patch

    def sleeper(self, session, message):
        if message.sender == session.alias:
            session.send(beside(session, "api"), "woke up", reply_to=message.job)
        else:
            session.send(session.alias, "wake up", delay=HOUR)

    def payer(self, session, message):
        refund = self.step(session, "refund", f"refunded {message.body}")
        if not self.changed:
            raise RuntimeError("the mail server is down")
        return refund


class Branches(Team):
    """Three branches share a step's name. The middle one waits for the operator inside its step."""

    names = ("research",)

    async def research(self, session, message):
        async def paid(result):
            self.ran.append((session.alias, result))
            await session.charge(100, 0.25, model="small")
            return result

        async def read(topic):
            if topic == "bees":
                await approval(session, "buy the paper?")
            return await paid(f"on {topic}")

        async def branch(topic):
            found = await session.once("model", lambda: read(topic))
            return f"{topic}: " + await session.once(topic, lambda: paid(f"notes {found}"))

        topics = ["ants", "bees", "cats"]
        return "; ".join(
            await asyncio.gather(*map(branch, topics[::-1] if self.changed else topics))
        )


class Agents(Team):
    """An agent of each framework delegates in one turn, and asks for a refund in the next."""

    def __init__(self, steps=lambda alias: (), *, changed=False):
        super().__init__(changed=changed)
        self.steps, self.scripts = steps, {}

    def handlers(self, tags=TAGS):
        import scripted_models  # which takes seconds

        def look_up(order: str) -> str:
            """Look an order up."""
            self.ran.append((order, "looked up"))
            return "30 euros"

        found = {f"stock-{tag}": self.stock for tag in tags}
        for tag in tags:
            for name in FRAMEWORKS:
                alias = f"{name}-{tag}"
                self.scripts[alias] = script = scripted_models.Script(*self.steps(alias))
                found[alias] = getattr(scripted_models, f"{name}_handler")(script, [look_up])
        return found

    def stock(self, session, message):
        return "never came back" if self.changed else "it came back"

    def views(self):
        def refund(session: Session) -> str:
            """Give the money back."""
            answer = approval(session, "refund it?")
            self.ran.append((session.alias, "refunded"))
            return f"refund approved: {answer.body}"

        views = Views(start="desk")
        views.tool(view="desk", name="rest")(lambda: None)
        views.add(refund, view="till")
        return views


TEAMS = {"team": Team, "branches": Branches, "agents": Agents}


def join(board, handlers):
    return {alias: board.join(alias, on_message=each) for alias, each in handlers.items()}


def approve(board, **options):
    """Say yes to every open question. Returns them."""
    questions = board.operator.inbox()
    for question in questions:
        board.operator.send(question.sender, "yes", reply_to=question, **options)
    board.operator.ack(*questions)
    return sorted(question.body for question in questions)


def sends(log):
    return [
        (event.alias, event.letter.message.body)
        for event in read_log(log)
        if isinstance(event, events.Sent)
    ]


def rerun_of(log, team):
    """What `rerun` gives, less its wording, and less fields that later versions may add."""
    result = rerun(log, team.handlers(["two"] if "pruned" in log.name else TAGS))
    assert team.ran == []
    found = {
        "calls": result.calls,
        "notes": len(result.notes),
        "differences": [
            (d.alias, d.id, d.job, _action(d.recorded), _action(d.actual))
            for d in result.differences
        ],
        "sends": sorted((m.id, m.sender, m.to, m.body) for m in result.sends),
        "jobs": {id: (j.state, j.reason, j.usage.tokens) for id, j in result.jobs.items()},
        "answers": {id: answer.body for id, answer in result.answers.items()},
    }
    return json.loads(json.dumps(found))


def _action(text):
    return "fails" if text and text.startswith("fails:") else text


def what_if_of(log):
    result = replay(log, WHAT_IF)
    return {
        "turns": [result.turns.recorded, result.turns.replayed],
        "lost": sorted(lost.id for lost in result.what_if.lost),
    }
