"""Checks a model's arguments against a tool's schema, and words each mistake with its fix."""

from collections.abc import Mapping
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from callboard.actors.errors import BadArgument
from callboard.actors.names import listed
from callboard.core.base import validation

from .schemas import CATALOG_TOOLS, PEER_TOOLS

if TYPE_CHECKING:
    from jsonschema import Draft202012Validator, ValidationError

_MOST_PROBLEMS = 5
_SCHEMAS = {tool.name: tool.input_schema for tool in PEER_TOOLS + CATALOG_TOOLS}
# Wider than the schema: a catalog's arguments may be an object, as well as the JSON text of one.
_ACCEPTED: dict[str, dict[str, Any]] = {
    "exec_actions": {
        "refs": {"type": "array", "items": {"type": ["string", "object"]}},
        "args": {"type": ["string", "object"]},
    }
}
_KINDS = {
    "string": "text",
    "boolean": "true or false",
    "number": "a number",
    "integer": "a whole number",
    "array": "a list",
    "object": "an object",
}


def checked(tool: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that were given. Null counts as left out: some models must send every one."""
    validators = _validators(tool)
    given = {name: value for name, value in arguments.items() if value is not None}
    required = _SCHEMAS[tool].get("required", ())
    problems = validation.name_problems(tool, arguments, validators, required)
    for name, value in given.items():
        if validator := validators.get(name):
            errors = islice(validator.iter_errors(value), 1)
            problems += [_problem(name, error) for error in errors]
    if problems:
        raise BadArgument("; ".join(problems[:_MOST_PROBLEMS]))
    return given


@cache
def _validators(tool: str) -> dict[str, "Draft202012Validator"]:
    from jsonschema import Draft202012Validator  # slow to import, and most boards never need it

    rules = _SCHEMAS[tool]["properties"] | _ACCEPTED.get(tool, {})
    return {name: Draft202012Validator(rule) for name, rule in rules.items()}


def _problem(name: str, error: "ValidationError") -> str:
    rule: Any = error.schema
    if "enum" in rule:
        wanted = f"one of {listed(rule['enum'])}"
    else:
        kinds = rule["type"] if isinstance(rule["type"], list) else [rule["type"]]
        wanted = " or ".join(_KINDS[kind] for kind in kinds if kind != "null")
    if "minimum" in rule:
        wanted += f", {rule['minimum']} or more"
    place = "".join(f"[{index}]" for index in error.path)
    return str(validation.wrong(name + place, error.instance, wanted))
