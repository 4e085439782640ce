"""A Gitea Source before the real server, with a log in memory behind it."""

import hmac
import json
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sources.gitea.settings import GiteaSettings
from sources.port import Outgoing
from tests.fakes.intake import until
from tests.sources.github.rig import Rig
from tests.support.gitea import PASSWORD

SECRET = "the secret of the webhook"
EVENTS = ["issues", "pull_request", "status"]


def signed(event, body):
    signature = hmac.digest(SECRET.encode(), body, "sha256").hex()
    return {"x-gitea-event": event, "x-hub-signature-256": f"sha256={signature}"}, body


def next_second():
    """Gitea's times are whole seconds."""
    time.sleep(1.02 - time.time() % 1)


def reply(thread, text, facts=None, **options):
    details = {"ticket": "T-1", "purpose": "result", "queued_at": datetime.now(UTC), "in_reply_to": facts or {}}
    return Outgoing(key="k-1", thread=thread, text=text, **details | options)


class _Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.deliveries.append(({name.lower(): value for name, value in self.headers.items()}, body))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


class GiteaRig(Rig):
    def __init__(self, shop, home):
        super().__init__(None, home, time.time)
        self.shop, self.path, self.gitea = shop, shop.path, shop.server
        self.alice, self.bob, self.mallory = map(self.gitea.user, ("alice", "bob", "mallory"))
        self.environ = {"TOKEN": self.gitea.user("agent").token, "SECRET": SECRET, "PASSWORD": PASSWORD}
        self.delivered = []
        self._receiver = None

    def open(self, environ=None, **changes):
        settings = {
            **{"bot": "agent", "repositories": (self.shop.full_name,), "label": "agent", "api_url": self.gitea.api_url},
            **{"token_env": "TOKEN", "webhook_secret_env": "SECRET", "poll_seconds": 0.001},
        }
        self.source = GiteaSettings(**settings | changes).open("forge", self._home, environ or self.environ)
        self._sources.append(self.source)
        return self.source

    def thread(self, number):
        return f"forge:{self.shop.full_name}#{number}"

    def issue(self, user, body, **fields):
        return user.post(f"{self.path}/issues", title="Typo", body=body, **fields)["number"]

    def comment(self, user, number, body):
        return user.post(f"{self.path}/issues/{number}/comments", body=body)["id"]

    def edit(self, user, comment, body):
        user.patch(f"{self.path}/issues/comments/{comment}", body=body)

    def label(self, name):
        return self.alice.post(f"{self.path}/labels", name=name, color="#ffffff")["id"]

    def pull(self, user, branch="work"):
        """Returns its number and its commit."""
        commit = self.shop.commit(user, {"a.txt": "one\ntwo\n"}, new_branch=branch)
        return user.post(f"{self.path}/pulls", title="Work", head=branch, base="main")["number"], commit

    def review(self, user, number, event, body="", inline=()):
        comments = [{"path": "a.txt", "new_position": 2, "body": text} for text in inline]
        return user.post(f"{self.path}/pulls/{number}/reviews", event=event, body=body, comments=comments)["id"]

    def add_webhook(self):
        self._receiver = ThreadingHTTPServer(("127.0.0.1", 0), _Receiver)
        self._receiver.deliveries = []
        threading.Thread(target=self._receiver.serve_forever, args=(0.01,), daemon=True).start()
        self.shop.add_webhook(f"http://127.0.0.1:{self._receiver.server_port}/", SECRET, EVENTS)

    async def hooks(self, *actions):
        """Wait for a webhook with each of these actions, and deliver them in that order. Returns the new Triggers."""
        before, waiting = len(self.intake.triggers), self._receiver.deliveries
        for action in actions:

            def matching(action=action):
                return [each for each in waiting if json.loads(each[1]).get("action") == action]

            await until(matching)
            self.delivered.append(matching()[0])
            waiting.remove(self.delivered[-1])
            delivery = await self.source.hook(*self.delivered[-1])
            assert not delivery.rejected
            await self.intake.receive(delivery.arrivals)
        return list(self.intake.triggers.values())[before:]

    def line(self, index=-1):
        """A webhook that was delivered, as a line for `ingest`."""
        headers, body = self.delivered[index]
        return json.dumps({"event": headers["x-gitea-event"], "payload": json.loads(body)}).encode()

    async def aclose(self):
        await super().aclose()
        if self._receiver:
            self._receiver.shutdown()
            self._receiver.server_close()
