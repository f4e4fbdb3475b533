import pytest
from recordings import cli, write_lines

import callboard
from callboard.core.base.clock import ManualClock


@pytest.fixture
def log(tmp_path):
    """One task that costs 6, and two copies of it that cost 1 each."""
    clock = ManualClock()
    with callboard.Runtime(log=tmp_path / "team.db", clock=clock) as board:
        lead, api = board.join("lead"), board.join("api")
        for cost in (6, 1, 1):
            sent = lead.send("api", "Add the orders endpoint.\x1b[2J")
            api.charge(100 * cost, cost, message=sent.id)
            api.ack(*api.inbox())
            clock.advance(100)
    return tmp_path / "team.db"


def test_json_has_each_finding_with_its_share_and_a_checked_config(log):
    result = cli("audit", log, "--json").json
    [finding] = result["findings"]
    figures = [finding[key] for key in ("kind", "aliases", "turns", "tokens", "share")]
    assert figures == ["repeat", ["lead", "api"], 2, 200, 0.25]
    assert len(finding["messages"]) == 2
    assert finding["config"] == {"limits": {"duplicate_seconds": 240}}
    assert [(pair["aliases"], pair["turns"]) for pair in result["pairs"]] == [(["api", "lead"], 3)]
    assert result == callboard.audit(log).to_json()


def test_the_what_if_of_a_suggested_config_says_what_the_audit_said(log, tmp_path):
    [finding] = cli("audit", log, "--json").json["findings"]
    config = write_lines(tmp_path / "suggested.yaml", finding["config"])
    what_if = cli("replay", log, "--config", config, "--json").json["what_if"]
    assert what_if["verdict"] == "saves"
    assert finding["advice"].endswith(what_if["summary"])


def test_no_what_if_suggests_no_config(log):
    assert cli("audit", log, "--no-what-if", "--json").json["findings"][0]["config"] is None


def test_a_message_cannot_control_the_terminal(log):
    out = cli("audit", log).out
    assert out.startswith("1 finding: 2 of 3 turns, and 25.0% of the cost.")
    assert "\x1b" not in out


def test_several_logs_are_compared_in_tokens_and_names_show_as_written(log, tmp_path):
    chat = write_lines(tmp_path / "chat.jsonl", {"from": "Łukasz", "to": "李", "body": "Thanks!"})
    out = cli("audit", log, chat).out
    assert "2 findings" in out
    assert "of the estimated tokens" in out
    assert "Łukasz sent 1 message" in out
