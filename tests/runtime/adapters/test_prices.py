import pytest

from callboard.adapters.prices import price


def test_input_and_output_have_their_own_rates():
    assert price("gpt-4o", input=1000, output=100) == pytest.approx(0.0035)


def test_cached_tokens_are_part_of_the_input():
    cost = price("claude-sonnet-4-5", input=3000, output=0, cache_read=1000, cache_write=1000)
    assert cost == pytest.approx(0.003 + 0.0003 + 0.00375)


def test_an_unknown_model_has_no_price():
    assert price("homemade", input=1000, output=100) is None


def test_more_cached_tokens_than_input_leave_no_fresh_input():
    assert price("gpt-4o", input=10, output=0, cache_read=1000) == pytest.approx(0.00125)
