"""Teams of the pinned programs under `callboard up`, with a scripted model."""

import contextlib
import json

import psutil
import pytest
from model_api import Call, Say
from real_teams import STAR, bodies_in, concluding, filling_context, is_running, new_file, shell
from repositories import git

import callboard
from callboard import events
from callboard.agents.driver import TOKEN_VARIABLE

pytestmark = pytest.mark.timeout(300)

COMMIT = "git -c user.name=a -c user.email=a@example.com commit -qm work"


def test_a_star_merges_two_worktrees_and_is_charged_what_the_model_served(team):
    team.add("lead", "claude", groups=["team"])
    team.add("api", "claude", groups=["team"], worktree=True, allow=["Edit", "Bash(git *)"])
    team.add("db", "codex", groups=["team"], worktree=True, allow=["Edit", "Bash(git *)"])
    team.specs["db"]["model"] = "gpt-5"
    team.configure(groups=STAR)
    team.script(
        "lead",
        Call("peer_send", to="#team", message="add your part"),
        then=concluding("api is done", "db is done"),
    )
    team.script(
        "api",
        Call("Agent", description="look", prompt="look", subagent_type="general-purpose"),
        Say("the subagent's findings"),
        filling_context(new_file("claude", "api.py")),
        Say("<summary>api.py is written</summary>"),
        shell("claude", f"git add api.py && {COMMIT}"),
        Say("api is done"),
    )
    team.script(
        "db",
        filling_context(new_file("codex", "db.sql")),
        Say("db.sql is written"),
        Say("db is done"),
    )
    up = team.up("--task", "add rate limiting", "--budget", "50", "--json")
    ending = up.ending()

    assert (ending["state"], ending["result"]) == ("done", "api is done and db is done")
    [opened] = team.events(events.BranchOpened)
    assert git(team.folder, "show", f"{opened.name}:api.py") == "new"
    assert git(team.folder, "show", f"{opened.name}:db.sql") == "new"
    assert not {"api.py", "db.sql"} & {path.name for path in team.folder.iterdir()}

    assert "the subagent's findings" in team.model.requests_of("api")[2].result
    assert [len(team.notes(alias, "compaction")) for alias in ("api", "db")] == [1, 1]
    served = {alias: team.model.tokens(alias) for alias in team.specs}
    assert {alias: team.charged(alias) for alias in team.specs} == served
    assert ending["tokens"] == sum(served.values())
    assert all(each.cost > 0 for each in team.events(events.Charged))

    assert callboard.replay(team.log).ok
    shown = up.command("log", team.log)
    assert all(text in shown for text in ("api.py", "db.sql", "api is done and db is done"))
    assert not team.processes()


def test_a_lead_briefs_two_workers_and_concludes_in_seven_requests(team):
    for alias, run in (("lead", "claude"), ("api", "claude"), ("db", "codex")):
        team.add(alias, run, groups=["team"])
        team.script(alias, Say(f"{alias} is done"))
    team.configure(groups=STAR)
    team.script(
        "lead",
        Call("peer_send", to="api", message="do the API"),
        Call("peer_send", to="db", message="do the schema"),
        then=concluding("api is done", "db is done"),
    )
    assert team.up("--task", "go", "--json").ending()["result"] == "api is done and db is done"
    assert len(team.model.requests) <= 7


def test_an_acp_agent_completes_a_turn_with_the_boards_tools(team):
    def script(request):
        if not request.tool("peer_list"):  # it asks for the conversation's title
            return Say("a title")
        return Say(request.result) if request.result else Call("peer_list")

    team.add("docs", "acp", role="writes the manual")
    team.add("unused", "claude", role="has no mail")
    team.configure()
    team.script("docs", then=script)
    ending = team.up("--task", "who is here?", "--to", "docs", "--json").ending()
    assert (ending["state"], "has no mail" in ending["result"]) == ("done", True)
    turn = [each for each in team.model.requests if each.tool("peer_list")]
    assert (len(turn), bodies_in(turn[0])) == (2, ["who is here?"])
    assert ending["tokens"] == sum(each.tokens for each in turn)
    assert not team.notes("unused", "program")
    assert not team.processes()


def test_every_kind_of_agent_shares_one_board_and_no_token_is_in_arguments(team):
    (team.folder / "checks.py").write_text(
        "def lint(session, message):\n    return f'{message.body} is clean'\n"
    )
    team.add("lead", "claude", groups=["team"])
    team.add("db", "codex", groups=["team"])
    team.specs["lint"] = {"run": "python", "handler": "checks:lint", "groups": ["team"]}
    team.configure(groups=STAR)
    answers = ("api.py is clean", "done", "it reads well")
    team.script("lead", Call("peer_send", to="#team", message="api.py"), then=concluding(*answers))
    up = team.up()
    up.await_text("Running")
    person = up.token("ann", "team")
    assert {peer["alias"] for peer in up.call(person, "peer_list")["peers"]} == set(team.specs)
    up.command("start", "lead", "review api.py")

    up.await_text("lead -> #team")
    page = up.call(person, "peer_inbox")
    [brief] = page["messages"]
    assert (brief["from"], brief["body"]) == ("lead", "api.py")
    up.call(person, "peer_send", to="lead", message="it reads well", reply_to=brief["id"])
    while not team.events(events.JobEnded):  # the job waits for her to read the lead's answer
        page = up.call(person, "peer_inbox", ack=page["cursor"], wait=1)
    [ended] = team.events(events.JobEnded)
    assert ended.state == "done"
    assert " and ".join(answers) in [each.message.body for each in team.events(events.Sent)]

    family, tokens, arguments = up.family(), set(), []
    for process in family:
        with contextlib.suppress(psutil.Error):
            arguments += process.cmdline()
            tokens.add(process.environ().get(TOKEN_VARIABLE))
    tokens -= {None, ""}
    assert len(tokens) == 2
    requests = json.dumps([each.body for each in team.model.requests])
    elsewhere = " ".join([*arguments, up.progress, up.command("log", team.log, "--json"), requests])
    assert not any(token in elsewhere for token in tokens)

    up.command("down")
    up.ending()
    assert not any(map(is_running, family))
    assert callboard.replay(team.log).ok
