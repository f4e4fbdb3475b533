"""One agent's model calls and tool calls, written as a Claude Code session or as a log."""

from datetime import UTC, datetime
from itertools import count

from recordings import START, write_lines

from callboard.actors import commands as cmd
from callboard.actors.board import Board
from callboard.actors.config import Config
from callboard.actors.model_call import ModelCall
from callboard.actors.revisions import LATEST
from callboard.actors.tool_call import ToolCall
from callboard.core.log import codec
from callboard.history.export import NAME
from callboard.models.prices import cost_of

# In dollars for a million tokens: 5 fresh, 0.5 read, 6.25 written, 10 for an hour, and 25 output.
MODEL = "claude-opus-4-5"


def tool(name, result="ok", *, failed=False, **arguments):
    return name, arguments, result, failed


PYTEST_FAILS = tool("Bash", "1 failed", failed=True, command="pytest")


class _Work:
    def __init__(self, path):
        self._path, self._lines, self._ids = path, [], count(1)
        self.at, self.context = START, 0

    def call(self, *tools, grows=1000, read=None, model=MODEL, hour=False, after=5, fresh=0):
        """By default it reads all the earlier context from the cache, and writes the rest."""
        self.at += after
        read = self.context if read is None else read
        self.context += grows
        written = {"cache_write_1h" if hour else "cache_write": self.context - read - fresh}
        output = 100 if self.context else 0
        used = ModelCall(model=model, input=fresh, cache_read=read, output=output, **written)
        self._called(used, tools)
        return self

    @property
    def path(self):
        return write_lines(self._path, *self._lines)


class ClaudeSession(_Work):
    def prompt(self, text):
        self._line("user", content=text)
        return self

    def says(self, text, model=MODEL):
        id = f"msg{next(self._ids)}"
        self._line("assistant", id=id, model=model, content=[{"type": "text", "text": text}])
        return self

    def _called(self, used, tools):
        ids = [f"{self._path.stem}-tool{next(self._ids)}" for _ in tools]
        usage = {
            "input_tokens": used.input,
            "cache_read_input_tokens": used.cache_read,
            "cache_creation_input_tokens": used.cache_write + used.cache_write_1h,
            "cache_creation": {
                "ephemeral_5m_input_tokens": used.cache_write,
                "ephemeral_1h_input_tokens": used.cache_write_1h,
            },
            "output_tokens": used.output,
        }
        blocks = [
            {"type": "tool_use", "id": id, "name": name, "input": arguments}
            for id, (name, arguments, _, _) in zip(ids, tools, strict=True)
        ]
        call = f"{self._path.stem}-msg{next(self._ids)}"
        self._line("assistant", id=call, model=used.model, content=blocks, usage=usage)
        for id, (_, _, result, failed) in zip(ids, tools, strict=True):
            block = {"type": "tool_result", "tool_use_id": id, "content": result}
            self._line("user", content=[block | {"is_error": failed}])

    def _line(self, role, **message):
        self._lines.append(
            {
                "type": role,
                "sessionId": self._path.stem,
                "uuid": f"{self._path.stem}-{next(self._ids)}",
                "timestamp": datetime.fromtimestamp(self.at, UTC).isoformat(),
                "message": {"role": role, **message},
            }
        )


class OwnLog(_Work):
    """An export of what a real board decided."""

    def __init__(self, path, config=None):
        super().__init__(path)
        self._board, self._cause, self._config = Board(), None, config or Config()
        self._lines.append({"format": NAME, "version": codec.FORMAT})
        self._execute(cmd.Configure("callboard", self._config, LATEST))
        self._execute(cmd.Join("assistant"))
        self._execute(cmd.Join("lead"))

    def prompt(self, text, sender="operator"):
        self._cause = self._execute(cmd.Send(sender, to="assistant", body=text)).id
        return self

    def _called(self, used, tools):
        if used.tokens:
            cost = cost_of(used, self._config.prices) or 0
            charge = cmd.Charge("assistant", used.tokens, cost, used.model, self._cause, call=used)
            self._execute(charge)
        for name, arguments, result, failed in tools:
            made = ToolCall.of(name, arguments, failed=failed, result=result)
            self._execute(cmd.Note("assistant", "tool", made.summary, self._cause, made))

    def _execute(self, command):
        result, record = self._board.execute(command, self.at)
        self._lines.append({"n": record.n, "at": record.at, **codec.encode(record)})
        return result
