"""A Feishu on loopback that follows the documented API. It runs in threads, so any process can talk to it."""

import json
import re
import threading
import time
import uuid
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlsplit

from tests.fakes.feishu.chats import ALICE, APP_ID, BOT, GROUP, OTHER_GROUP, VERIFICATION_TOKEN, Message, now, text
from tests.fakes.feishu.link import Link
from tests.fakes.http import FakeHandler, FakeServer

APP_SECRET = "app-secret-of-the-fake"
ENCRYPT_KEY = "encrypt-key-of-the-fake"
ENVIRON = {"FEISHU_SECRET": APP_SECRET, "FEISHU_TOKEN": VERIFICATION_TOKEN, "FEISHU_KEY": ENCRYPT_KEY}


class Refusal(Exception):
    def __init__(self, code, status=400, headers=None):
        self.code, self.status, self.headers = code, status, headers or {}


@dataclass
class Fault:
    call: str
    refusal: Refusal
    after_effect: bool


class FakeFeishu:
    def __init__(self):
        self.groups = {GROUP: "Team", OTHER_GROUP: "Elsewhere"}
        self.without_topics = set()
        self.filtered_word = None
        self.skew = 0
        """Milliseconds by which Feishu's clock is ahead of this machine's."""
        self.before_call = lambda call: None
        """May raise a Refusal."""
        self.answers_replies = True
        """If not, a reply is written and its request left waiting."""
        self.messages = {}
        self.images = {}
        self.calls = []
        """Each as "METHOD /path?query"."""
        self.refused = []
        self.tokens = {}
        self.uuids = {}
        self.link = Link()
        self._faults = []
        self._sent_at = {}
        self._lock = threading.RLock()
        self._http = FakeServer(_Handler, feishu=self)
        self.url = self._http.origin

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.link.close()
        self._http.close()

    def settings(self, **changes):
        """The keys of a `[sources.NAME]` table that points here."""
        return {"app_id": APP_ID, "app_secret_env": "FEISHU_SECRET", "chats": [GROUP], "api_url": self.url} | changes

    def say(self, *parts, sender=ALICE, chat=GROUP, topic_of=None, quoting=None, live=True, **fields):
        """A person writes. Unless it is `live`, the event is lost and only history has the message."""
        # Nobody writes two messages in one millisecond.
        time.sleep(0.001)
        fields.setdefault("created", now() + self.skew)
        return self.add(text(*parts, sender=sender, chat=chat, **fields), topic_of, quoting, live)

    def add(self, message, topic_of=None, quoting=None, live=True):
        with self._lock:
            if answered := topic_of or quoting:
                self._answer(answered, message, in_topic=topic_of is not None)
            self.messages[message.id] = message
        if live:
            self.link.push(message.event())
        return message

    def recall(self, message, live=True):
        message.recalled = True
        if live:
            self.link.push(message.recall_event())

    def sent(self, topic_of=None):
        """What the bot wrote: all of it, or what stands in one message's topic."""
        with self._lock:
            own = [each for each in self.messages.values() if each.sender == BOT]
        return [each for each in own if topic_of is None or (each.topic and each.topic == topic_of.topic)]

    def fail(self, call, code, status=400, headers=None, times=1, after_effect=False):
        """Refuse the next calls that match a pattern; `after_effect` carries them out first."""
        self._faults += [Fault(call, Refusal(code, status, headers), after_effect)] * times

    def rate_limit(self, call, seconds=1):
        self.fail(call, 99991400, 429, {"x-ogw-ratelimit-reset": str(seconds)})

    def handle(self, method, target, headers, body):
        with self._lock:
            self.calls.append(call := f"{method} {target}")
            fault = next((each for each in self._faults if re.search(each.call, call)), None)
            try:
                self.before_call(call)
                if fault:
                    self._faults.remove(fault)
                    if not fault.after_effect:
                        raise fault.refusal
                url = urlsplit(target)
                answer = self._route(method, url.path, dict(parse_qsl(url.query)), headers, json.loads(body or "{}"))
                if fault:
                    raise fault.refusal
            except Refusal as refusal:
                self.refused.append(refusal.code)
                page = json.dumps({"code": refusal.code, "msg": "refused"}) if refusal.code else "<html>Gateway</html>"
                return refusal.status, refusal.headers, page
            return 200, {}, answer if isinstance(answer, bytes) else json.dumps({"code": 0, "msg": "success"} | answer)

    def _route(self, method, path, query, headers, body):
        if (method, path) == ("POST", "/callback/ws/endpoint"):
            if body != {"AppID": APP_ID, "AppSecret": APP_SECRET}:
                raise Refusal(514, 200)
            return {"data": {"URL": self.link.url, "ClientConfig": self.link.timing}}
        if (method, path) == ("POST", "/open-apis/auth/v3/tenant_access_token/internal"):
            return self._token(body)
        if self.tokens.get(headers.get("authorization", "").removeprefix("Bearer "), 0) < time.time():
            raise Refusal(99991663)
        match method, path.removeprefix("/open-apis/").split("/"):
            case "GET", ["bot", "v3", "info"]:
                return {"bot": {"open_id": BOT.open_id, "app_name": BOT.name}}
            case "GET", ["im", "v1", "chats"]:
                items = [{"chat_id": chat, "name": name} for chat, name in self.groups.items()]
                return {"data": {"items": items, "has_more": False}}
            case "GET", ["im", "v1", "messages"]:
                return {"data": self._list(query)}
            case "GET", ["im", "v1", "messages", message_id]:
                return {"data": {"items": [self._find(message_id).item()]}}
            case "GET", ["im", "v1", "messages", message_id, "resources", key] if query == {"type": "image"}:
                if key not in self.images or key not in json.dumps(self._find(message_id).content):
                    raise Refusal(234003)
                return self.images[key]
            case "POST", ["im", "v1", "messages", message_id, "reply"]:
                answered = self._find(message_id)
                return {"data": self._write(answered.chat, body, answered).item()}
            case "POST", ["im", "v1", "messages"] if query == {"receive_id_type": "chat_id"}:
                return {"data": self._write(body["receive_id"], body, None).item()}
        raise Refusal(None, 404)

    def _token(self, body):
        if body != {"app_id": APP_ID, "app_secret": APP_SECRET}:
            raise Refusal(10014, 200)
        if max(self.tokens.values(), default=0) - time.time() < 1800:
            self.tokens[f"t-{uuid.uuid4().hex}"] = time.time() + 7200
        token = max(self.tokens, key=self.tokens.get)
        return {"tenant_access_token": token, "expire": round(self.tokens[token] - time.time())}

    def _find(self, message_id):
        if message_id not in self.messages:
            raise Refusal(230001)
        self._require_member(self.messages[message_id].chat)
        return self.messages[message_id]

    def _require_member(self, chat):
        if chat not in self.groups and not chat.startswith("oc_with_"):
            raise Refusal(230002)

    def _list(self, query):
        container, size = query["container_id"], int(query.get("page_size", 20))
        if not 1 <= size <= 50:
            raise Refusal(230001)
        if query["container_id_type"] == "chat":
            self._require_member(container)
            start = int(query.get("start_time", 0)) * 1000
            found = [each for each in self.messages.values() if each.chat == container and each.created >= start]
            found = [each for each in found if not (each.topic and each.root)]
        elif "start_time" in query or not container.startswith("omt_"):
            raise Refusal(230001)
        else:
            found = [each for each in self.messages.values() if each.topic == container]
        found.sort(key=lambda each: each.created)
        if query.get("sort_type") == "ByCreateTimeDesc":
            found.reverse()
        first = int(query.get("page_token", 0))
        more = {"has_more": True, "page_token": str(first + size)} if first + size < len(found) else {"has_more": False}
        return {"items": [each.item() for each in found[first : first + size]]} | more

    def _write(self, chat, body, answered):
        self._require_member(chat)
        recent = [at for at in self._sent_at.get(chat, ()) if at > time.monotonic() - 1]
        for code, applies in (
            (230001, len(body.get("uuid", "")) > 50),
            (230025, len(json.dumps(body, ensure_ascii=False).encode()) > 150_000),
            (230020, len(recent) >= 5),
            (230011, answered and answered.recalled),
            (230071, body.get("reply_in_thread") and chat in self.without_topics),
            (230028, self.filtered_word and self.filtered_word in body["content"]),
        ):
            if applies:
                raise Refusal(code)
        if body.get("uuid") in self.uuids:
            return self.uuids[body["uuid"]]
        self._sent_at[chat] = [*recent, time.monotonic()]
        message = Message(json.loads(body["content"]), BOT, chat, body["msg_type"], created=now() + self.skew)
        if answered:
            self._answer(answered, message, body.get("reply_in_thread", False))
        self.messages[message.id] = self.uuids[body.get("uuid", message.id)] = message
        return message

    def _answer(self, answered, message, in_topic):
        message.chat = answered.chat
        if in_topic or answered.topic:
            # A message that is in no topic yet becomes the root of one.
            first = next(
                (each for each in self.messages.values() if each.topic and each.topic == answered.topic), answered
            )
            first.topic = message.topic = answered.topic or f"omt_{uuid.uuid4().hex[:16]}"
            message.root = message.parent = first.id
        else:
            message.root, message.parent = answered.root or answered.id, answered.id


class _Handler(FakeHandler):
    protocol_version = "HTTP/1.1"

    def respond(self):
        body = self.read_body()
        status, headers, page = self.server.feishu.handle(self.command, self.path, self.headers, body)
        if self.path.endswith("/reply") and not self.server.feishu.answers_replies:
            return
        self.send(status, page if isinstance(page, bytes) else page.encode(), headers | {"x-tt-logid": "20260101-log"})

    def date_time_string(self, timestamp=None):
        return super().date_time_string(time.time() + self.server.feishu.skew / 1000)
