"""The archive's rows as plain JSON, in a snapshot's form: for its table, and in a `Recall`."""

from attrs import evolve

from .. import commands as cmd
from ..messages import CALLBOARD
from ..snapshot import decode_as, encode
from .rows import Rows

__all__ = ["decode_as", "encode", "recall_of"]


def recall_of(rows: Rows) -> cmd.Recall:
    return cmd.Recall(
        CALLBOARD,
        {id: encode(job) for id, job in rows.jobs.items()},
        {id: encode(thread) for id, thread in rows.threads.items()},
        {
            name: {alias: encode(evolve(store, texts={})) for alias, store in memory.items()}
            for name, memory in rows.conversations.items()
        },
        tuple(rows.charges),
    )
