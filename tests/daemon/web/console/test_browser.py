"""The real server and its follower, in Chromium."""

from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from oddwatch.connectors.errors import UserError
from oddwatch.connectors.log import LogError
from oddwatch.daemon.settings.console import ConsoleSettings
from oddwatch.daemon.web.console import follow
from oddwatch.daemon.web.console.serve import serve_console
from tests.waiting import until

MARKUP = '</title><img src=x onerror="document.title=1">/<b>'


def after_updates(tab, text):
    """Move the page's clock on until it shows the text."""

    def shows():
        tab.clock.run_for(3000)
        return text in tab.locator("body").inner_text()

    until(shows)


def test_an_operator_finds_a_fault_and_mutes_it(plant, browser, tmp_path, monkeypatch):
    (path := tmp_path / "password").write_text("secret\r\n")
    settings = ConsoleSettings(port=0, password_file=path)
    signed_in = browser.new_context(http_credentials={"username": "Ana", "password": "secret"})
    with closing(signed_in), ExitStack() as running:
        url = running.enter_context(
            serve_console(plant.connect, plant.names, settings, plant.clock)
        )
        tab, requests, complaints = signed_in.new_page(), [], []
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("console", complaints.append)
        tab.on("pageerror", complaints.append)
        tab.clock.install()
        tab.goto(url)

        plant.add(MARKUP)
        plant.alert(MARKUP, channel=MARKUP)
        plant.wait(minutes=10)
        plant.report()
        after_updates(tab, MARKUP)
        tab.get_by_label("Search keys").fill("IMG")
        expect(tab.locator("td.key")).to_have_text([MARKUP])

        tab.locator("td.what a").click()
        expect(tab.locator("figure .label")).to_have_text([MARKUP])
        expected, observed = (tab.locator("figure path").nth(i).bounding_box() for i in (0, 1))
        assert observed["y"] < expected["y"] - 50
        tab.get_by_label("Mute it").check()
        tab.get_by_label("Mute for").fill("1h")
        plant.wait(minutes=1)
        plant.report(observed=93)
        after_updates(tab, "read 93")  # which must leave the form as it is
        tab.get_by_role("button", name="Send").click()
        expect(tab.get_by_role("status")).to_contain_text("Sent: mute")
        (mute,) = plant.controls()
        assert (mute.pattern, mute.end - mute.start) == (MARKUP, 3_600_000_000)

        tab.set_viewport_size({"width": 360, "height": 700})
        for link in None, MARKUP, "Incidents", "Alarm load", "Fleet":
            if link:
                tab.get_by_role("link", name=link, exact=True).click()
                tab.wait_for_load_state()
            assert tab.evaluate("document.documentElement.scrollWidth") <= 360
            assert tab.locator("img").count() == 0 and tab.title().endswith("· oddwatch")
        assert complaints == [] and all(each.startswith(url) for each in requests)

        def away(topic):
            raise LogError("no answer")

        with monkeypatch.context() as patch:
            patch.setattr(plant.log, "partitions", away)
            plant.wait(seconds=follow.PROBE_EVERY)
            after_updates(tab, "Cannot read from Kafka: no answer")
            expect(tab.locator("td.key")).to_have_count(4)
        plant.alert("pump-1", channel="seal_leak")
        plant.report()
        after_updates(tab, "seal_leak")
        assert "out of date" not in tab.locator("body").inner_text()

        taken = ConsoleSettings(port=urlsplit(url).port)
        with (
            pytest.raises(UserError, match="in use"),
            serve_console(plant.connect, plant.names, taken),
        ):
            pass
        running.close()
        after_updates(tab, "The console has not answered since")
