"""What one node publishes to another: a header line, then sends and verdicts.

Each is a line of JSON. A send's body follows its line as raw bytes, since escaping could make it
six times larger and so pass the broker's limit.
"""

import io
from collections.abc import Iterable, Iterator

from attrs import frozen
from pydantic_core import to_json

from callboard.actors import commands as cmd
from callboard.actors.events import Forwarded
from callboard.actors.messages import CALLBOARD, Letter, Reason
from callboard.actors.names import name_of
from callboard.actors.outcomes import Delivery
from callboard.actors.plain_json import new_converter
from callboard.actors.remote_header import RemoteHeader
from callboard.core.log.rows import parse

VERSION = 1
_BATCH_BYTES = 64 * 1024
_converter = new_converter()


@frozen
class Receipt:
    """The verdicts on one send of the log named, less those that are a plain `delivered`."""

    log: str
    seq: int
    verdicts: tuple[Delivery, ...] = ()


@frozen
class Batch:
    node: str
    arrivals: list[cmd.Arrive]
    receipts: list[Receipt]


def send_piece(sent: Forwarded, after: int) -> bytes:
    letter = _converter.unstructure(sent.letter)
    body: bytes = letter["message"].pop("body").encode()
    waybill = _converter.unstructure(sent.waybill)
    return _line({"letter": letter, "waybill": waybill, "after": after, "bytes": len(body)}) + body


def receipt_piece(receipt: Receipt) -> bytes:
    return _line(_converter.unstructure(receipt))


def empty_payload(node: str, log: str, floor: int = 0) -> bytes:
    return _line({"version": VERSION, "node": node, "log": log, "floor": floor})


def payloads(node: str, log: str, floor: int, pieces: Iterable[bytes]) -> Iterator[bytes]:
    header = empty_payload(node, log, floor)
    batch, size = [header], 0
    for piece in pieces:
        if size and size + len(piece) > _BATCH_BYTES:
            yield b"".join(batch)
            batch, size = [header], 0
        batch.append(piece)
        size += len(piece)
    if size:
        yield b"".join(batch)


def read(payload: bytes) -> Batch:
    """Raises one of `codec.MALFORMED` for anything that `payloads` did not make."""
    stream = io.BytesIO(payload)
    header = parse(stream.readline())
    if header["version"] != VERSION:
        raise ValueError("another version of the protocol")
    batch = Batch(name_of(header["node"], "a node's name"), [], [])
    log, floor = str(header["log"]), int(header["floor"])
    while line := stream.readline():
        entry = parse(line)
        if "letter" not in entry:
            batch.receipts.append(_converter.structure(entry, Receipt))
            continue
        entry["letter"]["message"]["body"] = stream.read(entry["bytes"]).decode()
        letter = _converter.structure(entry["letter"], Letter)
        if letter.is_notice:
            _ = Reason(letter.message.data["reason"]), letter.message.data["alias"]
        waybill = _converter.structure(entry["waybill"], RemoteHeader)
        after = int(entry["after"])
        batch.arrivals.append(
            cmd.Arrive(
                CALLBOARD,
                node=batch.node,
                log=log,
                letter=letter,
                waybill=waybill,
                after=after,
                floor=floor,
            )
        )
    return batch


def _line(value: object) -> bytes:
    return to_json(value) + b"\n"
