import pytest

from callboard import ConfigError
from callboard.testing import run_scenario

HEAD = "sessions: {api: , db: }\nsteps:\n"
SEND = "send: {from: api, to: db, body: hi}"


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("sned: {}", "did you mean 'send'?"),
        ("settle", "with its colon"),
        ("{}", "does nothing"),
        ("expect:", "expects nothing"),
        ("{wait: 1, close: db}", "already a `wait`"),
        ("wait: 45s", "with no unit"),
        ("wait: 1e30", "the longest time"),
        ("wait:", "found nothing"),
        ("close:", "'alias' is missing"),
        ("send: {from: apl, to: db, body: hi}", "did you mean 'api'?"),
        ("send: {from: api, to: db}", "'body' is missing"),
        ("send: {from: api, to: db, body: hi, reply_to: q}", "'q' is no label"),
        ("expect: {inbox: {bd: []}}", "'bd' never joins"),
        ("expect: {usage: {threads: {q: {turns: 0}}}}", "'q' is no label"),
        (f"{{{SEND}, expect: {{delivered: dbb}}}}", "did you mean 'db'?"),
        (f"{{{SEND}, expect: {{refusal: fan-out}}}}", "did you mean 'fanout'?"),
        (f"{{{SEND}, expect: {{error: Oops}}}}", "not an error's name"),
        ("{wait: 1, as: q}", "no message to label"),
        ("join: {alias: qa, on_message: {match: '(a'}}", "not a regular expression"),
        ("join: {alias: qa, on_message: {from: apl}}", "'apl' never joins"),
        ("join: {alias: qa, on_message: {reply: a, fail: b}}", "cannot reply"),
        ("join: operator", "reserved"),
        ("scope: {alias: db, path: /}", "give an `alias`"),
        ("bind: {name: a, result: 1, fail: b}", "keep one"),
        ("configure: missing.yaml", "there is no file"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_fix(play, step, words):
    with pytest.raises(ConfigError) as caught:
        play(f"{HEAD}- {step}\n")
    (problem,) = str(caught.value).splitlines()
    assert "scenario.yaml:3: steps[0]" in problem
    assert words in problem


def test_all_mistakes_come_at_once(play):
    with pytest.raises(ConfigError) as caught:
        play(HEAD + "- close: qa\n- join: qa\n- wait: soon\n- expect: {turn: 1}\n")
    assert [line.split(":")[1] for line in str(caught.value).splitlines()] == ["3", "5", "6"]


def test_an_unquoted_group_is_explained(play):
    with pytest.raises(ConfigError, match='unquoted #team is a YAML comment: write "#team"'):
        play(HEAD + "- send:\n    from: api\n    to: #team\n    body: hi\n")


def test_words_that_yaml_would_convert_stay_as_typed(passes):
    passes("""
        sessions: {no: , 007: }
        steps:
          - send: {from: No, to: 007, body: 1.10}
          - expect: {inbox: {007: [{body: "1.10", from: no}]}}
    """)


def test_a_config_is_found_beside_the_scenario(play, tmp_path):
    (tmp_path / "team.yaml").write_text("sessions: {db: {inbound: hold}}")
    assert play(f"config: team.yaml\n{HEAD}- {SEND}\n  expect: {{held: db}}").ok


def test_a_scenario_may_be_a_mapping():
    steps = [{"send": {"from": "a", "to": "b", "body": "hi"}}]
    assert run_scenario({"sessions": {"a": None, "b": {}}, "steps": steps}).usage.turns == 1
