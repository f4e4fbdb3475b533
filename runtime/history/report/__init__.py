"""One page for two uses: the report of a log, and the operator's live console. Private."""
