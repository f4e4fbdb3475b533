"""Claude Code's and Codex's files. The samples are the pinned programs' own, trimmed."""

import json
import os
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
from model_api import Call, ModelApi, Say
from real_agents import ClaudeCode, Codex
from recordings import cli

from callboard import LogError, read_log
from callboard.actors.commands import Charge, Note, Send
from callboard.history.open import open_history
from callboard.history.transcripts.claude_usage import usual_call
from callboard.models.program_calls import claude_call
from callboard.models.program_files import Fields

SAMPLES = Path(__file__).with_name("program_samples")
# What the scripted model served, less the team's two calls that Claude Code wrote nowhere.
SERVED = {"claude": 16263, "claude-team": 17535 - 1260 - 1269, "codex-v1": 12465, "codex-v2": 12465}


class Imported:
    def __init__(self, path):
        with open_history(path) as history:
            commands = [record.command for record in history.records()]
            self.notes = " ".join(history.notes)
        self.calls = [each for each in commands if isinstance(each, Charge)]
        self.messages = [each for each in commands if isinstance(each, Send)]
        self.remarks = [(n.kind, n.text) for n in commands if isinstance(n, Note) and not n.tool]
        self.tools = [(n.alias, n.tool) for n in commands if isinstance(n, Note) and n.tool]
        self.order = [type(each).__name__ for each in commands if isinstance(each, Charge | Note)]
        self.sends = [(m.alias, m.to, m.data["type"] if m.data else m.body) for m in self.messages]
        self.tokens = sum(call.tokens for call in self.calls)


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
    return path


def moment(second):
    return f"2026-01-01T00:00:{second:06.3f}Z"


def claude(second, kind, content, call=None, output=1, **fields):
    message = {"role": kind, "content": content}
    if call:
        message |= {
            "id": call,
            "model": "m",
            "usage": {"input_tokens": 100, "output_tokens": output},
        }
    line = {"type": kind, "sessionId": "s", "uuid": f"u{second}", "timestamp": moment(second)}
    return line | {"message": message, **fields}


def tool(id, tool_name, **given):
    return [{"type": "tool_use", "id": id, "name": tool_name, "input": given}]


def codex(second, kind, **payload):
    if kind in ("session_meta", "turn_context"):
        return {"timestamp": moment(second), "type": kind, "payload": payload}
    return {"timestamp": moment(second), "type": "event_msg", "payload": {"type": kind, **payload}}


def totals(second, total, last):
    info = {
        "total_token_usage": {"input_tokens": total},
        "last_token_usage": {"input_tokens": last},
    }
    return codex(second, "token_count", info=info)


def first_file(sample):
    return min((SAMPLES / sample).glob("*.jsonl"))


@pytest.mark.parametrize("sample", SERVED)
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: ("\n" + text.replace("\n", " \n\n").rstrip()).encode(),
        lambda text: re.sub(r'(_tokens": ?\d+)', r"\1.0", text).encode(),
        lambda text: re.sub(r'(_tokens": ?)(\d+)', r'\1"\2"', text).encode(),
    ],
    ids=["as written", "bom and crlf", "utf-16", "blank lines", "floats", "numbers as text"],
)
def test_a_folder_has_each_served_call_once(sample, save, tmp_path):
    folder = shutil.copytree(SAMPLES / sample, tmp_path / "copy")
    for path in folder.rglob("*.json*"):
        path.write_bytes(save(path.read_text()))
    found = Imported(folder)
    assert found.tokens == SERVED[sample]
    assert {call.model for call in found.calls} in ({"scripted"}, {"claude-opus-5-6"})
    assert found.sends == Imported(SAMPLES / sample).sends


def test_a_claude_session_brings_its_subagents_and_its_compaction():
    found = Imported(first_file("claude"))
    assert found.tokens == 14994
    assert found.sends[:10] == [
        ("user", "assistant", "Begin."),
        ("assistant", "general-purpose", "Count the files."),
        ("general-purpose", "assistant", "Three files."),
        ("assistant", "checker", "Check the docs."),
        ("checker", "assistant", "The docs are fine."),
        ("checker", "assistant", "Docs checked."),
        ("assistant", "checker", "Look again."),
        ("checker", "assistant", "Still fine."),
        ("assistant", "user", "All done."),
        ("assistant", "user", "Noted."),
    ]
    with_fork = [("user", "assistant", "Again."), ("assistant", "user", "Noted.")]
    assert Imported(SAMPLES / "claude").sends == found.sends + with_fork


def test_a_session_copied_alone_keeps_its_subagents_reports(tmp_path):
    found = Imported(Path(shutil.copy(first_file("claude"), tmp_path)))
    assert Counter(found.sends) == Counter(Imported(first_file("claude")).sends)
    assert "files are missing" in found.notes


def test_mail_in_its_senders_file_and_its_recipients_is_one_send():
    assert Counter(s for s in Imported(first_file("claude-team")).sends if "checker" in s) == {
        ("team-lead", "checker", "Check the docs."): 1,
        ("checker", "team-lead", "The docs are fine."): 1,
        ("team-lead", "checker", "Look again."): 1,
        ("checker", "team-lead", "idle_notification"): 2,
    }


def test_mail_in_two_sessions_and_an_inbox_is_one_send(tmp_path):
    folder = shutil.copytree(SAMPLES / "claude-team", tmp_path / "team")
    mail = {"from": "checker", "timestamp": "2026-12-26T12:45:42Z", "read": True}
    inbox = [mail | {"text": "The docs are fine."}, mail | {"text": "Only here."}]
    write(folder / "inboxes/team-lead.json", inbox)
    write(folder / "inboxes/checker.json", [])
    assert Counter(send for send in Imported(folder).sends if "checker" in send) == {
        ("team-lead", "checker", "Check the docs."): 1,
        ("checker", "team-lead", "The docs are fine."): 1,
        ("checker", "team-lead", "Only here."): 1,
        ("team-lead", "checker", "Look again."): 1,
        ("checker", "team-lead", "idle_notification"): 2,
    }


def test_a_call_that_two_sessions_of_a_folder_have_counts_once(tmp_path):
    for session in ("first", "fork"):
        write(tmp_path / f"{session}.jsonl", claude(1, "assistant", "Hi", "a", sessionId=session))
    found = Imported(tmp_path)
    assert (found.tokens, len(found.sends)) == (101, 1)


def test_a_call_has_its_last_output_count_and_a_failed_send_is_none(tmp_path):
    lines = [
        claude(1, "assistant", tool("t1", "SendMessage", to="nobody", message="Hi"), "a"),
        claude(2, "user", [{"type": "tool_result", "tool_use_id": "t1", "is_error": True}]),
        claude(3, "assistant", tool("t2", "SendMessage", to="bob", message="Hi"), "a"),
        claude(4, "assistant", tool("t3", "SendMessage", to="bob", message="Hi"), "a", 50),
    ]
    found = Imported(write(tmp_path / "s.jsonl", *lines, *lines))
    assert [call.tokens for call in found.calls] == [150]
    assert found.sends == [("assistant", "bob", "Hi")] * 2


def test_inline_sidechains_are_told_apart_by_their_parents(tmp_path):
    lines = [
        claude(1, "assistant", tool("t1", "Task", prompt="A?", subagent_type="Explore"), "a"),
        claude(2, "assistant", tool("t2", "Task", prompt="B?", subagent_type="Explore"), "a"),
        claude(3, "user", "B?", isSidechain=True),
        claude(4, "user", "A?", isSidechain=True),
        claude(5, "assistant", "B.", "b", isSidechain=True, parentUuid="u3"),
        claude(6, "assistant", "A.", "c", isSidechain=True, parentUuid="u4"),
        claude(7, "user", [{"type": "tool_result", "tool_use_id": "t1", "content": "A."}]),
    ]
    assert Imported(write(tmp_path / "s.jsonl", *lines)).sends == [
        ("assistant", "explore", "A?"),
        ("assistant", "explore-2", "B?"),
        ("explore-2", "assistant", "B."),
        ("explore", "assistant", "A."),
    ]


def test_subagents_beside_a_session_come_only_with_their_own(tmp_path):
    for id, session in (("a", "s"), ("b", "other")):
        line = claude(2, "assistant", "Hi", id, isSidechain=True, agentId=id, sessionId=session)
        write(tmp_path / f"agent-{id}.jsonl", line)
    found = Imported(write(tmp_path / "s.jsonl", claude(1, "user", "Go")))
    assert [call.alias for call in found.calls] == ["subagent"]


@pytest.mark.parametrize("length", [1, 8, 12, 40])
@pytest.mark.parametrize("place", [0, 1, 20, 59, 60])
def test_a_torn_line_is_a_warning(place, length, tmp_path):
    lines = [json.dumps(claude(second, "user", "Go")) for second in range(60)]
    lines.insert(place, lines[0][:length])
    (path := tmp_path / "s.jsonl").write_text("\n".join(lines))
    with pytest.warns(Warning, match=f"line {place + 1}.*torn"):
        assert len(Imported(path).sends) == 60


def test_what_the_program_wrote_is_marked_and_a_queued_prompt_is_shown(tmp_path):
    error = claude(4, "assistant", "API Error")
    error["message"]["model"] = "<synthetic>"
    queued = {"type": "queued_command", "prompt": "And hurry."}
    lines = [
        claude(1, "user", "So far...", isCompactSummary=True),
        claude(2, "user", "A reminder.", isMeta=True),
        {"type": "attachment", "sessionId": "s", "attachment": queued},
        error,
    ]
    found = Imported(write(tmp_path / "s.jsonl", *lines))
    assert found.sends == [
        ("user", "assistant", "compaction_summary"),
        ("assistant", "user", "notice"),
    ]
    assert 'user (prompt): "And hurry."' in cli("log", tmp_path / "s.jsonl").out


def test_a_teams_inboxes_are_merged_by_time(tmp_path):
    def mail(second, sender, text):
        return {"from": sender, "text": text, "timestamp": moment(second), "read": True}

    idle = json.dumps({"type": "idle_notification"})
    write(tmp_path / "inboxes/lead.json", [mail(4, "ann", idle), mail(2, "ann", "Done.")])
    write(tmp_path / "inboxes/ann.json", [mail(1, "lead", "Go."), mail(3, "lead", "Thanks.")])
    write(tmp_path / "inboxes/bob.json", [])
    assert Imported(tmp_path).sends == [
        ("lead", "ann", "Go."),
        ("ann", "lead", "Done."),
        ("lead", "ann", "Thanks."),
        ("ann", "lead", "idle_notification"),
    ]


@pytest.mark.parametrize(("sample", "child"), [("codex-v1", "mencius"), ("codex-v2", "counter")])
def test_a_rollout_brings_its_subagents(sample, child):
    found = Imported(first_file(sample))
    assert found.tokens == SERVED[sample]
    assert found.sends == [
        ("user", "agent", "Begin."),
        ("agent", child, "Count the files."),
        (child, "agent", "Three files."),
        ("agent", child, "Look again."),
        (child, "agent", "Three files."),
        ("agent", "user", "All done."),
        ("user", "agent", "Again."),
        ("agent", "user", "Noted."),
    ]


def test_an_older_fork_repeats_nothing_and_a_total_may_begin_again(tmp_path):
    shared = [
        codex(1, "session_meta", id="p"),
        codex(1, "turn_context", model="m"),
        codex(1, "user_message", message="Go"),
        totals(2, 100, 100),
        totals(2, 100, 100),
    ]
    parent = write(
        tmp_path / "2026/01/01/p.jsonl", *shared, totals(9, 300, 200), totals(20, 400, 400)
    )
    source = {"subagent": {"thread_spawn": {"parent_thread_id": "p"}}}
    write(
        tmp_path / "2026/01/02/c.jsonl",
        codex(3, "session_meta", id="c", forked_from_id="p", source=source),
        *(line | {"timestamp": moment(3)} for line in shared),
        codex(6, "agent_message", message="Done"),
        totals(6, 150, 50),
    )
    write(tmp_path / "2026/01/02/other.jsonl", codex(1, "session_meta", id="o"), totals(2, 7, 7))
    found = Imported(parent)
    calls = [(call.alias, call.tokens, call.model) for call in found.calls]
    assert calls == [
        ("agent", 100, "m"),
        ("subagent", 50, "m"),
        ("agent", 200, "m"),
        ("agent", 400, "m"),
    ]
    assert found.sends == [("user", "agent", "Go"), ("subagent", "agent", "Done")]


def usage_after_every_command(path, tmp_path):
    for command in (["log"], ["replay"], ["report", "-o", tmp_path / "report.html"]):
        done = cli(*command, path)
        assert done.code == 0, (path, done.err)
    return cli("usage", path, "--json").json


@pytest.mark.parametrize("sample", SERVED)
def test_every_command_reads_a_sample(sample, tmp_path):
    assert usage_after_every_command(SAMPLES / sample, tmp_path)["tokens"] == SERVED[sample]


def test_other_peoples_files_give_their_totals(tmp_path):
    if not (folder := os.environ.get("CALLBOARD_TEST_TRANSCRIPTS")):
        pytest.skip("set CALLBOARD_TEST_TRANSCRIPTS to a folder of transcripts")
    expected = json.loads(Path(folder, "expected.json").read_text())
    names = [name for name in expected if name.startswith(("claude-", "codex-"))]
    assert names
    for name in names:
        usage, want = usage_after_every_command(Path(folder, name), tmp_path), expected[name]
        tokens = (want["input_tokens"] or 0) + (want["output_tokens"] or 0)
        assert usage["tokens"] == (tokens or None), name
        sends = {alias: row["sends"] for alias, row in usage["sessions"].items() if row["sends"]}
        lines = cli("log", Path(folder, name), "--json").objects
        local = Counter(line["alias"] for line in lines if line.get("activity") == "command")
        assert Counter(sends) + local == want["per_speaker"], name


def delegate_in_claude(request):
    if "Count the files" in request.prompt:
        return Say("Three files.")
    task = {"description": "count", "prompt": "Count the files.", "run_in_background": False}
    return Say("All done.") if request.calls else Call("Agent", **task)


def delegate_in_codex(request):
    if "Count the files" in request.prompt:
        return Say("Three files.")
    if not request.calls:
        return Call("spawn_agent", message="Count the files.", fork_context=True)
    if len(request.calls) == 1 and "<subagent_notification>" not in request.prompt:
        return Call("wait_agent", targets=[json.loads(request.result)["agent_id"]])
    return Say("All done.")


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("program", "script", "arguments", "pattern"),
    [
        (ClaudeCode, delegate_in_claude, ["-p"], ".claude/projects/*/*.jsonl"),
        (Codex, delegate_in_codex, ["exec", "--skip-git-repo-check"], ".codex/sessions/**/*.jsonl"),
    ],
)
def test_a_real_run_imports_the_tokens_served(program, script, arguments, pattern, tmp_path):
    with ModelApi(script) as model, program(model, "lead", tmp_path) as agent:
        done = agent.run(*arguments, "Begin.")
        assert "All done." in done.stdout, done.stderr
        found = Imported(min(agent.home.glob(pattern)))
    assert found.tokens == model.tokens("lead")
    assert len({call.alias for call in found.calls}) == 2
    bodies = [message.body for message in found.messages]
    assert bodies == ["Begin.", "Count the files.", "Three files.", "All done."]
    assert "Count the files." in found.tools[0][1].arguments.values()
    assert found.tools[0][1].result_size


@pytest.mark.parametrize("is_error", [False, True])
def test_a_call_that_only_its_parents_file_has_is_the_subagents(tmp_path, is_error):
    inner = claude(2, "assistant", tool("t2", "Bash"), call="two")
    data = {"type": "agent_progress", "agentId": "a1", "message": inner}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": "Two.", "is_error": is_error}
    path = write(
        tmp_path / "s.jsonl",
        claude(0, "user", "Begin."),
        claude(1, "assistant", tool("t1", "Task", prompt="Count.", subagent_type="Explore"), "one"),
        claude(2, "progress", None, data=data, parentToolUseID="t1"),
        claude(3, "user", [result]),
    )
    found = Imported(path)
    assert [(c.alias, c.tokens) for c in found.calls] == [("assistant", 101), ("explore", 101)]
    assert "subagents' last model calls" in found.notes


def result(id, text="", **more):
    return [{"type": "tool_result", "tool_use_id": id, "content": text, **more}]


def test_a_tool_call_follows_its_model_call_even_with_no_result(tmp_path):
    lines = [
        claude(1, "assistant", tool("t1", "Bash", command="pytest"), "a"),
        claude(2, "assistant", tool("t2", "Read", path="a.py"), "a"),
        claude(3, "user", result("t1", "Exit code 1", is_error=True)),
        claude(4, "assistant", tool("t3", "Grep"), "b"),
        claude(5, "user", result("t3", "half a pair \ud83d")),
    ]
    found = Imported(path := write(tmp_path / "s.jsonl", *lines, *lines))
    assert found.order == ["Charge", "Note", "Note", "Charge", "Note"]
    outcomes = [(each.name, each.failed) for _, each in found.tools]
    assert outcomes == [("Bash", True), ("Read", None), ("Grep", False)]
    line = 'assistant calls Bash {"command": "pytest"}: fails with "Exit code 1"'
    assert line in cli("log", path).out


def test_a_subagents_work_in_its_file_and_in_progress_lines_counts_once(tmp_path):
    work = [
        claude(2, "assistant", tool("t2", "Bash"), "two"),
        claude(3, "user", result("t2", "ok")),
    ]
    echoes = [
        claude(
            2 + n, "progress", None, data={"agentId": "a1", "message": each}, parentToolUseID="t1"
        )
        for n, each in enumerate(work)
    ]
    task = claude(
        1, "assistant", tool("t1", "Task", prompt="Count.", subagent_type="Explore"), "one"
    )
    path = write(tmp_path / "s.jsonl", task, *echoes, claude(5, "user", result("t1", "Two.")))
    own = (*work, claude(4, "assistant", "Two.", "three"))
    write(
        tmp_path / "s/subagents/agent-a1.jsonl",
        *(x | {"isSidechain": True, "agentId": "a1"} for x in own),
    )
    found = Imported(path)
    assert [call.alias for call in found.calls] == ["assistant", "explore", "explore"]
    assert [(alias, each.name) for alias, each in found.tools] == [
        ("explore", "Bash"),
        ("assistant", "Task"),
    ]
    assert found.sends == [("assistant", "explore", "Count."), ("explore", "assistant", "Two.")]


def test_a_side_questions_copy_of_a_call_counts_once(tmp_path):
    said = claude(1, "assistant", "Hi", "a", requestId="r1")
    side = {"isSidechain": True, "agentId": "aside", "requestId": "r2"}
    write(
        tmp_path / "s/subagents/agent-aside.jsonl",
        said | side | {"uuid": "copy"},
        claude(3, "assistant", "Yes.", "b", **side),
    )
    found = Imported(write(tmp_path / "s.jsonl", said))
    assert [(call.alias, call.tokens) for call in found.calls] == [
        ("assistant", 101),
        ("subagent", 101),
    ]
    assert [body for *_, body in found.sends] == ["Hi", "Yes."]


def test_a_slash_command_is_a_send_only_if_it_called_a_model(tmp_path):
    lines = [
        claude(1, "user", "<command-name>/model</command-name><command-args>opus</command-args>"),
        claude(2, "user", "<local-command-stdout>Set.</local-command-stdout>"),
        claude(3, "user", "<command-name>/review</command-name>"),
        claude(4, "user", "Review the change.", isMeta=True),
        claude(5, "assistant", "Fine.", "a"),
    ]
    found = Imported(write(tmp_path / "s.jsonl", *lines))
    assert found.remarks == [("command", "/model opus"), ("command", "Set.")]
    assert found.sends == [("user", "assistant", "/review"), ("assistant", "user", "Fine.")]


def test_sessions_at_one_time_keep_their_own_names_and_threads(tmp_path):
    for start, id in enumerate(("ann", "bob")):
        lines = claude(start, "user", "Go."), claude(start + 5, "assistant", "Done.", id, start + 1)
        write(tmp_path / f"{id}.jsonl", *(line | {"sessionId": id} for line in lines))
    calls = Imported(tmp_path).calls
    assert [call.alias for call in calls] == ["assistant-ann", "assistant-bob"]
    threads = cli("usage", tmp_path, "--by", "thread", "--json").json["threads"]
    assert [(row["tokens"], row["sends"]) for row in threads.values()] == [(102, 2), (101, 2)]


@pytest.mark.parametrize("sample", SERVED)
def test_usage_is_the_same_whether_or_not_tools_results_are_read(sample):
    def totals(by):
        usage = cli("usage", SAMPLES / sample, "--by", by, "--json").json
        return [usage[key] for key in ("tokens", "cost", "sends", "turns", "bytes", "notes")]

    assert totals("session") == totals("tool") == totals("day")


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"cache_creation": {"ephemeral_5m_input_tokens": 10, "ephemeral_1h_input_tokens": 20}},
        {"cache_creation": {"ephemeral_1h_input_tokens": 99}},
        {"server_tool_use": {"web_search_requests": 0}, "inference_geo": "", "iterations": []},
        {"server_tool_use": {"web_search_requests": 2}},
        {"speed": "fast", "service_tier": "standard"},
        {"service_tier": "priority", "input_tokens": 9000},
        {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0},
        {"output_tokens": -1},
        {"output_tokens": 2.0},
    ],
)
def test_the_quick_reading_of_a_usage_is_the_full_one(more):
    usage = {"input_tokens": 3, "output_tokens": 5, "cache_read_input_tokens": 700}
    response = {"model": "m", "usage": usage | {"cache_creation_input_tokens": 30} | more}
    assert usual_call(response) in (claude_call(Fields(response)), *[None] * bool(more))


@pytest.mark.parametrize("tokens_first", [True, False])
def test_codexs_tool_calls_follow_their_tokens_and_say_if_they_failed(tmp_path, tokens_first):
    lines = [codex(0, "user_message", message="Go")]
    for n in (1, 2):
        call = {"type": "function_call", "name": "shell", "arguments": '{"cmd": "ls"}'}
        text = f"Chunk ID: {n}\nWall time: 0.{n} seconds\nProcess exited with code 2\nOutput:\nno"
        asked, answered = (
            {"type": "response_item", "payload": each | {"call_id": f"c{n}"}}
            for each in (call, {"type": "function_call_output", "output": text})
        )
        paid = totals(n, 100 * n, 100)
        lines += [asked, paid, answered] if tokens_first else [asked, answered, paid]
    found = Imported(write(tmp_path / "r.jsonl", *lines))
    assert found.order == ["Charge", "Note"] * 2
    one, two = (each for _, each in found.tools)
    assert (one.arguments, one.failed, one.result_digest) == (
        {"cmd": "ls"},
        True,
        two.result_digest,
    )


@pytest.mark.parametrize(
    ("name", "tokens", "dollars"),
    [
        ("claude-code-real/subagent-in-progress-lines.jsonl", 1_147_832, 0.6225),
        ("claude-code-real/hour-cache.jsonl", 802_224, 0.7837),
        ("claude-code-real/cache-misses-and-failed-tools.jsonl", 4_468_353, 4.2414),
        ("trajectories/atif.json", 880, 0.003),
        ("trajectories/swe-agent.traj", 940, 0.01),
    ],
)
def test_other_peoples_sessions_give_their_dollars(name, tokens, dollars, tmp_path):
    if not (folder := os.environ.get("CALLBOARD_TEST_TRANSCRIPTS")):
        pytest.skip("set CALLBOARD_TEST_TRANSCRIPTS to a folder of transcripts")
    usage = usage_after_every_command(Path(folder, name), tmp_path)
    assert (usage["tokens"], round(usage["cost"], 4)) == (tokens, dollars)


def test_what_claude_prints_is_refused_since_it_would_undercount(tmp_path):
    reply = {"id": "msg_1", "model": "claude-sonnet-4-5", "content": "hi"}
    reply["usage"] = {"input_tokens": 10, "output_tokens": 1}
    totals = {"claude-sonnet-4-5": {"inputTokens": 10, "outputTokens": 900}}
    lines = (
        {"type": "assistant", "uuid": "a", "message": reply},
        {"type": "result", "modelUsage": totals},
    )
    (file := tmp_path / "out.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in lines))
    with pytest.raises(LogError, match="give the session's own file"):
        list(read_log(file))
