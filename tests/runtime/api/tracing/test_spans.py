"""Spans, as the OpenTelemetry SDK receives them. Every log must replay with no difference."""

import asyncio
import subprocess
import sys

import pytest
from attrs import evolve
from hosting import eventually
from model_calls import PRICED, UNPRICED, calls
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ParentBased
from opentelemetry.trace import NoOpTracerProvider, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from shop import shop_views
from spans import Spans

from callboard import AsyncRuntime, BadArgument, JobFailed, Reply, RetryLater, Runtime, replay


@pytest.fixture
def spans():
    return Spans()


@pytest.fixture
def open_board(spans, tmp_path):
    log, opened = tmp_path / "board.db", []

    def open_board(config=None, **options):
        options = {"tracer_provider": spans.provider, "durability": "process", **options}
        opened.append(Runtime(config, log=log, **options))
        return opened[-1]

    yield open_board
    for board in opened:
        board.close(0)
    assert replay(log).differences == []


def echo(session, message):
    return message.body


def test_a_job_continues_the_callers_span_and_a_frameworks_spans_nest(open_board, spans):
    def worker(session, message):
        with spans.span("chat"):
            session.charge(10, 0.25, model="small", key="a")
            session.charge(10, 0.25, model="small", key="a")
            session.charge(5, 0.5)
        return "secret answer"

    board = open_board()
    board.join("worker", on_message=worker)
    board.join("lead", on_message=lambda s, m: s.ask("worker", "secret", data="secret").body)
    with spans.span("POST /"):
        job = board.join("api").start("lead", "secret")
    assert job.result(10).data is None
    path = ["POST /", "send lead", "process lead", "send worker", "process worker", "chat"]
    assert spans.path(spans.one("chat")) == path
    sent, processed = spans.one("send worker"), spans.one("process worker")
    assert (sent.kind, processed.kind) == (SpanKind.PRODUCER, SpanKind.CONSUMER)
    assert dict(processed.attributes) == {
        "messaging.system": "callboard",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "worker",
        "messaging.message.id": sent.attributes["messaging.message.id"],
        "messaging.message.conversation_id": job.id,
        "gen_ai.conversation.id": job.id,
        "gen_ai.agent.name": "worker",
        "gen_ai.request.model": "small",
        "gen_ai.usage.total_tokens": 15,
        "callboard.cost": 0.75,
        "callboard.job": job.id,
        "callboard.sender": "lead",
    }
    assert not any("secret" in span.to_json() for span in spans)


@pytest.mark.parametrize("plain", [False, True])
def test_concurrent_jobs_keep_their_own_traces_in_asyncio(spans, plain):
    async def main():
        all_in = asyncio.Barrier(3)

        async def lead(session, message):
            await all_in.wait()
            with spans.span(f"chat {message.body}"):
                await session.ask_all(["a", "b"], "go")
            return "done"

        def worker(session, message):
            with spans.span("work"):
                return "ok"

        async def async_worker(session, message):
            return worker(session, message)

        async with AsyncRuntime(tracer_provider=spans.provider) as board:
            await board.join("lead", on_message=lead, concurrency=3)
            for alias in "ab":
                await board.join(alias, on_message=worker if plain else async_worker)
            api, jobs = await board.join("api"), []
            for name in "xyz":
                with spans.span(name):
                    jobs.append(await api.start("lead", name))
            for job in jobs:
                await job.result(10)

    asyncio.run(main())
    paths = sorted((p[0], p[3], p[5]) for p in map(spans.path, spans.named("work")))
    assert paths == [(n, f"chat {n}", f"process {alias}") for n in "xyz" for alias in "ab"]


def test_replies_notices_delays_and_child_jobs_stay_in_the_trace(open_board, spans, clock):
    def lead(session, message):
        if message.body == "go":
            session.send("broken", "try", new_thread=True)
            session.send("worker", "later", delay=60)
            session.start("child", "part").result()
        return Reply("so far", final=False)

    board = open_board(clock=clock)
    board.join("lead", on_message=lead)
    board.join("broken", on_message=lambda s, m: {}["secret"], retries=0)
    board.join("worker", on_message=lambda s, m: "ok" if m.body == "later" else None)
    board.join("child", on_message=echo)
    job = board.join("api").start("lead", "go")
    eventually(lambda: len(spans.named("process lead")) == 2)
    clock.advance(60)
    assert job.result(10).body == "so far"
    assert len(spans.traces()) == 1
    paths = {s.attributes["callboard.sender"]: spans.path(s) for s in spans.named("process lead")}
    assert paths["callboard"][2:] == ["send broken", "process lead"]
    assert paths["worker"][2:] == ["send worker", "process worker", "process lead"]
    assert spans.path(spans.one("process child"))[1:3] == ["process lead", "send child"]
    broken = spans.one("process broken")
    assert broken.status.status_code is StatusCode.ERROR
    assert broken.attributes["error.type"] == "KeyError"
    assert "secret" not in broken.to_json()


def test_a_job_is_one_trace_across_a_restart(open_board, spans):
    def join_lead(board):
        board.join("lead", on_message=lambda s, m: s.ask("worker", "work").body)

    board = open_board()
    join_lead(board)
    board.join("worker").close()
    board.join("api").start("lead", "go", key="k")
    eventually(lambda: any(peer.waiting_on for peer in board.peers() if peer.alias == "lead"))
    board.close(0)
    eventually(lambda: spans.named("process lead"))

    after = Spans()
    board = open_board(tracer_provider=after.provider)
    join_lead(board)
    board.join("worker", on_message=echo)
    assert board.job(board.jobs()[0].id).result(10).body == "work"
    assert after.traces() == spans.traces()
    assert len(after.traces()) == 1
    assert after.one("process lead").attributes["callboard.redelivered"] is True
    assert after.one("process worker").parent.span_id == spans.one("send worker").context.span_id


def test_a_job_is_one_trace_across_a_crash(open_board, spans, tmp_path):
    program = """
import os, sys, callboard
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

def lead(session, message):
    print(trace.get_current_span().get_span_context().trace_id, flush=True)
    os._exit(0)

board = callboard.Runtime(log=sys.argv[1], tracer_provider=TracerProvider())
board.join("lead", on_message=lead)
board.join("api").start("lead", "go").result()
"""
    before = subprocess.check_output([sys.executable, "-c", program, tmp_path / "board.db"])
    board = open_board()
    board.join("lead", on_message=echo)
    assert board.job(board.jobs()[0].id).result(10).body == "go"
    assert spans.traces() == {int(before)}


def test_a_key_gives_the_same_job_from_another_trace(open_board, spans):
    board = open_board()
    board.join("lead")
    api = board.join("api")
    assert api.start("lead", "go", key="k").id == api.start("lead", "go", key="k").id
    first, second = spans.named("send lead")
    assert first.context.trace_id != second.context.trace_id
    assert second.attributes["callboard.repeated"] is True


def test_a_reader_keeps_the_job_whole_from_inside_a_trace_of_its_own(open_board, spans):
    board = open_board()
    reader = board.join("reader")
    job = board.join("api").start("reader", "go")
    with spans.span("poll") as poll:
        reader.inbox()
        (message,) = reader.inbox()
        reader.charge(7, message=message)
        reader.send("api", "done", reply_to=message)
    assert job.result(10).body == "done"
    for name in ("receive reader", "charge reader", "send api"):
        assert spans.path(spans.one(name)) == ["send reader", name]
    assert spans.one("charge reader").attributes["gen_ai.usage.total_tokens"] == 7
    assert [link.context for link in spans.one("send api").links] == [poll.get_span_context()]


def test_a_reader_leaves_the_trace_with_a_new_thread(open_board, spans):
    board = open_board()
    reader = board.join("reader", follow=True)
    board.join("near"), board.join("far")
    board.join("api").start("reader", "go")
    reader.inbox()
    reader.send("near", "same job")
    reader.send("far", "other work", new_thread=True)
    assert spans.path(spans.one("send near")) == ["send reader", "send near"]
    assert spans.path(spans.one("send far")) == ["send far"]


def test_a_job_stays_whole_when_its_first_message_is_forgotten(open_board, spans):
    board = open_board({"limits": {"remember": 100, "rate_per_minute": None}})
    api, reader = board.join("api"), board.join("reader")
    board.join("sink", on_message=lambda s, m: None)
    job = api.start("reader", "go")
    reader.ack(*reader.inbox())
    for n in range(250):
        api.send("sink", str(n))
    reader.send("api", "done", reply_to=job.id)
    assert spans.path(spans.one("send api")) == ["send reader", "send api"]


def test_a_relay_continues_the_trace(open_board, spans):
    board = open_board({"groups": {"g": {"topology": "star", "lead": "lead"}}})
    a, lead, b = (board.join(alias, groups=["g"]) for alias in ("a", "lead", "b"))
    a.send("#g", "news")
    lead.relay(lead.inbox()[0])
    b.inbox()
    assert spans.path(spans.one("receive b")) == ["send #g", "send #g", "receive b"]


def test_a_handler_links_to_the_notes_that_came_with_its_message(open_board, spans):
    board = open_board()
    board.join("lead", on_message=echo)
    api = board.join("api")
    api.send("lead", "background", mode="context")
    api.ask("lead", "go")
    (link,) = spans.one("process lead").links
    assert link.context.span_id == spans.named("send lead")[0].context.span_id


def test_a_refusal_is_an_error_and_retrying_later_is_not(open_board, spans, clock):
    def lead(session, message):
        raise RetryLater(60)

    board = open_board(clock=clock)
    board.join("lead", on_message=lead)
    api = board.join("api")
    api.send("nobody", "hello")
    api.send("lead", "go")
    eventually(lambda: spans.named("process lead"))
    assert spans.one("send nobody").attributes["error.type"] == "unknown_recipient"
    assert spans.one("process lead").attributes["callboard.postponed"] is True
    assert spans.one("process lead").status.status_code is StatusCode.UNSET


@pytest.mark.parametrize("why", ["cancelled", "timeout"])
def test_a_stopped_handlers_span_ends_and_says_why(spans, clock, why):
    async def main():
        running = asyncio.Event()

        async def lead(session, message):
            running.set()
            await asyncio.Event().wait()

        async with AsyncRuntime(clock=clock, tracer_provider=spans.provider) as board:
            await board.join("lead", on_message=lead, timeout=30)
            job = await (await board.join("api")).start("lead", "go")
            await running.wait()
            await (job.cancel() if why == "cancelled" else asyncio.to_thread(clock.advance, 31))
            with pytest.raises(JobFailed):
                await job.result(10)
            await asyncio.to_thread(eventually, lambda: spans.named("process lead"))

    asyncio.run(main())
    assert spans.one("process lead").attributes["error.type"] == why


def test_the_callers_sampling_and_tracestate_hold_for_the_whole_job(open_board):
    spans = Spans(sampler=ParentBased(ALWAYS_OFF))
    board = open_board(tracer_provider=spans.provider)
    board.join("lead", on_message=echo)
    api = board.join("api")
    for flags in ("00", "01"):
        headers = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-{flags}", "tracestate": "x=y z"}
        with spans.span("POST /", TraceContextTextMapPropagator().extract(headers)):
            api.start("lead", "go").result(10)
    assert spans.one("process lead").context.trace_state["x"] == "y z"


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_a_faulty_span_processor_stops_no_mail(open_board, spans, hook):
    spans.provider.add_span_processor(
        type("Faulty", (SpanProcessor,), {hook: lambda *_, **__: 1 / 0})()
    )
    board = open_board()
    board.join("lead", on_message=echo)
    assert board.join("api").start("lead", "go").result(10).body == "go"


def test_a_provider_that_records_nothing_works(open_board):
    board = open_board(tracer_provider=NoOpTracerProvider())
    board.join("lead", on_message=echo)
    assert board.join("api").start("lead", "go").result(10).body == "go"


def test_what_is_no_provider_is_refused_before_a_log_is_made(tmp_path):
    with pytest.raises(BadArgument, match="TracerProvider"):
        Runtime(log=tmp_path / "board.db", tracer_provider="otlp")
    assert list(tmp_path.iterdir()) == []


def test_with_no_provider_nothing_is_imported():
    program = """
import sys, callboard
with callboard.Runtime() as board:
    board.join("lead", on_message=lambda session, message: "done")
    board.join("api").start("lead", "go").result()
print([name for name in sys.modules if "telemetry" in name])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_a_charge_has_its_split_under_the_conventions_names(open_board, spans):
    board = open_board()
    board.join("coder", on_message=calls(PRICED))
    board.join("local", on_message=calls(UNPRICED))
    for alias in "coder", "local":
        board.operator.start(alias, "go").result()
    board.settle()
    priced, unpriced = (s.attributes for s in spans if "gen_ai.usage.total_tokens" in s.attributes)
    assert {name: value for name, value in priced.items() if ".usage." in name} == {
        "gen_ai.usage.total_tokens": 1000,
        "gen_ai.usage.input_tokens": 950,
        "gen_ai.usage.cache_read.input_tokens": 700,
        "gen_ai.usage.cache_creation.input_tokens": 150,
        "callboard.usage.cache_write_1h_tokens": 30,
        "gen_ai.usage.output_tokens": 50,
    }
    assert priced["gen_ai.provider.name"] == "anthropic"
    assert unpriced["callboard.usage.unpriced_tokens"] == 300


def test_a_span_says_how_many_of_its_calls_have_no_known_cost(open_board, spans):
    board = open_board()
    board.join("coder", on_message=calls(evolve(PRICED, uncounted=1)))
    board.operator.start("coder", "go").result()
    board.settle()
    counts = (span.attributes.get("callboard.usage.uncounted_calls") for span in spans)
    assert list(filter(None, counts)) == [1]


def test_a_jobs_spans_carry_its_conversation_and_account(open_board, spans):
    board = open_board()
    board.join("worker", on_message=echo)
    board.join("lead", on_message=lambda session, message: session.ask("worker", "go").body)
    job = board.operator.start("lead", "go", account="acme", conversation="jane")
    job.result()
    board.settle()
    for name in ("process lead", "send worker", "process worker"):
        attributes = spans.one(name).attributes
        assert (attributes["gen_ai.conversation.id"], attributes["callboard.account"]) == (
            "jane",
            "acme",
        )
        assert attributes["messaging.message.conversation_id"] == job.id


@pytest.mark.parametrize("wraps", [False, True])
def test_a_handler_that_awaits_an_approval_is_no_error(open_board, spans, wraps):
    def desk(session, message):
        try:
            return session.execute("refund", {"order": 7}).results[0]
        except Exception as error:
            raise (RuntimeError("a framework's own") if wraps else error) from None

    board = open_board()
    board.mount(shop_views([]))
    board.join("desk", on_message=desk)
    job = board.operator.start("desk", "refund it")
    (question,) = board.operator.inbox(wait=None)
    board.settle()
    board.operator.send("desk", "yes", reply_to=question)
    job.result()
    board.settle()
    postponed = [span.attributes.get("callboard.postponed") for span in spans.named("process desk")]
    assert postponed == [True, None]
    assert {span.status.status_code for span in spans} == {StatusCode.UNSET}
