"""Has a LangChain model stream one response, and passes its text on."""

from typing import Any

from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableBinding
from langchain_core.runnables.config import ensure_config, merge_configs, var_child_runnable_config

from ._meter import setting
from ._speech import Speech


async def streamed(handler: Any, request: Any, speech: Speech) -> Any:
    """Only this call has the listener, so the models of tools and middleware stay as they are."""
    config: Any = merge_configs(ensure_config(), {"callbacks": [_Listener(speech)]})
    # Ahead of the meter: if that refuses the request, LangChain leaves the later ones unawaited.
    for callbacks in (config["callbacks"].handlers, config["callbacks"].inheritable_handlers):
        callbacks.sort(key=lambda each: not isinstance(each, _Listener))
    with setting(var_child_runnable_config, config):
        return await handler(request.override(model=_reporting_usage(request.model)))


def _reporting_usage(model: Any) -> Any:
    """By default, `ChatOpenAI` asks for a stream's usage only at OpenAI's own address."""
    if isinstance(model, RunnableBinding):
        return model.model_copy(update={"bound": _reporting_usage(model.bound)})
    if isinstance(model, BaseChatModel) and getattr(model, "stream_usage", True) is None:
        return model.model_copy(update={"stream_usage": True})
    return model


class _Listener(AsyncCallbackHandler):
    """A model streams if one of its callbacks has the two `tap` methods."""

    run_inline = True

    def __init__(self, speech: Speech) -> None:
        self._speech = speech

    async def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        self._speech.start_again()

    async def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        self._speech.add(str(chunk.message.text if chunk else token))

    def tap_output_aiter(self, _: Any, output: Any) -> Any:
        return output

    def tap_output_iter(self, _: Any, output: Any) -> Any:
        return output
