"""The rules that every run agent follows, whichever program it is."""

import asyncio
import urllib.error

import pytest
from hosting import PATIENCE, Watch
from scripted_driver import ScriptedAgent, call_tool

import callboard
from callboard import AsyncRuntime, JobFailed, Runtime, Views, events
from callboard.actors.model_call import ModelCall
from callboard.agents import ProgramCrashed, TurnFailed
from callboard.agents.driver import TOKEN_VARIABLE, ToolUse


def bodies(prompt):
    return [message["body"] for message in prompt["messages"]]


async def echo(program, prompt):
    await program.request(10)
    return " + ".join(bodies(prompt))


async def hang_at_first(program, prompt):
    if not prompt["messages"][0].get("redelivered") and bodies(prompt) != ["next"]:
        await asyncio.Event().wait()
    return "done"


def test_a_turn_gets_all_of_one_jobs_mail_and_no_others(board, lead):
    agent = ScriptedAgent(echo)
    board.join("db").close()

    def fan_out(session, message):
        for body in "ab":
            session.send("db", f"{message.body}{body}")

    board.join("api", on_message=lambda s, m: None if m.reply_to else fan_out(s, m))
    lead.start("api", "1"), lead.start("api", "2")
    board.settle()
    board.join("db", on_message=agent)
    board.settle()
    assert [bodies(agent.next_prompt()) for _ in range(2)] == [["1a", "1b"], ["2a", "2b"]]
    # One answer for each turn, and not one for each message.
    assert board.usage().sessions["api"].turns == 2 + 2


def test_outside_a_job_a_turn_gets_one_senders_mail(board, lead):
    board.join("db").close()
    lead.send("db", "a"), board.operator.send("db", "b"), lead.send("db", "c")
    board.join("db", on_message=ScriptedAgent(echo))
    board.settle()
    assert [m.body for m in lead.inbox()] == ["a + c"]
    assert [m.body for m in board.operator.inbox()] == ["b"]


def test_a_lead_that_delegates_answers_last(tmp_path):
    heard = []

    async def leading(program, prompt):
        if prompt["messages"][0]["source"] == "operator":
            assert [peer["alias"] for peer in prompt["board"]["peers"]] == ["a", "b"]
            await program.call("peer_send", to="#team", message="look")
            return "waiting"
        assert "board" not in prompt
        heard.extend(bodies(prompt))
        return f"heard {len(heard)}"

    config = {"groups": {"team": {"topology": "star", "lead": "lead"}}}
    with Runtime(config, log=tmp_path / "b.db") as board:
        for alias, script in (("a", echo), ("b", echo), ("lead", leading)):
            board.join(alias, groups=["team"], on_message=ScriptedAgent(script))
        job = board.operator.start("lead", "go")
        assert job.result(PATIENCE).body == "heard 2"
        assert job.status().usage.tokens == 20
    assert callboard.replay(tmp_path / "b.db").ok


def test_it_works_under_asyncio():
    async def main():
        async with AsyncRuntime() as board:
            await board.join("db", on_message=ScriptedAgent(echo))
            return (await board.operator.ask("db", "hello")).body

    assert asyncio.run(main()) == "hello"


def test_a_budget_stops_a_turn_that_calls_tools_for_ever(board, lead):
    async def loop(program, prompt):
        while True:
            await program.request(100, "Bash")

    board.join("db", on_message=ScriptedAgent(loop))
    job = lead.start("db", "go", budget={"tokens": 250})
    with pytest.raises(JobFailed) as failed:
        job.result(PATIENCE)
    board.settle()
    assert (failed.value.reason, job.status().usage.tokens) == ("budget", 300)


def test_an_answer_is_kept_if_its_last_request_spends_the_budget(board, lead):
    board.join("db", on_message=ScriptedAgent(echo))
    assert lead.start("db", "go", budget={"tokens": 5}).result(PATIENCE).body == "go"


def test_a_pause_interrupts_and_a_resume_goes_on(board, lead, watch):
    board.join("db", on_message=(agent := ScriptedAgent(hang_at_first)))
    job = lead.start("db", "go")
    agent.next_prompt()
    board.pause("db")
    watch.wait(events.Postponed)
    board.resume("db")
    assert job.result(PATIENCE).body == "done"
    assert len(agent.runs) == 1


def test_a_cancel_gives_back_the_steer_mail_of_no_job(board, lead, watch):
    board.join("db", on_message=(agent := ScriptedAgent(hang_at_first)))
    job = lead.start("db", "go")
    agent.next_prompt()
    board.operator.send("db", "careful", mode="steer")
    watch.wait(events.Started, 2)
    job.cancel()
    assert bodies(agent.next_prompt()) == ["careful"]
    assert [m.body for m in board.operator.inbox(PATIENCE)] == ["done"]


def test_steer_mail_joins_the_turn(board, lead):
    async def listening(program, prompt):
        return bodies(await program.steered.get())[0]

    board.join("db", on_message=(agent := ScriptedAgent(listening)))
    job = lead.start("db", "go")
    agent.next_prompt()
    board.operator.send("db", "use sqlite", mode="steer")
    assert job.result(PATIENCE).body == "use sqlite"
    board.settle()
    assert agent.prompts.empty()


def test_steer_mail_that_comes_too_late_is_the_next_prompt(board, lead):
    async def deaf(program, prompt):
        if bodies(prompt) == ["go"]:
            program.takes_steer = False
            await asyncio.to_thread(lead.send, "db", "late", mode="steer")

        return "ok"

    board.join("db", on_message=(agent := ScriptedAgent(deaf)))
    lead.send("db", "go")
    assert [bodies(agent.next_prompt()) for _ in range(2)] == [["go"], ["late"]]


def test_a_timeout_interrupts_the_turn(board, lead, clock):
    board.join("db", on_message=(agent := ScriptedAgent(hang_at_first, timeout=60)))
    lead.send("db", "go")
    agent.next_prompt()
    clock.advance(61)
    assert lead.ask("db", "next").body == "done"
    assert [each.reason for each in board.dead_letters()] == ["timeout"]


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        ("Yes.", "True "),
        ("use make", "False The operator refused, saying: use make"),
        (None, "False The operator did not answer in 30 s"),
    ],
)
def test_a_permission_is_a_question_to_the_operator(board, lead, clock, watch, answer, told):
    async def asking(program, prompt):
        permission = await program.listener.ask_permission(ToolUse(name="Bash", summary="rm x"))
        return f"{permission.granted} {permission.reason}"

    board.join("db", on_message=ScriptedAgent(asking, permission_timeout=30))
    job = lead.start("db", "go")
    (question,) = board.operator.inbox(PATIENCE)
    assert (question.job, question.data["permission"]["summary"]) == (job.id, "rm x")
    if answer:
        board.operator.send("db", answer, reply_to=question)
    else:
        clock.advance(31)
    assert job.result(PATIENCE).body.startswith(told)
    board.settle()
    (note,) = [each for each in watch.of(events.Noted) if each.kind == "permission"]
    assert note.text.startswith("granted" if answer == "Yes." else "refused")


def test_an_idle_program_stops_with_its_token_and_keeps_its_conversation(board, lead, clock, watch):
    board.join("db", on_message=(agent := ScriptedAgent(echo, idle=60)))
    assert not agent.runs
    lead.ask("db", "a")
    first = agent.runs[0]
    assert call_tool(first.url, first.token, "peer_list", {})["reason"] == "halted"
    clock.advance(61)
    assert "without mail" in watch.wait(events.Noted, 2).text
    with pytest.raises(urllib.error.HTTPError, match="403"):
        call_tool(first.url, first.token, "peer_list", {})
    lead.ask("db", "b")
    assert [(run.resumed, run.closed) for run in agent.runs] == [(None, True), ("c1", False)]


def test_a_conversation_outlasts_a_first_turn_that_never_ended(tmp_path):
    agent = ScriptedAgent(hang_at_first)
    with Runtime(log=tmp_path / "b.db") as board:
        session = board.join("db", on_message=agent)
        id = board.operator.start("db", "go").id
        agent.next_prompt()
        session.close()
    with Runtime(log=tmp_path / "b.db") as board:
        board.join("db", on_message=agent)
        assert board.job(id).result(PATIENCE).body == "done"
    assert [run.resumed for run in agent.runs] == [None, "c1"]


def test_a_crashing_program_is_restarted_and_then_its_mail_is_dead_lettered(board, lead, clock):
    async def crashing(program, prompt):
        raise ProgramCrashed("out of memory")

    watch = Watch(board)
    board.join("db", on_message=(agent := ScriptedAgent(crashing)))
    lead.send("db", "go")
    for count, delay in enumerate((0.5, 1, 2), 1):
        assert watch.wait(events.Postponed, count).until == pytest.approx(clock() + delay)
        clock.advance(delay)
    assert watch.wait(events.DeadLettered).detail.endswith("out of memory")
    assert len(agent.runs) == 4


@pytest.mark.parametrize("is_reported", [False, True])
def test_a_crash_is_one_call_of_unknown_cost(board, lead, clock, watch, is_reported):
    async def crashing_once(program, prompt):
        if len(agent.runs) > 1:
            return await echo(program, prompt)
        if is_reported:
            await program.listener.used(ModelCall(model="gpt-5", uncounted=1))
        raise ProgramCrashed("out of memory")

    board.join("db", on_message=(agent := ScriptedAgent(crashing_once)))
    job = lead.start("db", "go")
    watch.wait(events.Postponed)
    clock.advance(1)
    job.result(PATIENCE)
    assert (job.status().usage.tokens, job.status().usage.uncounted) == (10, 1)


def test_a_failed_turn_fails_all_its_mail(board, lead):
    async def failing(program, prompt):
        raise TurnFailed("no such model")

    board.join("db").close()
    lead.send("db", "a"), lead.send("db", "b")
    board.join("db", on_message=ScriptedAgent(failing))
    board.settle()
    assert sorted(each.message.body for each in board.dead_letters()) == ["a", "b"]


def test_pins_come_when_they_change_and_after_a_compaction(board, lead):
    async def script(program, prompt):
        if bodies(prompt) != ["compact"]:
            return "ok"
        await program.listener.compacted()
        return (await program.steered.get())["pins"][0]["body"]

    def pin(text):
        board.operator.send("#team", text, pin="schema", mode="context")

    lead.update(groups=["team"])
    pin("v1")
    board.join("db", groups=["team"], on_message=(agent := ScriptedAgent(script)))
    lead.ask("db", "a"), lead.ask("db", "b")
    assert agent.next_prompt()["pins"][0]["body"] == "v1"
    assert "pins" not in agent.next_prompt()
    pin("v2")
    lead.ask("db", "c")
    changed = agent.next_prompt()
    assert (bodies(changed), "body" in changed["pins"][0]) == (["v2", "c"], False)
    assert lead.ask("db", "compact").body == "v2"


def test_the_notes_that_go_with_steer_mail_are_shown(board, lead):
    async def listening(program, prompt):
        return " ".join(bodies(await program.steered.get()))

    board.join("db", on_message=(agent := ScriptedAgent(listening)))
    job = lead.start("db", "go")
    agent.next_prompt()
    lead.send("db", "note", mode="context"), lead.send("db", "steer", mode="steer")
    assert job.result(PATIENCE).body == "note steer"
    board.settle()
    assert board.peers()[0].waiting == 0


def test_a_note_that_comes_while_steer_mail_goes_in_is_kept(board, lead):
    async def script(program, prompt):
        async def slow_steer(text):
            await asyncio.to_thread(lead.send, "db", "note", mode="context")
            program.steered.put_nowait(text)
            return True

        if bodies(prompt) == ["go"]:
            program.steer = slow_steer
            await asyncio.to_thread(lead.send, "db", "steer", mode="steer")
            await program.steered.get()
        return " ".join(bodies(prompt))

    board.join("db", on_message=ScriptedAgent(script))
    lead.ask("db", "go")
    assert lead.ask("db", "next").body == "note next"


def test_a_job_fails_if_its_lead_cannot_conclude(tmp_path):
    async def leading(program, prompt):
        if bodies(prompt) != ["go"]:
            raise TurnFailed("out of credit")
        await program.call("peer_send", to="a", message="look")
        return "waiting"

    with Runtime(log=tmp_path / "b.db") as board:
        board.join("a", on_message=(worker := ScriptedAgent(echo)))
        board.join("lead", on_message=ScriptedAgent(leading))
        with pytest.raises(JobFailed, match="out of credit"):
            board.operator.start("lead", "go").result(PATIENCE)
        board.settle()
        assert worker.prompts.qsize() == 1
        with pytest.raises(callboard.AskFailed, match="out of credit"):
            board.operator.ask("lead", "go", timeout=PATIENCE)
    assert callboard.replay(tmp_path / "b.db").ok
    assert callboard.replay(tmp_path / "b.db", config={}).difference_count == 0


def test_other_mail_does_not_keep_a_crashing_message_alive(board, lead, clock, watch):
    async def script(program, prompt):
        if bodies(prompt) == ["poison"]:
            raise ProgramCrashed("out of memory")
        return "ok"

    board.join("db", on_message=ScriptedAgent(script))
    lead.start("db", "poison")
    for count in (1, 2, 3):
        watch.wait(events.Postponed, count)
        lead.ask("db", f"fine {count}")
        clock.advance(2)
    assert watch.wait(events.DeadLettered).message.body == "poison"


@pytest.mark.parametrize("kind", [ProgramCrashed, TurnFailed])
def test_a_programs_errors_bring_no_env_or_token_to_the_log(board, lead, clock, watch, kind):
    async def failing(program, prompt):
        raise kind(f"bad key {program.settings.env['KEY']} for {program.token} at level 1")

    board.join("db", on_message=ScriptedAgent(failing, env={"KEY": "sk-123456", "DEBUG": "1"}))
    lead.send("db", "go")
    for count in (1, 2, 3) if kind is ProgramCrashed else ():
        watch.wait(events.Postponed, count)
        clock.advance(2)
    assert watch.wait(events.DeadLettered).detail.endswith(
        f"bad key $KEY for ${TOKEN_VARIABLE} at level 1"
    )
    assert not any("sk-123456" in note.text for note in watch.of(events.Noted))


def test_steer_mail_is_answered_though_the_turn_wrote_to_its_sender_before(board, lead):
    async def script(program, prompt):
        await program.call("peer_send", to="lead", message="half done")
        await asyncio.to_thread(lead.send, "db", "which half?", mode="steer")
        await program.steered.get()
        return "the first"

    board.join("db", on_message=ScriptedAgent(script))
    lead.send("db", "go")
    board.settle()
    assert [m.body for m in lead.inbox()] == ["half done", "the first"]


@pytest.mark.parametrize("how", ["cancel", "timeout"])
def test_a_retry_waits_for_a_running_tool_and_gives_the_model_its_result(board, clock, gate, how):
    async def script(program, prompt):
        if bodies(prompt) == ["other"]:
            return "other answer"
        return str((await program.call("exec_actions", refs=["refund"]))["results"])

    views, agent = Views(start="home"), ScriptedAgent(script, timeout=60)
    views.tool(view="home", name="refund")(lambda: gate(None, None) or "money back")
    board.mount(views)
    board.join("db", on_message=agent)
    job = board.operator.start("db", "go")
    gate.entered()
    job.cancel() if how == "cancel" else clock.advance(61)
    job.retry()
    assert board.operator.start("db", "other").result(PATIENCE).body == "other answer"
    gate.open()
    assert "money back" in job.result(PATIENCE).body
    assert len(gate.messages) == 1
    *_, again = (agent.next_prompt() for _ in range(3))
    assert again["messages"][0]["redelivered"]
    assert "money back" in str(again["finished_calls"])


def test_a_retry_after_a_restart_goes_on_with_the_conversation(tmp_path):
    async def script(program, prompt):
        await program.request(100, "Bash")
        return "done"

    agent = ScriptedAgent(script)
    with Runtime(log=tmp_path / "b.db") as board:
        board.join("db", on_message=agent)
        job = board.operator.start("db", "go", budget={"tokens": 50})
        with pytest.raises(JobFailed):
            job.result(PATIENCE)
    with Runtime(log=tmp_path / "b.db") as board:
        board.join("db", on_message=agent)
        board.retry_job(job.id, budget={"tokens": 500})
        assert board.job(job.id).result(PATIENCE).body == "done"
        assert board.job(job.id).status().usage.tokens == 200
    assert [run.resumed for run in agent.runs] == [None, "c1"]


def test_half_an_emoji_and_nan_lose_nothing(board):
    async def script(program, prompt):
        sent = await program.call("peer_send", to="operator", message="sent \ud83d")
        ran = await program.call("exec_actions", refs=["scrape"], args={"text": "in \ud83d"})
        assert sent["ok"], sent
        return f"{ran['results']} \ud83d"

    def scrape(text: str):
        return {"text": f"{text} out \ud83d", "score": float("nan")}

    views = Views(start="home")
    views.add(scrape, view="home")
    board.mount(views)
    board.join("db", on_message=ScriptedAgent(script))
    answer = board.operator.start("db", "go").result(PATIENCE).body
    assert "in \ufffd out \ufffd" in answer
    assert answer.endswith(" \ufffd")
    assert [m.body for m in board.operator.inbox()] == ["sent \ufffd"]


def test_a_reply_does_not_overtake_the_postponed_turn_that_asked_for_it(board, clock):
    async def script(program, prompt):
        if bodies(prompt) == ["go"] and "redelivered" not in prompt["messages"][0]:
            await program.call("peer_send", to="coder", message="build it", new_thread=True)
            raise callboard.RetryLater(5)
        return "shipped" if "built" in bodies(prompt) else "I have asked"

    board.join("db", on_message=ScriptedAgent(script))
    board.join("coder", on_message=lambda *_: "built")
    job = board.operator.start("db", "go")
    board.settle(PATIENCE)
    clock.advance(6)
    assert job.result(PATIENCE).body == "shipped"


def test_a_change_of_pins_is_told_again_if_the_turn_that_had_it_failed(board):
    async def script(program, prompt):
        if prompt["messages"][-1]["body"] == "fail":
            raise TurnFailed("the provider is down")
        return "done"

    def pins_with(body):
        board.operator.send("api", body)
        prompt = agent.next_prompt()
        board.settle(PATIENCE)
        return "pins" in prompt and [pin["name"] for pin in prompt["pins"]]

    board.join("api", groups=["crew"], on_message=(agent := ScriptedAgent(script)))
    board.operator.send("#crew", "use tabs", pin="style", mode="context")
    assert [pins_with("fail"), pins_with("one")] == [["style"], ["style"]]
    board.operator.send("#crew", "", pin="style", mode="context")
    assert [pins_with("fail"), pins_with("two"), pins_with("three")] == [[], [], False]
