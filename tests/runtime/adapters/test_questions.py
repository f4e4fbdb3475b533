"""Whom a model's final text reaches, and its questions. Each is shown for a run agent too."""

import asyncio

import pytest
from hosting import PATIENCE, bodies, eventually
from obedient_models import MODELS, run_agent, send, tell
from scripted_models import HANDLERS, Script

from callboard import JobFailed, RetryLater, events

each_model = pytest.mark.parametrize("model", MODELS)
ASKED, QUESTION, RESULT = "I have asked", "which db?", "built on postgres"


def leading(messages):
    said = {each["body"]: each for each in messages}
    if "go" in said:
        return [send("coder", "build it"), ASKED]
    if QUESTION in said:
        return tell(messages, "coder", "postgres")
    return [f"shipped: {RESULT}" if RESULT in said else "waiting"]


def coding(ask):
    def plan(messages):
        if messages[-1]["body"] == "postgres":
            return tell(messages, "lead", RESULT)
        return ask(messages[-1]["id"])

    return plan


WAYS_TO_ASK = {
    "final text": lambda id: [QUESTION],
    "send": lambda id: [send("lead", QUESTION), ASKED],
    "send, and then another tool": lambda id: [send("lead", QUESTION), ("peer_list", {}), ASKED],
    "send in a new thread": lambda id: [send("lead", QUESTION, new_thread=True), ASKED],
    "reply": lambda id: [send("lead", QUESTION, reply_to=id), ASKED],
    "question": lambda id: [send("lead", QUESTION, question=True), ASKED],
    "question as a reply": lambda id: [send("lead", QUESTION, question=True, reply_to=id), ASKED],
    "question in a new thread": lambda id: [
        send("lead", QUESTION, question=True, new_thread=True),
        ASKED,
    ],
    "news, and then a question": lambda id: [
        send("lead", "begun"),
        send("lead", QUESTION, question=True),
        ASKED,
    ],
    "a question, and then news": lambda id: [
        send("lead", QUESTION, question=True),
        send("lead", "begun"),
        ASKED,
    ],
}


def result(board):
    return board.operator.start("lead", "go").result(PATIENCE).body


@each_model
@pytest.mark.parametrize("way", WAYS_TO_ASK)
def test_however_a_coder_asks_it_is_answered_and_its_work_is_the_result(board, model, way):
    board.join("lead", on_message=model(leading))
    board.join("coder", on_message=model(coding(WAYS_TO_ASK[way])))
    assert result(board) == f"shipped: {RESULT}"


@each_model
def test_a_plain_handlers_ask_gets_the_leads_final_text(board, model):
    board.join("lead", on_message=model(leading))
    board.join("coder", on_message=lambda s, m: f"built on {s.ask('lead', QUESTION).body}")
    assert result(board) == f"shipped: {RESULT}"


@pytest.mark.parametrize("way", WAYS_TO_ASK)
@pytest.mark.parametrize("prefers_text", [True, False])
def test_a_question_that_joins_a_turn_with_other_mail_is_answered(board, way, prefers_text):
    def plan(messages):
        turns.append([each["body"] for each in messages])
        if prefers_text and any("coder" in each["final_text_reaches"] for each in messages):
            return ["postgres"]
        if "go" not in turns[-1]:
            return leading(messages)
        return [send("tester", "test it"), send("coder", "build it"), ASKED]

    turns = []
    board.join("tester").close(), board.join("coder").close()
    lead = board.join("lead", on_message=run_agent(plan))
    job = board.operator.start("lead", "go")
    board.settle(PATIENCE)
    lead.close()
    board.join("tester", on_message=lambda *_: "tested")
    board.settle(PATIENCE)
    board.join("coder", on_message=run_agent(coding(WAYS_TO_ASK[way])))
    board.settle(PATIENCE)
    board.join("lead", on_message=run_agent(plan))
    assert job.result(PATIENCE).body == f"shipped: {RESULT}"
    assert {"tested", QUESTION} <= set(turns[1])


@each_model
@pytest.mark.parametrize("text", [ASKED, " "])
def test_after_a_question_final_texts_alone_carry_the_answer_and_the_work(board, model, text):
    def lead(messages):
        reached.append(messages[0]["final_text_reaches"])
        return leading(messages)

    def coder(messages):
        reached.append(messages[0]["final_text_reaches"])
        is_answer = messages[0]["body"] == "postgres"
        return [RESULT] if is_answer else [send("lead", QUESTION, question=True), text]

    reached = []
    board.join("lead", on_message=model(lead))
    board.join("coder", on_message=model(coder))
    assert result(board) == f"shipped: {RESULT}"
    assert reached == [["operator"], ["lead"], ["coder"], ["lead"], ["operator"]]


@each_model
def test_a_lead_may_pass_a_coders_question_on_to_the_operator(board, model):
    def lead(messages):
        (message,) = messages
        if message["body"] == QUESTION:
            return [send("operator", QUESTION, question=True), ASKED]
        if message["body"] == "postgres":
            assert message["final_text_reaches"] == ["coder"]
            return ["postgres"]
        return leading(messages)

    board.join("lead", on_message=model(lead))
    board.join("coder", on_message=model(coding(WAYS_TO_ASK["question"])))
    job = board.operator.start("lead", "go")
    (question,) = board.operator.inbox(wait=PATIENCE)
    board.operator.send("lead", "postgres", reply_to=question)
    assert job.result(PATIENCE).body == f"shipped: {RESULT}"


@each_model
def test_a_lead_that_answers_a_question_by_a_send_keeps_its_conclusion(board, model, watch):
    def lead(messages):
        if messages[0]["body"] == QUESTION:
            return [send("coder", "postgres"), "I have told coder"]
        return leading(messages)

    board.join("lead", on_message=model(lead))
    board.join("coder", on_message=model(coding(WAYS_TO_ASK["question"])))
    assert result(board) == f"shipped: {RESULT}"
    board.settle(PATIENCE)
    kept = [e.message.body for e in watch.of(events.Deferred) if e.alias == "lead"]
    assert kept == [ASKED, f"shipped: {RESULT}"]


@each_model
def test_a_question_is_not_the_answer_of_the_job_that_it_replies_to(board, lead, model):
    board.join("coder", on_message=model(coding(WAYS_TO_ASK["question as a reply"])))
    job = lead.start("coder", "build it")
    (question,) = lead.inbox(wait=PATIENCE)
    lead.send("coder", "postgres", reply_to=question)
    assert job.result(PATIENCE).body == RESULT


def asking_the_operator(messages):
    (message,) = messages
    if message["body"] == "go":
        return [send("operator", QUESTION, question=True, reply_to=message["id"]), ASKED]
    return [f"{message['source']}: {message['body']}"]


@each_model
def test_a_question_to_the_operator_holds_the_job_until_the_reply(board, model):
    board.join("lead", on_message=model(asking_the_operator))
    job = board.operator.start("lead", "go")
    board.settle(PATIENCE)
    (question,) = board.operator.inbox()
    assert (question.question, job.status().state) == (True, "running")
    assert board.operator.send("lead", "postgres", reply_to=question).answered
    assert job.result(PATIENCE).body == "operator: postgres"
    assert board.operator.inbox() == []


@each_model
def test_a_model_is_told_that_its_question_was_only_acknowledged(board, model):
    board.join("lead", on_message=model(asking_the_operator))
    job = board.operator.start("lead", "go")
    board.operator.ack(*board.operator.inbox(wait=PATIENCE))
    answer = job.result(PATIENCE).body
    assert answer.startswith("notice: ")
    assert "gave no answer" in answer


@each_model
@pytest.mark.parametrize("in_a_job", [True, False])
def test_other_mail_to_the_operator_only_informs(board, model, in_a_job):
    def plan(messages):
        return [send("operator", "half way", reply_to=messages[0]["id"]), "done"]

    board.join("lead", on_message=model(plan))
    if in_a_job:
        assert result(board) == "done"
    else:
        board.operator.send("lead", "go")
    board.settle(PATIENCE)
    assert bodies(board.operator.inbox()) == (["half way"] if in_a_job else ["half way", "done"])


@each_model
def test_a_note_to_the_lead_does_not_stand_for_the_final_text(board, model):
    board.join("lead", on_message=model(lambda mail: leading(mail[-1:])))
    board.join("coder", on_message=model(lambda _: [send("lead", "fyi", mode="context"), RESULT]))
    assert result(board) == f"shipped: {RESULT}"


@each_model
def test_a_lead_whose_model_fails_after_delegating_fails_the_job_until_a_retry(board, model):
    def plan(messages):
        if messages[0]["body"] == RESULT and not mended:
            raise ValueError("the model is down")
        return leading(messages)

    mended, built = [], []
    board.join("lead", on_message=model(plan))
    board.join("coder", on_message=lambda s, m: built.append(m) or RESULT)
    job = board.operator.start("lead", "go")
    with pytest.raises(JobFailed, match=f'the model is down.*"{ASKED}"'):
        job.result(PATIENCE)
    mended.append(True)
    job.retry()
    assert (job.result(PATIENCE).body, len(built)) == (f"shipped: {RESULT}", 1)


@pytest.mark.parametrize("handler", HANDLERS)
def test_a_reply_does_not_overtake_the_postponed_turn_that_asked_for_it(board, clock, handler):
    def postpone():
        raise RetryLater(5)

    script = Script(send("coder", "build it", new_thread=True), postpone, ASKED, "shipped")
    board.join("lead", on_message=handler(script))
    board.join("coder", on_message=lambda *_: RESULT)
    job = board.operator.start("lead", "go")
    board.settle(PATIENCE)
    assert len(script.seen) == 2
    clock.advance(6)
    assert job.result(PATIENCE).body == "shipped"
    assert RESULT in script.seen[-1][0]


@pytest.mark.parametrize("handler", HANDLERS)
@pytest.mark.parametrize("peer_tools", [True, False])
def test_a_prompt_names_only_tools_that_the_model_has(board, handler, peer_tools):
    script = Script("done")
    board.join("lead", on_message=handler(script, peer_tools=peer_tools))
    result(board)
    ((prompt, _),) = script.seen
    assert ("question=true" in prompt, "peer_send" in prompt) == (peer_tools, peer_tools)


@pytest.mark.parametrize("memory", ["job", None])
@pytest.mark.parametrize("handler", HANDLERS)
def test_a_reply_does_not_overtake_the_running_turn_that_asked_for_it(
    board, clock, handler, memory
):
    async def after_the_reply():
        while not handed_back:
            await asyncio.sleep(0.01)
        return ASKED

    def note(event):
        if isinstance(event, events.Postponed | events.Acked) and event.alias == "lead":
            handed_back.append(event)

    handed_back = []
    script = Script(send("coder", "build it", new_thread=True), after_the_reply, "shipped")
    board.subscribe(note)
    board.join("lead", on_message=handler(script, memory=memory), concurrency=2)
    board.join("coder", on_message=lambda *_: RESULT)
    job = board.operator.start("lead", "go")
    eventually(lambda: clock.advance(1) or job.status().state != "running")
    assert job.result().body == "shipped"


@pytest.mark.parametrize("handler", [each for each in HANDLERS if "pydantic" not in each.__name__])
def test_a_lead_that_says_nothing_to_the_result_does_not_answer_with_its_placeholder(
    board, handler
):
    board.join("lead", on_message=handler(Script(send("coder", "build it"), ASKED, "", "shipped")))
    board.join("coder", on_message=lambda *_: RESULT)
    job = board.operator.start("lead", "go")
    with pytest.raises(JobFailed, match=r"no_answer.*ended with no text"):
        job.result(PATIENCE)
    job.retry()
    assert job.result(PATIENCE).body == "shipped"
