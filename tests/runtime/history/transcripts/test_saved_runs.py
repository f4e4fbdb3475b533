"""Runs as their programs leave them on disk, and as people name them on the command line."""

import pytest
from recordings import cli, write_lines

from callboard.history import open_history

TOKENS = {"prompt_tokens": 100, "completion_tokens": 10}
CHAT = [{"role": "user", "content": "Count."}, {"role": "assistant", "content": "7"}]


def usage(*args):
    return cli("usage", *args, "--json").json


def session(name, *calls):
    """Claude Code's, with a reply of 110 tokens for each number."""
    used = {"input_tokens": 100, "output_tokens": 10}
    for n in calls:
        line = {"type": "assistant", "sessionId": name, "uuid": f"u{n}"}
        reply = {"id": f"m{n}", "content": f"Reply {n}", "usage": used}
        yield line | {"timestamp": f"2026-01-01T00:00:0{n}Z", "message": reply}


def test_sessions_that_are_named_one_by_one_count_a_repeated_call_once(tmp_path):
    first = write_lines(tmp_path / "a.jsonl", *session("a", 1, 2))
    opening = {"type": "system", "subtype": "compact_boundary", "sessionId": "b"}
    resumed = write_lines(tmp_path / "b.jsonl", opening, *session("b", 1, 2, 3))
    write_lines(tmp_path / "not-named.jsonl", *session("c", 4))
    plain = write_lines(tmp_path / "p.jsonl", {"from": "x", "to": "y", "body": "hi", "tokens": 5})
    assert usage(first, plain, resumed)["tokens"] == 335
    assert cli("audit", first, resumed, "--json").json["tokens"] == 330
    assert cli("log", first, resumed).out.count("uses 110 tokens") == 3


def test_the_steps_that_harbor_makes_of_one_reply_are_one_model_call(tmp_path):
    def tool(id):
        call = {"tool_call_id": id, "function_name": "Bash", "arguments": {"command": id}}
        result = {"source_call_id": id, "content": "no", "extra": {"tool_result_is_error": True}}
        step = {"source": "agent", "message": f"Executed Bash {id}", "tool_calls": [call]}
        return step | {"observation": {"results": [result]}}

    steps = [
        {"source": "user", "message": "Fix it."},
        {"source": "agent", "message": "", "metrics": TOKENS | {"cost_usd": 0.5}},
        {"source": "agent", "message": "Looking."},
        tool("a"),
        tool("b"),
    ]
    file = write_lines(tmp_path / "run.json", {"schema_version": "ATIF-v1.2", "steps": steps})
    report = usage(file, "--by", "tool")
    assert (report["tools"]["Bash"]["cost"], report["uncounted"], report["sends"]) == (0.5, 0, 2)
    (kind,) = cli("audit", file, "--json").json["kinds"]
    assert (kind["kind"], kind["cost"]) == ("failed_tools", 0.5)


def test_a_swe_agent_command_with_no_arguments_can_be_a_repeat(tmp_path):
    steps = [{"action": "pytest", "observation": f"1 failed in {n} s"} for n in range(40)]
    run = {"trajectory": steps, "history": CHAT[:1]}
    (kind,) = cli("audit", write_lines(tmp_path / "run.traj", run), "--json").json["kinds"]
    assert (kind["kind"], kind["count"]) == ("repeated_tool", 35)


def sdk_events():
    tool = {"tool_name": "bash", "tool_call_id": "c", "source": "agent"}
    return [
        {"kind": "SystemPromptEvent", "source": "agent"},
        {"kind": "MessageEvent", "source": "user", "llm_message": {"content": "Count."}},
        tool | {"kind": "ActionEvent", "action": {"command": "ls"}, "llm_response_id": "r"},
        tool | {"kind": "ObservationEvent", "observation": {"content": "no", "exit_code": 1}},
    ]


def sdk_stats():
    metrics = {"accumulated_cost": 0.25, "accumulated_token_usage": TOKENS}
    return {"usage_to_metrics": {"agent": metrics, "condenser": metrics}}


@pytest.mark.parametrize("name", ["event-{:05}-6d31-4a5c.json", "{}.json"])
def test_an_openhands_folder_with_a_file_for_each_event_is_one_run(tmp_path, name):
    (tmp_path / "events").mkdir()
    for n, event in enumerate(sdk_events(), 7):
        write_lines(tmp_path / "events" / name.format(n), event)
    write_lines(tmp_path / "base_state.json", {"stats": sdk_stats()})
    for folder in (tmp_path, tmp_path / "events"):
        report = usage(folder, "--by", "tool")
        assert (report["tokens"], report["cost"], report["sends"]) == (220, 0.5, 1)
        assert [report["tools"]["bash"][key] for key in ("calls", "failed")] == [1, 1]
        assert "no known format" not in str(report["notes"])


def test_an_openhands_stream_has_the_tokens_of_its_last_stats(tmp_path):
    stats = {"kind": "ConversationStateUpdateEvent", "key": "stats", "value": sdk_stats()}
    report = usage(write_lines(tmp_path / "run.json", [*sdk_events(), stats, stats]))
    assert (report["tokens"], report["cost"]) == (220, 0.5)


def test_a_chat_with_no_tokens_beside_one_with_some_is_not_recorded(tmp_path):
    bare = write_lines(tmp_path / "a.json", CHAT)
    counted = write_lines(tmp_path / "b.json", [CHAT[0], CHAT[1] | {"usage": TOKENS}])
    for logs in ([tmp_path], [bare, counted]):
        threads = usage(*logs, "--by", "thread")["threads"]
        assert [row["tokens"] for row in threads.values()] == [110, None]
    assert "leave out 1 conversation" in cli("usage", tmp_path).out


def test_a_small_cost_with_no_tokens_shows_as_neither_0_nor_an_exponent(tmp_path):
    file = write_lines(tmp_path / "a.json", [CHAT[0], CHAT[1] | {"cost": 3.2e-05}])
    assert "a call, costing 0.000032: its tokens are not recorded" in cli("log", file).out
    assert "0.000032" in cli("usage", file).out


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("task", "reply", "key"),
    [
        (CHAT[0], CHAT[1], "usage"),
        ({"name": "ann", "content": "Count."}, {"name": "bob", "content": "7"}, "usage"),
        ({"type": "human", "content": "Count."}, {"type": "ai", "content": "7"}, "usage_metadata"),
        (
            {"type": "TextMessage", "source": "user", "content": "Count."},
            {"type": "TextMessage", "source": "bob", "content": "7"},
            "models_usage",
        ),
    ],
)
def test_a_reply_with_no_tokens_among_replies_with_some_is_not_recorded(
    tmp_path, task, reply, key, order
):
    file, counted = tmp_path / "a.json", reply | {key: TOKENS}
    report = usage(write_lines(file, [task, *[counted, reply][::order]]))
    assert report["tokens"] == 110
    assert "The totals leave out 1 model call with tokens not recorded." in report["notes"]
    assert "totals leave out" not in cli("usage", write_lines(file, [task, counted, counted])).out


def test_a_task_and_a_share_of_a_total_lack_no_tokens(tmp_path):
    ann, bob = ({"name": name, "content": "Hello."} for name in ("ann", "bob"))
    each = [ann, bob | {"usage": TOKENS}, ann | {"usage": TOKENS}]
    for chat in (each, {"messages": [ann, bob, ann], "usage": TOKENS}):
        assert "not recorded" not in cli("usage", write_lines(tmp_path / "a.json", chat)).out


def test_tokens_that_all_have_no_price_do_not_show_as_a_cost_of_0(tmp_path):
    file = write_lines(tmp_path / "a.json", [CHAT[0], CHAT[1] | {"usage": TOKENS}])
    rows = {row[0]: row[1:3] for row in map(str.split, cli("usage", file).out.splitlines()) if row}
    assert rows["assistant"] == rows["(total)"] == ["unknown", "100%"]
    assert [usage(file)[key] for key in ("cost", "unpriced")] == [0, 110]


@pytest.mark.parametrize("is_whole", [True, False])
def test_an_export_keeps_whether_some_tokens_are_not_recorded(tmp_path, is_whole):
    counted = CHAT[1] | {"usage": TOKENS}
    file = write_lines(tmp_path / "a.json", [CHAT[0], counted, counted if is_whole else CHAT[1]])
    (export := tmp_path / "export.jsonl").write_text(cli("export", file).out)
    with open_history(export) as history:
        assert history.has_all_tokens is is_whole
