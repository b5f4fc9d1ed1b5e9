"""From the input topics to rows, with a dead letter for each message that gives none."""

import sys
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta

import numpy as np
import structlog

from oddwatch.connectors.batch import Batch, Messages, Reject
from oddwatch.connectors.codecs.decoder import Decoder, parts
from oddwatch.connectors.codecs.registry import RegistryUnavailable
from oddwatch.connectors.codecs.rows import TooUneven
from oddwatch.connectors.log import OutMessage, Partition
from oddwatch.daemon.live.input.cursor import Cursor
from oddwatch.daemon.live.input.dead_letters import dead_letter
from oddwatch.daemon.live.input.merge import Merge
from oddwatch.daemon.service.health import Phase
from oddwatch.daemon.settings.live import TopicSettings

log = structlog.get_logger()

POLL_LIMIT, POLL_VALUES = 65_536, 2_000_000
"""The most messages, and readings, that are scored at a time. Only a backlog reaches them."""

PIECE, PIECE_VALUES = 8192, 250_000
"""The most messages, and about the most readings, that are read and decoded at a time."""

UNREADABLE_AFTER = 1000
"""Rejects in a row that mean that nothing parses any more. Before the first row, one does."""


@dataclass
class Polled:
    """What one poll brought."""

    backlog: bool
    caught_up: bool = False  # with this, there is no lag
    full: bool = False  # more is waiting
    batch: Batch | None = None
    oldest: int | None = None  # broker time
    reasons: list[str] = field(default_factory=list)  # one for each rejected message
    dead_letters: list[OutMessage] = field(default_factory=list)
    forwarded: list[OutMessage] = field(default_factory=list)


def first_offsets(
    waiting: Sequence[Messages], positions: Mapping[Partition, int]
) -> dict[Partition, int]:
    """A reader's positions, less the messages that are still waiting."""
    offsets = dict(positions)
    for messages in reversed(waiting):
        numbers, firsts = np.unique(messages.partition, return_index=True)
        for number, offset in zip(numbers.tolist(), messages.offset[firsts].tolist(), strict=True):
            offsets[Partition(messages.topic, number)] = offset
    return offsets


class Source:
    def __init__(
        self,
        cursor: Cursor,
        decoder: Decoder,
        settings: TopicSettings,
        in_time_order: bool,
    ) -> None:
        self._read = dict(cursor.reader.positions)  # and decoded
        self.offsets = self._read
        """Of the first message that no poll has accounted for."""
        self.phase: Phase = "running"
        self._cursor, self._decoder, self._settings, self._clock = (
            cursor,
            decoder,
            settings,
            cursor.clock,
        )
        self._merge = Merge(settings.feeds) if in_time_order else None
        self._undecoded: deque[Messages] = deque()
        self._letters: list[tuple[Partition, int, str, OutMessage]] = []
        self._rejects_to_go = 1
        self._piece = PIECE // 8  # until it is known how wide the messages are

    @property
    def lag(self) -> int:
        waiting = sum(len(messages.keys) for messages in self._undecoded)
        held = bool(self._merge and self._merge.overflowed)
        return sum(self._cursor.lagging().values()) + waiting + held

    def poll(self, timeout: float) -> Polled:
        result, earlier_ends = Polled(self._cursor.backlog), self._cursor.ends
        batches: list[Batch] = []
        deadline, count, values = self._clock.monotonic() + timeout, 0, 0
        more = True
        while count < POLL_LIMIT and values < POLL_VALUES:
            if not self._undecoded and more:
                wait = max(deadline - self._clock.monotonic(), timeout / 8)
                piece = min(self._piece, POLL_LIMIT)
                polled = self._cursor.poll(piece, wait)
                self._undecoded.extend(map(self._decoder.framed, polled))
                more = sum(len(messages.keys) for messages in polled) >= piece
            if not self._undecoded:
                break
            messages = self._undecoded[0]
            try:
                batch, rejects = self._decode(messages)
            except RegistryUnavailable as error:
                log.warning("waiting for the schema registry", error=str(error))
                self.phase = "disconnected"
                self._clock.sleep(10 * timeout)
                break
            except TooUneven as error:
                self._undecoded.popleft()
                pieces = parts(len(messages.keys), error.parts)
                self._undecoded.extendleft(map(messages.take, reversed(pieces)))
                continue
            if not Batch.fit_together([*batches, batch]):
                result.full = True
                break
            self._undecoded.popleft()
            self._note(messages, len(batch), rejects)
            batches.append(batch)
            self._piece = min(
                PIECE, 1 + PIECE_VALUES * len(messages.keys) // (batch.values.size + 1)
            )
            count, values = count + len(messages.keys), values + batch.values.size
            if len(stamps := messages.timestamp[messages.timestamp >= 0]):
                result.oldest = min(int(stamps.min()), result.oldest or sys.maxsize)
        else:
            result.full = True
        self._read = first_offsets(self._undecoded, self._cursor.reader.positions)
        result.caught_up = self._cursor.caught_up and not self._undecoded

        self.offsets = self._read
        if self._merge:
            for batch in batches:
                self._merge.add(batch)
            self._cursor.probe()  # after reading, or a burst read in part would seem whole
            lagging, lagged = map(self._short_of, (self._cursor.ends, earlier_ends))
            result.batch = self._merge.release(lagging, lagged)
            if self._merge.overflowed:
                result.full, result.caught_up = True, False
            self.offsets = self._merge.offsets(self._read)
            crowded = {at for at, *_ in self._letters} if len(self._letters) > POLL_LIMIT else set()
            held = {at for at in crowded if self.offsets[at] < self._read[at]}
            self._cursor.reader.pause(self._merge.ahead() | held)
        elif batches:
            result.batch = Batch.join(batches) if len(batches) > 1 else batches[0]

        letters, self._letters = self._letters, []
        for at, offset, reason, letter in letters:
            if offset < self.offsets[at]:
                result.reasons.append(reason)
                result.dead_letters.append(letter)
            else:  # it must go in the transaction that commits its offset
                self._letters.append((at, offset, reason, letter))
        return result

    def _short_of(self, ends: Mapping[Partition, int]) -> list[Partition]:
        return [at for at, end in ends.items() if self._read[at] < end]

    def _decode(self, messages: Messages) -> tuple[Batch, list[Reject]]:
        now = self._clock.micros()
        stamps = np.where(messages.timestamp < 0, now, messages.timestamp)
        # With positions for offsets, each row says which message it came from.
        numbered = messages._replace(offset=np.arange(len(stamps)), timestamp=stamps)
        batch, rejects = self._decoder.decode(numbered)
        # Not the message's timestamp: its producer sets that, and may leave it far behind.
        allowed = self._settings.max_ahead // timedelta(microseconds=1)
        ahead = batch.time > now + allowed
        if ahead.any():
            fresh = set(batch.offset[ahead].tolist()) - {reject.position for reject in rejects}
            detail = "its time is further ahead of oddwatch's clock than --max-ahead"
            rejects = sorted([*rejects, *(Reject(at, "future_time", detail) for at in fresh)])
            batch = batch.take(~ahead)
        feed = np.full(len(batch), self._settings.feeds.index(messages.topic), np.int8)
        return replace(batch, offset=messages.offset[batch.offset], feed=feed), rejects

    def _note(self, messages: Messages, rows: int, rejects: list[Reject]) -> None:
        for position, reason, detail in rejects:
            at = Partition(messages.topic, int(messages.partition[position]))
            offset = int(messages.offset[position])
            key, value = messages.keys[position], messages.values[position]
            facts = {"topic": at.topic, "partition": at.number, "offset": offset}
            facts |= {"reason": reason, "detail": detail}
            if position == rejects[0].position:
                log.warning("rejected a record", **facts, rejected=len(rejects))
            letter = dead_letter(self._settings.names.rejected, key, value, **facts)
            self._letters.append((at, offset, reason, letter))

        self._rejects_to_go = UNREADABLE_AFTER if rows else self._rejects_to_go - len(rejects)
        if self._rejects_to_go > 0:
            self.phase = "running"
        elif rejects:
            self.phase = "unreadable"
            log.error(
                "NOTHING IN THE TOPIC CAN BE READ, so nothing is being watched",
                why=rejects[0].detail,
                example=repr((messages.values[rejects[0].position] or b"")[:200]),
                next=f"oddwatch inspect --topic {messages.topic}",
            )
