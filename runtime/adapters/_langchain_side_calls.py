"""Logs the side calls of every LangChain model. A callback could not give a logged response."""

from collections.abc import AsyncIterator, Iterator, Mapping
from functools import partial, wraps
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.messages import BaseMessage, message_to_dict, messages_from_dict
from langchain_core.outputs import ChatGeneration, Generation, LLMResult

from callboard.models.mending import as_json

from ._side_calls import CallForm, is_side_call, logged, logged_blocking

_FOR_TRACING = ("callbacks", "config", "tags", "metadata", "run_name", "run_id")


def hook_side_calls() -> None:
    kind: Any
    for kind in (BaseChatModel, BaseLLM):
        kind.generate, kind.agenerate = _generate(kind.generate), _agenerate(kind.agenerate)
        kind.stream, kind.astream = _stream(kind.stream), _astream(kind.astream)


def _generate(method: Any) -> Any:
    @wraps(method)
    def generate(model: Any, /, *args: Any, **options: Any) -> Any:
        form = _result_form(model, args, options)
        return logged_blocking(partial(method, model, *args, **options), form)

    return generate


def _agenerate(method: Any) -> Any:
    @wraps(method)
    async def agenerate(model: Any, /, *args: Any, **options: Any) -> Any:
        form = _result_form(model, args, options)
        return await logged(partial(method, model, *args, **options), form)

    return agenerate


def _stream(method: Any) -> Any:
    @wraps(method)
    def stream(model: Any, /, input: Any, *args: Any, **options: Any) -> Iterator[Any]:
        chunks = method(model, input, *args, **options)

        def whole() -> Iterator[Any]:
            yield from logged_blocking(lambda: list(chunks), _stream_form(model, input, options))

        return whole() if is_side_call() else chunks

    return stream


def _astream(method: Any) -> Any:
    @wraps(method)
    def astream(model: Any, /, input: Any, *args: Any, **options: Any) -> AsyncIterator[Any]:
        chunks = method(model, input, *args, **options)

        async def read() -> list[Any]:
            return [each async for each in chunks]

        async def whole() -> AsyncIterator[Any]:
            for each in await logged(read, _stream_form(model, input, options)):
                yield each

        return whole() if is_side_call() else chunks

    return astream


def _result_form(model: Any, args: Any, options: Mapping[str, Any]) -> CallForm[LLMResult]:
    # The first two are the prompts and `stop`, and the third is the callbacks.
    return CallForm(lambda: _request(model, args[:2], options), _dump_result, _load_result)


def _stream_form(model: Any, input: Any, options: Mapping[str, Any]) -> CallForm[list[Any]]:
    return CallForm(
        lambda: _request(model, ["stream", model._convert_input(input).to_messages()], options),
        lambda chunks: [each if isinstance(each, str) else _dump(each) for each in chunks],
        lambda chunks: [each if isinstance(each, str) else _load(each) for each in chunks],
    )


def _request(model: Any, args: Any, options: Mapping[str, Any]) -> Any:
    # A class need not list its address, or even its model, among its parameters.
    fields = {name: each for name, each in vars(model).items() if isinstance(each, str | float)}
    named = {name: _stable(each) for name, each in options.items() if name not in _FOR_TRACING}
    return [type(model).__qualname__, fields, model._identifying_params, _stable(args), named]


def _stable(value: Any) -> Any:
    """A graph gives each message a random id."""
    if isinstance(value, list | tuple):
        return [*map(_stable, value)]
    return value.model_dump(exclude={"id"}) if isinstance(value, BaseMessage) else value


def _dump(message: BaseMessage) -> Any:
    return as_json(message_to_dict(message))


def _load(logged: Any) -> BaseMessage:
    return messages_from_dict([logged])[0]


def _dump_result(result: LLMResult) -> Any:
    def dump(each: Generation) -> Any:
        said = _dump(each.message) if isinstance(each, ChatGeneration) else each.text
        return [said, as_json(each.generation_info)]

    generations = [[*map(dump, each)] for each in result.generations]
    return {"generations": generations, "llm_output": as_json(result.llm_output, fallback=str)}


def _load_result(logged: Any) -> LLMResult:
    def load(said: Any, info: Any) -> Generation:
        if isinstance(said, str):
            return Generation(text=said, generation_info=info)
        return ChatGeneration(message=_load(said), generation_info=info)

    generations = [[load(*each) for each in candidates] for candidates in logged["generations"]]
    return LLMResult(generations=generations, llm_output=logged["llm_output"])
