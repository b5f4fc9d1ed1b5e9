"""The durable state of the partitions that this replica owns, and which key lives in which."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from typing import Any

import numpy as np
import structlog

from oddwatch.connectors.batch import Batch
from oddwatch.connectors.errors import UserError
from oddwatch.connectors.log import OutMessage, Partition, partition_for
from oddwatch.daemon.live.packing import split
from oddwatch.daemon.live.state.shard import Shard
from oddwatch.daemon.pipeline.stages.stage import Snapshot
from oddwatch.daemon.settings.live import TopicSettings

log = structlog.get_logger()

LARGE_BATCH = 100_000  # readings


class Changelog:
    """For a commit: `begin`, then `put` each key that is `due`, then `end`.

    Memory is ahead of the topic from `begin` until the commit succeeds.
    """

    def __init__(self, settings: TopicSettings, rekeys: bool) -> None:
        self.shards: dict[int, Shard] = {}
        self.partition_of: dict[str, int] = {}
        self._names, self._rekeys = settings.names, rekeys
        self._origin: dict[str, Any] = {"feeds": list(settings.feeds), "rekeyed": rekeys}
        self._writing: dict[int, list[str]] = {}  # this commit's partitions, and keys with rows

    def keep_only(self, numbers: Iterable[int]) -> list[str]:
        """Forget the other partitions, and give their keys."""
        self.shards = {number: self.shards[number] for number in numbers}
        lost = [key for key, number in self.partition_of.items() if number not in self.shards]
        for key in lost:
            del self.partition_of[key]
        return lost

    def admit(self, batch: Batch) -> None:
        """Give each new key a partition: the partition of its first record."""
        owners = self._partitions(batch)
        if (owners[batch.key] != batch.partition).any():
            codes, firsts = np.unique(batch.key, return_index=True)
            for code, row in zip(codes.tolist(), firsts.tolist(), strict=True):
                owners[code] = self.partition_of.setdefault(
                    batch.keys[code], int(batch.partition[row])
                )
            for row in np.flatnonzero(owners[batch.key] != batch.partition)[:1]:
                log.warning(
                    "a key arrives in more than one partition: use --rekey always",
                    key=batch.keys[batch.key[row]],
                )

    def begin(
        self,
        batches: list[Batch],
        changed: set[str],
        offsets: Mapping[Partition, int],
        controls: Mapping[int, int],
    ) -> None:
        """`controls` has, for each partition, the offset of the first one not yet applied."""
        if not Batch.fit_together(batches):  # for one delta, so their keys get snapshots
            changed = changed.union(_sizes(batches))
        for key in changed & self.partition_of.keys():
            self.shards[self.partition_of[key]].due.add(key)
        keys: dict[int, list[str]] = {number: [] for number in self.shards}
        sizes = dict.fromkeys(self.shards, 0)
        for key, size in _sizes(batches).items():
            keys[self.partition_of[key]].append(key)
            sizes[self.partition_of[key]] += size
        owned: dict[int, dict[Partition, int]] = {number: {} for number in self.shards}
        for partition, offset in offsets.items():
            forwarded = self._rekeys and partition.topic != self._names.rekeyed
            owned[0 if forwarded else partition.number][partition] = offset

        self._writing = {}
        for number, shard in sorted(self.shards.items()):
            moved = (shard.offsets, shard.controls) != (owned[number], controls[number])
            # The lowest is always written, so that an open transaction shows where its id is used.
            if not self._writing or keys[number] or moved or shard.due or shard.head is None:
                self._writing[number] = keys[number]
                shard.offsets, shard.controls = owned[number], controls[number]
                shard.begin(keys[number], sizes[number])

    def due(self) -> Iterator[tuple[int, str]]:
        """Each partition and key to snapshot. How many there are depends on what is `put`."""
        return ((n, key) for n in self._writing for key in self.shards[n].keys_to_snapshot())

    def put(self, number: int, key: str, snapshot: Snapshot | None) -> Iterator[OutMessage]:
        if self.partition_of.get(key) != number:
            snapshot = None  # it has moved
        elif snapshot is None:
            del self.partition_of[key]
        return self.shards[number].put_snapshot(key, snapshot)

    def end(self, batches: list[Batch], controls: int) -> Iterator[OutMessage]:
        """The rows that no snapshot covers, which were scored under so many controls."""
        uncovered: set[str] = set()
        for number, keys in self._writing.items():
            uncovered |= self.shards[number].uncovered.keys() & keys
        rows = self._rows_of(uncovered, batches) if uncovered else {}
        for number in self._writing:
            yield from self.shards[number].put_delta(rows.pop(number, None), controls)
            yield self.shards[number].put_head(self._origin)

    def _rows_of(self, keys: set[str], batches: list[Batch]) -> dict[int, Batch]:
        """By partition."""
        # Small batches are cheaper to split as one. Large ones are dear to copy for a few rows.
        if len(batches) > 1 and batches[0].values.size <= LARGE_BATCH:
            batches = [Batch.join(batches)]
        parts: dict[int, list[Batch]] = defaultdict(list)
        for batch in batches:
            wanted = np.fromiter(map(keys.__contains__, batch.keys), bool, len(batch.keys))
            for number, rows in split(batch, np.where(wanted, self._partitions(batch), -1)):
                parts[number].append(rows)
        return {n: Batch.join(each) if len(each) > 1 else each[0] for n, each in parts.items()}

    def check(self, head: dict[str, Any]) -> None:
        """Refuse state that was stored for other input."""
        group = self._names.group
        if head["feeds"] != self._origin["feeds"]:
            raise UserError(
                f"group {group} holds the state of {' and '.join(head['feeds'])}: "
                "give the same topics as before, or start afresh with another --group"
            )
        if head["rekeyed"] and not self._rekeys:
            raise UserError(
                f"the state of group {group} is laid out for re-keyed records: "
                "add --rekey always, or start afresh with another --group"
            )

    def move_keys(self, count: int) -> None:
        """On the change to re-keyed records, move each key to where its records will now go."""
        if len(self.shards) < count:
            raise UserError(
                "the first start with re-keying moves keys between partitions: "
                "run just one replica until it is ready"
            )
        for key, old in self.partition_of.items():
            if (new := partition_for(key.encode(), count)) != old:
                self.partition_of[key] = new
                self.shards[old].due.add(key)
                self.shards[new].due.add(key)

    def _partitions(self, batch: Batch) -> Any:
        return np.fromiter(
            map(self.partition_of.get, batch.keys, repeat(-1)), np.int32, len(batch.keys)
        )


def _sizes(batches: list[Batch]) -> dict[str, int]:
    """The bytes of readings of each key that has rows."""
    sizes: dict[str, int] = {}
    for batch in batches:
        row = batch.values.itemsize * batch.values.shape[1]
        for key, count in zip(batch.keys, np.bincount(batch.key).tolist(), strict=False):
            if count:
                sizes[key] = sizes.get(key, 0) + count * row
    return sizes
