"""Whatever takes a log takes a URL, and nothing shows its password."""

import re
import traceback
from pathlib import Path

import pytest
import typer.main
from databases import PASSWORD, free_port
from hosting import echo
from recordings import HOUR, START, cli, write_lines
from replaying import recording

import callboard
from callboard import BadArgument, CallboardError, Runtime
from callboard.cli import _app, _commands_for
from callboard.core.log.location import location_of
from callboard.testing import rerun

COMMANDS = typer.main.get_command(_app(_commands_for([]))).commands
HANDLER = "db=hosting:echo"
READERS = [
    "log LOG -v",
    "log LOG --json",
    "usage LOG --by job",
    "replay LOG",
    "replay LOG --config mesh --json",
    "audit LOG --json",
    "report LOG --config mesh",
    "export LOG",
    "extract LOG --job JOB",
    f"rerun LOG --handler {HANDLER}",
    f"prune LOG --before {START + HOUR} --dry-run",
    "held --log LOG",
    "dead --log LOG",
    *(
        f"{name} LOG"
        for name, command in COMMANDS.items()
        if command.callback.__module__.endswith(".operations")
        and any(each.name == "log" for each in command.params)
    ),
]
LOGIN = f"app:{PASSWORD}"
MALFORMED = [
    f"postgresql://{LOGIN}/app",
    f"postgresql://app:x@{PASSWORD}@127.0.0.1/app",
    f"postgresql://app:x/{PASSWORD}@127.0.0.1/app",
    f"postgresql://app:x?{PASSWORD}@127.0.0.1/app",
    f"postgresql://app:x@{PASSWORD}?y@127.0.0.1/app",
    f"postgresql://{LOGIN}%@127.0.0.1/app",
    f"postgresql://app%3A{PASSWORD}@127.0.0.1/app",
    f"postgresql://127.0.0.1:{LOGIN}/app",
    f"postgresql://127.0.0.1/app&password={PASSWORD}",
    f"postgresql://127.0.0.1/app?user=app;password={PASSWORD}",
    f"postgresql://{LOGIN}@127.0.0.1/app?schema=No",
    f"postgresql:/{LOGIN}@127.0.0.1/app",
    f"postgresql//{LOGIN}@127.0.0.1/app",
    f"postgresql:{LOGIN}@127.0.0.1/app",
    f"mysql://{LOGIN}@127.0.0.1/app",
    f"jdbc:postgresql://127.0.0.1/app?password={PASSWORD}",
    f'"postgresql://{LOGIN}@127.0.0.1/app"',
    f"DATABASE_URL=postgresql://{LOGIN}@127.0.0.1/app",
    f"{LOGIN}@127.0.0.1/app",
    f"//{LOGIN}@127.0.0.1/app",
    f"host=127.0.0.1 user=app password={PASSWORD}",
]
CALLS = [
    lambda log: Runtime(log=log),
    lambda log: list(callboard.read_log(log)),
    callboard.replay,
    callboard.audit,
    lambda log: rerun(log, {"db": print}),
]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CALLBOARD_HOME", str(tmp_path / "home"))


def run(line, log, job="m1"):
    return cli(*({"LOG": log, "JOB": job}.get(word, word) for word in line.split()))


def assert_hidden(text):
    """Its start counts, since an error may cut what it quotes."""
    assert PASSWORD[:4] not in text


def record(log):
    with recording(log, db=echo) as team:
        team.board.join("shy", inbound="hold")
        team.lead.send("shy", "knock")
        job = team.lead.start("db", "count")
        job.result()
    return job.id


@pytest.fixture(scope="module")
def recorded(postgres, tmp_path_factory):
    """The same log in both stores."""
    file, url = tmp_path_factory.mktemp("log") / "team.db", postgres.url(postgres.new_schema())
    job = record(file)
    assert cli("copy", file, url).code == 0
    return file, url, job


def test_no_command_that_takes_a_log_is_left_out():
    takers = {
        name
        for name, command in COMMANDS.items()
        if any(each.name in ("log", "logs") for each in command.params)
    }
    tested_apart = {"copy", "forget", "run", "serve", "mcp", "codex-mcp", "up", "token"}
    assert takers - tested_apart == {line.split()[0] for line in READERS}


@pytest.mark.parametrize("line", READERS)
def test_a_command_gives_for_a_url_what_it_gives_for_a_file(recorded, line):
    file, url, job = recorded

    def output_for(log):
        ran = run(line, log, job)
        assert ran.code == 0, ran.err
        page = Path("report.html").read_text("utf-8") if line.startswith("report") else ""
        assert_hidden(ran.out + ran.err + page)
        name = str(location_of(log))
        return (page or ran.out + ran.err).replace(name, "LOG").replace(Path(name).name, "LOG")

    assert output_for(url) == output_for(file)


def test_python_gives_for_a_url_what_it_gives_for_a_file(recorded):
    file, url, _ = recorded
    assert list(callboard.read_log(url)) == list(callboard.read_log(file))
    assert callboard.replay(url) == callboard.replay(file)
    assert callboard.audit(url).turns == callboard.audit(file).turns > 0
    assert (result := rerun(url, {"db": echo})).ok
    assert result.calls == 1


def test_a_password_in_an_option_is_used_and_not_shown(postgres, recorded):
    url = f"{recorded[1].replace(LOGIN, 'app')}&password={PASSWORD}"
    ran = cli("log", url, "--json")
    assert ran.objects
    assert_hidden(ran.out + ran.err)


def test_a_scenario_is_recorded_in_a_new_log(postgres, tmp_path):
    scenario = {
        "sessions": {"a": {}, "b": {}},
        "steps": [{"send": {"from": "a", "to": "b", "body": "hi"}}],
    }
    file, url = write_lines(tmp_path / "hi.yaml", scenario), postgres.url(postgres.new_schema())
    assert (ran := cli("run", file, "--log", url)).code == 0, ran.err
    assert cli("usage", url, "--json").json["sends"] == 1
    assert "already has a log" in cli("run", file, "--log", url).err


@pytest.mark.parametrize("url", MALFORMED)
def test_a_malformed_url_is_refused_and_not_quoted(url, tmp_path):
    with pytest.raises(BadArgument):  # so nothing below connects
        location_of(url)
    for line in [*READERS, "copy team.db LOG"]:
        ran = run(line, url)
        assert ran.code == 2
        assert re.search("URL|cannot be at", ran.err), line
        assert_hidden(ran.out + ran.err)
    for call in CALLS:
        with pytest.raises(BadArgument) as raised:
            call(url)
        assert_hidden("".join(traceback.format_exception(raised.value)))
    ran = cli("export", "team.db", url)
    assert "unexpected extra argument" in ran.err
    assert_hidden(ran.err)
    assert not list(tmp_path.iterdir())


def test_a_url_in_another_type_or_place_is_not_quoted():
    url = f"postgresql://{LOGIN}@127.0.0.1:{free_port()}/app"
    wrong = [(call, log) for call in CALLS for log in (url.encode(), [url], Path(url))]
    for call, log in [*wrong, (Runtime, url)]:
        with pytest.raises(CallboardError, match="URL") as raised:
            call(log)
        assert_hidden("".join(traceback.format_exception(raised.value)))


def test_a_file_may_have_a_name_like_a_login():
    Runtime(log="./run:1@a.db").close()
    assert cli("replay", "run:1@a.db").code == 0


@pytest.mark.parametrize("name", COMMANDS)
def test_a_usage_error_shows_no_password(name):
    url, takes = f"postgresql://{LOGIN}@127.0.0.1:{free_port()}/app", COMMANDS[name].params
    arguments = [each for each in takes if each.param_type_name == "argument"]
    lines = [[url], [name, f"--nope={url}"], [name, f"--{url}"], [f"--log={url}", name]]
    if all(each.nargs == 1 for each in arguments):
        lines.append([name, *[url] * (len(arguments) + 1)])
    for words in lines:
        ran = cli(*words)
        assert ran.code == 2
        assert "Error" in ran.err
        assert_hidden(ran.out + ran.err)


@pytest.mark.parametrize("line", READERS)
def test_a_url_as_the_value_of_any_option_shows_no_password(line, tmp_path):
    job, url = record(tmp_path / "team.db"), f"postgresql://{LOGIN}@127.0.0.1:{free_port()}/app"
    for each in COMMANDS[line.split()[0]].params:
        if each.param_type_name == "option" and not each.is_flag:
            ran = run(f"{line} {each.opts[0]} {url}", "team.db", job)
            assert_hidden(ran.out + ran.err)


@pytest.mark.parametrize("line", ["run LOG", "check LOG", "check LOG --json"])
def test_a_url_in_place_of_another_file_shows_no_password(line):
    ran = run(line, f"postgresql://{LOGIN}@127.0.0.1:{free_port()}/app")
    assert ran.code
    assert_hidden(ran.out + ran.err)


def test_forget_works_beside_a_running_board_and_shows_no_password(postgres):
    with Runtime(log=(url := postgres.url(postgres.new_schema()))) as board:
        board.join("db", on_message=echo)
        (job := board.operator.start("db", "count")).result()
        done, missing = (cli("forget", url, "--job", id) for id in (job.id, "m999"))
    assert (done.out, missing.code) == ("Forgot 1 job.\n", 2)
    assert_hidden(missing.err)
