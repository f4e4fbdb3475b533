"""Each thing that can be wrong with a database gives an error that names the fix."""

import traceback

import pytest
from databases import PASSWORD, free_port, pgbouncer
from hosting import PATIENCE, echo, eventually, run_program
from recordings import HOUR, START, cli, record_team

from callboard import LogError, Runtime, read_log, replay
from callboard.core.log.codec import FORMAT


@pytest.fixture
def schema(postgres):
    return postgres.new_schema()


@pytest.fixture
def guest(postgres, schema):
    """A role that has been granted nothing, and its URL."""
    postgres.sql(f"CREATE ROLE guest_{schema} LOGIN PASSWORD '{PASSWORD}'")
    return f"guest_{schema}", postgres.url(schema, login=f"guest_{schema}:{PASSWORD}")


def error_of(call, *args, **options):
    with pytest.raises(LogError) as raised:
        call(*args, **options)
    assert PASSWORD not in "".join(traceback.format_exception(raised.value))
    return str(raised.value)


def assert_refused(url, fix):
    """To a runtime, to a reader and to a command."""
    assert fix in error_of(Runtime, log=url)
    assert fix in error_of(replay, url)
    ran = cli("usage", url)
    assert (ran.code, fix in ran.err, PASSWORD in ran.err) == (2, True, False)


LOGIN = "Check the user and the password"
WRONG = {
    "port": (lambda pg: pg.url(port=free_port()), "Check the host and the port"),
    "host": (lambda pg: f"{pg.url()}?host={pg.folder}", "Check the host and the port"),
    "host's name": (lambda pg: pg.url().replace("127.0.0.1", "a..b"), "Check the host"),
    "database": (lambda pg: pg.url(database="passwords"), "CREATE DATABASE"),
    "user": (lambda pg: pg.url(login=f"nobody:{PASSWORD}"), LOGIN),
    "password": (lambda pg: pg.url(login=f"app:{PASSWORD}x"), LOGIN),
    "no password": (lambda pg: f"{pg.url(login='app')}?passfile={pg.folder}/none", LOGIN),
    "password's bytes": (lambda pg: pg.url(login=f"app:{PASSWORD}%ff"), "in UTF-8"),
    "option": (lambda pg: f"{pg.url()}?pasword={PASSWORD}", "only libpq's options"),
    "option's value": (lambda pg: f"{pg.url()}?sslmode=yes", "Correct that option"),
    "option's number": (lambda pg: f"{pg.url()}?connect_timeout=soon", "Correct that option"),
    "no TLS": (lambda pg: f"{pg.url()}?sslmode=require", "Correct that option"),
}


@pytest.mark.parametrize(("url", "fix"), WRONG.values(), ids=WRONG)
def test_a_wrong_url(postgres, monkeypatch, url, fix):
    monkeypatch.delenv("PGPASSWORD", raising=False)
    assert_refused(url(postgres), fix)


def test_a_reader_creates_no_schema(postgres, schema):
    assert "?schema=NAME" in error_of(replay, postgres.url(schema))
    assert cli("prune", postgres.url(schema), "--before", "now").code == 2
    assert postgres.sql("SELECT 1 FROM pg_namespace WHERE nspname = %s", schema) == []


def test_a_schema_with_another_programs_table(postgres, schema):
    postgres.sql(f"CREATE SCHEMA {schema}; CREATE TABLE {schema}.calls (id integer)")
    assert "a schema of its own" in error_of(Runtime, log=postgres.url(schema))


def test_a_user_who_may_not_create_the_schema_is_told_a_statement_that_works(
    postgres, schema, guest
):
    role, url = guest
    assert f"CREATE SCHEMA {schema} AUTHORIZATION the_user" in error_of(Runtime, log=url)
    postgres.sql(f"CREATE SCHEMA {schema} AUTHORIZATION {role}")
    assert record_team(url).cost == 40
    assert cli("prune", url, "--before", START + HOUR, "--json").json["dropped"]


def test_a_user_who_may_not_connect(postgres, schema, guest):
    postgres.sql(f"CREATE DATABASE {schema}")
    postgres.sql(f"REVOKE CONNECT ON DATABASE {schema} FROM PUBLIC")
    assert_refused(guest[1].replace("/postgres?", f"/{schema}?"), "Grant this user CONNECT")


def test_a_read_only_role_reads_a_live_log_and_changes_nothing(postgres, schema, guest):
    (role, url), owners = guest, postgres.url(schema)
    record_team(owners)
    for grant in ("USAGE ON SCHEMA", "SELECT ON ALL TABLES IN SCHEMA"):
        assert_refused(url, "USAGE on the schema and SELECT on its tables")
        postgres.sql(f"GRANT {grant} {schema} TO {role}")
    events = list(read_log(owners))
    assert "must own the schema" in error_of(Runtime, log=url)
    assert "must own the schema" in cli("prune", url, "--before", START + HOUR).err
    postgres.sql(f"ALTER ROLE {role} SET default_transaction_read_only = on")
    assert list(read_log(url)) == events
    with Runtime(log=owners):
        assert replay(url).ok
        assert cli("usage", url, "--json").json["cost"] == 40
        assert cli("held", "--log", url, "--json").code == 0


def test_a_newer_format(postgres, schema):
    record_team(postgres.url(schema))
    postgres.sql(f"UPDATE {schema}.callboard SET format = {FORMAT + 1}")
    assert_refused(postgres.url(schema), "upgrade callboard")


def test_a_database_that_is_not_in_utf_8(postgres, schema):
    postgres.sql(f"CREATE DATABASE {schema} ENCODING 'LATIN1' TEMPLATE template0")
    assert_refused(postgres.url(database=schema), "ENCODING 'UTF8'")


def test_psycopg_is_missing(postgres):
    done = run_program(f"""
        import sys
        sys.modules["psycopg"] = None
        from callboard import LogError, Runtime
        from callboard.cli import main

        try:
            Runtime(log={postgres.url()!r})
        except LogError as error:
            print(error)
        main(["log", {postgres.url()!r}])
    """)
    assert (done.returncode, done.stdout) == (2, done.stderr)
    assert "install callboard's `postgres` extra" in done.stdout


def test_pgbouncer_in_transaction_mode(postgres, schema):
    with pgbouncer(postgres, "transaction") as port:
        assert_refused(postgres.url(schema, port=port), "a pool in session mode")


def test_pgbouncer_in_session_mode_carries_calls_a_take_over_and_a_prune(postgres, schema):
    with pgbouncer(postgres, "session") as port:
        url = postgres.url(schema, port=port)
        with Runtime(log=url) as first:
            first.join("db", on_message=echo)
            with Runtime(log=url) as second:
                api = second.join("api")
                assert api.start("db", "one").result(PATIENCE).body == "re: one"
                assert not second.active
                second.join("db", on_message=echo)
                first.close()
                eventually(lambda: second.active)
                assert api.start("db", "two").result(PATIENCE).body == "re: two"
        assert replay(url).ok
        assert cli("prune", url, "--before", "2100-01-01", "--json").json["kept"] == 0
        assert_refused(postgres.url(port=port, database="typo"), "correct its name")
        assert_refused(postgres.url(port=port, login=f"app:{PASSWORD}x"), LOGIN)
