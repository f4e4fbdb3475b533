"""What happened, as seen from outside callboard: by the processes' own code, and by the server."""

import json
import os
import time
from types import SimpleNamespace

# Each process connects under its own name. Both triggers run while their statement holds the row of
# `callboard`, so `place` is the order of the commits.
WITNESS = """
CREATE TABLE public.witness (
    place bigserial, at float8 DEFAULT extract(epoch FROM clock_timestamp()),
    process text DEFAULT current_setting('application_name'), event text, last bigint
);
CREATE FUNCTION public.note_commit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO public.witness (event, last) SELECT 'commit', max(n) FROM added HAVING count(*) > 0;
    RETURN NULL;
END $$;
CREATE FUNCTION public.note_term() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO public.witness (event) VALUES (TG_ARGV[0]);
    RETURN NULL;
END $$;
CREATE TRIGGER commits AFTER INSERT ON callboard.records REFERENCING NEW TABLE AS added
    EXECUTE FUNCTION public.note_commit();
CREATE TRIGGER terms AFTER UPDATE OF term ON callboard.callboard FOR EACH ROW
    EXECUTE FUNCTION public.note_term('term');
CREATE TRIGGER ends AFTER UPDATE OF active ON callboard.callboard FOR EACH ROW
    WHEN (NEW.active IS NULL) EXECUTE FUNCTION public.note_term('end');
"""


def witnessed(server, where="true", *values):
    query = f"SELECT at, process, event, last FROM witness WHERE {where} ORDER BY place"
    rows = server.sql(query, *values)
    return [SimpleNamespace(at=a, process=p, event=e, last=n) for a, p, e, n in rows]


class Ledger:
    """A file that every process appends to. An entry is one write, so a kill never tears it."""

    def __init__(self, path, process=None):
        self._file, self._process = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT), process
        self._entries, self._offset = [], 0

    def note(self, event, **fields):
        entry = {"event": event, "at": time.time(), "process": self._process, **fields}
        os.write(self._file, f"{json.dumps(entry)}\n".encode())

    def entries(self, *events):
        data = os.pread(self._file, os.fstat(self._file).st_size - self._offset, self._offset)
        for line in data.split(b"\n")[:-1]:
            self._entries.append(SimpleNamespace(**json.loads(line)))
            self._offset += len(line) + 1
        return [entry for entry in self._entries if entry.event in events]

    def open_calls(self):
        ended = {entry.task for entry in self.entries("returned", "raised")}
        return [call for call in self.entries("called") if call.task not in ended]

    def close(self):
        os.close(self._file)
