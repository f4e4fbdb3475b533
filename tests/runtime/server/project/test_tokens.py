import stat
import subprocess
import sys

import pytest

from callboard import BadArgument
from callboard.server.project.home import AlreadyServing, Home, HomeError, ServerInfo
from callboard.server.project.tokens import Kind, TokenRefused, TokenStore


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.delenv("CALLBOARD_HOME", raising=False)
    return Home(tmp_path / ".callboard")


def reason(store, secret):
    with pytest.raises(TokenRefused) as refusal:
        store.check(secret)
    return refusal.value.reason


def test_no_secret_is_on_disk_and_only_the_owner_can_look(home):
    secret = TokenStore(home).issue(" API ", groups=["#Backend"])
    token = TokenStore(home).check(secret)
    assert (token.alias, token.groups) == ("api", ("backend",))
    assert not any(secret[3:] in path.read_text() for path in home.path.iterdir())
    assert stat.S_IMODE(home.path.stat().st_mode) == 0o700
    assert (home.path / ".gitignore").read_text() == "*\n"


def test_a_revocation_reaches_another_store_at_once(home):
    server, command = TokenStore(home), TokenStore(home)
    first, second, other = command.issue("api"), command.issue("api"), command.issue("db")
    command.revoke(server.check(first).id)
    assert reason(server, first) == "revoked"
    assert server.check(second).alias == "api"
    command.revoke("API")
    assert reason(server, second) == "revoked"
    assert server.check(other).alias == "db"


def test_an_attachment_locks_out_only_its_own_aliass_earlier_attachment(home):
    store = TokenStore(home)
    first = store.issue("api", Kind.ATTACHMENT)
    others = [store.issue("api"), store.issue("db", Kind.ATTACHMENT)]
    second = store.issue("api", Kind.ATTACHMENT)
    assert reason(store, first) == "replaced"
    assert [store.check(secret).alias for secret in (*others, second)] == ["api", "db", "api"]


def test_a_temporary_token_ends_with_its_time_or_its_block(home, clock):
    store = TokenStore(home, clock)
    with store.temporary("operator", Kind.OPERATOR, seconds=5) as secret:
        assert store.check(secret).kind is Kind.OPERATOR
        clock.advance(5)
        assert reason(store, secret) == "expired"
    assert store.current() == {}


@pytest.mark.parametrize("alias", ["operator", "Operator", "callboard", "a b", ""])
def test_an_agents_token_cannot_have_a_reserved_or_malformed_alias(home, alias):
    with pytest.raises(BadArgument):
        TokenStore(home).issue(alias)
    assert not home.path.exists()


def test_processes_that_issue_at_once_lose_no_token(home):
    code = (
        "import sys; from callboard.server.project import home, tokens\n"
        "store = tokens.TokenStore(home.Home.find(sys.argv[1]))\n"
        "for _ in range(15): store.issue('api')"
    )
    writers = [subprocess.Popen([sys.executable, "-c", code, home.path]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert len(TokenStore(home).live()) == 45


def test_a_damaged_store_is_named_and_not_overwritten(home):
    home.create().tokens.write_text("{")
    with pytest.raises(HomeError, match=r"tokens\.json is damaged"):
        TokenStore(home).issue("api")
    assert home.tokens.read_text() == "{"


def test_the_folder_is_the_given_one_then_the_environments_then_the_nearest(home, monkeypatch):
    (below := home.create().path.parent / "src" / "deep").mkdir(parents=True)
    monkeypatch.chdir(below)
    assert Home.find() == home
    monkeypatch.setenv("CALLBOARD_HOME", "named")
    assert Home.find().path == below / "named"
    assert Home.find("given").path == below / "given"


def test_a_folder_with_other_files_is_left_as_it_is_and_refused_if_others_can_write(tmp_path):
    (tmp_path / "notes.txt").touch()
    Home(tmp_path).create()
    assert not (tmp_path / ".gitignore").exists()
    tmp_path.chmod(0o777)
    with pytest.raises(HomeError, match="others can write"):
        Home(tmp_path).create()


def test_a_server_runs_only_while_it_announces_itself_and_is_remembered_after(home):
    info = ServerInfo(url="http://127.0.0.1:1", pid=1, config=None, log="x", cwd=".")
    with home.claimed(), home.announcing(info):
        assert home.running_server() == info
        with pytest.raises(AlreadyServing, match=r"127\.0\.0\.1:1"), home.claimed():
            pass
    assert (home.running_server(), home.last_server()) == (None, info)
