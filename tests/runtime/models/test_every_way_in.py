"""One usage object comes to the same tokens and dollars, whichever way it reaches callboard."""

import asyncio
import json
from datetime import UTC, datetime
from functools import partial

import pytest
from acp.schema import Usage
from heard_usage import HeardUsage
from recordings import write_lines
from serving import Embedded
from usage_objects import TABLE, TOKENS

from callboard import events, read_log
from callboard.actors.config import Config
from callboard.agents.acp.usage import UsageMeter
from callboard.agents.claude.usage import UsageReporter as ClaudeUsage
from callboard.agents.codex.usage import UsageReader
from callboard.models.charging import charge_for
from callboard.models.conversation_files import ConversationFiles
from callboard.server.hooks.program import Program
from callboard.server.hooks.usage_report import UsageReporter

AT = "2030-01-01T00:00:00Z"


def rows(*shapes):
    chosen = [row for row in TABLE if not shapes or row.shape in shapes]
    return pytest.mark.parametrize("row", chosen, ids=lambda row: row.name)


def assert_right(charges, row):
    [charge] = charges
    assert (charge.tokens, charge.call.tokens, charge.unpriced) == (TOKENS, TOKENS, False)
    assert charge.cost == pytest.approx(row.cost, abs=1e-12)


def charges_in(path):
    return [each for each in read_log(path) if isinstance(each, events.Charged)]


def charges_of(calls):
    return [charge_for("api", call, Config()) for call in calls]


def claude_lines(row):
    message = {"id": "msg", "model": row.model, "usage": row.usage, "stop_reason": "end_turn"}
    message |= {"role": "assistant", "content": [{"type": "text", "text": "Hi"}]}
    about = {"sessionId": "s", "uuid": "u", "parentUuid": None, "timestamp": AT}
    return [{"type": "assistant", "message": message, **about}]


def compaction_lines(row):
    def line(uuid, **more):
        attachment = {"type": "model_call", "source": "compact", **more}
        about = {"sessionId": "s", "uuid": uuid, "isSidechain": True, "agentId": "model-calls"}
        return {"type": "attachment", "attachment": attachment, "timestamp": AT, **about}

    return [line("one", sent={"model": row.model}), line("two", came={"usage": row.usage})]


def codex_lines(row):
    settings = {"model": row.model, "model_provider_id": row.provider, "service_tier": row.tier}
    call = {"thread_id": "t", "response_id": "resp", "model": row.model, "usage": row.usage}
    lines = (
        ("session_meta", {"id": "t", "model_provider": row.provider}),
        ("event_msg", {"type": "thread_settings_applied", "thread_settings": settings}),
        ("token_usage_record", call),
    )
    return [{"timestamp": AT, "type": kind, "payload": payload} for kind, payload in lines]


def program_lines(row):
    return claude_lines(row) if row.shape == "messages" else codex_lines(row)


def plain_line(row):
    about = {"model": row.model, "provider": row.provider, "service_tier": row.tier}
    return {"from": "a", "to": "b", "body": "Hi", "usage": row.usage, **about}


def chat_line(row):
    about = {"model": row.model, "provider": row.provider, "service_tier": row.tier}
    return {"role": "assistant", "content": "Hi", "usage": row.usage, **about}


def langchain_line(row):
    about = {"model_name": row.model, "model_provider": row.provider, "service_tier": row.tier}
    return {"type": "ai", "content": "Hi", "response_metadata": about | {"usage": row.usage}}


def test_each_tier_and_length_of_cache_in_the_table_changes_the_price():
    cost = {row.name: row.cost for row in TABLE}
    assert cost["flex"] < cost["responses"] < cost["priority"]
    assert 0 < cost["anthropic"] < cost["one-hour"] < cost["fast"]


@rows()
@pytest.mark.parametrize("line", [plain_line, chat_line, langchain_line])
def test_through_a_transcript_of_messages(tmp_path, line, row):
    assert_right(charges_in(write_lines(tmp_path / "chat.jsonl", line(row))), row)


@rows("messages", "codex")
def test_through_a_programs_transcript(tmp_path, row):
    assert_right(charges_in(write_lines(tmp_path / "s.jsonl", *program_lines(row))), row)


@rows("responses", "chat")
def test_through_a_trace(tmp_path, row):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": row.provider,
        "gen_ai.response.model": row.model,
        "openai.response.service_tier": row.tier,
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.output_tokens": 10,
        "gen_ai.usage.cache_read.input_tokens": row.cached.get("cache_read_tokens"),
        "gen_ai.usage.details.input_audio_tokens": row.cached.get("input_audio_tokens"),
        "gen_ai.usage.details.output_audio_tokens": row.cached.get("output_audio_tokens"),
    }
    ids = {"trace_id": "0x" + "1" * 32, "span_id": "0x" + "2" * 16}
    span = {"name": "chat", "context": ids, "start_time": AT, "end_time": AT}
    path = tmp_path / "trace.json"
    path.write_text(json.dumps(span | {"attributes": attributes}, indent=4))
    assert_right(charges_in(path), row)


def through_a_hook(folder, program, path, lines):
    """The hook runs after each line, so it must remember what the earlier ones said."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with Embedded(folder, log=folder / "board.db") as server:
        server.call(server.token("api"), "peer_list")
        UsageReporter(server.home, "api").follow(program, folder / "s.jsonl", 0)
        for count in range(1, len(lines) + 1):
            write_lines(path, *lines[:count])
            UsageReporter(server.home, "api").send()
    return charges_in(folder / "board.db")


@rows("messages", "codex")
def test_through_a_hook(tmp_path, row):
    program = Program.CLAUDE if row.shape == "messages" else Program.CODEX
    assert_right(through_a_hook(tmp_path, program, tmp_path / "s.jsonl", program_lines(row)), row)


def test_a_hook_reports_a_compaction_too(tmp_path):
    path, row = tmp_path / "s/subagents/model-calls/calls.jsonl.record", TABLE[0]
    assert_right(through_a_hook(tmp_path, Program.CLAUDE, path, compaction_lines(row)), row)


@rows("codex")
def test_through_a_codex_that_callboard_runs(tmp_path, row):
    path = write_lines(tmp_path / "s.jsonl", *codex_lines(row))
    found = UsageReader("t", path, datetime(2020, 1, 1, tzinfo=UTC)).read()
    assert_right(charges_of(call for _, call in found), row)


@rows("messages")
@pytest.mark.parametrize("is_cut_short", [False, True])
def test_through_a_claude_code_that_callboard_runs(row, is_cut_short):
    totals = {
        "inputTokens": row.usage["input_tokens"],
        "outputTokens": row.usage["output_tokens"],
        "cacheReadInputTokens": row.usage["cache_read_input_tokens"],
        "cacheCreationInputTokens": row.usage["cache_creation_input_tokens"],
        "cacheCreationEphemeral1hInputTokens": row.cached.get("cache_write_1h_tokens", 0),
        "costUSD": 5,
    }

    async def run(usage):
        usage.start_from({row.model: totals})
        await usage.response_began({"model": row.model, "usage": row.usage})
        if not is_cut_short:
            usage.response_ended()
            await usage.report({row.model: {name: 2 * each for name, each in totals.items()}})
        await usage.report_unfinished()

    asyncio.run(run(ClaudeUsage(heard := HeardUsage())))
    assert_right(charges_of(heard.usage), row)
    assert heard.costs == [None if is_cut_short else 5]


@rows("acp")
def test_through_an_acp_agent(row):
    meter = UsageMeter(heard := HeardUsage())
    meter.model = row.model
    asyncio.run(meter.end_prompt(Usage.model_validate(row.usage)))
    assert_right(charges_of(heard.usage), row)


def reply(id, output=10, stop="end_turn", **more):
    [line] = claude_lines(TABLE[0])
    usage = {"input_tokens": 100, "output_tokens": output}
    line["message"] |= {"id": id, "usage": usage, "stop_reason": stop}
    return line | {"uuid": f"{id} {output} {more}", "requestId": f"request of {id}", **more}


def echo(id):
    """As Claude Code 2.1.34 wrote it: with the output that the reply began with."""
    data = {"type": "agent_progress", "agentId": "a1", "message": reply(id, 1, stop=None)}
    about = {"sessionId": "s", "uuid": f"echo of {id}", "timestamp": AT, "isSidechain": False}
    return {"type": "progress", "data": data, "parentToolUseID": "tool", **about}


SUBAGENT = {"isSidechain": True, "agentId": "a1"}
# A session's lines, its subagent's, and the tokens of each call.
CONVERSATIONS = {
    "a subagent that is only echoed": (
        [reply("one"), echo("two"), echo("two"), echo("three"), reply("four")],
        [],
        [101, 101, 110, 110],
    ),
    "a subagent that also has its own file": (
        [reply("one"), echo("two"), reply("three")],
        [reply("two", 50, **SUBAGENT)],
        [110, 110, 150],
    ),
    "a side question that repeats the conversation": (
        [reply("one")],
        [reply("one", requestId="another", **SUBAGENT), reply("two", 20, **SUBAGENT)],
        [110, 120],
    ),
}


def as_a_transcript(session):
    return charges_in(session)


def as_a_run_agents_files(session):
    files = ConversationFiles(program="claude", folder=str(session.parent.parent), id="s")
    return files.calls_since(0).values()


def as_hooks_read_it(session, *later):
    """Each of `later` changes the files, and then the hook runs again."""
    folder = session.parent
    with Embedded(folder, log=folder / "board.db") as server:
        server.call(server.token("api"), "peer_list")
        UsageReporter(server.home, "api").follow(Program.CLAUDE, session, 0)
        UsageReporter(server.home, "api").send()
        for change in later:
            change()
            UsageReporter(server.home, "api").send()
    return charges_in(folder / "board.db")


def write_conversation(folder, own, subagents):
    (folder / "project/s/subagents").mkdir(parents=True, exist_ok=True)
    if subagents:
        write_lines(folder / "project/s/subagents/agent-a1.jsonl", *subagents)
    return write_lines(folder / "project/s.jsonl", *own)


@pytest.mark.parametrize("read", [as_a_transcript, as_a_run_agents_files, as_hooks_read_it])
@pytest.mark.parametrize("name", CONVERSATIONS)
def test_each_of_claude_codes_calls_counts_once_wherever_it_is_written(tmp_path, name, read):
    own, subagents, tokens = CONVERSATIONS[name]
    session = write_conversation(tmp_path, own, subagents)
    assert sorted(each.tokens for each in read(session)) == tokens


def test_a_hook_takes_no_echo_for_a_reply_that_the_subagent_is_still_writing(tmp_path):
    own, begun = [echo("one"), reply("two")], reply("one", 1, stop=None, **SUBAGENT)
    session = write_conversation(tmp_path, own, [begun])
    finish = partial(write_conversation, tmp_path, own, [begun, reply("one", 50, **SUBAGENT)])
    assert [each.tokens for each in as_hooks_read_it(session, finish)] == [110, 150]
