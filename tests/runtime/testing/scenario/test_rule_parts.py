from callboard.testing import run_scenario


def test_a_rule_does_its_parts_in_order_and_may_catch_a_failed_ask():
    parts = [
        {"ask": {"to": "nobody", "body": "?"}, "catch": True},
        {"ask": {"to": "db", "body": "first"}},
        {"send": {"to": "db", "body": "second"}},
        {"send": {"to": "operator", "body": "done", "reply_to": {"match": "go"}}},
    ]
    result = run_scenario(
        {
            "sessions": {
                "lead": {"on_message": [{"do": parts}]},
                "db": {"on_message": [{"match": "first", "reply": "ok"}]},
            },
            "steps": [
                {"state": {"alias": "db", "set": {"rows": 3}}},
                {
                    "ask": {"from": "operator", "to": "lead", "body": "go"},
                    "expect": {"reply": "done"},
                },
                {"expect": {"heard": {"db": ["first", "second"]}, "state": {"db": {"rows": 3}}}},
            ],
        }
    )
    assert (result.failures, result.checked) == ([], 3)
