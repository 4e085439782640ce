import json

import anyio
import httpx
import pytest

from mandated.commands.host_status import host_status
from mandated.home.folder import Home
from mandated.home.installation import Installation
from mandated.service import notify
from mandated.service.effects.queue import BackOff
from tests.fakes.http import FakeHandler, FakeServer
from tests.support.home import INBOX, Mandated, command_executor, eventually, message

SECRET = "T000/the-secret-part"
HEALTH = '[health]\nnotify_url_env = "NOTIFY_URL"\n'


class Chat(FakeHandler):
    def respond(self):
        body = json.loads(self.read_body())
        if self.server.status == 200:
            self.server.messages.append(body)
        self.send_response(self.server.status)
        self.end_headers()


@pytest.fixture
def chat():
    with FakeServer(Chat, messages=[], status=200) as server:
        server.url = f"{server.origin}/{SECRET}"
        yield server


@pytest.fixture
def notifying(tmp_path, chat):
    agent = command_executor('call(tool="report", status="blocked", summary="outside words")', tmp_path)
    mandated = Mandated(tmp_path, INBOX + agent + HEALTH, env={"NOTIFY_URL": chat.url})
    mandated.run(message("outside-id", "outside-thread", "alice", "@agent outside request"))
    return mandated


def tell(mandated, url):
    """As a service that has just started would."""

    async def once():
        async with httpx.AsyncClient() as client:
            return await notify.Notifier(Installation(home, {}), host_status, client, httpx.URL(url)).tell()

    home = Home(mandated.path)
    try:
        return anyio.run(once)
    finally:
        home.close()


def told(chat):
    return [[(each["kind"], each["subject"]) for each in body["conditions"]] for body in chat.messages]


def test_a_condition_is_told_once_and_again_when_it_comes_back(notifying, chat):
    assert [tell(notifying, chat.url), tell(notifying, chat.url)] == [True, False]
    for command in ("pause", "resume", "pause", "resume"):
        notifying(command)
        tell(notifying, chat.url)
    notifying("retry", "T-1")
    notifying.run()
    tell(notifying, chat.url)
    assert told(chat) == [[("blocked", "T-1")], [("paused", "service")], [("paused", "service")], [("blocked", "T-1")]]
    assert "outside" not in json.dumps(chat.messages)


@pytest.mark.parametrize("status", [500, 302])
def test_what_was_refused_is_told_later_and_the_error_holds_no_url(notifying, chat, status):
    chat.status = status
    with pytest.raises(notify.Undelivered, match=f"^it answered {status}$"):
        tell(notifying, chat.url)
    chat.status = 200
    tell(notifying, chat.url)
    assert told(chat) == [[("blocked", "T-1")]]


def test_watching_tries_again_after_a_failure_and_its_warning_holds_no_url(notifying, chat, caplog, monkeypatch):
    async def until_told():
        with anyio.fail_after(30):
            async with anyio.create_task_group() as group:
                group.start_soon(notify.watch, Installation(home, notifying.env), host_status)
                while not chat.messages:
                    chat.status = 200 if "it answered 503" in caplog.text else 503
                    await anyio.sleep(0.01)
                group.cancel_scope.cancel()

    monkeypatch.setattr(notify, "_LOOK_SECONDS", 0)
    monkeypatch.setattr(notify, "REPLIES", BackOff(0.05, 0.05))
    home, chat.status = Home(notifying.path), 503
    anyio.run(until_told)
    home.close()
    assert told(chat) == [[("blocked", "T-1")]]
    assert "it answered 503" in caplog.text
    assert SECRET not in caplog.text


def test_the_service_tells_the_url_and_never_logs_it(notifying, chat):
    with notifying.serving() as served:
        eventually(lambda: chat.messages)
    assert "T-1 is blocked" in chat.messages[0]["text"]
    assert SECRET not in served.log.read_text()


@pytest.mark.parametrize("environ", [{}, {"NOTIFY_URL": SECRET}, {"NOTIFY_URL": f"ftp://localhost/{SECRET}"}])
def test_without_a_usable_url_watching_ends_at_once_and_says_why(tmp_path, caplog, environ):
    anyio.run(notify.watch, Installation(Home(Mandated(tmp_path, INBOX + HEALTH).path), environ), host_status)
    assert "no notifications will be sent" in caplog.text
    assert SECRET not in caplog.text
