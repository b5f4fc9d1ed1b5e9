"""A worker on the in-process log, stepped by the test, with a real receiver."""

import re
import time
from threading import Event

import pytest
from prometheus_client import generate_latest

from oddwatch.connectors.errors import UserError
from oddwatch.connectors.log import OutMessage, Partition, read_topic
from oddwatch.daemon.notify import notifier, worker
from oddwatch.daemon.notify.metrics import Metrics
from oddwatch.daemon.settings.live import GroupSettings
from oddwatch.daemon.settings.notify import NotifySettings
from tests.daemon.live.cluster import InstantLog
from tests.daemon.notify.alerts import PUMPS, TRIPPED, page, publish, resolved
from tests.deploy.tools import DEPLOY, ROOT, run

NAMES = GroupSettings(group="g").names


class NeverSet(Event):
    def wait(self, timeout=None):
        """Only the test moves the time."""
        return False


class Site:
    def __init__(self, hook):
        self.now = time.time()
        self.log = InstantLog(lambda: self.now)
        self.log.create(NAMES.alerts, 2, {})
        self.hook, self.worker = hook, None

    def start(self):
        self.metrics, settings = Metrics(), NotifySettings(to=[self.hook.url])
        (self.job,) = notifier.jobs(settings, NAMES, self.metrics, lambda: self.now)
        self.worker = worker.Worker(self.log, self.job, NeverSet())
        return self.wait(1)

    def restart(self):
        self.worker.close()  # which commits nothing, so it is as good as a crash
        return self.start()

    def publish(self, *alerts):
        publish(self.log, NAMES.alerts, alerts)
        return self

    def wait(self, seconds):
        for _ in range(seconds):
            self.worker.step()
            self.now += 1
        return self

    def metric(self, name):
        labels = {"receiver": self.job.receiver.name}
        return self.metrics.registry.get_sample_value(f"oddwatch_notify_{name}", labels)


@pytest.fixture
def site(hook):
    return Site(hook)


def test_restart_neither_repeats_a_page_nor_forgets_its_resolution(site, hook):
    alert = page("a")
    site.start().publish(alert).wait(4).restart().wait(5)
    assert hook.ids == [alert["id"]]  # and the wait did not begin again
    site.restart().wait(20).worker.close()
    site.publish(ending := resolved(alert)).start().wait(10)
    assert hook.ids == [alert["id"], ending["id"]]
    site.log.clean()
    assert sum(len(each.keys) for each in read_topic(site.log, site.job.state)) == 1


def test_new_receiver_hears_only_of_what_is_still_open(site, hook):
    over, lasting = page("a"), page("b")
    site.publish(over, lasting, resolved(over)).now += 60
    site.start().wait(20)
    assert hook.ids == [lasting["id"]]


def test_page_is_not_lost_while_waiting_for_the_topic(site, hook):
    partitions = site.log.topics.pop(NAMES.alerts)
    assert site.start().worker.phase == "starting"
    site.log.topics[NAMES.alerts] = partitions
    site.publish(alert := page("a"), ending := resolved(alert)).wait(10)
    assert hook.ids == [alert["id"], ending["id"]]


def test_receiver_that_was_down_gets_all_that_it_missed_as_one(site, hook):
    hook.status = 503
    pages = [page(key, TRIPPED) for key in PUMPS[:5]]
    site.start()
    for alert in pages:
        site.publish(alert).wait(60)
    assert 5 < hook.attempts == site.metric("failures_total") < 20
    site.publish(ending := resolved(pages[0])).wait(2).restart()
    assert site.metric("overdue_seconds") > 200
    assert site.metric("waiting_alerts") == 6
    hook.status = 200
    site.wait(31)
    assert len(hook.taken) == site.metric("sent_total") == 1
    assert set(hook.ids) == {alert["id"] for alert in (*pages, ending)}
    assert site.metric("overdue_seconds") == site.metric("waiting_alerts") == 0


def test_rate_limit_is_obeyed(site, hook):
    hook.answers = [(429, {"Retry-After": 120})]
    site.start().publish(page("a")).wait(125)
    assert hook.attempts == 1
    assert len(site.wait(10).hook.taken) == 1


def test_page_is_sent_again_if_its_commit_failed(site, hook):
    site.start().publish(alert := page("a")).wait(5)
    site.log.writer(site.job.group)  # fences the worker's
    site.wait(10)
    assert hook.ids == [alert["id"]] * 2


def test_spare_sends_nothing_until_it_takes_over(site, hook):
    first = site.start().worker
    site.start().publish(alert := page("a")).wait(20)
    assert (hook.ids, site.metric("active"), site.worker.phase) == ([], 0, "running")
    first.close()
    assert site.wait(10).hook.ids == [alert["id"]]


def test_worker_that_lost_its_group_is_not_ready(site):
    site.start().log.members[site.job.group][0].assignment = None
    assert site.wait(1).worker.phase == "disconnected"


def test_junk_and_deleted_alerts_are_counted_and_stop_nothing(site, hook):
    site.start().worker.close()
    junk = [b"deleted", None, b"\xff", b"[]", b'{"id": 1}', b'{"x":' * 100_000]
    site.log.writer().send(OutMessage(NAMES.alerts, None, value, 0) for value in junk)
    site.log.truncate(Partition(NAMES.alerts, 0), 1)
    site.publish(alert := page("a")).start().wait(10)
    assert (hook.ids, site.metric("skipped_total")) == ([alert["id"]], 6)


def stored(site, head, **incidents):
    site.start().worker.close()
    name = site.job.receiver.name
    records = {name: head} | {f"{name}/{each}": value for each, value in incidents.items()}
    site.log.writer().send(
        OutMessage(site.job.state, key.encode(), value.encode()) for key, value in records.items()
    )


def test_version_1_of_the_outbox_opens(site, hook):
    alert = (
        '{"id":"p","incident":"i","status":"open","kind":"anomaly","key":"a","severity":"critical",'
        '"time":"2026-01-03T04:00:00Z","started":"2026-01-03T04:00:00Z","summary":"a: hot.",'
        '"channels":[{"name":"t","observed":9.0,"expected":1.0,"symptom":"high"}],"page":true,'
        '"backlog":false,"reason":null}'
    )
    incident = (
        f'{{"group":"p","page":{alert},"latest":{alert},"paged_at":1.0,"unsent":[],'
        '"page_unsent":false,"resolved_at":null,"notification":"p","notified_at":9.0}'
    )
    head = '{"version":1,"topic":"g.alerts","offsets":{"0":0,"1":0},"paged":[9.0]}'
    stored(site, head, i=incident, corrupt="{")
    site.publish(resolved(page("a", incident="i"))).start().wait(10)
    assert [each["title"] for each in hook.taken] == ["Resolved: a is back"]


def test_outbox_of_a_newer_version_is_left_alone(site):
    stored(site, '{"version":2,"offsets":"changed"}')
    with pytest.raises(UserError, match="newer oddwatch"):
        site.start()


def test_the_docs_list_every_metric_and_the_rules_use_only_real_ones(site):
    exposition = generate_latest(site.start().metrics.registry).decode()
    run("promtool", "check", "metrics", stdin=exposition)
    names = set(re.findall(r"(?m)^oddwatch_notify_(\w+)", exposition))
    rules = (DEPLOY / "prometheus/rules.yml").read_text()
    assert set() < set(re.findall(r"oddwatch_notify_(\w+)", rules)) <= names
    assert all(f"`{name}`" in (ROOT / "docs/notify.md").read_text() for name in names)
