"""Each framework's agents, on its real clients, for a `BillingProvider`.

`handler(model, delegate, guard)` gives an agent on `model`. Its tool `research` runs an agent on
`delegate`, which has the tool `look`. A model `guard` is asked before the agent's own.

`service(tools, approved)` gives an agent on `MODEL`, with the framework's own flag on `approved`.
"""

import asyncio
import base64
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import scripted_models  # noqa: F401 (it turns off the frameworks' telemetry)
from anthropic import AsyncAnthropic
from openai import AsyncOpenAI
from pydantic import BaseModel

from callboard.adapters import langchain, openai_agents, pydantic_ai


class Verdict(BaseModel):
    is_fine: bool


async def look() -> str:
    """Look it up."""
    return "seen"


MODEL, SYSTEM_PROMPT = "gpt-4o", "You work for the shop."
POOL = ThreadPoolExecutor(1)  # its one thread serves every job
ELSEWHERE = ("blocking", "pool", "thread")


class _Framework:
    """`style` is the way in which the tool runs its delegate."""

    apis = ("chat", "responses", "messages")

    def __init__(self, provider, api="chat", style=None, base_url=None):
        self.provider, self.api, self.style = provider, api, style
        self.client = {"base_url": base_url or provider.url, "api_key": "dummy", "max_retries": 0}

    def elsewhere(self, function, *args):
        """On a thread that is given no context, for those styles."""
        if self.style == "pool":
            return POOL.submit(function, *args).result()
        if self.style != "thread":
            return function(*args)
        results = []
        thread = threading.Thread(target=lambda: results.append(function(*args)))
        thread.start()
        thread.join()
        return results[0]

    def openai_client(self):
        return AsyncOpenAI(**self.client, http_client=self.provider.http_client())


class PydanticAi(_Framework):
    def model(self, name):
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
        from pydantic_ai.providers.anthropic import AnthropicProvider
        from pydantic_ai.providers.openai import OpenAIProvider

        if self.api == "messages":
            client = AsyncAnthropic(**self.client, http_client=self.provider.http_client())
            return AnthropicModel(name, provider=AnthropicProvider(anthropic_client=client))
        kind = OpenAIChatModel if self.api == "chat" else OpenAIResponsesModel
        return kind(name, provider=OpenAIProvider(openai_client=self.openai_client()))

    def handler(self, model, delegate=None, guard=None, structured=False, **options):
        from pydantic_ai import Agent, NativeOutput, RunContext

        agent = Agent(self.model(model), output_type=NativeOutput(Verdict) if structured else str)

        async def research(context: RunContext, input: str) -> str:
            inner = Agent(self.model(delegate), tools=[look])
            if self.style in ELSEWHERE:
                return (await asyncio.to_thread(self.elsewhere, inner.run_sync, input)).output
            if self.style == "streamed":
                async with inner.run_stream(input) as stream:
                    return await stream.get_output()
            usage = context.usage if self.style == "shared usage" else None
            return (await inner.run(input, usage=usage)).output

        async def guarded() -> str:
            if not asked:
                asked.append(await Agent(self.model(guard)).run("Is it safe?"))
            return "Be careful."

        asked = []
        if delegate:
            agent.tool(research)
        if guard:
            agent.instructions(guarded)
        return pydantic_ai.handler(agent, **options)

    def service(self, tools=(), approved=(), output=None, **options):
        from pydantic_ai import Agent, NativeOutput, Tool

        agent = Agent(
            self.model(MODEL),
            system_prompt=SYSTEM_PROMPT,
            tools=[*tools, *(Tool(each, requires_approval=True) for each in approved)],
            output_type=NativeOutput(output) if output else str,
        )
        return pydantic_ai.handler(agent, **options)

    def image(self, png):
        from pydantic_ai import BinaryContent

        return BinaryContent(base64.b64decode(png), media_type="image/png")


class OpenAiAgents(_Framework):
    apis = ("chat", "responses")

    def model(self, name):
        from agents import OpenAIChatCompletionsModel, OpenAIResponsesModel

        kind = OpenAIChatCompletionsModel if self.api == "chat" else OpenAIResponsesModel
        return kind(name, self.openai_client())

    def handler(self, model, delegate=None, guard=None, structured=False, **options):
        from agents import Agent, GuardrailFunctionOutput, InputGuardrail, Runner, function_tool

        agent = Agent("a", model=self.model(model), output_type=Verdict if structured else None)

        async def guarded(*_):
            await Runner.run(Agent("guard", model=self.model(guard)), "Is it safe?")
            return GuardrailFunctionOutput(None, tripwire_triggered=False)

        def research(input: str) -> str:
            return self.elsewhere(Runner.run_sync, inner, input).final_output

        if delegate:
            inner = Agent("inner", model=self.model(delegate), tools=[function_tool(look)])
            on_stream = (lambda _: None) if self.style == "streamed" else None
            tool = inner.as_tool("research", "Researches.", on_stream=on_stream)
            agent.tools.append(function_tool(research) if self.style in ELSEWHERE else tool)
        if guard:
            agent.input_guardrails.append(InputGuardrail(guarded, run_in_parallel=False))
        return openai_agents.handler(agent, **options)

    def agent(self, name, tools=(), approved=(), **options):
        from agents import Agent, function_tool

        tools = [
            *map(function_tool, tools),
            *(function_tool(t, needs_approval=True) for t in approved),
        ]
        options = {"instructions": SYSTEM_PROMPT} | options
        return Agent(name, model=self.model(MODEL), tools=tools, **options)

    def service(self, tools=(), approved=(), output=None, **options):
        return openai_agents.handler(
            self.agent("a", tools, approved, output_type=output), **options
        )

    def image(self, png):
        return {"type": "input_image", "image_url": f"data:image/png;base64,{png}"}


class LangChain(_Framework):
    def model(self, name):
        if self.api == "messages":
            return pytest.importorskip("langchain_anthropic").ChatAnthropic(
                model=name, **self.client
            )
        return pytest.importorskip("langchain_openai").ChatOpenAI(
            model=name,
            use_responses_api=self.api == "responses",
            http_async_client=self.provider.http_client(),
            **({"streaming": True} if self.style == "streamed" else {}),
            **self.client,
        )

    def handler(self, model, delegate=None, guard=None, structured=False, **options):
        from langchain.agents import create_agent
        from langchain.agents.middleware import before_agent
        from langchain.agents.structured_output import ProviderStrategy
        from langchain_core.tools import StructuredTool

        async def research(input: str) -> str:
            """Research it."""
            inner = create_agent(
                self.model(delegate),
                [
                    StructuredTool.from_function(
                        lambda: "seen", name="look", description="Look it up."
                    )
                ],
            )
            request = {"messages": [input]}, {"callbacks": []}
            if self.style in ELSEWHERE:
                state = await asyncio.to_thread(self.elsewhere, inner.invoke, *request)
                return state["messages"][-1].text
            return (await inner.ainvoke(*request))["messages"][-1].text

        @before_agent
        async def guarded(*_):
            await self.model(guard).ainvoke("Is it safe?")

        return langchain.handler(
            self.model(model),
            tools=[research] if delegate else [],
            middleware=[guarded] if guard else [],
            response_format=ProviderStrategy(Verdict) if structured else None,
            **options,
        )

    def service(self, tools=(), approved=(), output=None, mode="batched", middleware=(), **options):
        from langchain.agents.middleware import HumanInTheLoopMiddleware
        from langchain.agents.structured_output import ProviderStrategy

        asking = HumanInTheLoopMiddleware({t.__name__: True for t in approved}, interrupt_mode=mode)
        return langchain.handler(
            self.model(MODEL),
            system_prompt=SYSTEM_PROMPT,
            tools=[*tools, *approved],
            middleware=[asking, *middleware],
            response_format=output and ProviderStrategy(output),
            **options,
        )

    def image(self, png):
        return {"type": "image", "base64": png, "mime_type": "image/png"}


FRAMEWORKS = [PydanticAi, OpenAiAgents, LangChain]
