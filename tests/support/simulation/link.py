"""Carries sends and verdicts between two simulated nodes: late, out of order, twice or never."""

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.core.engine.effects import Signal
from callboard.core.engine.timers import NEVER
from callboard.core.operations.network import NoNetwork

_RESEND_SECONDS = 2


class Link(NoNetwork):
    """One process's end of it. As on a broker, a send goes out until it has a verdict."""

    def __init__(self, rng, node, peer):
        self._rng, self._node, self._peer = rng, node, peer
        self._engine = node.process.engine
        self._changed, self._awaited = Signal(), {}
        self._engine.on_record.append(self._note)

    def _note(self, record):
        for event in record.events:
            if isinstance(event, ev.Settled):
                for outcomes in self._awaited.get(event.id, ()):
                    outcomes.append(event.applied_to(outcomes[-1]))
        self._changed.fire()

    def wait_for_verdicts(self, outcome):
        self._awaited.setdefault(outcome.id, []).append(outcomes := [outcome])
        return self._wait_for(outcome.id, outcomes)

    def _wait_for(self, id, outcomes):
        engine = self._engine
        try:
            yield from engine.until(lambda: outcomes[1:], self._changed, engine.timers.after(1))
        finally:
            self._awaited[id] = [each for each in self._awaited[id] if each is not outcomes]
        yield from engine.committed()
        return outcomes[-1]

    def keep_sending(self):
        engine, peer = self._engine, self._peer.name
        published, resend_at = 0, NEVER

        def has_news():
            return engine.view.last_forwarded(peer) > published

        while True:
            is_resend = not (yield from engine.until(has_news, self._changed, resend_at))
            yield from engine.committed()
            pending, after = list(engine.view.pending(peer)), 0
            for sent in pending:
                if is_resend or sent.waybill.seq > published:
                    floor, name = pending[0].waybill.seq, self._node.name
                    arrive = cmd.Arrive(
                        "callboard", name, "log", sent.letter, sent.waybill, after, floor
                    )
                    self._carry(Link._take_send, arrive)
                after = sent.waybill.seq
            published = engine.view.last_forwarded(peer)
            resend_at = engine.timers.after(_RESEND_SECONDS) if pending else NEVER

    def _carry(self, take, *args):
        for _ in range(self._rng.choices([0, 1, 2], [1, 30, 2])[0] if self._peer.process else 0):
            delay = self._rng.choices([0, 0.2, 3], [20, 3, 1])[0]
            self._peer.process.start(take(self._peer.process.live.network, delay, *args))

    def _take_send(self, delay, arrive):
        yield from self._engine.sleep(delay)
        with self._engine.lock:
            verdicts = self._engine.execute(arrive)
        yield from self._engine.committed()
        if verdicts is not None:
            self._carry(Link._take_verdicts, arrive.waybill.seq, verdicts)

    def _take_verdicts(self, delay, seq, verdicts):
        engine, peer = self._engine, self._peer.name
        yield from engine.sleep(delay)
        with engine.lock:
            if sent := engine.view.find_pending(peer, seq):
                late = not self._awaited.get(sent.message.id)
                engine.execute(cmd.Settle("callboard", peer, seq, verdicts, late))
        yield from engine.committed()
