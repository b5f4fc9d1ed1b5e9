"""What an administrator, or retention, can do to a cluster."""

import random
from dataclasses import replace

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions

from oddwatch.connectors.log import LogError, partitions_of
from oddwatch.connectors.memory import MemoryLog
from tests.waiting import until


class InstantLog(MemoryLog):
    """A poll does not wait: nothing can arrive while a test steps a replica."""

    def reader(self, gather=False):
        reader = super().reader()
        poll = reader.poll
        reader.poll = lambda limit, timeout: poll(limit, 0)
        return reader


class FlakyLog(InstantLog):
    """Some commits fail, and some succeed but say that they failed."""

    def __init__(self, seed):
        super().__init__()
        self.random, self.failures = random.Random(seed), 0.08

    def writer(self, transactional_id=None):
        writer = super().writer(transactional_id)
        commit = writer.commit

        def flaky(*arguments):
            luck = self.random.random()
            if luck > self.failures / 2:
                commit(*arguments)
            if luck < self.failures:
                raise LogError("no answer")

        writer.commit = flaky
        return writer


class InProcess:
    def __init__(self):
        self.log = InstantLog()
        self.clean, self.truncate = self.log.clean, self.log.truncate

    def rewind(self, group, topic):
        self.log.group_offsets[group].update(dict.fromkeys(partitions_of(self.log, topic), 0))

    def add_partition(self, topic):
        segments = self.log.topics[topic]
        segments.append(replace(segments[0], entries=[], first=0, end=0))


class Real:
    def __init__(self, log, address):
        self.log, self._admin = log, AdminClient({"bootstrap.servers": address})

    def clean(self):
        """The broker does it in its own time."""

    def truncate(self, partition, offset):
        _wait(self._admin.delete_records([TopicPartition(*partition, offset)]))

    def rewind(self, group, topic):
        starts = [TopicPartition(*at, 0) for at in partitions_of(self.log, topic)]
        asked = ConsumerGroupTopicPartitions(group, starts)
        _wait(self._admin.alter_consumer_group_offsets([asked]))

    def add_partition(self, topic):
        count = self.log.partitions(topic) + 1
        _wait(self._admin.create_partitions([NewPartitions(topic, count)]))
        until(lambda: len(self.log.offsets(partitions_of(self.log, topic), "end")) == count)


def _wait(answers):
    for answer in answers.values():
        answer.result()
