"""One actor per session: card, inbound policy, loop control, mailbox, ledger and path."""
