"""A tool's schema as OpenAI's strict mode takes it: all required, and null for "left out"."""

from collections.abc import Mapping
from typing import Any


class _OpenObject(Exception):
    pass


def strict(schema: Mapping[str, Any]) -> dict[str, Any] | None:
    """`None` if it has an object with keys of the caller's choice, which that mode cannot say."""
    try:
        return _strict({"properties": {}, **schema})
    except _OpenObject:
        return None


def _strict(schema: Mapping[str, Any]) -> dict[str, Any]:
    result = {key: value for key, value in schema.items() if key != "default"}
    for key in result.keys() & {"properties", "$defs"}:
        result[key] = {name: _strict(each) for name, each in schema[key].items()}
    if "anyOf" in schema:
        result["anyOf"] = list(map(_strict, schema["anyOf"]))
    if isinstance(schema.get("items"), Mapping):
        result["items"] = _strict(schema["items"])
    if "properties" not in schema:
        if "object" in schema.get("type", ""):
            raise _OpenObject
        return result
    for name, each in result["properties"].items():
        if name not in schema.get("required", ()) and "null" not in each.get("type", ""):
            result["properties"][name] = {"anyOf": [each, {"type": "null"}]}
    return result | {"required": list(result["properties"]), "additionalProperties": False}


def as_meant(value: Any, schema: Mapping[str, Any], root: Mapping[str, Any] | None = None) -> Any:
    """Arguments that fit `strict(schema)`, without the nulls that stand for one left out."""
    root = root or schema
    for each in schema.get("anyOf", ()):
        value = as_meant(value, each, root)
    if "$ref" in schema:
        schema = root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {})
    if isinstance(value, list) and isinstance(schema.get("items"), Mapping):
        return [as_meant(each, schema["items"], root) for each in value]
    if not (isinstance(value, dict) and "properties" in schema):
        return value
    return {
        name: as_meant(each, schema["properties"].get(name, {}), root)
        for name, each in value.items()
        if each is not None or name in schema.get("required", ())
    }
