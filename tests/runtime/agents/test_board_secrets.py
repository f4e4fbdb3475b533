"""An agent program is given nothing with which it could open its board's database."""

import json
import sys

from databases import PASSWORD
from hosting import eventually

from callboard import Runtime
from callboard.agents import ClaudeCode
from callboard.agents.claude.driver import ClaudeDriver
from callboard.agents.driver import ProgramUnavailable
from callboard.agents.secret_variables import less_board_secrets
from callboard.core.log.location import location_of


def test_only_the_variables_that_open_the_board_are_left_out():
    log = location_of("postgresql://postgres:post%67res@db/app")
    kept = {
        "USER": "postgres",
        "PATH": "/usr/lib/postgresql/bin",
        "ANTHROPIC_API_KEY": "sk-1",
        "OTHER_URL": "postgresql://u:another@db/app",
        "OWN_URL": "postgresql://postgres:postgres@db/app",
    }
    gone = {
        "DATABASE_URL": "postgresql://postgres:post%67res@db/app",
        "CONNECTION": "host=db password=postgres",
        "DB_PASSWORD": "postgres",
        "PGPASSWORD": "second",
        "CALLBOARD_LOG": "postgresql://db/app",
        "CALLBOARD_OPERATOR_TOKEN": "cb_1",
    }
    assert less_board_secrets(kept | gone, log, ["OWN_URL"]) == kept


def test_a_url_without_its_passwords_keeps_its_other_options():
    log = location_of(
        "postgres://app:one@db:5/x?password=two&sslmode=require&sslpassword=3&schema=b"
    )
    assert log.passwords == {"one", "two", "3"}
    assert log.without_passwords() == "postgresql://app@db:5/x?sslmode=require&schema=b"
    assert location_of("postgresql://db:5/x").without_passwords() == "postgresql://db:5/x"


def test_a_program_is_started_without_them(tmp_path, postgres, monkeypatch):
    url = postgres.url(postgres.new_schema())
    monkeypatch.setenv("DATABASE_URL", url)
    monkeypatch.setenv("CALLBOARD_URL", "http://127.0.0.1")
    given = []

    async def start(driver, *_):
        given.append(driver._settings.env)
        raise ProgramUnavailable("it was only to be looked at")

    monkeypatch.setattr(ClaudeDriver, "start", start)
    with Runtime(log=url) as board:
        board.join("coder", on_message=ClaudeCode(cwd=tmp_path, command=[sys.executable]))
        board.operator.send("coder", "hello")
        eventually(lambda: given)
    assert "CALLBOARD_URL" in given[0]
    assert PASSWORD not in json.dumps(given)
