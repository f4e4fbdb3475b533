import pytest

from callboard.agents.secret_variables import secret_variables, secrets_in

SECRET = {
    "ANTHROPIC_API_KEY": "dummy-0123",
    "PGPASSWORD": "hunter2",
    "MYSQL_PWD": "a-b-c-d-e",
    "npm_config__authToken": "0123456789",
    "DATABASE_URL": "postgres://app:p%40ssw0rd@db/app",
    "CALLBOARD_CLUSTER": "nats://0123456789abcdefghijkl@host:4222",
    "STORAGE": "Server=db;Password=t0p-s3cret;",
    "MINE": "cb_" + "x1" * 21,
    "DEPLOY": "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXk\n",
}
HARMLESS = {
    "PWD": "/srv/tokens",
    "PATH": "/opt/secret:/usr/bin",
    "GIT_AUTHOR_NAME": "Pat Keyes",
    "TOKENIZERS_PARALLELISM": "false",
    "MAX_THINKING_TOKENS": "10000000",
    "HTTP_PROXY": "http://proxy:3128",
    "ORIGIN": "ssh://git@host/project",
    "GIT_CONFIG_KEY_0": "user.name",
}


def test_secrets_are_known_by_name_or_by_value():
    env = SECRET | HARMLESS | {"SSH_AUTH_SOCK": "/run/agent"}
    assert secret_variables(env, own=["PGPASSWORD"]) == sorted(
        {*SECRET, "SSH_AUTH_SOCK"} - {"PGPASSWORD"}
    )


@pytest.mark.parametrize("name", SECRET)
def test_an_inherited_secret_is_shown_as_its_name(name):
    assert secrets_in(SECRET).hide(f"<{SECRET[name]}>") == f"<${name}>"


def test_a_password_is_hidden_without_its_url():
    assert secrets_in(SECRET).hide("bad password p@ssw0rd") == "bad password $DATABASE_URL"


def test_harmless_values_leave_ordinary_text_alone(tmp_path):
    own = {"DEBUG": "true", "MODE": "production", "PORT": "8080", "API_KEY": "test"}
    own |= {"CACHE": str(tmp_path), "LICENCE": "q8Zr-77aa-plm3"}
    text = f"It is true that pytest passes in production, on 8080, in {tmp_path}, by Pat Keyes: "
    assert secrets_in(own | HARMLESS, own).hide(text + own["LICENCE"]) == text + "$LICENCE"
