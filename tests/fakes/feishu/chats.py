"""People and messages, and the two ways in which Feishu spells a message."""

import json
import time
import uuid
from dataclasses import dataclass, field

APP_ID = "cli_a1"
VERIFICATION_TOKEN = "verification-token-of-the-fake"
GROUP = "oc_team"
OTHER_GROUP = "oc_elsewhere"


@dataclass(frozen=True)
class Account:
    open_id: str
    name: str
    app_id: str | None = None

    @property
    def direct_chat(self):
        return f"oc_with_{self.open_id[3:]}"


BOT = Account("ou_agent", "Code Agent", APP_ID)
ALERTS = Account("ou_alerts", "Alerts", "cli_alerts")
ALICE = Account("ou_alice", "Alice Wang")
BOB = Account("ou_bob", "鲍勃")


def now():
    return time.time_ns() // 1_000_000


@dataclass
class Message:
    content: dict | str
    sender: Account = ALICE
    chat: str = GROUP
    kind: str = "text"
    mentions: tuple[Account, ...] = ()
    root: str | None = None
    parent: str | None = None
    topic: str | None = None
    recalled: bool = False
    edited: int | None = None
    created: int = field(default_factory=now)
    id: str = field(default_factory=lambda: f"om_{uuid.uuid4().hex}")

    @property
    def text(self):
        return self.content["text"]

    def event(self):
        """Each call is another delivery, with an event id of its own."""
        message = self._shared(lambda account: {"open_id": account.open_id, "union_id": "on_1", "user_id": None}) | {
            "chat_type": "p2p" if self.chat.startswith("oc_with_") else "group",
            "message_type": self.kind,
            "content": self._content(),
        }
        sender = {"sender_id": {"open_id": self.sender.open_id}, "sender_type": "bot" if self.sender.app_id else "user"}
        return envelope("im.message.receive_v1", {"sender": sender, "message": message})

    def recall_event(self):
        recall = {
            "message_id": self.id,
            "chat_id": self.chat,
            "recall_time": str(now()),
            "recall_type": "message_owner",
        }
        return envelope("im.message.recalled_v1", recall)

    def item(self):
        sender = (
            {"id": self.sender.app_id, "id_type": "app_id", "sender_type": "app"}
            if self.sender.app_id
            else {"id": self.sender.open_id, "id_type": "open_id", "sender_type": "user"}
        )
        return self._shared(lambda account: account.open_id) | {
            "msg_type": self.kind,
            "body": {"content": "This message was recalled" if self.recalled else self._content()},
            "sender": sender,
            "deleted": self.recalled,
            "updated": self.edited is not None,
            "update_time": str(self.edited or self.created),
        }

    def _content(self):
        return self.content if isinstance(self.content, str) else json.dumps(self.content, ensure_ascii=False)

    def _shared(self, spell_id):
        mentions = [
            {"key": f"@_user_{number}", "id": spell_id(account), "name": account.name, "tenant_key": "tenant"}
            for number, account in enumerate(self.mentions, 1)
        ]
        optional = {"root_id": self.root, "parent_id": self.parent, "thread_id": self.topic, "mentions": mentions}
        required = {"message_id": self.id, "chat_id": self.chat, "create_time": str(self.created)}
        return required | {key: value for key, value in optional.items() if value}


def text(*parts, **fields):
    """A text message from strings and the Accounts that it mentions."""
    mentions = tuple(dict.fromkeys(part for part in parts if isinstance(part, Account)))
    words = "".join(f"@_user_{mentions.index(part) + 1}" if isinstance(part, Account) else part for part in parts)
    return Message({"text": words}, mentions=mentions, **fields)


def envelope(event_type, event):
    header = {
        "event_id": uuid.uuid4().hex,
        "event_type": event_type,
        "create_time": str(now()),
        "token": VERIFICATION_TOKEN,
        "app_id": APP_ID,
        "tenant_key": "tenant",
    }
    return {"schema": "2.0", "header": header, "event": event}
