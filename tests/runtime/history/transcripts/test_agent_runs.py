"""Whatever the format, a run shows its request, its model calls, its tool calls and its answer."""

import json
from pathlib import Path

import pytest
from recordings import START, cli, write_lines

from callboard import events, read_log
from callboard.history import open_history
from callboard.history.transcripts.input_file import InputFile
from callboard.history.transcripts.quick_lines import quick_values
from callboard.history.transcripts.spool import Scratch, Spool

SAMPLES = Path(__file__).parent / "samples" / "chats"
TASK, ANSWER, GIVEN = "Count the tests.", "There are 7.", {"command": "pytest"}
FIRST, SECOND = ({"prompt_tokens": n, "completion_tokens": 10} for n in (100, 200))
CALL = {"id": "c", "function": {"name": "bash", "arguments": json.dumps(GIVEN)}}


def atif():
    failure = {"source_call_id": "c", "content": "no", "extra": {"is_error": True}}
    steps = [
        {"source": "system", "message": "You fix bugs."},
        {"source": "user", "message": TASK},
        {
            "source": "agent",
            "tool_calls": [{"tool_call_id": "c", "function_name": "bash", "arguments": GIVEN}],
            "observation": {"results": [failure]},
            "metrics": FIRST | {"cached_tokens": 40},
        },
        {"source": "agent", "message": ANSWER, "metrics": SECOND},
    ]
    totals = {"total_prompt_tokens": 300, "total_completion_tokens": 20, "total_cost_usd": 0.32}
    about = {"schema_version": "ATIF-v1.5", "agent": {"name": "coder"}}
    return about | {"steps": steps, "final_metrics": totals}


def mini_swe_agent():
    messages = [
        {"role": "system", "content": "You fix bugs."},
        {"role": "user", "content": TASK},
        {"role": "assistant", "tool_calls": [CALL], "extra": {"response": {"usage": FIRST}}},
        {"role": "tool", "tool_call_id": "c", "content": "<returncode>1</returncode>"},
        {"role": "assistant", "content": ANSWER, "extra": {"response": {"usage": SECOND}}},
    ]
    info = {"model_stats": {"instance_cost": 0.32}}
    return {"trajectory_format": "mini-swe-agent-1.1", "messages": messages, "info": info}


def openhands():
    about = {"function_name": "bash", "model_response": {"id": "r", "usage": FIRST}}
    both = {"prompt_tokens": 300, "completion_tokens": 20}
    return [
        {"id": 1, "source": "user", "action": "message", "args": {"content": TASK}},
        {"id": 2, "source": "user", "action": "recall", "args": {}},
        {
            "id": 3,
            "source": "agent",
            "action": "run",
            "tool_call_metadata": about,
            "args": GIVEN | {"thought": "", "hidden": False},
            "llm_metrics": {"accumulated_cost": 0.11, "accumulated_token_usage": FIRST},
        },
        {
            "id": 4,
            "source": "agent",
            "observation": "run",
            "cause": 3,
            "content": "no",
            "extras": {"metadata": {"exit_code": 1}},
        },
        {
            "id": 5,
            "source": "agent",
            "action": "finish",
            "args": {"final_thought": ANSWER},
            "llm_metrics": {"accumulated_cost": 0.32, "accumulated_token_usage": both},
        },
    ]


def openhands_sdk():
    def said(source, text):
        message = {"content": [{"type": "text", "text": text}]}
        return {"kind": "MessageEvent", "source": source, "llm_message": message}

    tool = {"tool_name": "bash", "tool_call_id": "c", "source": "agent"}
    history = [
        said("user", TASK),
        tool | {"kind": "ActionEvent", "tool_call": CALL["function"], "llm_response_id": "r"},
        tool | {"kind": "ObservationEvent", "observation": {"content": "no", "exit_code": 1}},
        said("agent", ANSWER),
    ]
    metrics = {
        "accumulated_cost": 0.32,
        "accumulated_token_usage": {"prompt_tokens": 300, "completion_tokens": 20},
        "token_usages": [FIRST | {"response_id": "r"}],
    }
    return {"instance_id": "one", "history": history, "metrics": metrics}


def anthropic():
    use = {"type": "tool_use", "id": "c", "name": "bash", "input": GIVEN}
    result = {"type": "tool_result", "tool_use_id": "c", "content": "no", "is_error": True}
    return [
        {"role": "user", "content": TASK},
        {"role": "assistant", "content": [use], "usage": FIRST, "cost": 0.11},
        {"role": "user", "content": [result]},
        {"role": "assistant", "content": ANSWER, "usage": SECOND, "cost": 0.21},
    ]


def pydantic_ai():
    pytest.importorskip("pydantic_ai")
    from pydantic_ai import Agent, ModelRetry
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.usage import RequestUsage

    def reply(messages, _):
        part, given = (
            (ToolCallPart("bash", GIVEN), 100) if len(messages) == 1 else (TextPart(ANSWER), 200)
        )
        usage = RequestUsage(input_tokens=given, cache_read_tokens=40, output_tokens=10)
        return ModelResponse([part], usage=usage)

    def bash(command: str) -> str:
        raise ModelRetry("no")

    agent = Agent(FunctionModel(reply), tools=[bash], system_prompt="You fix bugs.")
    return json.loads(agent.run_sync(TASK).all_messages_json())


def trace(id="t", agent="coder", start=START):
    def span(n, attributes, **more):
        times = {"start_time": start + 2 * n, "end_time": start + 2 * n + 1}
        ids = {"trace_id": id, "span_id": str(n), "parent_id": "0"}
        given = {f"gen_ai.{key}": value for key, value in attributes.items()}
        return {"name": "step", "attributes": given} | ids | times | more

    asked = json.dumps([{"role": "user", "content": TASK}])
    tool = {
        "operation.name": "execute_tool",
        "tool.name": "bash",
        "tool.call.arguments": json.dumps(GIVEN),
    }
    spans = [
        span(0, {"agent.name": agent}, parent_id=""),
        span(1, {"usage.input_tokens": 110, "usage.cost": 0.11, "input.messages": asked}),
        span(2, tool, status={"status_code": "ERROR", "description": "no"}),
        span(3, {"usage.input_tokens": 210, "usage.cost": 0.21, "completion": ANSWER}),
    ]
    return {"spans": spans}


def usage(*args):
    return cli("usage", *args, "--json").json


@pytest.fixture
def file(tmp_path):
    return tmp_path / "run.json"


@pytest.mark.parametrize(
    "run", [atif, mini_swe_agent, openhands, openhands_sdk, anthropic, pydantic_ai, trace]
)
def test_a_run_shows_what_it_did_in_order_and_in_one_thread(run, file):
    lines = cli("log", write_lines(file, run()), "--json").objects
    lines = [each for each in lines if each["thread"] and each.get("body") != ""]
    request, first, tool, second, answer = lines
    assert (request["body"], answer["body"]) == (TASK, ANSWER)
    assert (first["tokens"], second["tokens"]) == (110, 210)
    assert [tool["tool"][key] for key in ("name", "arguments", "failed")] == ["bash", GIVEN, True]
    assert len({line["thread"] for line in lines}) == 1
    if run is not pydantic_ai:  # which saves no cost
        assert (first["cost"], second["cost"]) == pytest.approx((0.11, 0.21))


@pytest.mark.parametrize(
    "path",
    [p for p in sorted(SAMPLES.glob("*.json*")) if "stock" in p.read_text()],
    ids=lambda p: p.name,
)
def test_a_frameworks_sample_has_its_tool_call_once(path):
    noted = [each.tool for each in read_log(path) if isinstance(each, events.Noted)]
    (call,) = [tool for tool in noted if tool.name == "stock"]
    assert call.result_size
    assert not call.failed


def test_a_swe_agent_run_has_its_own_cost_and_no_demonstration(file):
    steps = [{"action": "open a.py", "observation": "x", "thought": "Look."}] * 2
    history = [
        {"role": "user", "content": "Demo", "is_demo": True},
        {"role": "user", "content": TASK},
    ]
    stats = {"total_cost": 9, "instance_cost": 0.5, "tokens_sent": 901, "tokens_received": 40}
    info = {"model_stats": stats, "submission": "diff"}
    write_lines(file, {"trajectory": steps, "history": history, "info": info})
    assert [usage(file)[key] for key in ("tokens", "cost")] == [941, 0.5]
    bodies = [line["body"] for line in cli("log", file, "--json").objects if "body" in line]
    assert bodies == [TASK, *["Look.", "open: a.py"] * 2, "diff"]


def test_an_atif_subagent_counts_once_alone_and_in_its_folder(file):
    child = atif() | {"agent": {"name": "helper"}}
    write_lines(file.with_name("child.json"), child)
    parent = atif()
    refs = [{"trajectory_path": "child.json"}]
    parent["steps"][2]["observation"]["results"][0]["subagent_trajectory_ref"] = refs
    parent["final_metrics"] = {key: 2 * value for key, value in child["final_metrics"].items()}
    for path in (write_lines(file, parent), file.parent):
        sessions = usage(path)["sessions"]
        assert [sessions[name]["tokens"] for name in ("coder", "helper")] == [320, 320]


@pytest.mark.parametrize("other", ["coder", "writer"])
def test_traces_that_overlap_are_separate_conversations(tmp_path, other):
    write_lines(tmp_path / "a.json", trace("a"))
    write_lines(tmp_path / "b.json", trace("b", other, START + 1))
    report = usage(tmp_path, "--by", "thread")
    assert [(row["tokens"], row["sends"]) for row in report["threads"].values()] == [(320, 3)] * 2
    sends = [line for line in cli("log", tmp_path, "--json").objects if line["kind"] == "send"]
    assert {len(line["deliveries"]) for line in sends} == {1}


def test_tokens_that_were_not_found_are_not_recorded(file):
    said = [{"role": "user", "content": TASK}, {"role": "assistant", "content": ANSWER}]
    report = usage(write_lines(file, said))
    for row in (report, report["sessions"]["assistant"]):
        assert (row["tokens"], row["output"], row["cost"], row["sends"] > 0) == (
            None,
            None,
            None,
            True,
        )
    assert cli("usage", file).out.count("not recorded") > 3
    write_lines(file, [*said, {"name": "critic", "content": "Good.", "usage": FIRST}])
    tokens = {alias: row["tokens"] for alias, row in usage(file)["sessions"].items()}
    assert tokens == {"user": 0, "assistant": None, "critic": 110}


def test_no_command_gives_0_for_tokens_that_were_not_found(file):
    write_lines(file, [{"role": "user", "content": TASK}, {"role": "assistant", "content": ANSWER}])
    report = cli("report", file, "-o", file.with_suffix(".html"), "--json").json
    assert (report["tokens"], report["cost"], cli("audit", file, "--json").json["cost"]) == (
        None,
    ) * 3
    assert cli("replay", file, "--json").json["tokens"] == {"recorded": None, "replayed": None}
    assert "not recorded  not recorded" in cli("replay", file, "--until", "5").out


def test_a_call_with_no_count_says_so(file):
    run = atif()
    del run["final_metrics"], run["steps"][2]["metrics"]
    assert (
        "coder makes a call: its tokens are not recorded" in cli("log", write_lines(file, run)).out
    )
    assert [usage(file)[key] for key in ("tokens", "uncounted")] == [210, 1]


@pytest.mark.parametrize(
    "value",
    [
        [{"name": "a.py", "content": "pass"}, {"name": "b.py", "content": "pass"}],
        [{"name": "root", "message": "started", "level": "INFO"}],
        {"diagnostics": [{"source": "ruff", "message": "unused import"}]},
        {"steps": [{"source": "agent", "message": "Looking.", "spent": {"in": 5}}]},
        {"items": [{"author": "ann", "text": "Great lamp.", "stars": 5}]},
        [{"name": "Ann", "role": "Engineer", "text": "She builds things."}],
        {"history": [{"commit": "abc", "author": "ann", "message": "Fix it"}]},
        [{"messages": [{"severity": 2, "message": "No semicolon", "source": "var a"}]}],
        {"links": [{"source": "a", "target": "b", "text": "calls"}]},
        [{"source": "handbook", "text": "A paragraph.", "tokens": 120}],
        [{"name": "bike", "parts": ["wheel", "seat"]}],
        {"name": "Shopping", "content": "Milk and eggs."},
    ],
)
def test_a_file_that_only_looks_like_a_chat_is_refused_unless_it_is_named_one(file, value):
    ran = cli("usage", write_lines(file, value))
    assert (ran.code, "--format" in ran.err) == (2, True)
    assert usage(file, "--format", "chat")["sends"]


def test_an_answer_to_a_person_waits_for_no_budget(file):
    verdicts = [
        each for each in read_log(write_lines(file, atif())) if isinstance(each, events.Decided)
    ]
    assert [each.delivery.detail for each in verdicts] == [None, None]


def test_nobody_is_online_once_a_transcript_ends(file):
    with open_history(write_lines(file, atif())) as history:
        board = history.base()
        for record in history.records():
            board.restore(record)
    assert [peer.online for peer in board.view.peers() if peer.alias != "operator"] == [
        False,
        False,
    ]
    assert "offline" not in cli("log", file).out


def test_usage_by_tool_shares_a_call_among_the_tools_that_it_asked_for(file):
    run = atif()
    run["steps"][2]["tool_calls"].append({"tool_call_id": "d", "function_name": "read"})
    report = usage(write_lines(file, run), "--by", "tool")
    rows = {
        name: [row[k] for k in ("tokens", "cost", "calls", "failed")]
        for name, row in report["tools"].items()
    }
    assert rows == {"bash": [55, 0.055, 1, 1], "read": [55, 0.055, 1, None]}
    assert (report["other"]["tokens"], report["tokens"]) == (210, 320)
    heading, bash, *_ = map(str.split, cli("usage", file, "--by", "tool").out.splitlines())
    assert [dict(zip(heading, bash, strict=True))[k] for k in ("fresh", "cached", "output")] == [
        "30",
        "20",
        "5",
    ]


def test_usage_by_day_is_in_order_and_the_same_for_an_export(tmp_path):
    lines = [
        {"from": "a", "to": "b", "body": "hi", "at": at, "tokens": tokens}
        for at, tokens in (
            ("2026-03-01T23:59:59Z", 1),
            ("2026-03-02T00:00:00Z", 20),
            ("2026-03-02T09:00:00Z", 300),
        )
    ]
    path = write_lines(tmp_path / "chat.jsonl", *lines)
    days = usage(path, "--by", "day")["days"]
    assert [(day, row["tokens"]) for day, row in days.items()] == [
        ("2026-03-01", 1),
        ("2026-03-02", 320),
    ]
    (export := tmp_path / "export.jsonl").write_text(cli("export", path).out)
    assert usage(export, "--by", "day")["days"] == days
    assert "no times" in cli("usage", write_lines(path, atif()), "--by", "day").err


def test_a_spool_keeps_its_order_past_the_room_in_memory():
    spool = Spool(scratch := Scratch(room=100_000))
    for n in range(2000):
        spool.add(n)
    assert scratch.file.tell() > 0
    assert list(spool) == list(spool.drain()) == list(range(2000))
    assert scratch.room == 100_000


@pytest.mark.parametrize(
    "odd", ['{"a":NaN}', '{"a":"\\ud83d"}', "", "[1]", ' {"a":1}', '\ufeff{"a":1}']
)
def test_lines_read_quickly_are_those_read_with_care(tmp_path, odd):
    (path := tmp_path / "a.jsonl").write_text(f'{{"n":1}}\n{odd}\n{{"n":3}}', "utf-8")
    file = InputFile(path)
    assert list(quick_values(file, lambda _: False)) == [value for _, value in file.values()]
