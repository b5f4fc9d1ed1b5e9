"""What reaches each kind of receiver, and what a failure gives away."""

import io
import json
import logging
from email.utils import formatdate
from time import time

import pytest
from markdown_it import MarkdownIt

from oddwatch.connectors.errors import UserError
from oddwatch.daemon.notify.delivery import attempt
from oddwatch.daemon.notify.routes import receivers
from oddwatch.daemon.notify.senders import sender_for
from oddwatch.daemon.settings.notify import Route
from tests.daemon.notify.alerts import PUMPS, TRIPPED, page, resolved
from tests.daemon.notify.conftest import SECRET
from tests.daemon.notify.timeline import CONSOLE, Timeline

MARKUP = "<b>x</b> <!channel> <at>Al</at> @everyone *y* [z](http://z.example) &lt;\r\nBcc: a@b.c"
SLACK = "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ"
TEAMS = f"workflows://teams.example/abc123/{SECRET}"


@pytest.fixture
def logged(caplog):
    """All that reaches the root logger, as the command's log does. caplog itself hears more."""
    caplog.set_level(logging.DEBUG)
    handler = logging.StreamHandler(io.StringIO())
    logging.root.addHandler(handler)
    yield handler.stream
    logging.root.removeHandler(handler)


def sender(url):
    return sender_for(*receivers([Route(to=url)]))


def message(*alerts):
    return Timeline().at(0, *alerts or [page("P-07")]).finish()[0]


def marked_up():
    return message(page(MARKUP, [(MARKUP, 1, 2, "low")]))


def test_webhook_gets_the_title_the_body_and_the_alerts_as_published(hook):
    alert = page(MARKUP, evidence={"times": []}, novel=1)
    sent = message(alert)
    sender(hook.url).send(sent)
    assert hook.taken == [{"title": sent.title, "body": sent.body, "alerts": [alert]}]


def test_flood_that_is_too_large_for_the_webhook_still_arrives(hook):
    hook.answers = [(413, {})]
    sender(hook.url).send(message(*(page(key, TRIPPED) for key in PUMPS)))
    assert hook.taken[0]["omitted"] == 51
    assert "P-51" in hook.taken[0]["body"]


@pytest.mark.parametrize("scheme", ["http", "json"])
@pytest.mark.parametrize("status", [302, 404, 429, 500, None])
def test_failure_names_its_cause_and_not_the_url(hook, logged, scheme, status):
    hook.answers = [(status, {"Location": hook.url, "Bad Header": SECRET})]
    failure = attempt(sender(f"{scheme}://me:{SECRET}@{hook.address}/{SECRET}"), message())
    assert str(failure).startswith(f"HTTP {status}" if status else "no connection")
    assert SECRET not in logged.getvalue()


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_read(hook, as_date):
    hook.answers = [(429, {"Retry-After": formatdate(time() + 90, usegmt=True) if as_date else 90})]
    assert attempt(sender(hook.url), message()).retry_after == pytest.approx(90, abs=20)


def test_receiver_that_never_answers_is_given_up_on(hook):
    hook.answering.clear()
    assert str(attempt(sender(hook.url), message(), seconds=0.05)) == "no answer in time"


@pytest.mark.parametrize(
    "url", [SECRET, f"slak://{SECRET}", f"slack://{SECRET}", f"https://:{SECRET}/", "a://b\nc://d"]
)
def test_wrong_url_is_refused_without_being_repeated(url, logged):
    with pytest.raises(UserError, match="receiver 1") as error:
        sender(url)
    assert SECRET not in str(error.value) + logged.getvalue()


def test_receiver_keeps_its_name_when_the_secret_in_its_file_changes(tmp_path):
    path, names = tmp_path / "night shift.url", set()
    for secret in ("old", "new"):
        path.write_text(f"\ufeffslack://{secret}\r\n")
        (receiver,) = receivers([Route(to_file=[path]), Route(keys="a*", to_file=[path])])
        assert receiver.url == f"slack://{secret}"
        assert secret not in repr(receiver).replace(str(path), "")
        names.add(receiver.name)
    assert [name[:12] for name in names] == ["night_shift-"]


@pytest.mark.parametrize("format", ["text", "html"])
def test_key_stays_text_in_a_mail(mailbox, format):
    sender(f"{mailbox.url}&format={format}").send(marked_up())
    (mail,) = mailbox.mails
    assert "Bcc" not in mail
    body = mail.get_body(["html", "plain"])
    assert body.get_content_subtype() == {"text": "plain", "html": "html"}[format]
    assert ("<b>x</b> <!channel>" if format == "text" else "&lt;b&gt;x") in body.get_content()
    assert format == "text" or "<b>" not in body.get_content()


@pytest.mark.parametrize(
    "url",
    [
        SLACK,
        f"{SLACK}?blocks=yes",
        f"{SLACK}?format=markdown",
        TEAMS,
        f"discord://{'1' * 18}/{'a' * 64}",
        f"mmost://chat.example/{'a' * 26}",
        "tgram://123456789:abcdefg_hijklmnop/100",
    ],
)
def test_key_calls_nobody_and_links_nowhere_in_a_chat(cloud, url):
    sender(url).send(marked_up())
    sent = json.dumps(cloud.taken)
    for active in ("<b>x", "<!channel", "<at>", "@everyone", "](http://z", "http://z.example"):
        assert active not in sent
    assert f"{CONSOLE}/incident/i" in sent


def test_key_is_shown_as_it_is_in_markdown(cloud):
    sender(TEAMS).send(marked_up())
    title, body = cloud.taken[0]["attachments"][0]["content"]["body"]
    tokens = [
        token
        for block in MarkdownIt().parse(f"{title['text']}\n\n{body['text']}")
        for token in block.children or ()
    ]
    assert [token.type for token in tokens if token.type != "text"] == ["link_open", "link_close"]
    assert MARKUP.split("\r")[0] in "".join(t.content for t in tokens).replace("\u200b", "")


def test_teams_gets_the_whole_list_of_a_trip(cloud):
    sender(TEAMS).send(message(*(page(f"north/hall/feedwater/{key}", TRIPPED) for key in PUMPS)))
    assert json.dumps(cloud.taken).count("north/hall/feedwater") == 51


def test_pagerduty_is_resolved_and_not_paged_again(cloud):
    pages = [page(f"a-very-long-name/{number}", TRIPPED) for number in range(300)]
    for each in Timeline().at(0, *pages).at(100, *map(resolved, pages)).finish():
        sender("pagerduty://routing@key").send(each)
    start, end = cloud.taken
    assert (start["event_action"], end["event_action"]) == ("trigger", "resolve")
    assert start["dedup_key"] == end["dedup_key"]
    assert len(start["payload"]["summary"]) <= 1024
    assert CONSOLE in start["payload"]["summary"]
