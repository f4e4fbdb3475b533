"""A run agent that serves accounts and conversations: its memory, stream, approvals and budget."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest
import scripted_acp_agent
from archiving import all_bytes
from hosting import PATIENCE, eventually
from model_api import Call, Say
from real_agents import PATIENCE as LONG_PATIENCE
from real_teams import bodies_in, shell
from scripted_driver import ScriptedAgent

from callboard import JobFailed, Runtime, Views, replay
from callboard.agents import Acp
from callboard.agents.driver import ToolUse
from callboard.agents.host import MOST_IDLE_PROGRAMS


async def conversation_of(program, prompt):
    return program.resumed or f"c{program.agent.runs.index(program) + 1}"


def ask(board, body="hi", patience=PATIENCE, **names):
    return board.operator.start("support", body, **names).result(patience).body


def refunds():
    made, views = [], Views()

    @views.tool(approve=True)
    def refund(amount: int) -> str:
        made.append(amount)
        return f"refunded {amount}"

    return made, views


async def refunding(program, prompt):
    result = await program.call("exec_actions", refs=["refund"], args='{"amount": 30}')
    return result.get("error") or result["results"][0]


def test_each_account_and_conversation_has_its_own_memory_through_a_restart(tmp_path):
    customers = [
        {},
        {"account": "acme"},
        {"account": "acme", "conversation": "jane"},
        {"account": "globex", "conversation": "jane"},
        {"conversation": "jane"},
    ]
    for _ in range(2):
        with Runtime(log=tmp_path / "b.db") as board:
            board.join("support", on_message=(agent := ScriptedAgent(conversation_of)))
            assert [ask(board, **names) for names in customers] == ["c1", "c2", "c3", "c4", "c5"]
    assert [run.resumed for run in agent.runs] == ["c1", "c2", "c3", "c4", "c5"]


def test_few_idle_programs_are_kept_and_the_others_are_resumed(board):
    board.join("support", on_message=(agent := ScriptedAgent(conversation_of)))
    for n in range(MOST_IDLE_PROGRAMS + 4):
        ask(board, conversation=f"customer {n}")
    eventually(lambda: sum(not run.closed for run in agent.runs) == MOST_IDLE_PROGRAMS + 1)
    assert ask(board, conversation="customer 0") == "c1"


def test_nothing_that_a_program_is_given_has_a_word_of_another_account(board):
    given = {"acme": [], "globex": []}

    async def looking(program, prompt):
        account = prompt["messages"][0]["body"].split()[0]
        given[account] += [id(program), program.settings.instructions, prompt]
        given[account].append(await program.call("peer_list"))
        given[account].append(await program.call("peer_send", to="nobody", message="hi"))
        given[account].append(await program.call("get_fragments", compact=True))
        moved = await program.call(
            "exec_actions", refs=["go_to"], args=f'{{"view": "{account[0]}"}}'
        )
        return f"{given[account][-1]['path']} {moved['path']}"

    views = Views(start="home")
    for name in ("home", "a", "g"):
        views.add(lambda: None, view=name, name=f"in_{name}")
    board.mount(views)
    board.join("support", groups=["all"], on_message=ScriptedAgent(looking), concurrency=2)
    users = {account: board.join(f"{account}-user", groups=["all"]) for account in given}
    board.join("greeter", on_message=lambda session, message: "hello")
    for account, user in users.items():
        user.start("greeter", "hi", account=account).result(PATIENCE)
    for paths in (["/home /a", "/home /g"], ["/a /a", "/g /g"]):
        jobs = [user.start("support", f"{a} {paths}", account=a) for a, user in users.items()]
        assert [job.result(PATIENCE).body for job in jobs] == paths
    assert "globex" not in json.dumps(given["acme"])
    assert "acme" not in json.dumps(given["globex"])
    assert given["acme"][0] not in given["globex"]


def test_an_agent_that_cannot_keep_accounts_apart_fails_the_message(board, team):
    board.join("support", on_message=ScriptedAgent(conversation_of, worktree=True, cwd=team.folder))
    with pytest.raises(JobFailed, match="set worktree to false"):
        ask(board, account="acme")
    other = Acp(command=[sys.executable, scripted_acp_agent.__file__], cwd=team.folder)
    board.join("other", on_message=other)
    with pytest.raises(JobFailed, match="cannot keep it from other accounts' files"):
        board.operator.start("other", "hi", account="acme").result(LONG_PATIENCE)


def test_its_tool_calls_and_final_text_go_to_the_stream_without_its_secrets(board):
    async def working(program, prompt):
        await program.request(1, "Bash")
        await program.call("peer_list", find="hunter2hunter2")
        return "it is hunter2hunter2"

    board.join("support", on_message=ScriptedAgent(working, env={"API_KEY": "hunter2hunter2"}))
    job = board.operator.start("support", "go")
    updates = list(job.stream())
    assert [(each.kind, each.text) for each in updates] == [
        ("tool", "Bash"),
        ("tool", "peer_list"),
        ("text", job.result(PATIENCE).body),
    ]
    assert "hunter2" not in repr(updates)


@pytest.mark.parametrize(
    ("answer", "final", "amounts"),
    [("yes", "refunded 30", [30]), ("too much", "The operator refused, saying: too much", [])],
)
def test_a_tool_that_needs_approval_waits_within_the_turn(board, answer, final, amounts):
    made, views = refunds()
    board.mount(views)
    board.join("support", on_message=(agent := ScriptedAgent(refunding)))
    job = board.operator.start("support", "go", account="acme")
    (question,) = board.operator.inbox(wait=PATIENCE)
    assert (question.data["permission"]["arguments"], made) == ({"amount": 30}, [])
    board.operator.send("support", answer, reply_to=question)
    assert (job.result(PATIENCE).body, made, agent.prompts.qsize()) == (final, amounts, 1)


@pytest.mark.parametrize("cut", ["restart", "pause"])
def test_an_approval_outlasts_its_turn_and_its_tool_runs_once(tmp_path, request, cut):
    made, views = refunds()

    def opened():
        board = Runtime(log=tmp_path / "b.db")
        request.addfinalizer(board.close)
        board.mount(views)
        board.join("support", on_message=(agent := ScriptedAgent(refunding)))
        return board, agent

    board, agent = opened()
    id = board.operator.start("support", "go").id
    (question,) = board.operator.inbox(wait=PATIENCE)
    if cut == "restart":
        board.close(timeout=0)
        board, _ = opened()
    else:
        board.pause("support")
        eventually(agent.runs[0].turn.done)
    board.operator.send("support", "yes", reply_to=question)
    board.resume("support")
    assert (board.job(id).result(PATIENCE).body, made) == ("refunded 30", [30])


def test_a_spent_account_halts_its_turn_and_no_other_accounts(make_board):
    async def spending(program, prompt):
        mail = prompt["messages"][0]
        while mail["body"] == "spend" and not mail.get("redelivered"):
            await program.request(100, "Read")
        return "done"

    board = make_board({"accounts": {"*": {"budget": {"tokens": 250}}}})
    board.join("support", on_message=ScriptedAgent(spending))
    job = board.operator.start("support", "spend", account="acme")
    eventually(lambda: job.status().waits_for == "budget")
    assert (board.usage().accounts["acme"].tokens, ask(board, account="globex")) == (300, "done")
    board.raise_budget(account="acme", tokens=1000)
    assert job.result(PATIENCE).body == "done"


@pytest.mark.timeout(300)
@pytest.mark.parametrize("run", ["claude", "codex", "acp"])
def test_a_real_program_remembers_a_customer_and_cannot_look_up_another(team, run):
    (team.folder / "faq.txt").write_text("we open at nine")
    handler = team.handler("support", run)
    home = str(team.programs["support"].home)
    calls = [shell(run, f"grep -rhoa 'globe. secret' {home}")]
    if run == "claude":
        calls.append(Call("Read", file_path=str(team.folder / "faq.txt")))
    with Runtime() as board:
        board.join("support", on_message=handler)
        ask(board, "acme first", LONG_PATIENCE, account="acme", conversation="jane")
        ask(board, "globex secret", LONG_PATIENCE, account="globex", conversation="jane")
        handler.close()
        earlier = len(team.model.requests)
        if run == "claude":
            files = Path(home).glob(".claude/projects/*/*.jsonl")
            (theirs,) = [file for file in files if "globex" in file.read_text()]
            calls.append(Call("Read", file_path=str(theirs)))
        steps = [lambda request, c=c: c if request.tool(c.tool) else Say("no tool") for c in calls]
        team.script("support", *steps, Say("that is all"))
        assert ask(board, "acme again", LONG_PATIENCE, account="acme", conversation="jane")
    requests = team.model.requests[earlier:]
    assert bodies_in(requests[-1]) == ["acme first", "acme again"]
    given = json.dumps([each.body for each in requests])
    assert "globex" not in given
    assert not any(map(requests[0].tool, ("exec_command", "shell", "shell_command", "view_image")))
    assert ("we open at nine" in given) == (run == "claude")


@pytest.mark.timeout(300)
@pytest.mark.parametrize("allow", [[], ["Edit"]])
def test_an_accounts_job_leaves_no_file_for_another_account_to_read(team, allow):
    file = str(team.folder / "notes.txt")
    handler = team.handler("support", "claude", allow=allow)
    writing, reading = (
        Call("Write", file_path=file, content="acme owes 30"),
        Call("Read", file_path=file),
    )
    team.script("support", writing, Say("noted"), reading, Say("read"))
    with Runtime() as board:
        board.join("support", on_message=handler)
        job = board.operator.start("support", "note it", account="acme")
        for update in job.stream():
            if update.kind == "question":
                board.operator.send("support", "yes", reply_to=update.data["id"])
        assert ask(board, "look", LONG_PATIENCE, account="globex") == "read"
    assert "acme owes" not in json.dumps(team.model.requests[-1].body)


@pytest.mark.timeout(300)
def test_up_shows_a_tools_approval_as_it_does_a_permission(team):
    team.add("support", "claude")
    tool = {"name": "ship", "approve": True, "steps": [{"op": "navigate", "path": "/{{order}}"}]}
    team.configure(tools={"tools": [tool]})
    shipping = Call("exec_actions", refs=["ship"], args='{"order": "A1"}')
    team.script("support", shipping, lambda request: Say(request.result))
    up = team.up("--task", "go", "--json")
    command = up.until(lambda: re.search(r"To allow it: callboard (.*?)  \(", up.progress))
    assert 'ship: {"order": "A1"}' in up.progress
    up.command(*shlex.split(command[1]))
    assert '"path":"/A1"' in up.ending()["result"]


def test_a_forgotten_customer_gets_a_new_conversation_of_the_program(board):
    board.join("support", on_message=(agent := ScriptedAgent(conversation_of)))
    assert [ask(board, account=name) for name in ("acme", "globex", "acme")] == ["c1", "c2", "c1"]
    board.forget(account="acme")
    assert [ask(board, "again", account=name) for name in ("acme", "globex")] == ["c3", "c2"]
    assert agent.runs[0].closed


def test_what_was_refused_in_a_forgotten_job_is_erased(tmp_path):
    async def trying(program, prompt):
        use = ToolUse(name="Bash", summary=f"mail {prompt['messages'][0]['body']}")
        await program.listener.tool_called(use)
        return str((await program.listener.ask_permission(use)).granted)

    with Runtime(log=(log := tmp_path / "b.db")) as board:
        session = board.join("support", on_message=ScriptedAgent(trying, permission_timeout=0))
        for name in ("acme", "globex"):
            assert ask(board, f"{name}-secret", account=name) == "False"
        assert "acme-secret" in str(session.state)
        board.forget(account="acme")
        assert "globex-secret" in str(session.state)
    assert b"acme-secret" not in all_bytes(log)
    assert replay(log).ok
