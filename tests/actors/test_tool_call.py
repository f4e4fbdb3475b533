import json

from callboard.actors import commands as cmd
from callboard.actors.board import Board
from callboard.actors.tool_call import MOST_ARGUMENT_CHARACTERS, ToolCall
from callboard.core.log.codec import decode, encode


def test_arguments_that_are_cut_are_equal_only_if_they_were():
    for make in (lambda end: {"text": "x" * 9000 + end}, lambda end: [*range(9000), end]):
        one, same, other = (ToolCall.of("write", make(end)) for end in "aab")
        assert one == same != other
        assert len(json.dumps(one.arguments)) < MOST_ARGUMENT_CHARACTERS


def test_any_arguments_become_plain_json():
    call = ToolCall.of("f", {"a": float("nan"), 1: (b"x", "\ud83d")})
    assert call.arguments == {"a": "nan", "1": ["b'x'", "?"]}


def test_only_a_failure_keeps_the_start_of_its_result():
    failed, passed = (ToolCall.of("f", failed=each, result="e" * 999) for each in (True, False))
    assert (failed.error, passed.error, passed.result_size) == ("e" * 300, "", 999)
    assert failed.result_digest == passed.result_digest


def test_a_log_stores_a_tool_calls_arguments_once():
    board, tool = Board(), ToolCall.of("Bash", {"command": "pytest -x"}, failed=True)
    board.execute(cmd.Join("a"), 0)
    _, record = board.execute(cmd.Note("a", "tool", "Bash", tool=tool), 1)
    stored = json.dumps(encode(record))
    assert stored.count("pytest -x") == 1
    assert decode(record.n, record.at, json.loads(stored)) == record
    assert record.events[0].tool == tool
