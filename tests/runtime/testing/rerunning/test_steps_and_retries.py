"""`rerun` of steps that are told apart by more than their names, and of work that was retried."""

import asyncio
from contextlib import suppress

import pytest
from hosting import PATIENCE, eventually, on_a_loop

from callboard import AsyncRuntime, JobFailed, Reply, Runtime
from callboard.testing import rerun


@pytest.fixture
def log(tmp_path):
    return tmp_path / "team.db"


@pytest.fixture
def board(log, clock):
    with Runtime(log=log, clock=clock, durability="process") as board:
        yield board


def settle(board):
    board.settle(PATIENCE, allow_waiting=True)


def join(board, handlers, **options):
    for alias, handler in handlers.items():
        board.join(alias, on_message=handler, takeover=True, **options)


def unchanged(log, handlers, **options):
    """All the handlers together, and each beside the record of the others."""
    for chosen in [*({alias: each} for alias, each in handlers.items()), handlers]:
        result = rerun(log, chosen, **options)
        assert result.ok, str(result)
    return result


def flaky(*results):
    """A step's function. It raises those of `results` that are exceptions."""
    left = list(results)

    def function(*args):
        if isinstance(result := left.pop(0), Exception):
            raise result
        return result

    return function


def echo(session, message):
    return f"did {message.body}"


def test_a_step_whose_args_have_changed_gets_the_result_of_its_name_and_order(board, log):
    def writer(prompts):
        return lambda session, _: " ".join(session.once("model", str.upper, p) for p in prompts)

    join(board, {"writer": writer(["a", "b", "a"])})
    board.operator.start("writer", "go").result(PATIENCE)
    for prompts in (["a", "b", "a"], ["x", "y", "z"], ["a", "y", "a"]):
        assert unchanged(log, {"writer": writer(prompts)}).answer.body == "A B A"


@pytest.mark.parametrize("with_args", [False, True])
@on_a_loop
async def test_parallel_branches_get_their_own_results_at_each_hand_over(log, clock, with_args):
    """The branches end in reverse, and the restart comes while two of them wait in a step."""

    async def research(session, message):
        async def think(text):
            if text == "on cats":
                await session.once("inner", str.upper, text)
            elif text != "cats":
                await session.ask("operator", f"{text}?", timeout=None)
            return f"on {text}"

        async def step(text):
            if with_args:
                return await session.once("model", think, text)
            return await session.once("model", lambda: think(text))

        async def branch(topic):
            found = await step(await step(topic))
            await session.send("operator", found, mode="context")
            return found

        return ", ".join(await asyncio.gather(*map(branch, ["ants", "bees", "cats"])))

    for answers in (["bees?"], ["on bees?"], ["ants?", "on ants?"]):
        board = AsyncRuntime(log=log, clock=clock)
        await board.join("research", on_message=research)
        job = await board.operator.start("research", "go", key="go")
        for words in answers:
            await board.settle(PATIENCE, allow_waiting=True)
            question = await asked(board, words)
            await board.operator.send("research", "yes", reply_to=question)
        if len(answers) == 2:
            await job.result(PATIENCE)
        else:
            await asked(board, "on bees?" if answers == ["bees?"] else "on on bees")
        await board.close(0)
        result = await asyncio.to_thread(unchanged, log, {"research": research})
    assert result.answer.body == "on on ants, on on bees, on on cats"


async def asked(board, words):
    async with asyncio.timeout(PATIENCE):
        while not (found := [m for m in await board.operator.inbox() if m.body == words]):
            await asyncio.sleep(0.01)
    return found[0]


def test_a_step_that_was_asking_when_the_log_ended_is_unchanged(board, log):
    def deployer(session, message):
        return session.once("deploy", lambda: session.ask("operator", "ok?", timeout=None).body)

    join(board, {"deployer": deployer})
    board.operator.start("deployer", "go")
    settle(board)
    assert unchanged(log, {"deployer": deployer}).state == "running"
    without = rerun(log, {"deployer": lambda session, message: "deployed"})
    assert without.differences[0].recorded == 'asks operator "ok?"'


def test_a_message_keeps_its_uid_through_a_restart_and_under_another_config(log, clock):
    handlers, uids = {"db": lambda session, message: message.uid}, []
    for _ in range(2):
        with Runtime(log=log, clock=clock) as board:
            join(board, handlers)
            uids.append(board.operator.start("db", "go").result(PATIENCE).body)
    for config in (None, {"limits": {"fanout": 3}}):
        result = unchanged(log, handlers, config=config)
        assert [answer.body for answer in result.answers.values()] == uids


@pytest.mark.parametrize("how", ["job", "dead letter", "redo"])
def test_a_retried_job_is_unchanged(board, log, how):
    plan, mail = flaky("plan one", "plan two"), flaky(OSError(), "mailed")

    def lead(session, message):
        planned = session.once("plan", plan)
        session.send("operator", "starting", mode="context")
        made = session.ask("coder", planned).body, session.start("coder", "child").result().body
        return f"{made} {session.once('mail', mail)}"

    join(board, handlers := {"lead": lead, "coder": echo})
    job = board.operator.start("lead", "go")
    settle(board)
    if how == "dead letter":
        board.retry(job.id, "lead")
    else:
        job.retry(redo="plan" if how == "redo" else None)
    answer = job.result(PATIENCE).body
    assert ("plan two" in answer) == (how == "redo")
    assert unchanged(log, handlers, job=job.id).answer.body == answer


def test_a_retry_that_takes_up_a_failed_ask_and_a_failed_child_is_unchanged(board, log):
    work = flaky(OSError(), "asked", OSError(), "started")

    def lead(session, message):
        return f"{session.ask('coder', 'a').body} {session.start('coder', 'b').result().body}"

    join(board, handlers := {"lead": lead, "coder": lambda s, m: s.once("work", work)})
    job = board.operator.start("lead", "go")
    for _ in range(2):
        settle(board)
        job.retry()
    assert job.result(PATIENCE).body == "asked started"
    assert unchanged(log, handlers).answer.body == "asked started"


@pytest.mark.parametrize("stop", ["cancel", "deadline", "budget"])
def test_a_job_that_was_stopped_and_retried_much_later_is_unchanged(board, log, clock, stop):
    def lead(session, message):
        if message.sender == "operator":
            session.send("coder", session.once("plan", lambda: "the plan"))
        return Reply(f"{message.sender} says {message.body}", final=False)

    def coder(session, message):
        session.charge(10)
        return session.ask("operator", "ok?", timeout=None).body

    join(board, handlers := {"lead": lead, "coder": coder})
    join(board, {"other": echo})
    budget = {"tokens": 5 if stop == "budget" else 500}
    job = board.operator.start("lead", "go", deadline=60, budget=budget)
    settle(board)
    job.cancel() if stop == "cancel" else clock.advance(60)
    for n in range(50):
        board.operator.start("other", str(n)).result(PATIENCE)
    job.retry(budget={"tokens": 500})
    settle(board)
    board.operator.send("coder", "yes", reply_to=board.operator.inbox()[-1])
    assert job.result(PATIENCE).body == "coder says yes"
    assert unchanged(log, handlers, job=job.id).answer.body == "coder says yes"


@pytest.mark.parametrize(("choice", "answer"), [("keep", "old yes"), ("redo", "new yes")])
def test_a_step_that_was_kept_or_redone_after_an_edit_is_unchanged(log, clock, choice, answer):
    def before(session, message):
        draft = session.once("model", lambda: "old")
        return f"{draft} {session.ask('operator', 'ok?', timeout=None).body}"

    def after(session, message):
        draft = session.once("model", lambda: "NEW".lower())
        return f"{draft} {session.ask('operator', 'ok?', timeout=None).body}"

    for handler in (before, after):
        board = Runtime(log=log, clock=clock)
        join(board, {"writer": handler})
        job = board.operator.start("writer", "go", key="go")
        settle(board)
        if handler is after:
            assert job.status().reason == "changed"
            job.retry(**{choice: "model"})
            settle(board)
            board.operator.send("writer", "yes", reply_to=board.operator.inbox()[-1])
            assert job.result(PATIENCE).body == answer
        board.close(0)
    assert unchanged(log, {"writer": after}).answer.body == answer


def test_a_fix_needs_no_retry(board, log):
    join(board, {"db": lambda session, message: 1 / 0})
    job = board.operator.start("db", "go")
    settle(board)
    job.retry()
    settle(board)
    result = rerun(log, {"db": echo})
    assert (result.state, result.answer.body, result.calls) == ("done", "did go", 1)


def test_a_handler_that_retries_its_own_child_is_unchanged(board, log):
    work = flaky(OSError(), "done")

    def lead(session, message):
        child = session.start("coder", "work")
        with suppress(JobFailed):
            child.result()
        child.retry()
        return child.result().body

    join(board, handlers := {"lead": lead, "coder": lambda s, m: s.once("work", work)})
    assert board.operator.start("lead", "go").result(PATIENCE).body == "done"
    assert unchanged(log, handlers).answer.body == "done"


def test_a_start_and_an_ask_all_that_waited_for_the_rate_are_unchanged(log, clock):
    def lead(session, message):
        children = [session.start("coder", body).result().body for body in "ab"]
        asked = [
            session.ask_all(["coder", "qa"], body, new_thread=body == "c", timeout=None)
            for body in "cde"
        ]
        return f"{children} {[len(each.replies) for each in asked]}"

    with Runtime({"limits": {"rate_per_minute": 1}}, log=log, clock=clock) as board:
        join(board, handlers := {"lead": lead, "coder": echo, "qa": echo})
        job = board.operator.start("lead", "go")
        eventually(lambda: clock.advance(7) or job.status().ended)
    assert unchanged(log, handlers).answer.body == "['did a', 'did b'] [2, 2, 2]"


def over_the_rate(method, timeout):
    def lead(session, message):
        session.ask("coder", "a")
        if method == "ask_all":
            return f"missing {session.ask_all(['coder', 'qa'], 'b', timeout=timeout).missing}"
        if method == "start":
            return session.start("coder", "b").result().body
        try:
            return session.ask("coder", "b", timeout=timeout).body
        except TimeoutError:
            return "too late"

    return {"lead": lead, "coder": echo} | ({"qa": echo} if method == "ask_all" else {})


def run_past_the_rate(log, clock, handlers, seconds, **options):
    """The clock moves in one leap, so the lead wakes only at its end."""
    with Runtime({"limits": {"rate_per_minute": 1}}, log=log, clock=clock) as board:
        join(board, handlers)
        job = board.operator.start("lead", "go", **options)
        eventually(lambda: board.usage().refusals)
        eventually(lambda: not any(peer.waiting for peer in board.peers() if peer.alias == "qa"))
        clock.advance(seconds)
        eventually(lambda: job.status().ended)


@pytest.mark.parametrize(
    ("method", "answer"), [("ask", "too late"), ("ask_all", "missing ('coder',)")]
)
def test_a_wait_for_the_rate_that_woke_only_after_its_timeout_is_unchanged(
    log, clock, method, answer
):
    run_past_the_rate(log, clock, handlers := over_the_rate(method, 61), 100)
    assert unchanged(log, handlers).answer.body == answer


@pytest.mark.parametrize("method", ["ask", "ask_all", "start"])
def test_a_wait_for_the_rate_that_woke_only_after_its_jobs_deadline_is_unchanged(
    log, clock, method
):
    run_past_the_rate(log, clock, handlers := over_the_rate(method, None), 100, deadline=61)
    assert [job.state for job in unchanged(log, handlers).jobs.values()] == ["failed"]


@pytest.mark.parametrize("method", ["ask", "ask_all"])
@pytest.mark.parametrize("seconds", [20, 100])
def test_a_timeout_that_now_outlasts_the_rate_is_a_difference(log, clock, method, seconds):
    run_past_the_rate(log, clock, over_the_rate(method, 10), seconds)
    result = rerun(log, over_the_rate(method, 300))
    assert not result.ok
    assert result.answer.body in ("did b", "missing ()")


def test_a_send_that_is_no_longer_a_question_is_a_difference(board, log):
    def lead(question):
        def handle(session, message):
            if message.body == "go":
                session.send("operator", "which?", question=question)
            return Reply(message.body, final=False)

        return handle

    join(board, {"lead": lead(True)})
    job = board.operator.start("lead", "go")
    settle(board)
    board.operator.send("lead", "this one", reply_to=board.operator.inbox()[-1])
    assert job.result(PATIENCE).body == unchanged(log, {"lead": lead(True)}).answer.body
    assert '"question": true' in rerun(log, {"lead": lead(False)}).differences[0].recorded
