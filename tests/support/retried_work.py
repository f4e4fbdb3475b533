"""Logs of work that was retried, questioned or kept waiting, for all that read a log."""

from hosting import PATIENCE, eventually

from callboard import Reply, Runtime
from callboard.testing import ManualClock

CASES = {}


def record(log, name):
    """Gives the case's config, the id of its job, and the board's own usage at the end."""
    play, config = CASES[name]
    clock = ManualClock()
    with Runtime(config, log=log, clock=clock, durability="process") as board:
        job = play(board, clock)
        board.settle(PATIENCE)
        assert job.status().state == "done"
        return config, job.id, board.usage()


def case(**config):
    return lambda play: CASES.setdefault(play.__name__, (play, config))


def settle(board):
    board.settle(PATIENCE, allow_waiting=True)


def failing(times):
    """A handler that pays for a step, and then fails so many times."""
    left = [times]

    def handle(session, message):
        session.once("work", lambda: session.charge(10, 0.5))
        if left[0]:
            left[0] -= 1
            raise OSError("down")
        return f"did {message.body}"

    return handle


def delegate(session, message):
    if message.sender == "operator":
        session.send("coder", "the fix")
        return Reply("I have asked the coder", final=False)
    return Reply(f"coder {message.body}", final=False)


def approve(board):
    settle(board)
    (question,) = board.operator.inbox()
    board.operator.send(question.sender, "yes", reply_to=question)


def run(board, clock, retries, *, terms=(), **handlers):
    """Start a job at the first, and retry it with each of `retries` when it has stopped."""
    for alias, handler in handlers.items():
        board.join(alias, on_message=handler)
    job = board.operator.start(next(iter(handlers)), "go", **dict(terms))
    for options in retries:
        settle(board)
        clock.advance(100)
        job.retry(**options)
    return job


@case()
def twice_failed(board, clock):
    return run(board, clock, [{}, {}], coder=failing(2))


@case()
def dead_letter(board, clock):
    job = run(board, clock, [], coder=failing(1))
    settle(board)
    board.retry(job.id, "coder")
    return job


@case()
def failed_ask_and_child(board, clock):
    def lead(session, message):
        return f"{session.ask('db', 'rows').body}, {session.start('coder', 'a part').result().body}"

    return run(board, clock, [{}, {}], lead=lead, db=failing(1), coder=failing(1))


@case()
def redone(board, clock):
    coder = failing(1)

    def lead(session, message):
        session.once("plan", lambda: session.ask("db", "rows").body)
        return coder(session, message)

    return run(board, clock, [{"redo": "plan", "keep": "work"}], lead=lead, db=failing(0))


@case()
def lost_work(board, clock):
    def lead(session, message):
        return None if message.sender == "callboard" else delegate(session, message)

    return run(board, clock, [{}], lead=lead, coder=failing(1))


@case(job_budget={"turns": 1})
def over_budget(board, clock):
    def lead(session, message):
        return session.ask("coder", "the fix").body

    return run(board, clock, [{"budget": {"turns": 9}}], lead=lead, coder=failing(0))


@case(job_budget={"turns": 1})
def child_over_budget(board, clock):
    def lead(session, message):
        return session.start("coder", "the fix").result().body

    return run(board, clock, [{"budget": {"turns": 9}}], lead=lead, coder=failing(0))


@case()
def paid_past_its_budget(board, clock):
    def lead(session, message):
        session.once("plan", lambda: session.charge(10, 0.5))
        session.check()
        return session.once("write", lambda: session.charge(20, 1) or "written")

    retries = [{"budget": {"tokens": 100}}]
    return run(board, clock, retries, terms={"budget": {"tokens": 5}}, lead=lead)


def careful(session, message):
    return session.ask("operator", "may I?", timeout=None).body


@case()
def past_deadline(board, clock):
    job = run(
        board, clock, [{"deadline": 500}], terms={"deadline": 60}, lead=delegate, coder=careful
    )
    approve(board)
    return job


@case()
def cancelled(board, clock):
    def lead(session, message):
        return session.start("coder", "a part").result().body

    job = run(board, clock, [], lead=lead, coder=careful)
    settle(board)
    job.cancel()
    settle(board)
    job.retry()
    approve(board)
    return job


@case()
def question(board, clock):
    def lead(session, message):
        if message.body == "go":
            session.send("operator", "which one", question=True)
        return Reply(f"took {message.body}", final=False)

    job = run(board, clock, [], lead=lead)
    approve(board)
    return job


@case(limits={"rate_per_minute": 1})
def over_the_rate(board, clock):
    def lead(session, message):
        children = [session.start("coder", body).result().body for body in ("a", "b")]
        asked = [session.ask_all(["coder", "db"], body) for body in ("c", "d")]
        return f"{children} {[len(each.replies) for each in asked]} {session.ask('db', 'e').body}"

    job = run(board, clock, [], lead=lead, coder=failing(0), db=failing(0))
    eventually(lambda: clock.advance(7) or job.status().ended)
    return job


@case(limits={"mailbox": 1, "pending": 3})
def in_line(board, clock):
    api = board.join("api")
    board.join("coder").close()
    for bodies in (["one", "two", "three"], ["four", "five"]):
        for body in bodies:
            api.send("coder", body, delay=10)
        clock.advance(10)
    board.join("coder", on_message=lambda session, message: session.charge(1))
    settle(board)
    return run(board, clock, [], db=failing(0))
