"""JSON Schema checks. jsonschema is imported on first use: it is slow to load, and few need it."""

import re
from collections.abc import Iterator
from typing import Any

from .refusals import clipped, quoted


def schema_fault(schema: dict[str, Any]) -> tuple[list[str | int], str] | None:
    """Where a schema is not valid JSON Schema, and why."""
    from jsonschema import SchemaError

    if not isinstance(schema.get("$schema", ""), str):
        return ["$schema"], "it must be the address of a JSON Schema draft"
    try:
        _validator_class(schema).check_schema(schema)
    except SchemaError as error:
        return list(error.absolute_path), clipped(error.message)
    except (OverflowError, RecursionError) as error:
        return [], f"it is too large to check ({error})"
    return None


def argument_faults(schema: dict[str, Any], args: dict[str, Any]) -> Iterator[str]:
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # Left to its default, jsonschema would fetch a `$ref` that is a URL.
    validator = _validator_class(schema)(schema, registry=Registry())
    try:
        for error in validator.iter_errors(args):
            place = ".".join(map(str, error.absolute_path))
            yield clipped(f"{place}: {error.message}" if place else error.message)
    except Unresolvable as error:
        yield (
            f"its input_schema refers to {quoted(error.ref)}, which is not in that schema and is "
            "never fetched: put the definition under $defs"
        )
    except RecursionError:
        yield "the arguments nest too deeply, or a $ref in its input_schema leads back to itself"
    except (re.error, OverflowError) as error:
        yield f"its input_schema cannot check these arguments ({error})"


def _validator_class(schema: dict[str, Any]) -> Any:
    from jsonschema.validators import Draft202012Validator, validator_for

    return validator_for(schema, default=Draft202012Validator)
