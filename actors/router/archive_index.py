"""What the state knows of the log's archive: see `actors/archive/`."""

from attrs import Factory, define


@define
class ArchiveIndex:
    kinds: dict[str, bool] = Factory(dict)  # those that it has ever had, so others need no look
    recalled: dict[str, bool] = Factory(dict)  # the threads whose rows are out of date
    # Those that have their memory in the state, by `conversation_id`, longest unused first.
    conversations: dict[str, bool] = Factory(dict)

    def note_use(self, conversation: str) -> None:
        self.conversations.pop(conversation, None)
        self.conversations[conversation] = True
