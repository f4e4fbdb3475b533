"""What a handler is told when it is run again."""

from hosting import PATIENCE

from callboard import RetryLater, Runtime


def test_an_ask_that_was_withdrawn_unread_says_so_again(optional_log):
    errors = []

    def impatient(session, message):
        try:
            session.ask("reader", "ready?", timeout=0)
        except TimeoutError as error:
            errors.append(str(error))
        if not message.redelivered:
            raise RetryLater(0)
        return "gave up"

    with Runtime(log=optional_log()) as board:
        board.join("reader")
        board.join("lead", on_message=impatient)
        board.operator.start("lead", "go").result(PATIENCE)

    first, second = errors
    assert first == second
    assert second.endswith("was withdrawn unread")
