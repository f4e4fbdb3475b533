"""Damage that any format may have is dealt with in one way."""

import json

import pytest
from recordings import cli, write_lines

from callboard import LogWarning, events, read_log

SPAN = {"name": "chat", "context": {"trace_id": "0x1", "span_id": "0x2"}}


def lines_with(count):
    """In each format, a call with 7 tokens of output and `count` of input."""
    usage = {"input_tokens": count, "output_tokens": 7}
    said = {"role": "assistant", "content": "hi"}
    spoke = {"type": "event_msg", "payload": {"type": "agent_message", "message": "hi"}}
    chunk = {"type": "AIMessageChunk", "id": "c", "content": "h"}
    return {
        "plain": [{"from": "a", "to": "b", "body": "hi", "usage": usage}],
        "chat": [said | {"name": "a", "usage": usage}],
        "chat totals": [{"messages": [said | {"name": "a"}], "usage": usage}],
        "langchain": [{"type": "ai", "content": "hi", "usage_metadata": usage}],
        "langchain chunks": [chunk | {"usage_metadata": usage}, chunk],
        "autogen": [{"type": "TextMessage", "source": "a", "content": "hi", "models_usage": usage}],
        "openai-agents": [
            {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
            said | {"type": "message", "usage": usage},
        ],
        "claude-code": [{"type": "assistant", "uuid": "u", "message": said | {"usage": usage}}],
        "codex": [spoke, {"type": "token_usage_record", "payload": {"usage": usage}}],
        "otel": [SPAN | {"attributes": {f"gen_ai.usage.{k}": v for k, v in usage.items()}}],
    }


@pytest.mark.parametrize("kind", lines_with(0))
@pytest.mark.parametrize(("count", "read"), [("N/A", None), (-1, None), ("0", 0), (0, 0), ("5", 5)])
def test_a_count_that_is_no_number_is_in_the_note(kind, count, read, tmp_path):
    file = write_lines(tmp_path / "chat.jsonl", *lines_with(count)[kind])
    usage = cli("usage", file, "--json").json
    assert usage["tokens"] == 7 + (read or 0)
    assert ("token counts that are no whole number (1)" in str(usage["notes"])) == (read is None)


def chat(count):
    return [{"name": "ab"[n % 2], "role": "user", "content": f"line {n}"} for n in range(count)]


def sends(file):
    return sum(isinstance(event, events.Sent) for event in read_log(file))


@pytest.mark.parametrize("place", [0, 3, 55])
def test_torn_lines_are_counted_in_one_warning_wherever_they_are(place, tmp_path):
    lines = [json.dumps(line) for line in chat(60)]
    lines[place], lines[58] = lines[place][:8], lines[58][:20]
    (file := tmp_path / "chat.jsonl").write_text("\n".join(lines))
    with pytest.warns(LogWarning, match=f"line {place + 1}: .*torn.*with 1 more") as caught:
        assert sends(file) == 58
    assert len(caught) == 1


@pytest.mark.parametrize("padding", [0, 70_000])
def test_indented_objects_in_a_row_read_as_their_lines_do(padding, tmp_path):
    lines = chat(3)
    lines[0]["content"] += "." * padding
    expected = list(read_log(file := write_lines(tmp_path / "chat.json", *lines)))
    file.write_text("\n".join(json.dumps(line, indent=2) for line in lines), newline="\r\n")
    assert list(read_log(file)) == expected


@pytest.mark.parametrize("around", ["[\n{}\n]", '{{\n  "messages": [\n{}\n  ]\n}}'])
def test_a_document_whose_items_are_not_indented_is_one_value(around, tmp_path):
    items = ",\n".join(json.dumps(line, indent=2) for line in chat(3))
    (file := tmp_path / "chat.json").write_text(around.format(items))
    assert sends(file) == 3
