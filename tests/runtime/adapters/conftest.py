from contextlib import ExitStack

import pytest
from billed_agents import MODEL
from billing_provider import BillingProvider


@pytest.fixture
def scripted():
    """Gives a provider on loopback, whose `MODEL` answers so. `others` has more models' scripts."""
    with ExitStack() as stack:
        yield lambda *answers, **options: stack.enter_context(
            BillingProvider({MODEL: answers} | options.pop("others", {}), **options)
        )
