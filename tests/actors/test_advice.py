"""A refusal names a way out that its reader can take."""

import ast
import re
from pathlib import Path

import pytest

from callboard import AskFailed, JobFailed, Runtime

CONFIG = {
    "sessions": {
        "refuses": {"inbound": "refuse"},
        "holds": {"inbound": "hold"},
        "spent": {"budget": {"turns": 0}},
    },
    "accounts": {"acme": {"budget": {"cost": 0}}},
}


def advice_for(sender, board):
    board.join("broken", on_message=lambda session, message: 1 / 0)
    for alias in CONFIG["sessions"]:
        board.join(alias)
    told = [sender.send(alias, "hello").deliveries[0].detail for alias in CONFIG["sessions"]]
    with pytest.raises(AskFailed) as refused:
        sender.start("broken", "go", account="acme")
    with pytest.raises(JobFailed) as failed:
        sender.start("broken", "go").result()
    return [*told, refused.value.detail, failed.value.detail]


def test_the_operator_is_not_sent_to_the_operator():
    with Runtime(CONFIG) as board:
        told = advice_for(board.operator, board)
    assert [each for each in told if "the operator" in each.lower()] == []
    assert told[-1].endswith("Retry it, or send it to another session.")


def test_a_session_is_told_what_the_operator_can_do():
    with Runtime(CONFIG) as board:
        told = advice_for(board.join("api"), board)
    assert [each for each in told if "the operator" not in each.lower()] == []


def test_no_text_says_to_ask_the_operator_who_reads_every_sessions_refusals():
    root, found = Path(__file__).parents[2], []
    for file in (*root.glob("actors/**/*.py"), *root.glob("runtime/server/**/*.py")):
        nodes = list(ast.walk(ast.parse(file.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = (str(n.value) for n in nodes if isinstance(n, ast.Constant) and n not in docstrings)
        found += [text for text in texts if re.search("(?i)(ask|have) the operator", text)]
    assert found == []
