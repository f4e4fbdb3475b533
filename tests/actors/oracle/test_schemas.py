from itertools import product

from jsonschema import Draft202012Validator

from callboard.actors.oracle.schemas import schema_fault

KEYWORDS = "type title description default enum items additionalProperties properties required"
VALUES = [None, True, 1, "string", "str", [], ["a"], ["a", "a"], [[]], {}, {"a": 1}, {"type": 1}]


def test_the_quick_check_agrees_with_the_metaschema():
    metaschema = Draft202012Validator(Draft202012Validator.META_SCHEMA)
    for keyword, value in product(KEYWORDS.split(), VALUES):
        schema = {"properties": {"name": {keyword: value}}}
        assert (schema_fault(schema) is None) == metaschema.is_valid(schema), schema
