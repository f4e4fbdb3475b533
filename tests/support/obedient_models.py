"""A model that goes by its prompt, as an agent of each framework and as a run agent.

`plan(messages)` gets a turn's mail, and gives its steps: `(tool, arguments)` calls, and then its
final text.
"""

import json

from scripted_driver import ScriptedAgent
from scripted_models import HANDLERS, Script


class _Planned(Script):
    def __init__(self, plan):
        super().__init__()
        self._plan = plan

    async def next(self, messages, tools):
        if not self.steps:
            last = messages[-1]
            last = last.parts[-1] if hasattr(last, "parts") else last
            prompt = last["content"] if isinstance(last, dict) else last.content
            self.steps = list(self._plan(json.loads(prompt)))
        return await super().next(messages, tools)


def _adapter(handler):
    def model(plan, whole_prompt=False):
        return handler(_Planned(plan if whole_prompt else lambda prompt: plan(prompt["messages"])))

    model.__name__ = handler.__name__.removesuffix("_handler")
    return model


def run_agent(plan, whole_prompt=False):
    async def turn(program, prompt):
        *calls, text = plan(prompt if whole_prompt else prompt["messages"])
        for name, arguments in calls:
            await program.call(name, **arguments)
        return text

    return ScriptedAgent(turn)


MODELS = [*map(_adapter, HANDLERS), run_agent]


def send(to, message, **arguments):
    return "peer_send", {"to": to, "message": message, **arguments}


def tell(messages, to, words, **arguments):
    """The steps that get these words to `to`, and to nobody else."""
    if {alias for each in messages for alias in each["final_text_reaches"]} == {to}:
        return [words]
    return [send(to, words, **arguments), f"I have told {to}"]
