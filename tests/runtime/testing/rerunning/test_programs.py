"""A rerun of a team that has an agent program. Each start of a program leaves a file."""

import asyncio
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
import scripted_acp_agent
from hosting import PATIENCE
from recordings import cli

from callboard import BadArgument, Runtime
from callboard.agents import Acp, ClaudeCode, Codex
from callboard.testing import rerun, run_scenario

pytestmark = pytest.mark.integration

PROGRAM = ["sh", "-c", "touch started"]
TASK = '["say", "fixed"]'
WAY_OUT = "leave coder out of the handlers"


def lead(session, message):
    return f"coder says {session.ask('coder', message.body).body}"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    coder = Acp(command=[sys.executable, scripted_acp_agent.__file__], cwd=folder)
    with Runtime(log=folder / "team.db") as board:
        board.join("lead", on_message=lead)
        board.join("coder", on_message=coder)
        board.operator.start("lead", TASK).result(PATIENCE)
    coder.close()
    return folder / "team.db"


@pytest.fixture(autouse=True)
def no_program_starts(recorded, tmp_path, monkeypatch):
    shutil.copy(recorded, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("crew", None)
    assert not Path("started").exists()


def in_a_function(agent, session, message):
    return agent(session, message)


def caught(agent, session, message):
    with suppress(Exception):
        return agent(session, message)
    return "fixed"


def checked_first(agent, session, message):
    agent.check()
    return agent(session, message)


def on_a_thread(agent, session, message):
    with ThreadPoolExecutor() as pool:
        return pool.submit(agent, session, message).result()


async def awaited(agent, session, message):
    return await asyncio.to_thread(agent, session, message)


def on_its_own_board(agent, session, message):
    with Runtime() as board:
        board.join("inner", on_message=agent)
        return board.operator.ask("inner", message.body).body


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, Acp])
def test_a_programs_handler_is_refused_with_the_way_out(kind):
    with pytest.raises(BadArgument, match=f"would run {kind.__name__}.*{WAY_OUT}"):
        rerun("team.db", {"lead": lead, "coder": kind(command=PROGRAM)})


@pytest.mark.parametrize(
    "wrapper", [in_a_function, caught, checked_first, on_a_thread, awaited, on_its_own_board]
)
def test_it_is_refused_however_it_is_wrapped(wrapper):
    with pytest.raises(BadArgument, match=WAY_OUT):
        rerun("team.db", {"coder": partial(wrapper, Acp(command=PROGRAM))})


def test_a_program_that_is_left_out_is_played_from_the_log():
    result = rerun("team.db", {"lead": lead})
    assert (result.ok, result.answer.body) == (True, "coder says fixed")


def test_a_note_does_not_ask_for_a_programs_handler():
    def asks_more(session, message):
        lead(session, message)
        session.ask("coder", "and the docs?")

    (note,) = rerun("team.db", {"lead": asks_more}).notes
    assert "no answer of coder to this: it is a program" in note


def test_a_board_runs_programs_after_a_rerun_was_refused():
    coder = Acp(command=[sys.executable, scripted_acp_agent.__file__])
    with pytest.raises(BadArgument, match=WAY_OUT):
        rerun("team.db", {"coder": coder})
    with Runtime() as board:
        board.join("coder", on_message=coder)
        assert board.operator.start("coder", TASK).result(PATIENCE).body == "fixed"
    coder.close()


def write_crew(last_lines):
    Path("crew.py").write_text(
        "from callboard import Runtime\n"
        "from callboard.agents import Acp\n"
        f"coder = Acp(command={PROGRAM})\n"
        "def lead(session, message):\n"
        "    return 'coder says ' + session.ask('coder', message.body).body\n"
        f"{last_lines}\n"
    )


def test_the_command_starts_no_program_of_a_module_or_a_team_file():
    write_crew("coder.check()")
    Path("team.yaml").write_text(f"agents: {{coder: {{run: acp, command: {PROGRAM}}}}}")
    words = "rerun", "team.db", "--config=team.yaml", "--handler=lead=crew:lead"
    assert cli(*words).code == 0
    refused = cli(*words, "--handler=coder=crew:coder")
    assert (refused.code, WAY_OUT in refused.err) == (2, True)


def test_the_command_refuses_a_module_that_runs_its_team_as_it_is_imported():
    write_crew(
        "with Runtime() as board:\n"
        "    board.join('coder', on_message=coder)\n"
        "    board.operator.ask('coder', 'fix it')"
    )
    refused = cli("rerun", "team.db", "--handler=lead=crew:lead")
    assert refused.code == 2
    assert refused.err.startswith("importing the handlers would run Acp")


def test_an_extracted_scenario_scripts_the_programs_turns():
    assert cli("extract", "team.db", "--job=m4", "-o", "job.yaml").code == 0
    result = run_scenario("job.yaml")
    assert (result.ok, result.heard["lead"][-1].body) == (True, "fixed")
