import socket
import uuid
from contextlib import closing
from http.client import HTTPConnection

import pytest
from prometheus_client import CollectorRegistry

from oddwatch.connectors.errors import UserError
from oddwatch.daemon.service.health import WEDGED_AFTER, Health, serve
from oddwatch.daemon.settings.service import DEFAULT_PORTS, ServiceSettings


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def get(port, path):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode().strip()


def serving(health=None, **settings):
    return serve(ServiceSettings(**settings), health or Health(), CollectorRegistry())


@pytest.mark.parametrize("phase", ["starting", "restoring", "disconnected", "unreadable"])
def test_a_long_wait_is_alive_but_not_ready(phase):
    health = Health(clock := Clock())
    with serving(health, metrics_port=0) as port:
        health.enter(phase)
        for _ in range(100):
            clock.now += WEDGED_AFTER / 2
            health.beat()
        assert get(port, "/healthz") == (200, phase)
        assert get(port, "/readyz") == (503, phase)


def test_a_wedged_loop_fails_both_checks_until_it_turns_again():
    health = Health(clock := Clock())
    with serving(health, metrics_port=0) as port:
        health.enter("running")
        clock.now += WEDGED_AFTER
        assert get(port, "/healthz") == get(port, "/readyz") == (503, "wedged")
        assert 'oddwatch_phase{phase="running"} 0.0' in get(port, "/metrics")[1]
        health.beat()
        assert get(port, "/healthz") == get(port, "/readyz") == (200, "running")
        assert 'oddwatch_phase{phase="running"} 1.0' in get(port, "/metrics")[1]


def test_an_idle_client_blocks_nobody_and_other_paths_are_not_found():
    with serving(metrics_port=0) as port, socket.create_connection(("127.0.0.1", port)):
        assert get(port, "/health")[0] == 404


def test_a_second_replica_takes_the_next_port_unless_one_was_chosen():
    assert ServiceSettings().metrics_host == "127.0.0.1"
    with serving() as first:
        with serving() as second:
            assert second != first and {first, second} <= {*DEFAULT_PORTS}
            assert get(second, "/healthz")[0] == 200
        with pytest.raises(UserError, match=f"port {first} .* in use"), serving(metrics_port=first):
            pass
    with serving(metrics_port=0) as free:  # not a default one, which another may have taken by now
        assert get(free, "/healthz")[0] == 200
    with serving(metrics_port=free) as again:
        assert again == free


@pytest.mark.parametrize("abstract", [False, True])
def test_systemd_hears_of_each_phase_and_of_each_second_alive(abstract, tmp_path, monkeypatch):
    name = f"@oddwatch-{uuid.uuid4().hex}" if abstract else str(tmp_path / "n")
    monkeypatch.setenv("NOTIFY_SOCKET", name)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(name.replace("@", "\0"))
        systemd.settimeout(10)
        health = Health(clock := Clock())
        for phase in ["starting", "restoring", "running", "running"]:
            health.enter(phase)
        clock.now += 1
        health.enter("stopping")
        assert [systemd.recv(100) for _ in range(6)] == [
            b"WATCHDOG=1",
            b"READY=1\nSTATUS=starting",
            b"READY=1\nSTATUS=restoring",
            b"READY=1\nSTATUS=running",
            b"WATCHDOG=1",
            b"STOPPING=1\nSTATUS=stopping",
        ]


def test_a_notify_socket_that_is_gone_stops_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "gone"))
    health = Health()
    health.enter("running")
    assert health.status == "running"
