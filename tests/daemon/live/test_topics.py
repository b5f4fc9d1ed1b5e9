"""The detector's own topics: those that are unfit, and clusters that refuse our settings."""

import subprocess
from contextlib import closing

import pytest

from oddwatch.connectors.errors import UserError
from oddwatch.connectors.kafka.connect import connect
from oddwatch.connectors.kafka.settings import KafkaSettings
from oddwatch.daemon.live import topics
from tests.broker import VERSION, Broker, NoBroker, jars
from tests.daemon.live.story import Story
from tests.missing import missing
from tests.waiting import until

ALLOWED = {"cleanup.policy", "retention.ms", "max.message.bytes"}

POLICY = """
import org.apache.kafka.common.errors.PolicyViolationException;

public class Managed implements org.apache.kafka.server.policy.CreateTopicPolicy {
    public void validate(RequestMetadata request) {
        for (String name : request.configs().keySet())
            if (!request.topic().startsWith("__") && !name.matches("ALLOWED"))
                throw new PolicyViolationException(name + " cannot be set");
    }
    public void configure(java.util.Map<String, ?> settings) {}
    public void close() {}
}
""".replace("ALLOWED", "|".join(ALLOWED))


@pytest.fixture(scope="module")
def managed(tmp_path_factory):
    """A real broker that refuses topic settings as a managed cluster does, by a policy."""
    folder = tmp_path_factory.mktemp("policy")
    (folder / "Managed.java").write_text(POLICY)
    try:
        own = Broker(config={"create.topic.policy.class.name": "Managed"}, plugins=[folder])
    except NoBroker as error:
        missing(f"no Kafka of our own ({error})")
    javac = [
        "java",
        "-m",
        "jdk.compiler/com.sun.tools.javac.Main",
        "-cp",
        ":".join(map(str, jars(VERSION).glob("kafka-clients*"))),
    ]
    subprocess.run([*javac, "Managed.java"], cwd=folder, check=True)
    with own:
        yield own.address


@pytest.mark.faults
def test_a_real_broker_that_refuses_our_segment_settings(managed, client, topic, start):
    with connect(KafkaSettings(bootstrap=managed, client=client)) as log:
        with pytest.raises(UserError, match="cannot be set"):
            log.create(f"{topic}-refused", 1, topics.STATE)
        story = Story(log, topic, steps=800, rekey="always")
        for steps in 450, None:
            story.send(steps)
            # Not `catch_up`: each step forwards a keepalive, which is lag until it is read back.
            with closing(start(story)) as replica:
                until(lambda: replica.step() or story.scored())
        story.check()


@pytest.mark.parametrize("allowed", [ALLOWED, ALLOWED - {"retention.ms"}])
def test_only_settings_that_the_guarantee_can_spare_are_given_up(memory, allowed):
    story, create = Story(memory, "pumps", steps=1), memory.create

    def strict(topic, partitions, config):
        if refused := config.keys() - allowed:
            raise UserError(f"{refused} cannot be set")
        create(topic, partitions, config)

    memory.create = strict
    if "retention.ms" in allowed:
        topics.prepare(memory, story.settings, rekeys=True)
    else:
        with pytest.raises(UserError, match=r"retention\.ms"):
            topics.prepare(memory, story.settings, rekeys=True)
    assert memory.config(story.names.state) == {"cleanup.policy": "compact"}


@pytest.mark.parametrize(
    ("suffix", "partitions", "config", "complaint"),
    [
        ("state", 3, {}, "cleanup.policy=delete, and needs compact"),
        ("state", 3, {"cleanup.policy": "compact,delete"}, "needs compact"),
        ("state", 3, topics.STATE | {"max.message.bytes": "1000"}, "max.message.bytes"),
        ("state", 2, topics.STATE, "pumps has 3 partitions"),
        ("controls", 2, topics.CONTROLS, "one partition"),
        ("controls", 1, {"retention.ms": "1000"}, "retention.ms=1000"),
    ],
)
def test_an_unfit_topic_is_named(memory, suffix, partitions, config, complaint):
    story = Story(memory, "pumps", steps=1)
    memory.create(f"oddwatch.pumps.{suffix}", partitions, config)
    with pytest.raises(UserError, match=complaint):
        topics.prepare(memory, story.settings, rekeys=False)
