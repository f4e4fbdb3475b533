"""Providers' own token counts, and names that fold to a number."""

import json

import pytest

from callboard import events, read_log
from callboard.cli import main


def saved(tmp_path, *items):
    path = tmp_path / "chat.json"
    path.write_text(json.dumps(items))
    return path


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_token_count": 100, "candidates_token_count": 50, "thoughts_token_count": 850},
        {"promptTokenCount": 100, "candidatesTokenCount": 50, "thoughtsTokenCount": 850},
        {"inputTokens": 10, "outputTokens": 90, "cacheReadInputTokens": 900},
        {"inputTokens": 10, "outputTokens": 90, "cacheWriteInputTokens": 900},
    ],
)
def test_tokens_that_a_provider_counts_apart_are_added(tmp_path, usage):
    path = saved(tmp_path, {"role": "assistant", "content": "hello", "usage": usage})
    assert [e.tokens for e in read_log(path) if isinstance(e, events.Charged)] == [1000]


def test_a_gemini_event_has_its_text_and_tokens(tmp_path):
    content = {"role": "model", "parts": [{"text": "hello"}]}
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 50}
    path = saved(tmp_path, {"author": "desk", "content": content, "usageMetadata": usage})
    found = list(read_log(path))
    assert [e.message.body for e in found if isinstance(e, events.Sent)] == ["hello"]
    assert [e.tokens for e in found if isinstance(e, events.Charged)] == [150]


def test_a_figure_is_not_taken_for_the_name_that_folds_to_it(tmp_path, capsys):
    path = saved(tmp_path, {"from": "专家1", "to": "lead", "body": "x", "tokens": 1, "cost": 1})
    with pytest.raises(SystemExit):
        main(["log", str(path)])
    charge, send = capsys.readouterr().out.splitlines()[-2:]
    assert charge.count("专家1") == send.count("专家1") == 1
    assert send.endswith("[1 turn]")
