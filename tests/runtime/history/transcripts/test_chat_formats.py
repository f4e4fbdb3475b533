"""Frameworks' chats and OpenTelemetry traces."""

import json
import os
from pathlib import Path

import pytest

from callboard.actors.errors import LogError
from callboard.cli import main
from callboard.history.open import open_history
from callboard.history.source import LogWarning
from callboard.history.transcripts import FORMATS
from callboard.history.transcripts.entries import Member, Message, Remark, Spent
from callboard.history.transcripts.input_file import InputFile

SAMPLES = Path(__file__).parent / "samples" / "chats"
TRANSCRIPTS = os.environ.get("CALLBOARD_TEST_TRANSCRIPTS", "")
# Each sample's format, its senders in order, and each speaker's tokens.
EXPECTED = {
    "ag2-chat-result.json": ("chat", "desk store " * 3, {"desk": 26, "store": 40}),
    "autogen-nested-state.json": (
        "autogen",
        "user poet editor printer",
        {"poet": 11, "editor": 22, "printer": 44},
    ),
    "autogen-swarm-result.json": ("autogen", "user desk store", {"desk": 11, "store": 55}),
    "langchain-dumpd.json": ("langchain", "human store", {"store": 55}),
    "langchain-lines.jsonl": ("langchain", "human store", {"store": 55}),
    "langchain-to-dict.json": ("langchain", "human store", {"store": 55}),
    "langgraph-messages.jsonl": ("langchain", "desk store", {"desk": 11, "store": 55}),
    "langgraph-updates.jsonl": ("langchain", "desk human store", {"desk": 11, "store": 55}),
    "langgraph-values.jsonl": ("langchain", "human ai store", {"ai": 11, "store": 55}),
    "openai-agents-items.json": ("openai-agents", "user assistant store", {}),
    "openai-agents-state.json": ("openai-agents", "user desk store", {"desk": 11, "store": 55}),
    "otel-collector.jsonl": ("otel", "user desk store", {"desk": 11, "store": 22}),
    "otel-console.json": ("otel-console", "user desk store", {"desk": 11, "store": 22}),
    "otel-langgraph.json": ("otel", "user desk store store", {"desk": 11, "store": 55}),
    "otel-openai-agents.json": ("otel", "user desk store store", {"desk": 11, "store": 55}),
    "otel-pydantic-ai.json": ("otel", "user desk store desk", {"desk": 44, "store": 22}),
}
SAVINGS = {
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank lines": lambda text: f"\n{text}\n\n".encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}


@pytest.fixture
def run(capsys):
    def run(*args):
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        assert not stop.value.code, capsys.readouterr().err
        return capsys.readouterr().out

    return run


@pytest.fixture
def save(tmp_path):
    def save(*values):
        path = tmp_path / "saved.json"
        path.write_text("".join(json.dumps(value) + "\n" for value in values))
        return path

    return save


def sample(name):
    return json.loads((SAMPLES / name).read_bytes())


def format_of(path):
    return next(known for known in FORMATS if known.sniff(InputFile(path)))


def entries(path, kind=object):
    return [entry for entry in format_of(path).read(InputFile(path)) if isinstance(entry, kind)]


def sends(path):
    return [(each.sender, *each.to, each.body) for each in entries(path, Message)]


def calls(path):
    return [
        (each.speaker, each.call.whole_input, each.call.output) for each in entries(path, Spent)
    ]


def notes(path):
    with open_history(path) as history:
        return " ".join(history.notes)


def senders(run, path):
    events = map(json.loads, run("log", path, "--json").splitlines())
    return [event["sender"] for event in events if event.get("kind") == "send"]


@pytest.mark.parametrize("name", EXPECTED)
def test_a_sample_gives_its_sends_and_tokens(run, name):
    path, (format, speakers, tokens) = SAMPLES / name, EXPECTED[name]
    assert format_of(path).name == format
    assert senders(run, path) == speakers.split()
    sessions = json.loads(run("usage", path, "--json"))["sessions"]
    assert {alias: row["tokens"] for alias, row in sessions.items() if row["tokens"]} == tokens


@pytest.mark.parametrize("name", EXPECTED)
def test_a_sample_reads_the_same_however_it_is_saved(tmp_path, name):
    for how, saving in SAVINGS.items():
        (tmp_path / name).write_bytes(saving((SAMPLES / name).read_text()))
        assert entries(tmp_path / name) == entries(SAMPLES / name), how


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.endswith(".jsonl")])
def test_lines_read_the_same_as_an_indented_array(tmp_path, name):
    values = [json.loads(line) for line in (SAMPLES / name).read_text().splitlines()]
    (tmp_path / name).write_text(json.dumps(values, indent=2, sort_keys=True))
    assert entries(tmp_path / name) == entries(SAMPLES / name)


def outside_samples():
    if not TRANSCRIPTS:
        return [
            pytest.param("", {}, marks=pytest.mark.skip("CALLBOARD_TEST_TRANSCRIPTS is not set"))
        ]
    expected = json.loads(Path(TRANSCRIPTS, "expected.json").read_bytes())
    ours = (name for name in expected if not name.startswith(("claude", "codex")))
    return [pytest.param(name, expected[name], id=name) for name in ours]


@pytest.mark.parametrize(("name", "expected"), outside_samples())
def test_an_outside_sample_gives_its_totals_in_every_command(run, tmp_path, name, expected):
    path, counts = Path(TRANSCRIPTS, name), sorted(expected["per_speaker"].values())
    given, output = expected["input_tokens"] or 0, expected["output_tokens"] or 0
    assert sum(call[1] for call in calls(path)) == given
    usage = json.loads(run("usage", path, "--json"))
    prompts = [1] * name.startswith("otel")  # the count is of a trace's model calls
    counts, messages = sorted(counts + prompts), expected["messages"] + sum(prompts)
    assert (usage["sends"], usage["tokens"]) == (messages, given + output or None)
    speakers = senders(run, path)
    if handoffs := expected.get("handoffs_to"):  # The count has every agent as `assistant`.
        assert [send[0] for send in sends(path)] == ["user", "assistant", *handoffs]
    else:
        assert sorted(map(speakers.count, set(speakers))) == counts
    run("replay", path)
    run("replay", path, "--config", "star")
    run("report", path, "-o", tmp_path / "report.html")
    assert speakers[0] in (tmp_path / "report.html").read_text()


def test_an_autogen_handoff_goes_to_its_target():
    path = SAMPLES / "autogen-swarm-result.json"
    assert [each.to for each in entries(path, Message)] == [(), ("store",), ()]


def test_the_result_that_ends_an_autogen_stream_is_not_counted_again(save):
    result = sample("autogen-swarm-result.json")
    assert calls(save(*result["messages"], result)) == calls(save(result))
    assert len(sends(save(*result["messages"], result))) == 3


@pytest.mark.parametrize("key", [None, "history", "messages", "any other"])
def test_a_chat_list_is_bare_or_under_a_key(save, key):
    chat = [
        {"role": "assistant", "name": "Łukasz", "content": "Hi"},
        {"role": "user", "name": "李明", "content": ""},
    ]
    assert sends(save({key: chat} if key else chat)) == [("Łukasz", "Hi"), ("李明", "")]


def test_each_line_may_be_a_whole_chat(save):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    assert sends(save(chat, chat)) == [("user", "Hi"), ("assistant", "Hello")] * 2


def test_a_magentic_role_gives_sender_and_recipient(save):
    ending = "Three.\nFINAL ANSWER: 3\nSCENARIO.PY COMPLETE !#!#\nRUN.SH COMPLETE !#!#"
    said = [
        ("human", "How many?"),
        ("Orchestrator (thought)", "Plan."),
        ("Orchestrator (-> WebSurfer)", "Look."),
        ("WebSurfer", ending),
    ]
    path = save({"history": [{"role": role, "content": text} for role, text in said]})
    assert sends(path) == [
        ("human", "How many?"),
        ("Orchestrator", "WebSurfer", "Look."),
        ("WebSurfer", "Orchestrator", "Three."),
    ]
    assert "thoughts, which can be model calls (1)" in notes(path)
    assert entries(path, Remark) == [
        Remark(speaker="Orchestrator", kind="text", text="FINAL ANSWER: 3")
    ]


def test_silent_members_join_and_a_code_runner_is_no_model(save):
    history = [{"name": "Computer_terminal", "role": "user", "content": "exitcode: 0"}]
    members = entries(save({"history": history, "system_prompt": {"Quiet": "..."}}), Member)
    assert members == [Member(name="Computer_terminal", is_model=False), Member(name="Quiet")]


def test_an_ag2_total_is_shared_out_whole():
    path = SAMPLES / "ag2-chat-result.json"
    assert sum(call.cost for call in entries(path, Spent)) == pytest.approx(0.25)
    assert "an equal share of the chat's total" in notes(path)


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"prompt_tokens": 9, "completion_tokens": "1"}, (9, 1, 0)),
        ({"input_tokens": 2, "cache_read_input_tokens": 7, "output_tokens": 1}, (9, 1, 0)),
        ({"total_tokens": 10}, (0, 0, 10)),
        (10, (0, 0, 10)),
    ],
)
def test_usage_is_read_in_each_vendors_words(save, usage, expected):
    [spent] = entries(save([{"role": "assistant", "content": "Hi", "usage": usage}]), Spent)
    assert (spent.call.whole_input, spent.call.output, spent.call.unsplit) == expected


def test_streamed_chunks_are_one_message(save):
    def chunk(text, given, output):
        usage = {"input_tokens": given, "output_tokens": output}
        fields = {"type": "AIMessageChunk", "id": "a", "content": text, "usage_metadata": usage}
        return [fields, {"langgraph_node": "desk"}]

    path = save(chunk("Ha", 9, 0), chunk(" ha", 0, 1), chunk(" ha", 0, 1))
    assert (sends(path), calls(path)) == ([("desk", "Ha ha ha")], [("desk", 9, 2)])


def test_langchain_messages_saved_as_text_say_how_to_save_them(save):
    with pytest.raises(LogError, match="messages_to_dict"):
        notes(save({"messages": ["content='Hi' additional_kwargs={} response_metadata={}"]}))


def test_tokens_that_only_a_runs_total_has_go_to_the_last_agent(save):
    state = sample("openai-agents-state.json")
    state["context"]["usage"]["input_tokens"] += 100
    assert calls(save(state))[-1] == ("Store", 100, 0)


def test_jaeger_spans_take_the_nearest_agents_name_in_one_spelling(save):
    def span(id, parent, tags):
        return {
            "traceID": "t",
            "spanID": id,
            "operationName": "step",
            "references": [{"refType": "CHILD_OF", "spanID": parent}],
            "startTime": 1_700_000_000_000_000 + int(id),
            "tags": [{"key": f"gen_ai.{key}", "value": value} for key, value in tags.items()],
        }

    spans = [
        span("2", "1", {"usage.prompt_tokens": "7"}),
        span("1", "0", {"agent.name": "front-desk", "usage.input_tokens": 12}),
        span("3", "1", {"agent.name": "front_desk", "usage.input_tokens": 5}),
    ]
    assert calls(save({"data": [{"spans": spans}]})) == [("front-desk", 7, 0), ("front-desk", 5, 0)]


def test_tempo_and_a_dump_of_sdk_spans_read_as_their_sources_do(save):
    tempo = {"batches": sample("otel-pydantic-ai.json")["resourceSpans"]}
    assert entries(save(tempo)) == entries(SAMPLES / "otel-pydantic-ai.json")
    printed = (SAMPLES / "otel-console.json").read_text()
    spans = json.loads("[" + printed.replace("}\n{", "},{") + "]")
    assert sends(save({"spans": spans})) == [
        ("user", "(its prompt is not recorded)"),
        ("desk", "The store knows."),
        ("store", "Three lamps."),
    ]


def test_printed_spans_may_be_among_other_output_and_cut_off(tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("Starting.\n" + (SAMPLES / "otel-console.json").read_text() + '{\n    "na')
    with pytest.warns(LogWarning, match="cut off"):
        assert "lines of other output (1)" in notes(path)


def test_a_trace_with_no_model_call_says_what_it_needs(save):
    with pytest.raises(LogError, match="gen_ai or OpenInference"):
        notes(save({"spans": [{"spanId": "1", "parentSpanId": "1", "name": "GET /"}]}))
