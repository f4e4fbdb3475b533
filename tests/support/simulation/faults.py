"""For tests that put a fault back, to see that the simulation catches it."""

import logging
import re

import pytest


@pytest.fixture(autouse=True)
def quiet():
    """The handlers fail on purpose."""
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


def is_caught(run, complaint, first_seed):
    """That seed is known to catch it. After a change to the rules, a later one may have to."""
    for seed in range(first_seed, first_seed + 1000):
        try:
            run(seed)
        except AssertionError as error:
            if re.search(complaint, str(error)):
                return True
    return False
