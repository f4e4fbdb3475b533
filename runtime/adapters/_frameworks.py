"""Meters every framework that the program has imported, as one's tool may call another's model."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress


@contextmanager
def metering_frameworks() -> Iterator[None]:
    """Enter it around a turn. An adapter's own framework is known to import, and others may not."""
    with ExitStack() as stack:
        if "pydantic_ai.models" in sys.modules:
            with suppress(ImportError):
                from . import _pydantic_ai_meter

                _pydantic_ai_meter.hook_models()
        if "agents.models.interface" in sys.modules:
            with suppress(ImportError):
                from . import _openai_agents_meter

                _openai_agents_meter.hook_models()
        if "langchain_core.language_models" in sys.modules:
            with suppress(ImportError):
                from ._langchain_meter import metering_models

                stack.enter_context(metering_models())
        yield
