"""A replica's report of every key and open incident."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import Raw

from oddwatch.connectors.log import CHUNK_BYTES, OutMessage
from oddwatch.daemon.live.status.schema import Page, encode
from oddwatch.daemon.pipeline.stats import KeyStatus, OpenIncident

Item = KeyStatus | OpenIncident


def report(
    topic: str,
    partitions: Iterable[int],
    partition_of: Mapping[str, int],
    keys: Iterable[KeyStatus],
    incidents: Iterable[OpenIncident],
    now: int,
    backlog: bool = False,
) -> list[OutMessage]:
    """Each partition's keys and incidents, in as many pages as their bytes need."""
    shares: dict[int, list[Item]] = {number: [] for number in partitions}
    lowest = min(shares)  # it also has the incidents of the whole feed
    everything: list[Item] = [*keys, *incidents]
    for item in everything:
        shares[partition_of.get(item.key, lowest)].append(item)
    messages = []
    for partition, items in shares.items():
        pages = list(_paged(items))
        for number, (listed, opened) in enumerate(pages):
            page = Page(partition, number, len(pages), now, listed, opened, backlog)
            messages.append(OutMessage(topic, f"{partition}/{number}".encode(), encode(page), 0))
    return messages


def _paged(items: list[Item]) -> Iterator[tuple[Any, Any]]:
    """Each page's keys and its incidents, already encoded."""
    keys = encode([each for each in items if isinstance(each, KeyStatus)])
    incidents = encode([each for each in items if isinstance(each, OpenIncident)])
    if len(items) <= 1 or len(keys) + len(incidents) <= CHUNK_BYTES:
        yield Raw(keys), Raw(incidents)
    else:
        yield from _paged(items[: len(items) // 2])
        yield from _paged(items[len(items) // 2 :])
